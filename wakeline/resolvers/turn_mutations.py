"""Mutations that start and steer turns."""

import asyncio
from contextlib import suppress

from strawberry import ID

from wakeline.agents.accessors.client_context import from_client
from wakeline.agents.agent import definition_of
from wakeline.errors import Invalid, NotFound, errors_under
from wakeline.schema.approvals import Approval
from wakeline.schema.decorators import enums, object_type
from wakeline.schema.payloads import TurnPayload, mutation
from wakeline.schema.reader import Info, Reader
from wakeline.schema.scalars import JSON
from wakeline.schema.turns import Turn
from wakeline.threads.approvals import decide_approval, edits_of, expire_approvals, require_may_decide
from wakeline.threads.queue import BusyPolicy, cancel_turn, queue_turn

_CANCEL_SECONDS = 5
enums(BusyPolicy)


async def _settled(turn: Turn, wait: bool) -> TurnPayload:
    """Have a turn run. With `wait`, until it has finished or nothing can happen without an approval."""
    runtime, thread_log = turn.reader.runtime, turn.thread_log
    if thread_log.projection.waiting:  # A job may be gone before the next sweep.
        await expire_approvals(thread_log)
    runtime.scheduler.wake(thread_log)
    if wait:
        await runtime.hub.until(thread_log, lambda: turn.entry.end or thread_log.projection.waiting)
    return TurnPayload(turn=turn)


@object_type
class TurnMutations:
    """Mutations of turns."""

    @mutation
    async def turn_start(
        self,
        info: Info,
        thread_id: ID,
        message: str | None = None,
        context: JSON | None = None,
        idempotency_key: str | None = None,
        when_busy: BusyPolicy = BusyPolicy.ENQUEUE,
        wait: bool = False,
    ) -> TurnPayload:
        """With no message, goes on from the history. With wait, answers when the turn has finished or waits for
        approval, or is queued behind one that does."""
        reader, runtime = Reader(info), info.context.runtime
        if when_busy is BusyPolicy.ROLLBACK:
            reader.principal.require("entities:write")
        with errors_under("threadId"):
            thread_log = await reader.steerable_thread_log(thread_id)
            accepted = definition_of(runtime.app._agent(thread_log.thread.agent)).client_context
            if idempotency_key not in thread_log.projection.turns_by_key:
                (await reader.view(thread_log.thread.branch_id)).require_open()
        if message is not None and not message.strip():
            raise Invalid("The message is empty. Send some text, or none to go on from the history", ["message"])
        if idempotency_key not in thread_log.projection.turns_by_key:
            runtime.scheduler.require_room(thread_log)
        given = from_client(accepted, context, thread_log.projection.settings.context)
        entry = await queue_turn(thread_log, reader.main.principal, message, idempotency_key, when_busy, context=given)
        return await _settled(Turn(reader=reader, thread_log=thread_log, entry=entry), wait)

    @mutation
    async def turn_cancel(self, info: Info, turn_id: ID) -> TurnPayload:
        """Stops a turn, keeping what it has said and committed so far. A finished turn stays as it is."""
        with errors_under("turnId"):
            turn = await Turn.require(Reader(info), turn_id)
            await turn.reader.steerable_thread_log(turn.thread_log.thread.id)
        await cancel_turn(turn.thread_log, turn.entry)
        turn.reader.runtime.scheduler.wake(turn.thread_log)
        with suppress(TimeoutError):  # Its server may be gone. Then the next holder ends it.
            async with asyncio.timeout(_CANCEL_SECONDS):
                await info.context.runtime.hub.until(turn.thread_log, lambda: turn.entry.end)
        return TurnPayload(turn=turn)

    @mutation
    async def approval_decide(
        self,
        info: Info,
        approval_id: ID,
        approve: bool,
        reason: str | None = None,
        arguments: JSON | None = None,
        wait: bool = False,
    ) -> TurnPayload:
        """The first decision holds. `arguments` replace those of the same names, for a tool that is yet to run."""
        reader, edits = Reader(info), None
        if (approval := await Approval.load(reader, approval_id)) is None:
            with errors_under("approvalId"):
                raise NotFound(f"There is no approval {approval_id[:100]!r}")
        thread_log, entry = approval.thread_log, approval.entry
        require_may_decide(reader.principal, thread_log, entry)
        if thread_log.thread.parent_call_id:
            raise Invalid(
                "This is a sub-agent's copy of an approval. Decide the one of its caller's turn", ["approvalId"]
            )
        with errors_under("approvalId"):
            tools = reader.runtime.app._agent(thread_log.thread.agent).tools
        if approve and arguments is not None:
            # They are checked as the tool will see them, which is as its requester.
            view = await reader.runtime.view(entry.call.step.turn.queued.principal).on(thread_log.thread.branch_id)
            edits = await edits_of(entry, arguments, tools, view, thread_log, reader.principal)
        try:
            await decide_approval(thread_log, entry, reader.principal, approve, reason, edits)
        finally:
            reader.runtime.scheduler.wake(thread_log)  # It may have expired instead.
        return await _settled(Turn(reader=reader, thread_log=thread_log, entry=entry.call.step.turn), wait)
