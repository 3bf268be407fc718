"""Mutations that drive threads."""

import asyncio
from contextlib import suppress

from strawberry import ID

from wakeline.agents.threads import cancel_turn, create_thread, queue_turn
from wakeline.errors import Invalid, NotFound, about
from wakeline.schema.describe import object_type
from wakeline.schema.payloads import ThreadPayload, TurnPayload, mutation
from wakeline.schema.reader import Info, Reader
from wakeline.schema.threads import AttachmentInput, Thread
from wakeline.schema.turns import Turn

_CANCEL_SECONDS = 5


@object_type
class ThreadMutations:
    """Mutations of threads."""

    @mutation
    async def thread_create(
        self,
        info: Info,
        agent: str,
        title: str | None = None,
        attach: list[AttachmentInput] | None = None,
        id: ID | None = None,
    ) -> ThreadPayload:
        """Starts a conversation. A client may choose its id, a UUID, and then safely ask twice."""
        reader = Reader(info)
        with about("agent"):
            reader.runtime.app.agent(agent)
        attached: dict[str, str] = {each.handle: each.lineage_id for each in attach or ()}
        if len(attached) < len(attach or ()):
            raise Invalid("Two attachments have the same handle. Give each its own", ["attach"])
        try:
            thread = await create_thread(reader.main, agent, title, attached, id)
        except NotFound as error:
            error.field = error.field or ["attach"]
            raise
        return ThreadPayload(thread=Thread.of(reader, thread))

    @mutation
    async def turn_start(
        self,
        info: Info,
        thread_id: ID,
        message: str | None = None,
        idempotency_key: str | None = None,
        wait: bool = False,
    ) -> TurnPayload:
        """With no message, goes on from the history. With wait, answers when the turn has finished."""
        reader, runtime = Reader(info), info.context.runtime
        with about("threadId"):
            journal = await reader.journal(thread_id)
            runtime.app.agent(journal.thread.agent)
        turn = await queue_turn(journal, reader.main.principal, message, idempotency_key)
        runtime.scheduler.wake(journal)
        if wait:
            await runtime.hub.until(journal, lambda: turn.end)
        return TurnPayload(turn=Turn(reader=reader, journal=journal, entry=turn))

    @mutation
    async def turn_cancel(self, info: Info, turn_id: ID) -> TurnPayload:
        """Stops a turn, keeping what it has said and committed so far. A finished turn stays as it is."""
        with about("turnId"):
            turn = await Turn.require(Reader(info), turn_id)
        await cancel_turn(turn.journal, turn.entry)
        with suppress(TimeoutError):  # Its server may be gone. Then the next holder ends it.
            async with asyncio.timeout(_CANCEL_SECONDS):
                await info.context.runtime.hub.until(turn.journal, lambda: turn.entry.end)
        return TurnPayload(turn=turn)
