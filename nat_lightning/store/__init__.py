"""Stored files: atomic writes, whose files are whose, run folders, identity and migration."""
