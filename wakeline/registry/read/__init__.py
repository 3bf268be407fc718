"""This package answers reads of stored entities: heads, trees, filtered pages, history and blame.

Start with `view.py`. Every read goes through a `View`, which stands for one caller on one branch.
"""
