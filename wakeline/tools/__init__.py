"""Tools: typed functions that a model can call, and whose edits to entities are committed.

Start with `define/tool.py` for how a function becomes a tool, then read `call/call.py` for how a call runs.
Each part imports only from the lines below its own:

    registry.py     `CallableRegistry`, which holds tools by name
    call/, mcp/     running one call; the tools of MCP servers
    define/         `@tool`, and the schemas that come from a function's signature
    isolation/      running a tool's function in another process
    injection.py    `Context()` parameters
"""
