"""The runtime, which runs an app on a store."""

import asyncio
import contextvars
import logging
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import Any

from wakeline.agents.copies import bind_copy
from wakeline.agents.env.conversation import Conversation
from wakeline.agents.env.host import Host, hosting
from wakeline.agents.model.language_model import LanguageModel
from wakeline.agents.turn.script_runner import ScriptRunner
from wakeline.errors import SetupError, Unavailable, WakelineError
from wakeline.ledger.posting import Poster
from wakeline.limits import LIMITS, Limits
from wakeline.records.commits import Commit, CommitKind
from wakeline.records.principal import LOCAL, Principal
from wakeline.records.threads import Lease
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import commit
from wakeline.registry.commit.idempotency import id_for
from wakeline.registry.edit.entities import Entities
from wakeline.registry.edit.prepare import prepare
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.registry.read.view import View
from wakeline.registry.registry import EntityRegistry, create_indexes, view_of
from wakeline.runtime.app_definition import AppDefinition
from wakeline.runtime.hub import ThreadHub
from wakeline.runtime.invoke_hooks import InvokeHooks
from wakeline.runtime.metrics import Metrics
from wakeline.runtime.scheduler import Scheduler
from wakeline.storage.encrypted import encrypting
from wakeline.storage.store import Query, Store
from wakeline.threads.log.turn_writer import TurnWriter
from wakeline.tools.define.tool import Tool
from wakeline.tools.injection import Injectables

logger = logging.getLogger("wakeline")
LEASE_SECONDS = 15.0
GRACE_SECONDS = 20.0
THREAD_CACHE_MB = 64
_PROBE_SECONDS = 5


class Runtime:
    """The objects that all requests to one server share: the app, the store, the thread hub and the scheduler.

    The runtime keeps no state that the store does not have.
    """

    def __init__(
        self,
        app: AppDefinition,
        store: Store,
        model: LanguageModel,
        lease_seconds: float = LEASE_SECONDS,
        local: Principal = LOCAL,
        limits: Limits | None = None,
        thread_cache_mb: int = THREAD_CACHE_MB,
    ) -> None:
        store = encrypting(store)
        store._keyring.declare(app._secrets())
        store._keyring.maskers |= app._maskers()
        self.app = app
        self.store = store
        self.model = model
        self.lease_seconds = lease_seconds
        self.limits = limits or Limits()
        self.local = local
        """The principal that seeds the data, and that every caller has when there is no authentication."""
        self.registry = EntityRegistry(store, app._types, principal=local)
        self.hub = ThreadHub(store, lease_seconds, thread_cache_mb * 2**20)
        app._require_prices(model)
        self._poster = Poster(store)
        self.accounting = replace(app._accounting, on_charge=self._poster.wake)
        self.metrics = Metrics()
        self.metrics.gauge("followed_threads", "Threads that run or are watched here.", lambda: self.hub.followed)
        self.scheduler = Scheduler(
            self.view(local), self.hub, self.metrics, app.agents, self._run, lease_seconds, self.limits
        )

    def view(self, principal: Principal) -> View:
        """Return a caller's view of the main data."""
        return replace(view_of(self.registry), principal=principal)

    @contextmanager
    def invoking(self, tool_name: str, view: View) -> Iterator[Injectables]:
        """Provide the injectables for a tool call outside any thread, taken from the first agent that has the tool."""
        agent = next((agent for agent in self.app.agents.values() if tool_name in agent.tools), None)
        with self._hosting(view) as host:
            if agent is None:
                yield Injectables()
            else:
                runner = self._bound(agent.name, Conversation.in_memory(host.guest_view(), agent.name), object())
                host.runners.update(dict.fromkeys(runner.env.stands_for, runner))
                yield runner.env.injectables

    def invoke_hooks(self, tool: Tool[..., Any], view: View) -> InvokeHooks:
        """Return the hooks that a tool call outside any thread has to get past."""
        return InvokeHooks(tool, self._host(view))

    def _hosting(self, view: View) -> AbstractContextManager[Host]:
        """Give one turn or tool call its own copy of any module-level agent that it uses."""
        return hosting(self._host(view))

    def _host(self, view: View) -> Host:
        return Host(view, self.model, self.app.agents.values(), accounting=self.accounting)

    def _bound(self, agent: str, conversation: Conversation, key: object = None) -> ScriptRunner:
        """Return a runner for a copy of the named agent, bound to a conversation."""
        runner = bind_copy(self.app._agent(agent), conversation, self.model, key)
        definition = runner.env.definition
        definition.state_saving = definition.state_saving or self.app._state_saving
        return runner

    @asynccontextmanager
    async def running(self, *, sweeping: bool = True) -> AsyncIterator[None]:
        """Seed the store, then run turns and deliver events until the block ends.

        Without `sweeping`, only the threads that were woken in this process are looked after.
        """
        await self.store.ping()
        types = view_of(self.registry).catalog.entity_types()
        async with self.store._keyring.serving(types), self._working(sweeping):
            yield

    @asynccontextmanager
    async def _working(self, sweeping: bool) -> AsyncIterator[None]:
        await create_indexes(view_of(self.registry))
        context = contextvars.Context()
        context.run(LIMITS.set, self.limits)
        await asyncio.create_task(self._seed(), context=context.copy())
        self.scheduler.everywhere = sweeping
        jobs = [self.hub.listen, self.hub.read, self.scheduler.keep_leases, self.scheduler.sweep, self._poster.run]
        tasks = [asyncio.create_task(_for_ever(job), context=context.copy()) for job in jobs]
        connection = AsyncExitStack()
        try:
            await connection.enter_async_context(self.app._connected())
            await self.hub.listening.wait()
            yield
        finally:
            await self.scheduler.stop(GRACE_SECONDS)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self.model.close()
            await connection.aclose()

    @asynccontextmanager
    async def unless_down(self) -> AsyncIterator[None]:
        """End a block with `Unavailable` if the database stays out of reach, whatever the block is waiting for.

        The database is probed only once the block has run for a few seconds.
        """

        async def probe() -> None:
            with suppress(Unavailable):
                while True:
                    await self.store.find(Lease, Query(self.local.tenant, limit=1))
                    await asyncio.sleep(_PROBE_SECONDS)
            scope.reschedule(0)

        probes: list[asyncio.Task[None]] = []
        timer = asyncio.get_running_loop().call_later(
            _PROBE_SECONDS, lambda: probes.append(asyncio.create_task(probe()))
        )
        try:
            async with asyncio.timeout(None) as scope:
                yield
        except TimeoutError:
            if not scope.expired():
                raise
            raise Unavailable("The database cannot be reached. Try again shortly") from None
        finally:
            timer.cancel()
            for task in probes:
                task.cancel()

    async def _seed(self) -> None:
        """Run the app's seed function and commit its entities, unless the tenant already has a commit."""
        view = view_of(self.registry)
        seed = self.app._seed
        if seed is None or await self.store.find(Commit, Query(view.tenant, limit=1)):
            return

        async def run_seed() -> Changeset:
            unit = UnitOfWork(view)
            try:
                await seed(Entities(unit))
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__, 2)[-1]  # The seed function's own frame.
                where = f"{frame.filename}, line {frame.lineno}"
                raise SetupError(f"{where}: {type(error).__name__}: {error}. Nothing was seeded") from error
            return (await prepare(unit)).changeset

        # The commit has a fixed id, because two servers may both find the database empty.
        cause = Cause(CommitKind.IMPORT, message="Seed", commit_id=id_for(view, "seed", ""))
        try:
            await commit(view, [await run_seed()], cause)
        except WakelineError:
            if not await self.store.get(Commit, view.tenant, [cause.commit_id]):
                raise

    async def _run(self, turn_writer: TurnWriter, hand_over: Callable[[], bool]) -> None:
        """Run a claimed turn as the user who started it. `hand_over` says when to leave the turn to another server."""
        thread = turn_writer.thread_log.thread
        view = await self.view(turn_writer.turn.queued.principal).on(thread.branch_id)
        with self._hosting(view):
            await self._bound(thread.agent, Conversation.of(view, turn_writer.thread_log)).run(turn_writer, hand_over)


async def _for_ever(job: Callable[[], Awaitable[None]]) -> None:
    """Run a background job, and start it again a second after it ends or fails."""
    while True:
        try:
            await job()
        except Exception:
            logger.exception("%s failed, and starts again", job.__qualname__)
        await asyncio.sleep(1)
