"""An agent's thread, and what is done to it between turns."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile

from wakeline.agents.define.tasks import Tasks
from wakeline.entities.values.entity import new_id
from wakeline.errors import Busy
from wakeline.records import log
from wakeline.records.messages import Message
from wakeline.records.record import now
from wakeline.records.threads import Thread, ThreadState
from wakeline.registry.branches.branches import new_branch
from wakeline.registry.format.loader import Loader
from wakeline.registry.read.locks import RootLocks
from wakeline.registry.read.view import View
from wakeline.registry.registry import EntityRegistry, registry_on
from wakeline.storage.deferred import DeferredStore
from wakeline.storage.scratch import ScratchStore
from wakeline.threads.create import create_thread
from wakeline.threads.fold.history import History, rewriting
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.fork import fork_thread
from wakeline.threads.log.thread_log import ThreadLog


class Conversation:
    """A thread that is stored on first use. What is done to it without awaiting is written at the next `flush`."""

    def __init__(self, view: View, thread_id: str, store: Callable[[], Awaitable[ThreadLog]]) -> None:
        self.view, self.thread_id, self._store = view, thread_id, store
        self.thread_log: ThreadLog | None = None
        self._unstored = ThreadProjection()
        self._unwritten: list[log.LogRecord | History] = []
        """Records, and histories to go on from."""
        self._forks: list[Conversation] = []
        self._opening, self._flushing = asyncio.Lock(), asyncio.Lock()
        self.turn_lock = asyncio.Lock()
        self.tasks = Tasks()
        self.flushed: Callable[[ThreadProjection], Awaitable[None]] | None = None

    @classmethod
    def new(cls, view: View, agent: str) -> "Conversation":
        """One with no messages."""
        id = new_id()

        async def store() -> ThreadLog:
            return ThreadLog(view.store, await create_thread(view, agent, id=id))

        return cls(view, id, store)

    @classmethod
    def of(cls, view: View, thread_log: ThreadLog) -> "Conversation":
        """One that is stored."""
        conversation = cls(view, thread_log.thread.id, lambda: asyncio.sleep(0, thread_log))
        conversation.thread_log = thread_log
        return conversation

    def fork(self, messages: History) -> "Conversation":
        """One that goes on from these messages on a branch of its own. It is stored before this one next changes."""
        branch, id = new_branch(self.view), new_id()

        async def store() -> ThreadLog:
            return await fork_thread(self.view, await self._open_alone(), id=id, branch=branch)

        deferred = DeferredStore(self.view.store, lambda: fork._open_alone())
        fork: Conversation = Conversation(replace(self.view, store=deferred, branch=branch), id, store)
        fork._unstored, fork._unwritten = self.projection.forked(), self._handed_down(messages)
        self._forks.append(fork)
        return fork

    def scratch(self, messages: History, agent: str) -> "Conversation":
        """One that goes on from these messages, and of which nothing is ever stored."""
        view, branch = self.view, new_branch(self.view)
        thread = Thread(
            tenant=view.tenant,
            id=new_id(),
            agent=agent,
            owner=view.principal.user,
            title=None,
            created_at=now(),
            branch_id=branch.id,
            attached=[],
        )
        store = ScratchStore(view.store, branch, thread)
        view = View(store, view.catalog, Loader(store, view.catalog), RootLocks(), view.principal, branch)
        scratch = Conversation.of(view, ThreadLog(store, thread, projection=self.projection.forked()))
        scratch._unwritten = self._handed_down(messages)
        return scratch

    def _handed_down(self, messages: History) -> list[log.LogRecord | History]:
        return [*(each for each in self._unwritten if isinstance(each, log.ModeScheduled)), messages]

    @cached_property
    def entities(self) -> EntityRegistry:
        """A registry on its data."""
        return registry_on(self.view)

    @property
    def projection(self) -> ThreadProjection:
        """What is stored of it."""
        return self.thread_log.projection if self.thread_log else self._unstored

    @property
    def state(self) -> ThreadState | None:
        """Its state."""
        return self.projection.settings.state

    @property
    def messages(self) -> History:
        """Its messages, whether or not they are written yet."""
        return self._ahead()[-1]

    @property
    def versions(self) -> list[History]:
        """Each version of its messages."""
        return self.projection.versions[:-1] + self._ahead()

    def _ahead(self) -> list[History]:
        versions = [self.projection.history]
        for each in self._unwritten:
            if isinstance(each, History | log.MessageAdded):
                versions.append(each if isinstance(each, History) else versions[-1].add(each.message))
        return versions

    def append(self, message: Message) -> None:
        """Add a message."""
        self._unwritten.append(log.MessageAdded(message=message))

    def restore(self, messages: History) -> None:
        """Make these its messages."""
        if self.projection.started_turn:
            raise Busy("The messages cannot be reverted from outside a turn that has not finished. Finish it first")
        self._unwritten.append(messages)

    def note(self, kind: str, *records: log.LogRecord) -> bool:
        """Add records that bring no message. True, since nothing is replayed outside a turn."""
        self._unwritten += records
        return True

    async def open(self) -> ThreadLog:
        """Its journal, once it and its forks are stored."""
        thread_log = await self._open_alone()
        while self._forks:
            await self._forks[0]._open_alone()
            del self._forks[:1]
        return thread_log

    async def _open_alone(self) -> ThreadLog:
        if self.thread_log is None:
            async with self._opening:
                self.thread_log = self.thread_log or await self._store()
        return self.thread_log

    async def flush(self) -> None:
        """Write what was done to it."""
        thread_log = await self.open()
        async with self._flushing:
            while self._unwritten:
                records = [*takewhile(lambda each: not isinstance(each, History), self._unwritten)]
                await thread_log.append(partial(_records, records or self._unwritten[:1]))
                del self._unwritten[: len(records) or 1]
        if self.flushed:
            await self.flushed(thread_log.projection)


def _records(unwritten: list[log.LogRecord | History], projection: ThreadProjection) -> list[log.LogRecord]:
    if isinstance(unwritten[0], History):
        return rewriting(projection.history, unwritten[0], projection.said)
    return [each for each in unwritten if isinstance(each, log.LogRecord)]
