"""Keeping web pages away from a server that has no authentication."""

import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose


def is_loopback(host: str | None) -> bool:
    """Whether a host name or address means this machine alone."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return (host or "").endswith(".localhost")


def _names_loopback(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname)
    except ValueError:
        return False


class LocalOnly:
    """Answers 403 unless `Host` and any `Origin` are loopback, which stops cross-site requests and DNS rebinding."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            if not all(map(_names_loopback, [f"//{headers.get('host', '')}", *headers.getlist("origin")])):
                refusal = "This server has no authentication, so it only answers pages on localhost."
                app = PlainTextResponse(refusal, 403) if scope["type"] == "http" else WebSocketClose(1008)
        await app(scope, receive, send)
