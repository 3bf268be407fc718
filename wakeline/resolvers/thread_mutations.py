"""Mutations that drive threads."""

import asyncio
from contextlib import suppress

from strawberry import ID

from wakeline.agents.approvals import decide_approval, edits_of
from wakeline.agents.deleting import delete_thread
from wakeline.agents.forking import fork_thread
from wakeline.agents.threads import BusyPolicy, cancel_turn, create_thread, queue_turn
from wakeline.errors import Invalid, NotFound, about
from wakeline.schema.approvals import Approval
from wakeline.schema.describe import enums, object_type
from wakeline.schema.payloads import DeletePayload, ThreadPayload, TurnPayload, mutation
from wakeline.schema.reader import Info, Reader
from wakeline.schema.scalars import JSON
from wakeline.schema.threads import AttachmentInput, Thread
from wakeline.schema.turns import Turn

_CANCEL_SECONDS = 5
enums(BusyPolicy)


async def _settled(turn: Turn, wait: bool) -> TurnPayload:
    """Have a turn run. With `wait`, until it has finished or nothing can happen without an approval."""
    runtime, journal = turn.reader.runtime, turn.journal
    runtime.scheduler.wake(journal)
    if wait:
        await runtime.hub.until(journal, lambda: turn.entry.end or journal.transcript.waiting)
    return TurnPayload(turn=turn)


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
        draft: bool = False,
        id: ID | None = None,
    ) -> ThreadPayload:
        """With draft, it works on a new branch. A client may choose its id, a UUID, and then safely ask twice."""
        reader = Reader(info)
        with about("agent"):
            reader.runtime.app.agent(agent)
        attached: dict[str, str] = {each.handle: each.lineage_id for each in attach or ()}
        if len(attached) < len(attach or ()):
            raise Invalid("Two attachments have the same handle. Give each its own", ["attach"])
        try:
            thread = await create_thread(reader.main, agent, title, attached, id, draft)
        except NotFound as error:
            error.field = error.field or ["attach"]
            raise
        return ThreadPayload(thread=Thread.of(reader, thread))

    @mutation
    async def thread_fork(self, info: Info, thread_id: ID, step_execution_id: ID | None = None) -> ThreadPayload:
        """Forks after that step, or at the end, onto a new branch with the thread's entities as they were then."""
        reader = Reader(info)
        with about("threadId"):
            journal = await reader.journal(thread_id)
        step = journal.transcript.step(step_execution_id or "")
        if step_execution_id is not None and step is None:
            with about("stepExecutionId"):
                raise NotFound(f"This thread has no step {step_execution_id[:100]!r} of its own")
        return ThreadPayload(thread=Thread.of(reader, (await fork_thread(reader.main, journal, step)).thread))

    @mutation
    async def thread_delete(self, info: Info, thread_id: ID) -> DeletePayload:
        """Stops its turns, erases its transcript and discards its branch. Its commits and its forks stay."""
        reader = Reader(info)
        with about("threadId"):
            journal = await reader.journal(thread_id)
        await delete_thread(reader.main, journal)
        return DeletePayload(deleted_id=thread_id)

    @mutation
    async def turn_start(
        self,
        info: Info,
        thread_id: ID,
        message: str | None = None,
        idempotency_key: str | None = None,
        when_busy: BusyPolicy = BusyPolicy.ENQUEUE,
        wait: bool = False,
    ) -> TurnPayload:
        """With no message, goes on from the history. With wait, answers when the turn has finished or waits for
        approval, or is queued behind one that does."""
        reader, runtime = Reader(info), info.context.runtime
        with about("threadId"):
            journal = await reader.journal(thread_id)
            runtime.app.agent(journal.thread.agent)
            (await reader.view(journal.thread.branch_id)).require_open()
        entry = await queue_turn(journal, reader.main.principal, message, idempotency_key, when_busy)
        return await _settled(Turn(reader=reader, journal=journal, entry=entry), wait)

    @mutation
    async def turn_cancel(self, info: Info, turn_id: ID) -> TurnPayload:
        """Stops a turn, keeping what it has said and committed so far. A finished turn stays as it is."""
        with about("turnId"):
            turn = await Turn.require(Reader(info), turn_id)
        await cancel_turn(turn.journal, turn.entry)
        turn.reader.runtime.scheduler.wake(turn.journal)
        with suppress(TimeoutError):  # Its server may be gone. Then the next holder ends it.
            async with asyncio.timeout(_CANCEL_SECONDS):
                await info.context.runtime.hub.until(turn.journal, lambda: turn.entry.end)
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
            with about("approvalId"):
                raise NotFound(f"There is no approval {approval_id[:100]!r}")
        journal, entry = approval.journal, approval.entry
        if approve and arguments is not None:
            tool = reader.runtime.app.agent(journal.thread.agent).tools.named(entry.call.call.tool)
            edits = await edits_of(entry, arguments, tool, await reader.view(journal.thread.branch_id), journal)
        try:
            await decide_approval(journal, entry, reader.main.principal.user, approve, reason, edits)
        finally:
            reader.runtime.scheduler.wake(journal)  # It may have expired instead.
        return await _settled(Turn(reader=reader, journal=journal, entry=entry.call.step.turn), wait)
