"""Markdown, HTML and plain text, to sentences with spans and back. It needs no model."""
