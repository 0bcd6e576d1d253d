"""What attention heads do, and how much they matter: probes, importance and pruning."""
