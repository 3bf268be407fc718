"""Wakeline runs LLM agents over typed, versioned data."""
