"""Facts about an app's classes: their stored names, fields, annotations and markers.

Start with `catalog.py`, which finds a class by its stored name.
"""
