"""Corpora, their preparation, and token-budget batches."""
