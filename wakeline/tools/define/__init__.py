"""Turns a Python function into a `Tool`, with checked options and JSON Schemas. Start with `tool.py`."""
