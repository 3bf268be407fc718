"""Offers the tools of an MCP (Model Context Protocol) server as ordinary tools. Start with `toolset.py`.

Only `connection.py`, `listing.py` and `remote_tool.py` import the optional MCP SDK. They are loaded on first use.
"""
