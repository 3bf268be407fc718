"""Aborting a turn, step or tool call: writing the records that close whatever it left open in the log."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wakeline.records import log
from wakeline.records.approvals import ApprovalStatus
from wakeline.records.executions import Continuation, Outcome, StepKind, StopReason, ToolStatus
from wakeline.records.messages import MessageStatus
from wakeline.threads.fold.entries import CallEntry
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.fold.results import completion_record
from wakeline.threads.log.thread_log import ThreadLog, read_thread_log
from wakeline.threads.log.turn_writer import TurnWriter


def cancelled_outcome(why: str) -> Outcome:
    """Return the outcome for a tool call that was stopped before it finished. `why` is a sentence for the model."""
    return Outcome(ToolStatus.CANCELLED, error=f"{why} It changed no entity.")


async def close_step(turn_writer: TurnWriter, outcome: Outcome) -> None:
    """Close the turn's open step, if any: keep its streamed text, and give `outcome` to each call without a result."""
    await turn_writer.flush()
    if step := turn_writer.turn.open_step:
        partial = step.partial
        if partial and partial.text:
            interrupted = replace(partial, text="", status=MessageStatus.INTERRUPTED)  # The deltas hold the text.
            turn_writer.add(log.Replied(message=interrupted, streamed=True))
        await close_calls(turn_writer, step.calls, outcome)


async def close_calls(turn_writer: TurnWriter, calls: Sequence[CallEntry], outcome: Outcome) -> None:
    """Give `outcome` to each of the calls that has no result yet, and end their approvals and sub-agents."""
    turn_id = turn_writer.turn.id
    for entry in calls:
        await stop_child(turn_writer, entry, outcome)

    def closing_records() -> Iterator[log.LogRecord]:
        for entry in calls:
            yield from cancel_approval_records(entry)
            if entry.execution.started_at is None:
                yield log.ToolCallStarted(turn_id=turn_id, call_id=entry.call.id)
            if entry.execution.outcome is None:
                call_outcome = outcome
                if entry.child:
                    call_outcome = replace(outcome, error="The sub-agent was stopped. What it had changed stays.")
                yield completion_record(turn_id, entry.call.id, call_outcome)

    await turn_writer.flush(lambda _: list(closing_records()))


async def stop_child(turn_writer: TurnWriter, entry: CallEntry, outcome: Outcome) -> None:
    """Stop the sub-agent of an unfinished tool call, if it has one. The sub-agent's own open calls get `outcome`."""
    if entry.child and entry.execution.outcome is None:
        thread_log = turn_writer.thread_log
        if child := await read_thread_log(thread_log.store, thread_log.thread.tenant, entry.child.thread_id):
            await abandon_turn(child, StopReason.USER_REQUESTED, None, outcome)
            turn_writer.add(child_report(entry.call.id, child))


def cancel_approval_records(entry: CallEntry) -> list[log.LogRecord]:
    """Return the log records that cancel the pending approvals of a tool call."""
    turn_id = entry.step.turn.id
    pending_ids = [each.approval.id for each in entry.approvals if each.pending]
    return [log.ApprovalDecided(turn_id=turn_id, approval_id=id, status=ApprovalStatus.CANCELLED) for id in pending_ids]


async def abandon_turn(thread_log: ThreadLog, reason: StopReason, error: str | None, outcome: Outcome) -> None:
    """Take over a thread's next turn and end it, without running any of the app's code."""

    def cancel(projection: ThreadProjection) -> list[log.LogRecord]:
        turn = projection.next_turn
        return [log.CancelRequested(turn_id=turn.id)] if turn else []

    if thread_log.projection.waiting:  # A turn that waits for approval cannot be claimed until it is cancelled.
        await thread_log.append(cancel)
    if turn_writer := await TurnWriter.claim(thread_log, take_over=True):
        await end_turn(turn_writer, reason, error, outcome)


async def end_turn(turn_writer: TurnWriter, reason: StopReason, error: str | None, outcome: Outcome) -> None:
    """End a turn at once, with the same closing events as a turn that ends normally. Open calls get `outcome`."""
    try:
        await close_step(turn_writer, outcome)
        if step := turn_writer.turn.open_step:
            stop = Continuation(should_continue=False, stop_reason=reason, message=error)
            kind = StepKind.ERROR if error else None
            turn_writer.add(log.ContinuationEvaluated(step_number=step.number, continuation=stop))
            turn_writer.add(log.StateUpdated(step_count=step.number, usage=turn_writer.turn.usage))
            turn_writer.add(log.StepCompleted(step_number=step.number, kind=kind, error=error))
        turn_writer.add(log.TurnFinished(stop_reason=reason, error=error))
        await turn_writer.flush()
    finally:
        await turn_writer.close()


def child_report(call_id: str, child: ThreadLog) -> log.ChildReported:
    """Return the record that tells the calling thread what a sub-agent has committed and read so far."""
    projection = child.projection
    return log.ChildReported(
        call_id=call_id,
        thread_id=child.thread.id,
        commit_ids=tuple(projection.commit_ids),
        read_roots=tuple(sorted(projection.read_roots)),
        external=any(turn.external_calls for turn in projection.turns.values()),
        secret=projection.has_secret_arguments,
    )
