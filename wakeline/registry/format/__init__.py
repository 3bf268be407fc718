"""This package converts nodes to stored bytes and back, and keeps recently used trees in memory.

It applies no rules about branches or permissions. Start with `chunks.py` for the bytes, then read `loader.py`.
"""
