"""A real MCP server: `mcp_server.py [FD]`, over stdio, or over HTTP on a listening socket that it inherits.

With SESSIONS set, it talks as HTTP servers did before 2026. With STUBBORN, it outlives the end of its input.
"""

import asyncio
import json
import os
import signal
import socket
import sys

import uvicorn
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ToolsListChanged
from starlette.responses import Response

OPEN = {"type": "object"}
ADD = {
    "type": "object",
    "properties": {"a": {"type": "integer"}, "from": {"type": "integer", "default": 100}},
    "required": ["a"],
}
SUM = {"type": "object", "properties": {"sum": {"type": "integer"}}}
READ_ONLY = types.ToolAnnotations(read_only_hint=True)
TOOLS = [
    types.Tool(name="add", description="Add up.", input_schema=ADD, output_schema=SUM, annotations=READ_ONLY),
    *(
        types.Tool(name=name, input_schema=OPEN)
        for name in ("echo", "about", "files.read", "refuse", "fail", "meet", "hang", "die", "grow")
    ),
]
changes = InMemorySubscriptionBus()
meeting = asyncio.Barrier(2)


def text(words):
    return types.TextContent(text=words)


async def list_tools(context, params):
    start = int(params.cursor or 0) if params else 0
    more = start + 4 < len(TOOLS)
    return types.ListToolsResult(tools=TOOLS[start : start + 4], next_cursor=str(start + 4) if more else None)


async def call_tool(context, params):
    data = params.arguments
    match params.name:
        case "add":
            data = {"sum": data["a"] + data.get("from", 100)}
        case "about":
            headers = dict(context.request.headers) if context.request else {}
            data = {"pid": os.getpid(), "env": dict(os.environ), "cwd": os.getcwd(), "headers": headers}
        case "files.read":
            content = [
                text("Found:"),
                types.ImageContent(data="AAAA", mime_type="image/png"),
                types.EmbeddedResource(resource=types.TextResourceContents(uri="file:///a", text="Inside")),
                types.ResourceLink(name="b", uri="file:///b"),
            ]
            return types.CallToolResult(content=content)
        case "refuse":
            return types.CallToolResult(content=[text("Not today")], is_error=True)
        case "fail":
            raise MCPError(types.INTERNAL_ERROR, "Out of ink")
        case "meet":
            await meeting.wait()
        case "hang":
            await asyncio.Event().wait()
        case "grow":
            TOOLS.append(types.Tool(name=data["name"], input_schema=OPEN))
            await changes.publish(ToolsListChanged())
        case "die":
            os._exit(1)
    return types.CallToolResult(content=[text(json.dumps(data, indent=1))], structured_content=data)


server = Server(
    "test", on_list_tools=list_tools, on_call_tool=call_tool, on_subscriptions_listen=ListenHandler(changes)
)


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def over_http(listener):
    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if headers.get(b"authorization") == b"wrong":
            await Response(status_code=401)(scope, receive, send)
        elif "SESSIONS" in os.environ and headers.get(b"mcp-protocol-version", b"") >= b"2026":
            await Response(status_code=400)(scope, receive, send)
        else:
            await inner(scope, receive, send)

    uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none")).run([listener])


if __name__ == "__main__":
    if sys.argv[1:]:
        over_http(socket.socket(fileno=int(sys.argv[1])))
    else:
        asyncio.run(over_stdio())
        if "STUBBORN" in os.environ:
            signal.pause()
