"""Runs commands as Hydra jobs: sweeps, teachers as stages, processes and ranks."""
