"""Batched reads for one GraphQL answer, limited to the data that the caller may see."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import strawberry
from strawberry.dataloader import DataLoader

from wakeline.entities.values.node import Node
from wakeline.errors import NotFound
from wakeline.records.commits import Commit
from wakeline.records.executions import ToolExecution
from wakeline.records.principal import Principal
from wakeline.records.versions import MAIN
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.commit.net_effect import changeset_of, version_ids_of
from wakeline.registry.read.lookup import LineageStatus, lineage_statuses
from wakeline.registry.read.view import View
from wakeline.runtime.access import may_read_turn, require_owned, require_steerable
from wakeline.runtime.runtime import Runtime
from wakeline.threads.fold.entries import thread_id_of
from wakeline.threads.log.thread_log import ThreadLog
from wakeline.threads.request_texts import WholeRequest, read_request
from wakeline.tools.call.standalone import load_invocations

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
_LineageKey = tuple[str, str, str | None]
"""A branch's id, a lineage's id, and the id of the lineage's root if that is known."""


@dataclass
class Caller:
    """The GraphQL context of a request or a socket: the server's runtime and who is calling."""

    runtime: Runtime
    principal: Principal | None = None
    """None until a socket has been initialised. No operation can run before that."""
    connection_params: Any = None


Info = strawberry.Info[Caller, None]


def _loader(read: Callable[[list[K]], Awaitable[Mapping[K, V]]]) -> DataLoader[K, V | None]:
    """Make a data loader from a batch read that leaves missing keys out. A missing key loads as None."""

    async def load(keys: list[K]) -> list[V | None]:
        found = await read(keys)
        return [found.get(key) for key in keys]

    return DataLoader(load)


class Reader:
    """A set of data loaders that batch and cache one caller's reads.

    Each root field, mutation and event gets a new reader, so that cached data is never stale. Every GraphQL object
    carries the reader that made it.
    """

    def __init__(self, info: Info) -> None:
        self.runtime = info.context.runtime
        assert info.context.principal is not None
        self.principal = info.context.principal
        self.main = self.runtime.view(self.principal)
        self.catalog = self.main.catalog
        self.visibility = self.main.visibility

    async def view(self, branch_id: str | None) -> View:
        """Return the caller's view of a branch, or of the main data if there is no id. Raise `NotFound`."""
        return await self._views.load(branch_id) if branch_id else self.main

    async def readable_branch(self, branch_id: str) -> str:
        """Return the branch's id if the caller may read the branch, and otherwise the id of the main data."""
        try:
            return (await self.view(branch_id)).branch_id
        except NotFound:
            return MAIN

    async def thread_log_around(self, id: str) -> ThreadLog | None:
        """Return the thread log that holds a turn, step, call or approval, if the caller may read that turn.

        The caller may be only an approver, so show nothing else from the log.
        """
        thread_log = await self._thread_logs.load(thread_id_of(id))
        if thread_log and may_read_turn(self.principal, thread_log, id):
            return thread_log
        return None

    async def find_thread_log(self, thread_id: str) -> ThreadLog | None:
        """Return the log of one of the caller's threads, or None if the caller has no such thread."""
        thread_log = await self._thread_logs.load(thread_id)
        return thread_log if thread_log and self.principal.owns(thread_log.thread.owner) else None

    async def thread_log(self, thread_id: str) -> ThreadLog:
        """Return the log of one of the caller's threads, or raise `NotFound`."""
        return require_owned(self.principal, thread_id, await self._thread_logs.load(thread_id))

    async def steerable_thread_log(self, thread_id: str) -> ThreadLog:
        """Return the log of a thread that the caller may act on. Raise `NotFound`, or `Invalid` for a sub-agent's."""
        return require_steerable(self.principal, thread_id, await self._thread_logs.load(thread_id))

    def remember(self, thread_log: ThreadLog) -> None:
        """Cache a thread log that is up to date, so that the answer's fields do not read the store for it again."""
        self._thread_logs.prime(thread_log.thread.id, thread_log)

    async def changesets(self, commits: Sequence[Commit]) -> list[Changeset]:
        """Return the changeset of each commit, loading all their versions in one batch."""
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
        """Return the loader of versions by their ids."""
        return _loader(self.main.versions)

    @cached_property
    def commits(self) -> DataLoader[str, Commit | None]:
        """Return the loader of commits by their ids."""
        return _loader(self.main.commits)

    @cached_property
    def _thread_logs(self) -> DataLoader[str, ThreadLog | None]:
        return _loader(lambda ids: self.runtime.hub.thread_logs(self.main.tenant, ids))

    @cached_property
    def requests(self) -> DataLoader[tuple[ThreadLog, str], WholeRequest]:
        """Return the loader of a thread's requests by their digests. Steps that sent one request share one read."""

        async def load(keys: list[tuple[ThreadLog, str]]) -> list[WholeRequest]:
            return [await read_request(thread_log, digest) for thread_log, digest in keys]

        return DataLoader(load)

    @cached_property
    def invocations(self) -> DataLoader[str, tuple[ToolExecution, str] | None]:
        """Return the loader of tool executions outside threads. An id loads the execution and its branch's id."""
        return _loader(lambda ids: load_invocations(self.main, ids))

    @cached_property
    def lineage_statuses(self) -> DataLoader[_LineageKey, LineageStatus | None]:
        """Return the loader of lineage statuses, which makes one lookup for each branch."""

        async def read(keys: list[_LineageKey]) -> dict[_LineageKey, LineageStatus | None]:
            hints: dict[str, dict[str, str | None]] = defaultdict(dict)
            for branch_id, lineage_id, hint in keys:
                hints[branch_id][lineage_id] = hint
            views = {id: await self.view(await self.readable_branch(id)) for id in hints}
            found = {id: await lineage_statuses(views[id], wanted) for id, wanted in hints.items()}
            return {(branch_id, id, hint): found[branch_id].get(id) for branch_id, id, hint in keys}

        return _loader(read)
