"""An MCP server of the protocol of 2025, written by hand so that it starts at once: `changing_server.py LAST_CURSOR`.

`offer` replaces the tools of its last page, `quit` ends the server, and any other tool replies with its arguments. It
does not start while the file `down` is in its folder. LAST_CURSOR says what its empty cursor leads to.
"""

import json
import os
import sys

[last_cursor] = sys.argv[1:]
offered = ["old"]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def page(names, **more):
    return {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names], **more}}


def list_tools(cursor):
    if cursor is None or last_cursor == "first_page":
        return page(["offer", "answer", "quit"], nextCursor="")
    if last_cursor == "error":
        return {"error": {"code": -32602, "message": "Bad cursor"}}
    return page(offered)


def call_tool(name, arguments):
    if name == "quit":
        sys.exit()
    if name == "offer":
        offered[:] = arguments["names"]
        send(method="notifications/tools/list_changed")
    result = {"content": [{"type": "text", "text": text} for text in arguments.get("texts", ())]}
    if "data" in arguments:
        result["structuredContent"] = arguments["data"]
    return {"result": result}


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "test", "version": "1"}}
        return {"result": {"protocolVersion": params["protocolVersion"], **about}}
    if method == "tools/list":
        return list_tools(params.get("cursor"))
    if method == "tools/call":
        return call_tool(params["name"], params.get("arguments") or {})
    return {"error": {"code": -32601, "message": "No such method"}}


if not os.path.exists("down"):
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            send(id=request["id"], **answer(request["method"], request.get("params") or {}))
