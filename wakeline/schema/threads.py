"""The GraphQL types of threads and their messages."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from strawberry import ID, UNSET, Private

from wakeline.records import messages as message_records
from wakeline.records import threads as records
from wakeline.records.messages import MessageStatus, Role
from wakeline.schema import commits, connections, lineages, links, steps, turns
from wakeline.schema.connections import Connection
from wakeline.schema.decorators import enums, field, input_type, object_type, plain
from wakeline.schema.reader import Reader
from wakeline.schema.values import ThreadConfig, ThreadState, Usage
from wakeline.threads.fold.entries import TurnEntry
from wakeline.threads.log.thread_log import ThreadLog

enums(MessageStatus, Role)


@input_type
class AttachmentInput:
    """An entity to show the model at every step."""

    handle: str = plain("The name by which references reach the entity, without the @.")
    lineage_id: ID = plain("The entity's lineage id.")


@input_type
class ThreadConfigInput:
    """Changes to a thread's config. A field that is left out keeps its value, and null restores the agent's setting."""

    model: str | None = plain("The model to use, as provider:name.", default=UNSET)
    instructions: str | None = plain("The instructions to use, as plain text and never as a template.", default=UNSET)
    enabled_tools: list[str] | None = plain("The names of the agent's tools to offer the model.", default=UNSET)
    history_limit: int | None = plain("The most messages that a request to the model carries.", default=UNSET)


@object_type
class Attachment:
    """An entity that the model is shown at every step."""

    handle: str = plain("The name by which references reach the entity, without the @.")
    lineage: links.Lineage = plain("The entity.")


@object_type
class Message:
    """One entry of a conversation."""

    reader: Private[Reader]
    thread_log: Private[ThreadLog]
    record: Private[message_records.Message]
    id: ID = plain("The message's id, which text deltas refer to.")
    role: Role = plain("Who the message is from.")
    text: str | None = plain("The message's text, or as much as there is so far.")
    status: MessageStatus = plain("Whether the message's text is whole.")
    created_at: datetime = plain("When the message began.")

    @classmethod
    def of(cls, reader: Reader, thread_log: ThreadLog, record: message_records.Message) -> Message:
        """Build the GraphQL object for a message in a thread log."""
        return cls(
            reader=reader,
            thread_log=thread_log,
            record=record,
            id=ID(record.id),
            role=record.role,
            text=record.text or None,
            status=record.status,
            created_at=thread_log.projection.origins[record.id].at,
        )

    @classmethod
    def page(
        cls, reader: Reader, thread_log: ThreadLog, found: list[message_records.Message], *bounds: Any
    ) -> Connection[Message]:
        """Build a page of a thread's messages. `bounds` are the arguments `first`, `after`, `last` and `before`."""
        return connections.of_list(found, lambda each: each.id, lambda each: cls.of(reader, thread_log, each), *bounds)

    @field
    async def turn(self) -> links.Turn | None:
        """The turn that the message is part of. In a fork, this may be a turn of an earlier thread."""
        turn_id = self.thread_log.projection.origins[self.id].turn_id
        return await turns.Turn.load(self.reader, turn_id) if turn_id else None

    @field
    async def tool_executions(self) -> list[links.ToolExecution]:
        """The calls that an assistant message makes, or the call that a tool message answers."""
        ids = [self.record.call_id, *(call.id for call in self.record.calls)]
        executions = [await steps.ToolExecution.load(self.reader, id) for id in ids]
        return [execution for execution in executions if execution]


@object_type
class Thread:
    """A conversation with an agent."""

    reader: Private[Reader]
    record: Private[records.Thread]
    thread_log: Private[ThreadLog | None] = None
    first_seen_seq: Private[int] = 0  # The log's last seq before any field looked at the log.
    id: ID = plain("The thread's id.")
    title: str | None = plain("The thread's name, for people to read.")
    agent: str = plain("The name of the thread's agent.")
    created_at: datetime = plain("When the thread was created.")

    @classmethod
    def of(cls, reader: Reader, record: records.Thread, thread_log: ThreadLog | None = None) -> Thread:
        """Build the GraphQL object for a stored thread. Without `thread_log`, the log is read if a field needs it."""
        thread = cls(
            reader=reader,
            record=record,
            id=ID(record.id),
            title=record.title,
            agent=record.agent,
            created_at=record.created_at,
        )
        if not reader.principal.owns(record.owner):
            # An approver can get here from a turn, and must see neither the title nor the rest of the log.
            thread.title = None
        elif thread_log:
            thread.thread_log = thread_log
            thread.first_seen_seq = thread_log.projection.last_seq
            if renamed := thread_log.projection.settings.renamed:
                thread.title = renamed.title
        return thread

    @classmethod
    async def load(cls, reader: Reader, id: str) -> Thread | None:
        """Return the caller's thread with this id, or None if the caller has no such thread."""
        thread_log = await reader.find_thread_log(id)
        return cls.of(reader, thread_log.thread, thread_log) if thread_log else None

    async def _open(self) -> ThreadLog:
        """Return the thread's log, reading it on first use. Raise `NotFound` if the thread is not the caller's."""
        thread_log = self.thread_log or await self.reader.thread_log(self.id)
        if self.thread_log is None:  # Another field may have set it while this field waited.
            self.thread_log = thread_log
            self.first_seen_seq = thread_log.projection.last_seq
        return self.thread_log

    def _turn(self, thread_log: ThreadLog, entry: TurnEntry) -> links.Turn:
        return turns.Turn(reader=self.reader, thread_log=thread_log, entry=entry)

    @field
    async def last_seq(self) -> int:
        """The seq of the thread's latest event. Subscribe with it as `after` to miss nothing after this answer."""
        await self._open()
        return self.first_seen_seq

    @field
    async def active_turn(self) -> links.Turn | None:
        """The turn that is running, or that runs next."""
        thread_log = await self._open()
        if not thread_log.projection.open_turns:
            return None
        return self._turn(thread_log, thread_log.projection.open_turns[0])

    @field
    async def turns(
        self, first: int | None = None, after: str | None = None, last: int | None = None, before: str | None = None
    ) -> Connection[links.Turn]:
        """The thread's turns, oldest first. Use last and before to page from the end."""
        thread_log = await self._open()
        entries = list(thread_log.projection.turns.values())
        return connections.of_list(
            entries, lambda entry: entry.id, lambda entry: self._turn(thread_log, entry), first, after, last, before
        )

    @field
    async def messages(
        self, first: int | None = None, after: str | None = None, last: int | None = None, before: str | None = None
    ) -> Connection[Message]:
        """The thread's messages, oldest first, including a message being streamed and the input of queued turns."""
        thread_log = await self._open()
        return Message.page(self.reader, thread_log, thread_log.projection.messages(), first, after, last, before)

    @field
    async def attachments(self) -> list[Attachment]:
        """The entities that the thread's model is shown at every step."""
        thread_log = await self._open()
        attached = dict(thread_log.projection.attachments)
        branch_id = self.record.branch_id
        found = await self.reader.lineage_statuses.load_many([(branch_id, id, None) for id in attached.values()])
        return [
            Attachment(handle=handle, lineage=lineages.Lineage.of(self.reader, branch_id, status))
            for handle, status in zip(attached, found, strict=True)
            if status
        ]

    @field
    async def config(self) -> ThreadConfig:
        """The settings that the thread has in place of its agent's."""
        thread_log = await self._open()
        return ThreadConfig.of(thread_log.projection.settings.config)

    @field
    async def state(self) -> ThreadState | None:
        """The app's own data for the thread. Null until some is set."""
        thread_log = await self._open()
        return ThreadState.of(thread_log.projection.settings.state)

    @field
    async def modes(self) -> list[str]:
        """The stack of modes that the thread is in. The last mode is on top."""
        thread_log = await self._open()
        return [each.mode for each in thread_log.projection.settings.modes]

    @field
    async def branch(self) -> links.Branch | None:
        """The branch that the thread works on, if the thread is a draft or a fork."""
        return await commits.Branch.load(self.reader, self.record.branch_id)

    @field
    async def forked_from(self) -> Thread | None:
        """The thread that this thread was forked from, unless that thread was deleted."""
        if not self.record.ancestors:
            return None
        return await Thread.load(self.reader, self.record.ancestors[-1])

    @field
    async def usage(self) -> Usage:
        """The tokens of all the thread's turns."""
        thread_log = await self._open()
        return Usage.of(thread_log.projection.usage)
