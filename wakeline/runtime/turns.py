"""Starting a turn, cancelling a turn and deciding an approval for a client, with every check that these need.

Any protocol can call these functions. The `field` of an error names the argument at fault as GraphQL spells it.
"""

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

from wakeline.agents.accessors.client_context import checked_client_context
from wakeline.agents.agent import definition_of
from wakeline.errors import Invalid, KeyReused, NotFound, errors_under
from wakeline.ledger.budgets import require_budgets
from wakeline.records.approvals import ApprovalStatus
from wakeline.records.principal import Principal
from wakeline.records.receipts import canonical_json
from wakeline.runtime.access import may_read_turn, require_steerable
from wakeline.runtime.runtime import Runtime
from wakeline.threads.approvals import decide_approval, edits_of, expire_approvals, refresh_approval, require_may_decide
from wakeline.threads.fold.entries import ApprovalEntry, TurnEntry, thread_id_of
from wakeline.threads.log.thread_log import ThreadLog
from wakeline.threads.outdated_approvals import requester_view
from wakeline.threads.queue import BusyPolicy, cancel_turn, queue_turn

_CANCEL_SECONDS = 5


class ThreadTurn(NamedTuple):
    """A turn together with the thread log that holds it."""

    thread_log: ThreadLog
    entry: TurnEntry


async def start(
    runtime: Runtime,
    principal: Principal,
    thread_id: str,
    message: str | None,
    *,
    context: Any = None,
    idempotency_key: str | None = None,
    when_busy: BusyPolicy = BusyPolicy.ENQUEUE,
    wait: bool = False,
) -> ThreadTurn:
    """Queue a turn in one of the caller's threads, and have the scheduler run it.

    An idempotency key that was used before gives the earlier turn, or `KeyReused` if that has another message or
    context. With `wait`, return only once the turn has finished or the thread waits for an approval.
    """
    if when_busy is BusyPolicy.ROLLBACK:
        principal.require("entities:write")
    with errors_under("threadId"):
        thread_log = require_steerable(principal, thread_id, await runtime.hub.thread_log(principal.tenant, thread_id))
        accepted = definition_of(runtime.app._agent(thread_log.thread.agent)).client_context
        # A repeated request gets its turn even if the branch has been discarded since, or the server is full.
        if idempotency_key not in thread_log.projection.turns_by_key:
            view = await runtime.view(principal).on(thread_log.thread.branch_id)
            view.require_open()
    if message is not None and not message.strip():
        raise Invalid("The message is empty. Send some text, or none to go on from the history", ["message"])
    if idempotency_key not in thread_log.projection.turns_by_key:
        budgets = await runtime.accounting.budgets_of(principal)
        await require_budgets(runtime.store, principal, thread_log.thread.id, budgets)
        runtime.scheduler.require_room(thread_log)
    given = checked_client_context(accepted, context, thread_log.projection.settings.context)
    turn = await queue_turn(thread_log, principal, message, idempotency_key, when_busy, context=given)
    if canonical_json([turn.queued.input, turn.queued.context]) != canonical_json([message, given]):
        raise KeyReused("a turn with another message or context")
    return await _run(runtime, thread_log, turn, wait)


async def cancel(runtime: Runtime, principal: Principal, turn_id: str) -> ThreadTurn:
    """Cancel one of the caller's turns, and wait a few seconds at most for the turn to end."""
    with errors_under("turnId"):
        thread_log = await _thread_log_around(runtime, principal, turn_id)
        if thread_log is None or turn_id not in thread_log.projection.turns:
            raise NotFound(f"There is no turn {turn_id[:100]!r}")
        require_steerable(principal, thread_log.thread.id, thread_log)
    turn = thread_log.projection.turns[turn_id]
    await cancel_turn(thread_log, turn)
    runtime.scheduler.wake(thread_log)
    with suppress(TimeoutError):  # The turn's server may be gone. Then the next holder ends the turn.
        async with asyncio.timeout(_CANCEL_SECONDS):
            await runtime.hub.until(thread_log, lambda: turn.end)
    return ThreadTurn(thread_log, turn)


async def decide(
    runtime: Runtime,
    principal: Principal,
    approval_id: str,
    approve: bool,
    *,
    reason: str | None = None,
    arguments: Any = None,
    wait: bool = False,
) -> ThreadTurn:
    """Store the caller's decision on an approval, and have the scheduler go on with the approval's turn.

    `arguments` replace the call's arguments of the same names, if the tool is yet to run. `wait` is as for `start`.
    """
    thread_log, approval = await _approval_to_decide(runtime, principal, approval_id)
    turn = approval.call.step.turn
    with errors_under("approvalId"):
        tools = runtime.app._agent(thread_log.thread.agent).tools
    edits = None
    if approve and arguments is not None:
        # The tool will run as the user who started the turn, so the arguments are checked in that user's view.
        view = await runtime.view(turn.queued.principal).on(thread_log.thread.branch_id)
        edits = await edits_of(approval, arguments, tools, view, thread_log, principal)
    requester = await requester_view(runtime.view(principal), thread_log.thread, approval)
    try:
        await decide_approval(thread_log, approval, principal, approve, reason, edits, requester)
    finally:
        runtime.scheduler.wake(thread_log)  # The turn must go on too if the approval turns out to have expired.
    return await _run(runtime, thread_log, turn, wait)


async def refresh(runtime: Runtime, principal: Principal, approval_id: str) -> tuple[ThreadTurn, ApprovalEntry | None]:
    """Have an outdated approval's call ask again. Return the turn, and the approval that the call now waits for."""
    thread_log, approval = await _approval_to_decide(runtime, principal, approval_id)
    turn = approval.call.step.turn
    with errors_under("approvalId"):
        runtime.app._agent(thread_log.thread.agent)  # Without its agent, the turn could not ask again.
    requester = await requester_view(runtime.view(principal), thread_log.thread, approval)
    try:
        await refresh_approval(thread_log, approval, principal, requester)
    finally:
        runtime.scheduler.wake(thread_log)

    def has_answer() -> bool:
        if approval.latest.approval.status not in (ApprovalStatus.PENDING, ApprovalStatus.SUPERSEDED):
            return True
        return bool(turn.end or thread_log.projection.waiting or approval.call.execution.outcome)

    if not approval.pending:
        await runtime.hub.until(thread_log, has_answer)
    return ThreadTurn(thread_log, turn), approval.latest if approval.latest.pending else None


async def _approval_to_decide(runtime: Runtime, principal: Principal, id: str) -> tuple[ThreadLog, ApprovalEntry]:
    """Return an approval with its thread log. Raise unless it exists and is the caller's to decide."""
    thread_log = await _thread_log_around(runtime, principal, id)
    if thread_log is None or id not in thread_log.projection.approvals:
        with errors_under("approvalId"):
            raise NotFound(f"There is no approval {id[:100]!r}")
    approval = thread_log.projection.approvals[id]
    require_may_decide(principal, thread_log, approval)
    if thread_log.thread.parent_call_id:
        raise Invalid("This is a sub-agent's copy of an approval. Decide the one of its caller's turn", ["approvalId"])
    return thread_log, approval


async def _thread_log_around(runtime: Runtime, principal: Principal, id: str) -> ThreadLog | None:
    """Return the thread log that holds a turn or an approval, if the caller may read that turn."""
    thread_log = await runtime.hub.thread_log(principal.tenant, thread_id_of(id))
    if thread_log and may_read_turn(principal, thread_log, id):
        return thread_log
    return None


async def _run(runtime: Runtime, thread_log: ThreadLog, turn: TurnEntry, wait: bool) -> ThreadTurn:
    """Wake the scheduler for a thread. With `wait`, wait until the turn ends or the thread needs an approval."""
    if thread_log.projection.waiting:  # A short-lived job may exit before the next sweep expires the approvals.
        await expire_approvals(thread_log)
    runtime.scheduler.wake(thread_log)
    if wait:
        await runtime.hub.until(thread_log, lambda: turn.end or thread_log.projection.waiting)
    return ThreadTurn(thread_log, turn)
