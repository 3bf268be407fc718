"""This module tells a turn what the agents that its own code calls have committed, and done outside the data."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from wakeline.agents.env.conversation import Conversation
from wakeline.agents.env.host import host_in_force
from wakeline.agents.env.meter import LimitReached
from wakeline.records import log
from wakeline.records.executions import Outcome, StopReason, StopSignal, ToolExecution
from wakeline.threads.fold.entries import TurnEntry


@asynccontextmanager
async def reporting_to_host(conversation: Conversation) -> AsyncIterator[None]:
    """Report what a conversation does in a block to the turn whose code has called it, even if the block fails."""
    host = host_in_force()
    if host is None or host.run is None or conversation.is_fork:
        yield
        return
    projection = conversation.projection
    commits = len(projection.commit_ids)
    # A turn that has ended makes no more calls, so only the open turns need to be looked at.
    turns = list(projection.open_turns)
    known = {execution.id for turn in turns for execution in turn.external_calls}
    try:
        yield
    finally:
        external = [each for turn in turns for each in turn.external_calls if each.id not in known]
        report = log.GuestReported(
            commit_ids=tuple(projection.commit_ids[commits:]),
            external=tuple(map(_without_data, external)),
        )
        has_news = report.commit_ids or report.external
        if has_news and not host.run.closed:
            host.run.add_guest_report(report)
    if has_news and not host.run.closed:
        await host.run.flush()


def require_host_within_limits(turn: TurnEntry) -> None:
    """Raise `LimitReached` if a budget, or a limit of the calling turn, has stopped a guest's turn.

    The calling code would otherwise take half an answer for a whole one, or ask again for ever.
    """
    host = host_in_force()
    if host and host.run and (signal := host.run.meter.shared_stop(turn.stop_reason)):
        raise LimitReached(signal)
    if turn.stop_reason is StopReason.BUDGET_LIMIT:
        raise LimitReached(StopSignal(StopReason.BUDGET_LIMIT, turn.stop_message or "A budget is spent", "budget"))


def _without_data(execution: ToolExecution) -> ToolExecution:
    """Return a call without its arguments and result, which the readers of the host's thread were never shown."""
    outcome = execution.outcome
    if outcome:
        outcome = Outcome(outcome.status, commit_id=outcome.commit_id)
    return replace(execution, arguments=None, outcome=outcome)
