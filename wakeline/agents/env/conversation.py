"""`Conversation`: an agent's thread, with the changes that are made to it between turns."""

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
from wakeline.threads.fold.history import History, rewrite_records
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.fork import fork_thread
from wakeline.threads.log.thread_log import ThreadLog


class Conversation:
    """An agent's thread, which is not stored until it is first needed. It is the `ThreadWriter` outside a turn.

    Methods such as `append` are not async, so they only queue their changes, and the next `flush` writes them.
    """

    def __init__(self, view: View, thread_id: str, store_thread: Callable[[], Awaitable[ThreadLog]]) -> None:
        self.view = view
        self.thread_id = thread_id
        self.thread_log: ThreadLog | None = None
        """The thread's log, or None until the thread is stored."""
        self.turn_lock = asyncio.Lock()
        """Makes a script's concurrent calls run their turns one after another."""
        self.tasks = Tasks()
        """The background tasks that were started outside any turn."""
        self.after_flush: Callable[[ThreadProjection], Awaitable[None]] | None = None
        self._store_thread = store_thread
        self._unstored_projection = ThreadProjection()
        self._unwritten: list[log.LogRecord | History] = []
        """The queued changes, in order. A `History` among them replaces all of the thread's messages."""
        self._unstored_forks: list[Conversation] = []
        self._open_lock = asyncio.Lock()
        self._flush_lock = asyncio.Lock()

    @classmethod
    def new(cls, view: View, agent: str) -> "Conversation":
        """Return an empty conversation with the named agent. Its thread is created on first use."""
        id = new_id()

        async def store_thread() -> ThreadLog:
            return ThreadLog(view.store, await create_thread(view, agent, id=id))

        return cls(view, id, store_thread)

    @classmethod
    def of(cls, view: View, thread_log: ThreadLog) -> "Conversation":
        """Return the conversation of a thread that is stored already."""
        conversation = cls(view, thread_log.thread.id, lambda: asyncio.sleep(0, thread_log))
        conversation.thread_log = thread_log
        return conversation

    def fork(self, messages: History) -> "Conversation":
        """Return a conversation that goes on from these messages, on a branch of its own.

        The fork is stored on its first use, or before this conversation next changes if that comes sooner.
        """
        branch = new_branch(self.view)
        id = new_id()

        async def store_thread() -> ThreadLog:
            return await fork_thread(self.view, await self._open_without_forks(), id=id, branch=branch)

        deferred = DeferredStore(self.view.store, lambda: fork._open_without_forks())
        fork: Conversation = Conversation(replace(self.view, store=deferred, branch=branch), id, store_thread)
        fork._unstored_projection = self.projection.forked()
        fork._unwritten = self._changes_for_fork(messages)
        self._unstored_forks.append(fork)
        return fork

    def scratch(self, messages: History, agent: str) -> "Conversation":
        """Return a conversation that goes on from these messages, and keeps its thread and its edits in memory only."""
        view = self.view
        branch = new_branch(view)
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
        scratch._unwritten = self._changes_for_fork(messages)
        return scratch

    def _changes_for_fork(self, messages: History) -> list[log.LogRecord | History]:
        """Return the queued changes that a fork starts with: any scheduled mode, and then its messages."""
        scheduled = [each for each in self._unwritten if isinstance(each, log.ModeScheduled)]
        return [*scheduled, messages]

    @cached_property
    def entities(self) -> EntityRegistry:
        """A registry on the data that this conversation works on."""
        return registry_on(self.view)

    @property
    def projection(self) -> ThreadProjection:
        """The projection of the thread log. It lacks the changes that are still queued."""
        return self.thread_log.projection if self.thread_log else self._unstored_projection

    @property
    def state(self) -> ThreadState | None:
        """The thread's state, as last written."""
        return self.projection.settings.state

    @property
    def messages(self) -> History:
        """The thread's messages, including any that are not written yet."""
        return self._pending_versions()[-1]

    @property
    def versions(self) -> list[History]:
        """Every version of the thread's messages, oldest first."""
        return self.projection.versions[:-1] + self._pending_versions()

    def _pending_versions(self) -> list[History]:
        """Return the stored messages, followed by the version that each queued change makes of them."""
        versions = [self.projection.history]
        for change in self._unwritten:
            if isinstance(change, History):
                versions.append(change)
            elif isinstance(change, log.MessageAdded):
                versions.append(versions[-1].add(change.message))
        return versions

    def append(self, message: Message) -> None:
        """Queue a message to be added to the thread."""
        self._unwritten.append(log.MessageAdded(message=message))

    def restore(self, messages: History) -> None:
        """Queue the replacement of the thread's messages with these. Raise `Busy` if a turn has not finished."""
        if self.projection.started_turn:
            raise Busy("The messages cannot be reverted from outside a turn that has not finished. Finish it first")
        self._unwritten.append(messages)

    def note(self, kind: str, *records: log.LogRecord) -> bool:
        """Queue records that carry no message. Always return True, since nothing is replayed outside a turn."""
        self._unwritten += records
        return True

    async def open(self) -> ThreadLog:
        """Store the thread and any forks of it that are not stored yet, and return the thread log."""
        thread_log = await self._open_without_forks()
        while self._unstored_forks:
            await self._unstored_forks[0]._open_without_forks()
            del self._unstored_forks[:1]  # A slice, because a concurrent call may have emptied the list.
        return thread_log

    async def _open_without_forks(self) -> ThreadLog:
        if self.thread_log is None:
            async with self._open_lock:
                self.thread_log = self.thread_log or await self._store_thread()
        return self.thread_log

    async def flush(self) -> None:
        """Write the queued changes to the thread log, and then await `after_flush`."""
        thread_log = await self.open()
        async with self._flush_lock:
            while self._unwritten:
                # One append takes either the leading records or a single replacement of the messages.
                records = list(takewhile(lambda each: not isinstance(each, History), self._unwritten))
                changes = records or self._unwritten[:1]
                await thread_log.append(partial(_to_records, changes))
                del self._unwritten[: len(changes)]
        if self.after_flush:
            await self.after_flush(thread_log.projection)


def _to_records(changes: list[log.LogRecord | History], projection: ThreadProjection) -> list[log.LogRecord]:
    """Return the log records for some queued changes, which are either all records or a single `History`."""
    if isinstance(changes[0], History):
        return rewrite_records(projection.history, changes[0], projection.messages_by_id)
    return [each for each in changes if isinstance(each, log.LogRecord)]
