"""Searches, `(network, source, decoding) -> Hypotheses`."""
