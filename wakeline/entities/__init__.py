"""Entities as values: their trees, encoding, diff and merge. Nothing here does I/O."""
