"""This package works on history as a whole: it merges branches, reverts commits, pins forks and purges roots.

Start with `branches.py`. Merges and reverts both run through `merge_plan.py`.
"""
