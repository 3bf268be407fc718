"""`app.open()`: runs an app inside another program, with no HTTP."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from pydantic_core import to_jsonable_python

from wakeline.agents.model.language_model import LanguageModel
from wakeline.errors import Unavailable
from wakeline.limits import LIMITS
from wakeline.records.principal import LOCAL, Principal
from wakeline.registry.edit.entities import Entities
from wakeline.registry.registry import EntityRegistry, registry_on
from wakeline.runtime.app_definition import AppDefinition
from wakeline.runtime.runtime import Runtime
from wakeline.server.database import database
from wakeline.server.preflight import check_data_dir
from wakeline.server.settings import Settings
from wakeline.storage.mongo import MongoStore
from wakeline.storage.store import Store

if TYPE_CHECKING:
    from strawberry import Schema

_CLOSED = "This app is closed. Use it inside the block of app.open()"


@asynccontextmanager
async def running(
    app: AppDefinition, settings: Settings, store: Store | None = None, *, sweeping: bool, demo: bool = False
) -> AsyncIterator[Runtime]:
    """Yield a running `Runtime` for the app, on the given store or else on the database that the settings name.

    With `sweeping` it takes up unfinished turns of any thread, as a server does. A given store is left open.
    """
    async with AsyncExitStack() as stack:
        if store is None:
            check_data_dir(app, settings)
            # Starting and stopping the embedded MongoDB would block the event loop, so both happen in a thread.
            opened = database(settings, demo=demo)
            store = await asyncio.to_thread(opened.__enter__)
            stack.push_async_callback(asyncio.to_thread, opened.__exit__, None, None, None)
            stack.push_async_callback(store.close)
        elif isinstance(store, MongoStore) and settings.secret_key:
            store._keyring.source.given = settings.secret_key.get_secret_value()
        runtime = Runtime(
            app,
            store,
            LanguageModel(settings.model),
            settings.lease_seconds,
            limits=settings,
            thread_cache_mb=settings.thread_cache_mb,
        )
        stack.callback(runtime.hub.close)
        await stack.enter_async_context(runtime.running(sweeping=sweeping))
        yield runtime


@dataclass(frozen=True, slots=True)
class Result:
    """The answer to a GraphQL operation, as a client would get it."""

    data: Any
    errors: list[dict[str, Any]]
    """The errors of the operation itself. A mutation's expected failures are in its payload, within `data`."""


class Wakeline:
    """A running app, as `app.open()` yields it. Each method acts as a `principal`, who by default may do anything."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._closed = False
        self._operations: set[asyncio.Task[None]] = set()

    @classmethod
    @asynccontextmanager
    async def _on(cls, runtime: Runtime) -> AsyncIterator[Self]:
        """Yield an instance for a runtime. When the block ends, cancel the operations that are still running."""
        wakeline = cls(runtime)
        try:
            yield wakeline
        finally:
            wakeline._closed = True
            for task in wakeline._operations:
                task.cancel()
            await asyncio.gather(*wakeline._operations, return_exceptions=True)

    def entities(self, principal: Principal = LOCAL) -> EntityRegistry:
        """Return a registry of the app's data and its history. It hides other users' roots, but checks no scope."""
        return registry_on(self._runtime.view(principal))

    @asynccontextmanager
    async def edit(
        self,
        principal: Principal = LOCAL,
        *,
        author: str | None = None,
        message: str | None = None,
        merge: bool = False,
    ) -> AsyncIterator[Entities]:
        """Open a unit of work, which is committed when the block ends. See `EntityRegistry.edit`."""
        token = LIMITS.set(self._runtime.limits)
        try:
            async with self.entities(principal).edit(author=author, message=message, merge=merge) as entities:
                yield entities
        finally:
            LIMITS.reset(token)

    async def execute(
        self, query: str, variables: Mapping[str, Any] | None = None, *, principal: Principal = LOCAL
    ) -> Result:
        """Run a query or a mutation."""
        async with aclosing(self._stream(query, variables, principal, "query", "mutation")) as results:
            async for result in results:
                return result
        raise Unavailable(_CLOSED)

    def subscribe(
        self, query: str, variables: Mapping[str, Any] | None = None, *, principal: Principal = LOCAL
    ) -> AsyncGenerator[Result, None]:
        """Yield each result of a subscription, until the subscription ends or the generator or the app is closed."""
        return self._stream(query, variables, principal, "query", "mutation", "subscription")

    async def _stream(
        self, query: str, variables: Mapping[str, Any] | None, principal: Principal, *kinds: str
    ) -> AsyncGenerator[Result, None]:
        """Run a GraphQL operation and yield its results. `kinds` are the types of operation that are allowed."""
        from strawberry.types.graphql import OperationType

        from wakeline.schema.reader import Caller

        if self._closed:
            raise Unavailable(_CLOSED)
        values = to_jsonable_python(dict(variables or {}))
        caller = Caller(self._runtime, principal)
        queue: asyncio.Queue[Result | None] = asyncio.Queue()

        async def run() -> None:
            LIMITS.set(self._runtime.limits)
            allowed = [OperationType(kind) for kind in kinds]
            stream: Any = await self._schema.stream(query, values, caller, allowed_operation_types=allowed)
            async with aclosing(stream):
                async for answer in stream:
                    # A copy, since JSON values in an answer can be the very objects of a cached thread.
                    data = json.loads(json.dumps(answer.data))
                    queue.put_nowait(Result(data, [error.formatted for error in answer.errors or ()]))
                    await queue.join()  # Go on only when the caller asks for the next result.

        # A separate task keeps the context variables that the operation sets away from the caller.
        task = asyncio.create_task(run())
        self._operations.add(task)
        task.add_done_callback(self._operations.discard)
        task.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while result := await queue.get():
                yield result
                queue.task_done()
            if not task.cancelled():
                task.result()
        finally:
            task.cancel()
            await asyncio.wait([task])

    @cached_property
    def _schema(self) -> "Schema":
        from wakeline.resolvers.build_schema import build_schema

        return build_schema(self._runtime.app)
