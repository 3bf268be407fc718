"""Keeping web pages away from a server that has no authentication."""

import ipaddress
from collections.abc import Collection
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


def _is_remote(client: tuple[str, int] | None) -> bool:
    """A client without an address is in this process or on a Unix socket."""
    try:
        address = ipaddress.ip_address(client[0] if client else "")
    except ValueError:
        return False
    return not (getattr(address, "ipv4_mapped", None) or address).is_loopback


class LocalOnly:
    """Answers 403 unless the client and `Host` are loopback, and any `Origin` is loopback or among `origins`.

    That stops cross-site requests and DNS rebinding.
    """

    def __init__(self, app: ASGIApp, origins: Collection[str] = ()) -> None:
        self._app, self._origins = app, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            origins = [origin for origin in headers.getlist("origin") if origin not in self._origins]
            if _is_remote(scope.get("client")) or not all(
                map(_names_loopback, [f"//{headers.get('host', '')}", *origins])
            ):
                refusal = "This server has no authentication, so it only answers this machine, and pages on localhost."
                app = PlainTextResponse(refusal, 403) if scope["type"] == "http" else WebSocketClose(1008)
        await app(scope, receive, send)
