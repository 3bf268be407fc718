"""The routes of a server."""

import asyncio
import json
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket
from strawberry.asgi import GraphQL
from strawberry.subscriptions import GRAPHQL_TRANSPORT_WS_PROTOCOL

from wakeline.errors import Unavailable
from wakeline.resolvers.assembly import build_schema
from wakeline.runtime.runtime import Runtime
from wakeline.schema.reader import Caller
from wakeline.server.graphiql import graphiql_page
from wakeline.server.local_only import LocalOnly

_READY_SECONDS = 2


class _Endpoint(GraphQL[Caller, None]):
    def __init__(self, runtime: Runtime, local_only: bool) -> None:
        # `LocalOnly` has vetted the origin, and lets a dev server on another port through.
        origins = ["*"] if local_only else []
        super().__init__(
            build_schema(), subscription_protocols=[GRAPHQL_TRANSPORT_WS_PROTOCOL], allowed_origins=origins
        )
        self._runtime = runtime

    async def get_context(self, request: Request | WebSocket, response: Response | WebSocket) -> Caller:
        return Caller(self._runtime, self._runtime.local)

    async def render_graphql_ide(self, request: Request) -> Response:
        return HTMLResponse(graphiql_page(self._runtime.app))

    def decode_json(self, data: str | bytes) -> Any:
        try:
            value = json.loads(data)
        except (RecursionError, ValueError) as error:  # Too deep, too many digits, or not UTF-8.
            raise json.JSONDecodeError(str(error), "", 0) from None
        # Strawberry takes whatever it is given for an object. Some clients send null for no variables.
        if not isinstance(value, dict | None):
            raise json.JSONDecodeError("Expected an object", "", 0)
        return value or {}


def create_asgi(runtime: Runtime, *, local_only: bool = True) -> Starlette:
    """The ASGI application for a runtime that is running."""
    endpoint = _Endpoint(runtime, local_only)

    async def ready(_: Request) -> Response:
        try:
            async with asyncio.timeout(_READY_SECONDS):
                await runtime.store.ping()
        except (Unavailable, TimeoutError):
            return PlainTextResponse("The database cannot be reached", 503)
        return PlainTextResponse("Stopping", 503) if runtime.scheduler.stopping else PlainTextResponse("ok")

    async def metrics(_: Request) -> Response:
        return PlainTextResponse(runtime.metrics.text(), media_type="text/plain; version=0.0.4")

    routes = [
        Route("/", RedirectResponse("graphql")),
        Route("/graphql", endpoint),
        WebSocketRoute("/graphql", endpoint),
        Route("/healthz", PlainTextResponse("ok")),
        Route("/readyz", ready),
        Route("/metrics", metrics),
    ]
    return Starlette(routes=routes, middleware=[Middleware(LocalOnly)] if local_only else [])
