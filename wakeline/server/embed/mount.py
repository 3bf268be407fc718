"""An app as an ASGI application, alone or inside another."""

import asyncio
import contextvars
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.types import ASGIApp, Receive, Scope, Send

from wakeline.runtime.declaration import Declaration
from wakeline.server.embed.open_app import running
from wakeline.server.http.asgi import authenticator_for, create_asgi
from wakeline.server.preflight import check_models
from wakeline.server.settings import Settings
from wakeline.storage.store import Store


class AsgiApp:
    """Runs for the length of its `lifespan`. A mount gets none of its own, so pass that to the application around it.

    Without one it starts at the first request, and stops without handing its turns over when the event loop does.
    """

    def __init__(self, app: Declaration, settings: Settings, store: Store | None) -> None:
        self._app, self._settings, self._store = app, settings, store
        self._authenticator = authenticator_for(app, settings)
        self._started: asyncio.Future[ASGIApp] | None = None
        self._running: asyncio.Task[None] | None = None
        self._stopping = asyncio.Event()

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        """For `Starlette(lifespan=...)` or `FastAPI(lifespan=...)`, or to enter inside a lifespan of your own."""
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
        app = Starlette(lifespan=self.lifespan) if scope["type"] == "lifespan" else await self._start()
        await app(scope, receive, send)

    async def _start(self) -> ASGIApp:
        if self._started is None:
            self._started, self._stopping = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._running = asyncio.create_task(self._run(self._started), context=contextvars.Context())
        return await asyncio.shield(self._started)

    async def _run(self, started: "asyncio.Future[ASGIApp]") -> None:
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
            started.cancel()  # If it is still open, so that no request waits for ever.
            self._started = None
