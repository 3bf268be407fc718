"""An app at work inside another program."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from pydantic_core import to_jsonable_python

from wakeline.agents.model import LanguageModel
from wakeline.errors import Unavailable
from wakeline.limits import LIMITS
from wakeline.records.principal import LOCAL, Principal
from wakeline.registry.edit.unit_of_work import Entities
from wakeline.registry.registry import EntityRegistry, registry_on
from wakeline.runtime.declaration import Declaration
from wakeline.runtime.runtime import Runtime
from wakeline.server.database import database
from wakeline.server.preflight import check_data_dir
from wakeline.server.settings import Settings
from wakeline.storage.store import Store

if TYPE_CHECKING:
    from strawberry import Schema

_CLOSED = "This app is closed. Use it inside the block of app.open()"


@asynccontextmanager
async def running(
    app: Declaration, settings: Settings, store: Store | None = None, *, sweeping: bool, demo: bool = False
) -> AsyncIterator[Runtime]:
    """A runtime for a block, on a store of the caller's or else on the database that the settings name."""
    async with AsyncExitStack() as stack:
        if store is None:
            check_data_dir(app, settings)
            opened = database(settings, demo=demo)  # Starting and stopping the embedded one block.
            store = await asyncio.to_thread(opened.__enter__)
            stack.push_async_callback(asyncio.to_thread, opened.__exit__, None, None, None)
            stack.push_async_callback(store.close)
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
    """Those of the operation itself. A mutation's expected failures are in its payload."""


class Wakeline:
    """What `app.open()` gives. Each method acts as a `principal`, by default one who may do anything."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._closed = runtime, False
        self._operations: set[asyncio.Task[None]] = set()

    @classmethod
    @asynccontextmanager
    async def _on(cls, runtime: Runtime) -> AsyncIterator[Self]:
        """One for a block, at whose end the operations that are still open are ended."""
        wakeline = cls(runtime)
        try:
            yield wakeline
        finally:
            wakeline._closed = True
            for task in wakeline._operations:
                task.cancel()
            await asyncio.gather(*wakeline._operations, return_exceptions=True)

    def entities(self, principal: Principal = LOCAL) -> EntityRegistry:
        """The app's data, with its history. It hides others' roots, and checks no scope."""
        return registry_on(self._runtime.view(principal))

    @asynccontextmanager
    async def edit(
        self, principal: Principal = LOCAL, *, author: str | None = None, message: str | None = None
    ) -> AsyncIterator[Entities]:
        """A unit of work, which leaving the block commits."""
        token = LIMITS.set(self._runtime.limits)
        try:
            async with self.entities(principal).edit(author=author, message=message) as entities:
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
        """Each result of a subscription, until it ends, the generator is closed, or the app is."""
        return self._stream(query, variables, principal, "query", "mutation", "subscription")

    async def _stream(
        self, query: str, variables: Mapping[str, Any] | None, principal: Principal, *kinds: str
    ) -> AsyncGenerator[Result, None]:
        from strawberry.types.graphql import OperationType

        from wakeline.schema.reader import Caller

        if self._closed:
            raise Unavailable(_CLOSED)
        values, caller = to_jsonable_python(dict(variables or {})), Caller(self._runtime, principal)
        queue: asyncio.Queue[Result | None] = asyncio.Queue()

        async def run() -> None:  # In a task of its own, so that what it sets for its task is not the caller's.
            LIMITS.set(self._runtime.limits)
            allowed = [*map(OperationType, kinds)]
            stream: Any = await self._schema.stream(query, values, caller, allowed_operation_types=allowed)
            async with aclosing(stream):
                async for each in stream:
                    # A copy, since JSON values in an answer can be the very objects of a cached thread.
                    queue.put_nowait(
                        Result(json.loads(json.dumps(each.data)), [error.formatted for error in each.errors or ()])
                    )
                    await queue.join()

        self._operations.add(task := asyncio.create_task(run()))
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
