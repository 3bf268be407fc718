"""Finding the edits that user code has made to entity objects, and updating those objects after a commit.

Start with `encoder.py`, which turns a tree of objects into nodes. `snapshot.py` lets it skip unchanged objects.
"""
