"""Builds a server's ASGI application from its routes and middleware."""

import asyncio
import re

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, WebSocketRoute

from wakeline.errors import SetupError, Unavailable
from wakeline.resolvers.build_schema import build_schema
from wakeline.runtime.app_definition import AppDefinition
from wakeline.runtime.runtime import Runtime
from wakeline.server.http import pages
from wakeline.server.http.auth import HOW_TO, Authenticator
from wakeline.server.http.endpoint import Endpoint
from wakeline.server.http.guard import Guard
from wakeline.server.http.local_only import LocalOnly
from wakeline.server.settings import Settings

_READY_SECONDS = 2
_LOOPBACK_PAGES = r"https?://(([a-z0-9-]+\.)*localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?"


def authenticator_for(app: AppDefinition, settings: Settings) -> Authenticator:
    """Return the app's authenticator. Raise `SetupError` if the settings for tokens or CORS are malformed or unsafe."""
    authenticator = Authenticator(app, settings)
    for origin in settings.origins:
        if origin == "*" and not authenticator.enabled:
            raise SetupError(f"--cors-origins * would let any web page read and change all the data. {HOW_TO}")
        if origin != "*" and not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*?#]+", origin):
            raise SetupError(f"--cors-origins: {origin!r} is not an origin. Write it like https://app.example.com")
    return authenticator


def create_asgi(runtime: Runtime, settings: Settings, authenticator: Authenticator) -> Starlette:
    """Return the ASGI application that serves a runtime. The caller starts and stops the runtime."""
    endpoint = Guard(Endpoint(build_schema(runtime.app), runtime), runtime, authenticator)

    async def alive(_: Request) -> Response:
        return PlainTextResponse("ok")

    async def ready(_: Request) -> Response:
        try:
            async with asyncio.timeout(_READY_SECONDS):
                await runtime.store.ping()
        except (Unavailable, TimeoutError):
            return PlainTextResponse("The database cannot be reached", 503)
        if runtime.scheduler.stopping:
            return PlainTextResponse("Stopping", 503)
        return PlainTextResponse("ok")

    async def metrics(request: Request) -> Response:
        await request.scope["wakeline"].sign_in(request.headers.get("authorization"))
        return PlainTextResponse(runtime.metrics.text(), media_type="text/plain; version=0.0.4")

    routes = [
        *pages.routes(),
        Route("/graphql", endpoint),
        WebSocketRoute("/graphql", endpoint),
        Route("/healthz", alive),
        Route("/readyz", ready),
        Route("/metrics", metrics, middleware=[Middleware(Guard, runtime, authenticator)]),
    ]
    cors = Middleware(
        CORSMiddleware,
        allow_origins=settings.origins,
        allow_origin_regex=None if authenticator.enabled else _LOOPBACK_PAGES,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=["Retry-After"],
    )
    middleware = [cors]
    if not authenticator.enabled:
        middleware.insert(0, Middleware(LocalOnly, settings.origins))
    return Starlette(routes=routes, middleware=middleware)
