"""Building a validated entity from a client's input: whole JSON, a JSON Patch, or a typed partial update.

The input is first matched with the stored tree, so that child entities keep their lineages and masked secrets keep
their values. Start with `build.py`, then read `matching.py`.
"""
