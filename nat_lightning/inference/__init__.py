"""Model folders and the text-to-text translator."""
