"""The blocks that every network is built from."""
