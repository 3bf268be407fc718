"""Keeps other machines and other sites' pages away from a server that has no authentication."""

import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose


def is_loopback(host: str | None) -> bool:
    """Return whether a host name or IP address can only mean this machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return (host or "").endswith(".localhost")


def _names_loopback(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname)
    except ValueError:
        return False


def _is_remote(client: tuple[str, int] | None) -> bool:
    """Return whether a client is on another machine. A client with no IP is in this process or on a Unix socket."""
    try:
        address = ipaddress.ip_address(client[0] if client else "")
    except ValueError:
        return False
    return not (getattr(address, "ipv4_mapped", None) or address).is_loopback


class LocalOnly:
    """ASGI middleware that refuses any request that is not local, which stops cross-site requests and DNS rebinding.

    The client's address and the `Host` header must be loopback. Any `Origin` must be loopback or among `origins`.
    """

    def __init__(self, app: ASGIApp, origins: Collection[str] = ()) -> None:
        self._app = app
        self._origins = origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or self._allows(scope):
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            refusal = "This server has no authentication, so it only answers this machine, and pages on localhost."
            await PlainTextResponse(refusal, 403)(scope, receive, send)
        else:
            await WebSocketClose(1008)(scope, receive, send)

    def _allows(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        if _is_remote(scope.get("client")) or not _names_loopback(f"//{headers.get('host', '')}"):
            return False
        return all(origin in self._origins or _names_loopback(origin) for origin in headers.getlist("origin"))
