"""Objectives, `(network, batch, progress) -> Losses`, and their reveal rules."""
