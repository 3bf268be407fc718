"""Entities in a store: loading, units of work, commits."""
