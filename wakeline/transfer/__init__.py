"""Entities to and from files of JSON, JSON Lines and CSV."""
