"""Diff, three-way merge and blame, as pure functions over nodes.

Start with `three_way.py`, the one merge behind concurrent edits, late approvals, reverts and branches. It hands
texts to `text.py` and lists to `list_merge.py`, and reports the types in `conflicts.py`. `diff.py` lists the changes
between two trees, and `blame.py` records which commit set each value. All three use `align.py` to match the items of
edited lists, and `line_diff.py` to match lines.
"""
