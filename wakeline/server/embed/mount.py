"""`app.asgi()`: serves an app as an ASGI application, alone or mounted inside another application."""

import asyncio
import contextvars
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.types import ASGIApp, Receive, Scope, Send

from wakeline.runtime.app_definition import AppDefinition
from wakeline.server.embed.open_app import running
from wakeline.server.http.asgi import authenticator_for, create_asgi
from wakeline.server.preflight import check_models
from wakeline.server.settings import Settings
from wakeline.storage.store import Store


class AsgiApp:
    """An ASGI application that runs the app for the length of its `lifespan`.

    A mounted application gets no lifespan events, so pass `lifespan` to the outer application. Otherwise the app starts
    at the first request and stops with the event loop, without handing its running turns over to another server.
    """

    def __init__(self, app: AppDefinition, settings: Settings, store: Store | None) -> None:
        self._app = app
        self._settings = settings
        self._store = store
        self._authenticator = authenticator_for(app, settings)
        self._started: asyncio.Future[ASGIApp] | None = None
        self._running: asyncio.Task[None] | None = None
        self._stopping = asyncio.Event()

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        """Run the app until the block ends.

        Pass this method to `Starlette(lifespan=...)` or `FastAPI(lifespan=...)`, or enter it inside your own lifespan.
        """
        try:
            await self._start()
            yield
        finally:
            self._stopping.set()
            if self._running:
                if self._started and not self._started.done():
                    self._running.cancel()
                    await asyncio.wait([self._running])
                else:
                    await self._running

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await Starlette(lifespan=self.lifespan)(scope, receive, send)
        else:
            app = await self._start()
            await app(scope, receive, send)

    async def _start(self) -> ASGIApp:
        """Start the app unless it has been started, and return the application that answers its requests."""
        if self._started is None:
            self._started = asyncio.get_running_loop().create_future()
            self._stopping = asyncio.Event()
            # An empty context keeps the first request's context variables out of the app's tasks.
            self._running = asyncio.create_task(self._run(self._started), context=contextvars.Context())
        return await asyncio.shield(self._started)

    async def _run(self, started: "asyncio.Future[ASGIApp]") -> None:
        """Run the app until `_stopping` is set. `started` gets the ASGI application, or the error that prevented it."""
        try:
            await check_models(self._app, self._settings)
            async with running(self._app, self._settings, self._store, sweeping=True) as runtime:
                started.set_result(create_asgi(runtime, self._settings, self._authenticator))
                await self._stopping.wait()
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)
        finally:
            started.cancel()  # If the start was interrupted, no request may wait for it for ever.
            self._started = None
