"""Batched reads for one answer, of what exists for its caller."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import strawberry
from strawberry.dataloader import DataLoader

from wakeline.entities.values.node import Node
from wakeline.errors import Invalid, NotFound
from wakeline.records.commits import Commit
from wakeline.records.executions import ToolExecution
from wakeline.records.principal import Principal
from wakeline.records.versions import MAIN
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.commit.net_effect import changeset_of, version_ids_of
from wakeline.registry.read.lookup import LineageStatus, lineage_statuses
from wakeline.registry.read.view import View
from wakeline.runtime.runtime import Runtime
from wakeline.threads.access import may_read
from wakeline.threads.fold.entries import TurnEntry, thread_id_of
from wakeline.threads.log.thread_log import ThreadLog
from wakeline.tools.call.standalone import invocations

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


@dataclass
class Caller:
    """The context of a request or a socket."""

    runtime: Runtime
    principal: Principal | None = None
    """None on a socket that has not been initialised, on which nothing can run."""
    connection_params: Any = None


Info = strawberry.Info[Caller, None]


def _loader(read: Callable[[list[K]], Awaitable[Mapping[K, V]]]) -> DataLoader[K, V | None]:
    async def load(keys: list[K]) -> list[V | None]:
        found = await read(keys)
        return [found.get(key) for key in keys]

    return DataLoader(load)


class Reader:
    """Loaders that remember what they read. Each root field, mutation and event gets its own, so none is stale.

    Every object of the schema carries the reader that made it.
    """

    def __init__(self, info: Info) -> None:
        self.runtime = info.context.runtime
        assert info.context.principal is not None
        self.principal = info.context.principal
        self.main = self.runtime.view(self.principal)
        self.catalog = self.main.catalog

    async def view(self, branch_id: str | None) -> View:
        """The caller's view of a branch. Raises `NotFound`."""
        return await self._views.load(branch_id) if branch_id else self.main

    async def readable_branch(self, branch_id: str) -> str:
        """A branch if it is the caller's, and otherwise the main data, on which to read what came from it."""
        try:
            return (await self.view(branch_id)).branch_id
        except NotFound:
            return MAIN

    async def turn(self, id: str) -> tuple[ThreadLog, TurnEntry] | None:
        """The turn that an id names or is within, if the caller may read it. Its journal may be someone else's."""
        thread_log = await self._thread_logs.load(thread_id_of(id))
        turn = thread_log.projection.turns.get(".".join(id.split(".", 2)[:2])) if thread_log else None
        return (thread_log, turn) if thread_log and turn and may_read(self.principal, thread_log.thread, turn) else None

    async def find_thread_log(self, thread_id: str) -> ThreadLog | None:
        """The journal of a thread of the caller's."""
        thread_log = await self._thread_logs.load(thread_id)
        return thread_log if thread_log and self.principal.owns(thread_log.thread.owner) else None

    async def thread_log(self, thread_id: str) -> ThreadLog:
        """A thread's journal. Raises `NotFound`."""
        if thread_log := await self.find_thread_log(thread_id):
            return thread_log
        raise NotFound(f"There is no thread {thread_id[:100]!r}")

    async def steerable_thread_log(self, thread_id: str) -> ThreadLog:
        """The journal of a thread that a client can steer. Raises `NotFound` or `Invalid`."""
        thread_log = await self.thread_log(thread_id)
        if thread_log.thread.parent_call_id:
            raise Invalid("This is a sub-agent's thread. Act on the thread and the turn that called it")
        return thread_log

    async def changesets(self, commits: Sequence[Commit]) -> list[Changeset]:
        """What each of these commits did."""
        nodes = await self.nodes.load_many(version_ids_of(commits))
        versions = {node.ecs_id: node for node in nodes if node}
        return [changeset_of(commit, versions) for commit in commits]

    @cached_property
    def _views(self) -> DataLoader[str, View]:
        async def load(ids: list[str]) -> list[Any]:
            views = await self.main.on_each(ids)
            return [views.get(id) or NotFound(f"There is no branch {id[:100]!r}") for id in ids]

        return DataLoader(load)

    @cached_property
    def nodes(self) -> DataLoader[str, Node | None]:
        """Versions by id."""
        return _loader(self.main.versions)

    @cached_property
    def commits(self) -> DataLoader[str, Commit | None]:
        """Commits by id."""
        return _loader(self.main.commits)

    @cached_property
    def _thread_logs(self) -> DataLoader[str, ThreadLog | None]:
        return _loader(lambda ids: self.runtime.hub.thread_logs(self.main.tenant, ids))

    @cached_property
    def invocations(self) -> DataLoader[str, tuple[ToolExecution, str] | None]:
        """Tool executions outside threads by id, each with its branch."""
        return _loader(lambda ids: invocations(self.main, ids))

    @cached_property
    def lineage_statuses(self) -> DataLoader[tuple[str, str, str | None], LineageStatus | None]:
        """Lineages by branch, id and a hint at their root."""

        async def read(
            keys: list[tuple[str, str, str | None]],
        ) -> dict[tuple[str, str, str | None], LineageStatus | None]:
            hints: dict[str, dict[str, str | None]] = defaultdict(dict)
            for branch_id, lineage_id, hint in keys:
                hints[branch_id][lineage_id] = hint
            views = {id: await self.view(await self.readable_branch(id)) for id in hints}
            found = {id: await lineage_statuses(views[id], wanted) for id, wanted in hints.items()}
            return {key: found[key[0]].get(key[1]) for key in keys}

        return _loader(read)
