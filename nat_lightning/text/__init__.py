"""Lines, token ids and padded batches."""
