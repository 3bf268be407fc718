"""This package stores a changeset as a commit, which is how every edit reaches the store.

Start with `changeset.py` for the input. Then read `commit()` in `commit.py`, which merges the changeset onto the
current heads (`rebase.py`), builds the new versions (`versions.py`) and writes them atomically.
"""
