"""Keeps other machines and other sites' pages away from a server that has no authentication."""

import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

_PROXY_HEADERS = {"forwarded", "via", "x-real-ip", "x-client-ip", "true-client-ip", "cf-connecting-ip", "cdn-loop"}
_PROXY_PREFIXES = ("x-forwarded", "x-original-forwarded", "x-envoy-")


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


def _sign_of_proxy(scope: Scope) -> str | None:
    """Return the reason to think that a request came through a proxy, whose visitors may be anywhere, or None."""
    for name in Headers(scope=scope):
        if name in _PROXY_HEADERS or name.startswith(_PROXY_PREFIXES):
            return f"the header {name}"
    if scope.get("http_version") == "1.0":  # A bare proxy_pass of nginx adds no header, but can speak this version.
        return "HTTP/1.0"
    return None


class LocalOnly:
    """ASGI middleware that refuses any request that is not local, which stops cross-site requests and DNS rebinding.

    The client's address and the `Host` header must be loopback. Any `Origin` must be loopback or among `origins`.
    Nothing may suggest a proxy.
    """

    def __init__(self, app: ASGIApp, origins: Collection[str] = ()) -> None:
        self._app = app
        self._origins = origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or self._allows(scope):
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            refusal = "This server has no authentication, so it only answers this machine, and pages on localhost."
            if sign := _sign_of_proxy(scope):
                refusal += f" This request uses {sign}, as a proxy does. Set up authentication to serve through one."
            await PlainTextResponse(refusal, 403)(scope, receive, send)
        else:
            await WebSocketClose(1008)(scope, receive, send)

    def _allows(self, scope: Scope) -> bool:
        if _sign_of_proxy(scope):
            return False
        headers = Headers(scope=scope)
        if _is_remote(scope.get("client")) or not _names_loopback(f"//{headers.get('host', '')}"):
            return False
        return all(origin in self._origins or _names_loopback(origin) for origin in headers.getlist("origin"))
