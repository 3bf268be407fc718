"""Threads and their messages."""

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

    handle: str = plain("The name by which references reach it, without the @.")
    lineage_id: ID = plain("The entity.")


@input_type
class ThreadConfigInput:
    """Changes to a thread's config. A field that is left out stays, and null goes back to the agent's setting."""

    model: str | None = plain("As provider:name.", default=UNSET)
    instructions: str | None = plain("Plain text, never a template.", default=UNSET)
    enabled_tools: list[str] | None = plain("Those of the agent's tools that its model is offered.", default=UNSET)
    history_limit: int | None = plain("How many messages a request carries at most.", default=UNSET)


@object_type
class Attachment:
    """An entity that the model is shown at every step."""

    handle: str = plain("The name by which references reach it, without the @.")
    lineage: links.Lineage = plain("The entity.")


@object_type
class Message:
    """One entry of a conversation."""

    reader: Private[Reader]
    thread_log: Private[ThreadLog]
    record: Private[message_records.Message]
    id: ID = plain("Its id, which text deltas name.")
    role: Role = plain("Who it is from.")
    text: str | None = plain("Its text, or as much as there is so far.")
    status: MessageStatus = plain("Whether its text is whole.")
    created_at: datetime = plain("When it began.")

    @classmethod
    def of(cls, reader: Reader, thread_log: ThreadLog, record: message_records.Message) -> Message:
        """A message of a thread."""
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
        """A page of a thread's messages, within `first`, `after`, `last` and `before`."""
        return connections.of_list(found, lambda each: each.id, lambda each: cls.of(reader, thread_log, each), *bounds)

    @field
    async def turn(self) -> links.Turn | None:
        """The turn that it is part of, which in a fork may be one of an earlier thread."""
        turn_id = self.thread_log.projection.origins[self.id].turn_id
        return await turns.Turn.load(self.reader, turn_id) if turn_id else None

    @field
    async def tool_executions(self) -> list[links.ToolExecution]:
        """The calls that an assistant message makes, or the one that a tool message answers."""
        ids = [self.record.call_id, *(call.id for call in self.record.calls)]
        return [found for id in ids if (found := await steps.ToolExecution.load(self.reader, id))]


@object_type
class Thread:
    """A conversation with an agent."""

    reader: Private[Reader]
    record: Private[records.Thread]
    opened: Private[tuple[ThreadLog, int] | None]
    id: ID = plain("Its id.")
    title: str | None = plain("What to call it in a list.")
    agent: str = plain("The name of its agent.")
    created_at: datetime = plain("When it was created.")

    @classmethod
    def of(cls, reader: Reader, record: records.Thread, thread_log: ThreadLog | None = None) -> Thread:
        """A stored thread. Its log is read only if a field needs it."""
        shown = {name: getattr(record, name) for name in ("id", "title", "agent", "created_at")}
        if thread_log and (renamed := thread_log.projection.settings.renamed):
            shown["title"] = renamed.title
        if not reader.principal.owns(record.owner):  # An approver comes here from a turn, and sees no more of it.
            shown["title"], thread_log = None, None
        return cls(
            reader=reader,
            record=record,
            opened=(thread_log, thread_log.projection.last_seq) if thread_log else None,
            **shown,
        )

    async def _open(self) -> tuple[ThreadLog, int]:
        """The journal, and its last seq before any field looked at it."""
        thread_log = self.opened[0] if self.opened else await self.reader.thread_log(self.id)
        self.opened = self.opened or (thread_log, thread_log.projection.last_seq)
        return self.opened

    def _turn(self, thread_log: ThreadLog, entry: TurnEntry) -> links.Turn:
        return turns.Turn(reader=self.reader, thread_log=thread_log, entry=entry)

    @field
    async def last_seq(self) -> int:
        """Subscribe after this to miss nothing that follows the answer."""
        return (await self._open())[1]

    @field
    async def active_turn(self) -> links.Turn | None:
        """The turn that is running, or is next."""
        thread_log, _ = await self._open()
        return next((self._turn(thread_log, entry) for entry in thread_log.projection.open_turns), None)

    @field
    async def turns(
        self, first: int | None = None, after: str | None = None, last: int | None = None, before: str | None = None
    ) -> Connection[links.Turn]:
        """Oldest first; last and before page from the end."""
        thread_log, _ = await self._open()
        entries = list(thread_log.projection.turns.values())
        return connections.of_list(
            entries, lambda e: e.id, lambda e: self._turn(thread_log, e), first, after, last, before
        )

    @field
    async def messages(
        self, first: int | None = None, after: str | None = None, last: int | None = None, before: str | None = None
    ) -> Connection[Message]:
        """Oldest first, with the one that is being streamed and those of queued turns."""
        thread_log, _ = await self._open()
        return Message.page(self.reader, thread_log, thread_log.projection.messages(), first, after, last, before)

    @field
    async def attachments(self) -> list[Attachment]:
        """The entities that its model is shown."""
        attached, branch_id = dict((await self._open())[0].projection.attachments), self.record.branch_id
        found = await self.reader.lineage_statuses.load_many([(branch_id, id, None) for id in attached.values()])
        return [
            Attachment(handle=handle, lineage=lineages.Lineage.of(self.reader, branch_id, status))
            for handle, status in zip(attached, found, strict=True)
            if status
        ]

    @field
    async def config(self) -> ThreadConfig:
        """What it has in place of its agent's settings."""
        return ThreadConfig.of((await self._open())[0].projection.settings.config)

    @field
    async def state(self) -> ThreadState | None:
        """The app's own data for it. Null until some is set."""
        return ThreadState.of((await self._open())[0].projection.settings.state)

    @field
    async def modes(self) -> list[str]:
        """The modes that it is in. The last is on top."""
        return [each.mode for each in (await self._open())[0].projection.settings.modes]

    @field
    async def branch(self) -> links.Branch | None:
        """The branch that a draft or a fork works on."""
        return await commits.Branch.load(self.reader, self.record.branch_id)

    @field
    async def forked_from(self) -> Thread | None:
        """The thread that it goes on from, unless that was deleted."""
        thread_log = await self.reader.find_thread_log(self.record.ancestors[-1]) if self.record.ancestors else None
        return Thread.of(self.reader, thread_log.thread, thread_log) if thread_log else None

    @field
    async def usage(self) -> Usage:
        """The tokens of all its turns."""
        return Usage.of((await self._open())[0].projection.usage)
