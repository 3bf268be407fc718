"""`Conversation`: an agent's thread, with the changes that are made to it between turns."""

import asyncio
import copy
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile

from wakeline.agents.define.tasks import Tasks
from wakeline.entities.values.entity import new_id
from wakeline.errors import Busy, NotFound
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
        self.around_flush: Callable[[Callable[[], Awaitable[None]]], Awaitable[None]] = lambda write: write()
        self.is_fork = False
        self.keeps_thread = True
        """Whether the thread outlasts the run of a turn that uses it. Otherwise the next run starts from nothing."""
        self.keeps_data = True
        """Whether the edits to entities outlast that run."""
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
            thread = await create_thread(view, agent, id=id)
            return ThreadLog(view.store, thread, projection=conversation._unstored_projection)

        conversation = cls(view, id, store_thread)
        return conversation

    @classmethod
    def in_memory(cls, view: View, agent: str, *, keeps_data: bool = True) -> "Conversation":
        """Return an empty conversation on a view that keeps its threads in memory."""
        conversation = cls.new(view, agent)
        conversation.keeps_thread = False
        conversation.keeps_data = keeps_data
        return conversation

    def on(self, view: View) -> "Conversation":
        """Return this very conversation with other data. The view's store must keep threads where this one does."""

        async def store_thread() -> ThreadLog:
            thread_log = copy.copy(await self.open())  # The copy shares the projection and the locks.
            thread_log.store = view.store
            return thread_log

        other = Conversation(view, self.thread_id, store_thread)
        other.turn_lock, other.tasks = self.turn_lock, self.tasks
        other._unstored_projection = self.projection
        other._unwritten, other._flush_lock = self._unwritten, self._flush_lock
        return other

    @classmethod
    def of(cls, view: View, thread_log: ThreadLog) -> "Conversation":
        """Return the conversation of a thread that is stored already."""
        conversation = cls(view, thread_log.thread.id, lambda: asyncio.sleep(0, thread_log))
        conversation.thread_log = thread_log
        return conversation

    def fork(self, messages: History, replayable_id: str | None = None) -> "Conversation":
        """Return a conversation that goes on from these messages, on a branch of its own.

        The fork is stored on its first use, or before this conversation next changes if that comes sooner. With a
        `replayable_id` it may be stored already, and then it is opened with none of its own records read.
        """
        branch = new_branch(self.view)
        id = new_id()
        lasts = self.keeps_thread and self.keeps_data
        if replayable_id and lasts:
            id = replayable_id
            branch = replace(branch, id=str(uuid.uuid5(uuid.UUID(id), "branch")))

        async def store_thread() -> ThreadLog:
            store, tenant = self.view.store, self.view.tenant
            if id == replayable_id and (thread := (await store.get(Thread, tenant, [id])).get(id)):
                if thread.deleted:
                    raise NotFound(f"The fork {id}, which the mode's handler had made, was deleted")
                thread_log = ThreadLog(store, thread)
                await thread_log.read_until(0)
                return thread_log
            # A handler's fork is stored before the handler's next edit, and must see the edits since its last step.
            parent = await self._open_without_forks()
            return await fork_thread(self.view, parent, id=id, branch=branch, present_data=bool(replayable_id))

        deferred = DeferredStore(self.view.store, lambda: fork._open_without_forks())
        fork: Conversation = Conversation(replace(self.view, store=deferred, branch=branch), id, store_thread)
        fork.is_fork = True
        fork.keeps_thread = fork.keeps_data = lasts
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
        # The messages are no part of the log, whose records must fit again when a mode's handler is replayed.
        projection = self.projection.forked()
        for record in rewrite_records(projection.history, messages, projection.messages_by_id):
            projection.apply(record)
        projection.start_fork()
        scratch = Conversation.of(view, ThreadLog(store, thread, projection=projection))
        scratch.is_fork = True
        scratch.keeps_thread = scratch.keeps_data = False
        scratch._unwritten = self._changes_for_fork(projection.history)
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

    def note(self, kind: str, *records: log.LogRecord, asked: object = None) -> bool:
        """Queue records that carry no message. Always return True, since nothing is replayed outside a turn."""
        self._unwritten += records
        return True

    def queued_changes(self) -> list[object]:
        """Return the queued changes without their ids and times, for a replay of a mode's handler to compare."""
        changes: list[object] = []
        for change in self._unwritten:
            if isinstance(change, log.MessageAdded):
                changes.append([change.message.role, change.message.text])
            elif isinstance(change, log.CustomEvent):
                changes.append([change.name, change.data])
        return changes

    def drop_queued_changes(self) -> None:
        """Forget the queued changes, because an earlier run of a mode's handler has written the same."""
        self._unwritten.clear()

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
        await self.around_flush(self._flush)

    async def _flush(self) -> None:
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
