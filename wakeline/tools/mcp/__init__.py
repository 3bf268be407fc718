"""Offers the tools of an MCP (Model Context Protocol) server as ordinary tools. Start with `toolset.py`.

Only `connection.py` and `remote_tool.py` import the MCP SDK, which is optional. They are loaded on first use.
"""
