"""A turn's state from its log: at its start, under a new holder, and after a step broke off."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wakeline.records import log
from wakeline.records.approvals import ApprovalStatus
from wakeline.records.executions import Continuation, Outcome, StepKind, StopReason, ToolStatus
from wakeline.records.messages import MessageStatus
from wakeline.threads.fold.entries import CallEntry
from wakeline.threads.log.thread_log import ThreadLog, read_thread_log
from wakeline.threads.log.turn_writer import TurnWriter


def cancelled(why: str) -> Outcome:
    """The outcome of a call that did not get to finish."""
    return Outcome(ToolStatus.CANCELLED, error=f"{why} It changed no entity.")


async def close_step(turn_writer: TurnWriter, outcome: Outcome) -> None:
    """End what a step left open: keep the text that was streamed, and give each call its one result."""
    await turn_writer.flush()
    if step := turn_writer.turn.open_step:
        if (partial := step.partial) and partial.text:
            turn_writer.add(
                log.Replied(message=replace(partial, text="", status=MessageStatus.INTERRUPTED), streamed=True)
            )
        await close_calls(turn_writer, step.calls, outcome)


async def close_calls(turn_writer: TurnWriter, calls: Sequence[CallEntry], outcome: Outcome) -> None:
    """Give this outcome to those of some calls that have none, and end their approvals and sub-agents."""
    turn_id = turn_writer.turn.id
    for entry in calls:
        await stop_child(turn_writer, entry, outcome)

    def closing() -> Iterator[log.LogRecord]:
        for entry in calls:
            yield from withdrawals(entry)
            if entry.execution.started_at is None:
                yield log.ToolCallStarted(turn_id=turn_id, call_id=entry.call.id)
            if entry.execution.outcome is None:
                own = replace(outcome, error="The sub-agent was stopped. What it had changed stays.")
                yield log.ToolCallCompleted(
                    turn_id=turn_id, call_id=entry.call.id, outcome=own if entry.child else outcome
                )

    await turn_writer.flush(lambda _: list(closing()))


async def stop_child(turn_writer: TurnWriter, entry: CallEntry, outcome: Outcome) -> None:
    """End the sub-agent's turn of a call that has no result, with this outcome for its own calls."""
    if entry.child and entry.execution.outcome is None:
        thread_log = turn_writer.thread_log
        if child := await read_thread_log(thread_log.store, thread_log.thread.tenant, entry.child.thread_id):
            await abandon_turn(child, StopReason.USER_REQUESTED, None, outcome)
            turn_writer.add(report_of(entry.call.id, child))


def withdrawals(entry: CallEntry) -> list[log.LogRecord]:
    """The records that cancel the pending approvals of a call."""
    return [
        log.ApprovalDecided(turn_id=entry.step.turn.id, approval_id=each.approval.id, status=ApprovalStatus.CANCELLED)
        for each in entry.approvals
        if each.pending
    ]


async def abandon_turn(thread_log: ThreadLog, reason: StopReason, error: str | None, outcome: Outcome) -> None:
    """Take a thread's turn over and end it, without running any of the app's code."""
    if thread_log.projection.waiting:
        await thread_log.append(lambda now: [log.CancelRequested(turn_id=turn.id) for turn in now.open_turns[:1]])
    if turn_writer := await TurnWriter.claim(thread_log, take_over=True):
        await end_turn(turn_writer, reason, error, outcome)


async def end_turn(turn_writer: TurnWriter, reason: StopReason, error: str | None, outcome: Outcome) -> None:
    """End a turn where it stands, with the events that any other ends with."""
    try:
        await close_step(turn_writer, outcome)
        if step := turn_writer.turn.open_step:
            number = step.number
            turn_writer.add(
                log.ContinuationEvaluated(step_number=number, continuation=Continuation(False, reason, error))
            )
            turn_writer.add(log.StateUpdated(step_count=number, usage=turn_writer.turn.usage))
            turn_writer.add(log.StepCompleted(step_number=number, kind=StepKind.ERROR if error else None, error=error))
        turn_writer.add(log.TurnFinished(stop_reason=reason, error=error))
        await turn_writer.flush()
    finally:
        await turn_writer.close()


def report_of(call_id: str, child: ThreadLog) -> log.ChildReported:
    """What a sub-agent's thread has done so far."""
    projection = child.projection
    return log.ChildReported(
        call_id=call_id,
        thread_id=child.thread.id,
        commit_ids=tuple(projection.commit_ids),
        read_roots=tuple(sorted(projection.read_roots)),
        usage=projection.usage,
        external=any(call.execution.external for call in projection.calls.values()),
    )
