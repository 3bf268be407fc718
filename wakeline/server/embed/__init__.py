"""Runs an app inside another program.

Start reading at `open_app.py`, which implements `app.open()`. `mount.py` builds `app.asgi()` on top of it.
"""
