"""Conversions between Python values, encoded values and JSON, and the validation that goes with them.

Start with `codec.py`. The form of an encoded value is described in `values/node.py`.
"""
