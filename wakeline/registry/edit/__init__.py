"""This package hands out private copies of entities, and turns the edits made to those copies into a changeset.

Start with `unit_of_work.py`, then read `prepare.py`.
"""
