"""One call of a turn, from its approval to its result, wherever the log has got to with it."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from wakeline.agents.entries import ApprovalEntry
from wakeline.agents.prompts import compact
from wakeline.agents.turn_log import TurnLog
from wakeline.records import log
from wakeline.records.approvals import ApprovalStatus, Request
from wakeline.records.executions import Outcome, ToolExecution, ToolStatus
from wakeline.records.messages import ToolCall
from wakeline.records.record import now
from wakeline.records.text import cut_for_model
from wakeline.storage.store import Batch
from wakeline.tools.calling import CallSite, call_tool
from wakeline.tools.invoking import UNKNOWN
from wakeline.tools.tool import Tool


class CallRun:
    """Takes a call as far as it can go, and records that."""

    def __init__(self, turn_log: TurnLog, call: ToolCall) -> None:
        self._log, entry = turn_log, turn_log.journal.transcript.calls.get(call.id)
        self._approvals = entry.approvals if entry else ()
        self._execution = entry.execution if entry else ToolExecution(call.id, call.tool, call.arguments)
        self._idempotent = False
        self.planned = bool(self._approvals or self._execution.started_at)
        """Whether the `before_tool` hooks have had their say, under an earlier holder."""
        self.call = entry.call if entry and self.planned else call
        self.approval_id = self._approvals[-1].approval.id if self._approvals else None

    async def run(self, tool: Tool[..., Any], site: CallSite) -> ToolExecution | None:
        """The execution, or None if it waits for `approval_id`."""
        last = self._approvals[-1] if self._approvals else None
        if last and last.pending:
            return None
        if last and last.approval.status is not ApprovalStatus.APPROVED:
            return await self.end(_rejection(last))
        if self._execution.started_at and not tool.idempotent and not (last and last.request.proposal):
            return await self.end(UNKNOWN)  # Its first holder is gone.
        self._idempotent = tool.idempotent
        if last:  # It may have been decided since this run was made.
            self.call = last.call.call
        ended = await call_tool(tool, self.call, site, self, last.request if last else None)
        if isinstance(ended, Request):
            self._ask(ended, tool.approval_timeout)
            return None
        return self._execution

    async def end(self, outcome: Outcome) -> ToolExecution:
        """Record an outcome in place of running the tool."""
        await self.finish(outcome, Batch())
        return self._execution

    async def begin(self, external: bool) -> None:
        """Record that the tool is about to run."""
        again = self._start(external)
        # After a crash, this is how the next holder knows not to run it again.
        if not self._idempotent or external:
            await self._log.flush()
        elif again:
            await self._log.look()
        self._log.check()

    async def finish(self, outcome: Outcome, batch: Batch) -> Outcome:
        """Record the outcome, atomically with its commit."""
        self._start(False)
        if edits := self._approvals and self._approvals[-1].edited_arguments:
            outcome = replace(outcome, note=cut_for_model(f"Its approver changed these arguments: {compact(edits)}"))
        outcome = await self._log.complete(self.call.id, outcome, batch)
        self._execution = replace(self._execution, arguments=self.call.arguments, outcome=outcome, completed_at=now())
        return outcome

    def _start(self, external: bool) -> bool:
        """True if the call had started before."""
        if self._execution.started_at:
            return True
        started = log.ToolCallStarted(turn_id=self._log.turn.id, call_id=self.call.id, external=external)
        self._log.add(started)
        self._execution = replace(self._execution, started_at=started.at, external=external)
        return False

    def _ask(self, request: Request, timeout: float | None) -> None:
        self.approval_id = f"{self.call.id}.a{len(self._approvals) + 1}"
        expires_at = None if timeout is None else now() + timedelta(seconds=timeout)
        self._log.add(
            log.ApprovalRequested(
                turn_id=self._log.turn.id, approval_id=self.approval_id, request=request, expires_at=expires_at
            )
        )


def _rejection(entry: ApprovalEntry) -> Outcome:
    approval = entry.approval
    why = "Nobody approved it in time." if approval.status is ApprovalStatus.EXPIRED else "A person said no."
    reason = f" Their reason: {approval.reason}" if approval.reason else ""
    return Outcome(ToolStatus.REJECTED, error=cut_for_model(f"{why} Nothing was changed.{reason}"))
