"""Scores and the results file."""
