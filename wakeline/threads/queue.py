"""TODO."""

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
    """Store a turn behind those that the thread has. An idempotency key that was used before gives that turn.

    `details` are further fields of `TurnQueued`.
    """
    for text, field in ((message, "message"), (key, "idempotencyKey")):
        require_text(text or "", field)
    turn_id = f"{thread_log.thread.id}.{secrets.token_hex(6)}"

    def decide(projection: ThreadProjection) -> list[log.LogRecord]:
        if key in projection.turns_by_key:
            return []
        queued = log.TurnQueued(turn_id=turn_id, input=message, principal=principal, idempotency_key=key, **details)
        if when_busy in (BusyPolicy.INTERRUPT, BusyPolicy.ROLLBACK):
            by = principal.user if when_busy is BusyPolicy.ROLLBACK else None
            return [*(record for turn in projection.open_turns for record in _cancelling(turn, by)), queued]
        if when_busy is BusyPolicy.REJECT and projection.open_turns:
            raise Busy("This thread has a turn that has not finished. Wait for it, or send with another whenBusy")
        waiting = sum(turn.status is TurnStatus.QUEUED for turn in projection.open_turns)
        require_within("max_queued_turns", waiting + 1, "This would queue {} turns", "Wait for some, or cancel them")
        return [queued]

    await thread_log.append(decide)
    return thread_log.projection.turns[turn_id] if key is None else thread_log.projection.turns_by_key[key]


async def cancel_turn(thread_log: ThreadLog, turn: TurnEntry) -> None:
    """End a turn that has not started, or tell its holder to. A finished turn stays as it is."""
    await thread_log.append(lambda _: _cancelling(turn))


def _cancelling(turn: TurnEntry, rollback_by: str | None = None) -> list[log.LogRecord]:
    if turn.status is TurnStatus.QUEUED:
        return [log.TurnFinished(turn_id=turn.id, stop_reason=StopReason.USER_REQUESTED)]
    needless = turn.end or (turn.cancel_requested and (turn.rollback_by or not rollback_by))
    return [] if needless else [log.CancelRequested(turn_id=turn.id, rollback_by=rollback_by)]
