"""`Host`: the turn or request on whose data an agent works when other code calls it. That agent is a *guest*."""

import asyncio
from collections.abc import Collection, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from wakeline.agents.env.thread_writer import RunningTurn
from wakeline.agents.model.language_model import LanguageModel
from wakeline.ledger.budgets import Accounting
from wakeline.records.commits import Commit, CommitKind
from wakeline.registry.read.view import View
from wakeline.registry.registry import EntityRegistry, view_of
from wakeline.storage.deferred import DeferredStore
from wakeline.storage.memory import MemoryStore
from wakeline.storage.private_threads import PrivateThreadsStore
from wakeline.storage.store import Batch, Store
from wakeline.tools.isolation.running_call import RunningCall

T = TypeVar("T")


@dataclass(frozen=True, eq=False, slots=True)
class Host:
    """One holder's run of a turn, one `toolInvoke`, or one call of an isolated tool."""

    view: View
    default_model: LanguageModel | None = None
    agents: Collection[Any] = ()
    """The app's agents. After `App.with_driver`, these are copied instead of the originals that the code names."""
    served: bool = True
    """False in a script, where an agent has one conversation that outlasts the turns which call it."""
    run: RunningTurn | None = None
    outer: "Host | None" = None
    accounting: Accounting = field(default_factory=Accounting)
    loop: asyncio.AbstractEventLoop | None = field(default_factory=asyncio._get_running_loop)
    runners: dict[object, Any] = field(default_factory=dict)
    """The `ScriptRunner` of each guest that is a copy, by the key of the original's env."""

    def is_within(self, other: "Host | None") -> bool:
        """Return whether this host is `other`, or was started by it."""
        return self is other or (self.outer is not None and self.outer.is_within(other))

    def has_data_of(self, view: View) -> bool:
        """Return whether a view is on the same branch of the same registry as the host."""
        return view.locks is self.view.locks and view.branch_id == self.view.branch_id

    def guest_view(self, threads: Store | None = None) -> View:
        """Return a view of the host's data for a guest, whose threads go to `threads` or else stay in memory."""
        return replace(self.view, store=PrivateThreadsStore(self.view.store, threads or MemoryStore(), self._write))

    async def _write(self, batch: Batch) -> None:
        """Store a guest's batch. An edit to the host's data becomes a commit of the host's turn."""
        commit = next((record for record in batch.inserts if isinstance(record, Commit)), None)
        is_edit = commit and commit.kind in (CommitKind.TOOL, CommitKind.EDIT)
        if commit and is_edit and commit.branch_id == self.view.branch_id and self.run and not self.run.closed:
            await self.run.adopt(commit.id, batch)
        else:
            await self.view.store.write(with_origin(batch, None, None))


def with_origin(batch: Batch, turn_id: str | None, call_id: str | None) -> Batch:
    """Return a guest's batch with its commit naming another turn and call, since the guest's own are never stored."""
    inserts = [
        replace(record, turn_id=turn_id, tool_execution_id=call_id) if isinstance(record, Commit) else record
        for record in batch.inserts
    ]
    return replace(batch, inserts=inserts)


_HOST: ContextVar[Host | None] = ContextVar("wakeline_host", default=None)


def host_in_force() -> Host | None:
    """Return the innermost host of the running task, or None outside any turn and request."""
    host = _HOST.get()
    call = RunningCall.current
    if host or call is None:
        return host
    if call.host is None:
        call.host = Host(view_of(EntityRegistry(DeferredStore(MemoryStore(), call.refuse_data))), loop=None)
    worker_host: Host = call.host
    return worker_host


@contextmanager
def hosting(host: Host) -> Iterator[Host]:
    """Make the agents that a block uses, in this task and in the tasks that it starts, guests of a host."""
    before = _HOST.get()
    _HOST.set(host)
    try:
        yield host
    finally:
        _HOST.set(before)


def host_of_turn(view: View, run: RunningTurn) -> Host:
    """Return the host for a turn that the running task is about to run."""
    if outer := host_in_force():
        return Host(view, outer.default_model, outer.agents, outer.served, run, outer, outer.accounting)
    return Host(view, served=False, run=run)


async def on_host_loop(work: Coroutine[Any, Any, T]) -> T:
    """Await a guest's work on the event loop of its host's store, even from `asyncio.run` in a sync tool."""
    host = host_in_force()
    if host and host.loop and host.loop.is_running() and host.loop is not asyncio.get_running_loop():
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, host.loop))
    return await work
