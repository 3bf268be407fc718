"""Mutations that start, cancel and approve turns. The checks and the work are in `runtime/turns.py`."""

from strawberry import ID

from wakeline.runtime import turns
from wakeline.schema.approvals import Approval
from wakeline.schema.decorators import enums, object_type
from wakeline.schema.payloads import ApprovalPayload, TurnPayload, mutation
from wakeline.schema.reader import Info, Reader
from wakeline.schema.scalars import JSON
from wakeline.schema.turns import Turn
from wakeline.threads.queue import BusyPolicy

enums(BusyPolicy)


def _payload(reader: Reader, turn: turns.ThreadTurn) -> TurnPayload:
    reader.remember(turn.thread_log)
    return TurnPayload(turn=Turn(reader=reader, thread_log=turn.thread_log, entry=turn.entry))


@object_type
class TurnMutations:
    """The mutations of turns."""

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
        """Starts a turn. With no message, the agent goes on from the thread's history. With wait, the answer comes
        when the turn has finished, waits for approval, or is queued behind a turn that waits for approval."""
        reader = Reader(info)
        turn = await turns.start(
            reader.runtime,
            reader.principal,
            thread_id,
            message,
            context=context,
            idempotency_key=idempotency_key,
            when_busy=when_busy,
            wait=wait,
        )
        return _payload(reader, turn)

    @mutation
    async def turn_cancel(self, info: Info, turn_id: ID) -> TurnPayload:
        """Stops a turn, keeping its messages and commits so far. A finished turn stays as it is."""
        reader = Reader(info)
        return _payload(reader, await turns.cancel(reader.runtime, reader.principal, turn_id))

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
        """Approves or rejects a tool call. The first decision holds. For a tool that is yet to run, `arguments`
        replace the call's arguments of the same names. Approving an outdated approval ends it as SUPERSEDED, and the
        turn waits for a new approval."""
        reader = Reader(info)
        turn = await turns.decide(
            reader.runtime, reader.principal, approval_id, approve, reason=reason, arguments=arguments, wait=wait
        )
        return _payload(reader, turn)

    @mutation
    async def approval_refresh(self, info: Info, approval_id: ID) -> ApprovalPayload:
        """Replaces an outdated approval with a new approval for today's data, and decides nothing. An approval that is
        not outdated is given back as it is."""
        reader = Reader(info)
        turn, entry = await turns.refresh(reader.runtime, reader.principal, approval_id)
        approval = Approval.of(reader, turn.thread_log, entry) if entry else None
        return ApprovalPayload(approval=approval, turn=_payload(reader, turn).turn)
