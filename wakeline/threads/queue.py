"""A thread's queue of turns: adding a turn, and cancelling one."""

import secrets
from enum import StrEnum
from typing import Any

from wakeline.errors import Busy
from wakeline.limits import require_within
from wakeline.records import log
from wakeline.records.executions import StopReason, TurnStatus
from wakeline.records.principal import Principal
from wakeline.records.text import require_text
from wakeline.threads.fold.entries import TurnEntry
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.log.thread_log import ThreadLog


class BusyPolicy(StrEnum):
    """What a new turn does to those that have not finished. ROLLBACK interrupts, and reverts what was committed."""

    ENQUEUE = "enqueue"
    REJECT = "reject"
    INTERRUPT = "interrupt"
    ROLLBACK = "rollback"


async def queue_turn(
    thread_log: ThreadLog,
    principal: Principal,
    message: str | None,
    key: str | None = None,
    when_busy: BusyPolicy = BusyPolicy.ENQUEUE,
    **details: Any,
) -> TurnEntry:
    """Store a new turn at the end of a thread's queue, and return it.

    If the idempotency `key` was used before, the earlier turn is returned and nothing is stored. `details` are further
    fields of the `TurnQueued` record.
    """
    require_text(message or "", "message")
    require_text(key or "", "idempotencyKey")
    turn_id = f"{thread_log.thread.id}.{secrets.token_hex(6)}"

    def decide(projection: ThreadProjection) -> list[log.LogRecord]:
        if key in projection.turns_by_key:
            return []
        queued = log.TurnQueued(turn_id=turn_id, input=message, principal=principal, idempotency_key=key, **details)
        if when_busy in (BusyPolicy.INTERRUPT, BusyPolicy.ROLLBACK):
            rollback_by = principal.user if when_busy is BusyPolicy.ROLLBACK else None
            cancels = [record for turn in projection.open_turns for record in _cancel_records(turn, rollback_by)]
            return [*cancels, queued]
        if when_busy is BusyPolicy.REJECT and projection.open_turns:
            raise Busy("This thread has a turn that has not finished. Wait for it, or send with another whenBusy")
        waiting = sum(turn.status is TurnStatus.QUEUED for turn in projection.open_turns)
        require_within("max_queued_turns", waiting + 1, "This would queue {} turns", "Wait for some, or cancel them")
        return [queued]

    await thread_log.append(decide)
    if key is None:
        return thread_log.projection.turns[turn_id]
    return thread_log.projection.turns_by_key[key]


async def cancel_turn(thread_log: ThreadLog, turn: TurnEntry) -> None:
    """End a turn that has not started, or ask the holder of a started turn to end it. A finished turn is left alone."""
    await thread_log.append(lambda _: _cancel_records(turn))


def _cancel_records(turn: TurnEntry, rollback_by: str | None = None) -> list[log.LogRecord]:
    """Return the log records that cancel a turn, or no records if the turn has ended or is being cancelled already."""
    if turn.status is TurnStatus.QUEUED:
        return [log.TurnFinished(turn_id=turn.id, stop_reason=StopReason.USER_REQUESTED)]
    adds_rollback = rollback_by and not turn.rollback_by
    if turn.end or (turn.cancel_requested and not adds_rollback):
        return []
    return [log.CancelRequested(turn_id=turn.id, rollback_by=rollback_by)]
