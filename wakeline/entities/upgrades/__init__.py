"""Reading a version that was stored before its class changed. The stored data itself is never rewritten.

Start with `upgrade.py`.
"""
