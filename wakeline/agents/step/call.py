"""Taking one tool call from its approval to its result, going on from the point that the thread log has reached."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from wakeline.agents.env.env import AgentEnv
from wakeline.entities.classes.secret_fields import masked_like
from wakeline.records import log
from wakeline.records.approvals import ApprovalRequest, ApprovalStatus
from wakeline.records.executions import Outcome, ToolExecution, ToolStatus
from wakeline.records.messages import ToolCall
from wakeline.records.record import now
from wakeline.records.text import compact, cut_for_model
from wakeline.storage.store import Batch
from wakeline.threads.abort import cancel_approval_records, cancelled_outcome, close_calls, stop_child
from wakeline.threads.approvals import superseded_record
from wakeline.threads.fold.entries import ApprovalEntry
from wakeline.threads.log.turn_writer import TurnWriter
from wakeline.tools.call.call import call_tool
from wakeline.tools.call.consent import Consent
from wakeline.tools.call.site import CallSite
from wakeline.tools.call.standalone import UNKNOWN_OUTCOME
from wakeline.tools.define.tool import Tool


class Delegate(Tool[..., Any]):
    """A tool whose call is a turn of another agent."""

    async def delegate(
        self, call: ToolCall, site: CallSite, env: AgentEnv, turn_writer: TurnWriter, decided: ApprovalEntry | None
    ) -> Outcome | ApprovalEntry:
        """Run the other agent's turn. Return its outcome, or the approval in its thread for which it waits."""
        raise NotImplementedError


class CallRun:
    """One holder's attempt at a tool call, which runs the call until it ends or must wait for approval.

    `call_tool` reports to this object through `begin` and `finish`, which write the call's records to the thread log.
    """

    def __init__(self, turn_writer: TurnWriter, call: ToolCall, *, may_wait: bool) -> None:
        entry = turn_writer.thread_log.projection.calls.get(call.id)  # None until the call's reply has been flushed.
        self._turn_writer = turn_writer
        self._entry = entry
        self._approvals = entry.approvals if entry else ()
        self._execution = entry.execution if entry else ToolExecution(call.id, call.tool, call.arguments)
        self._idempotent = False
        self._may_wait = may_wait
        self.cut_off = entry.cut_off if entry and not entry.execution.started_at else None
        """Why the provider ended the reply with this call early, if it did. Such a call must not start."""
        self.delegated = False
        """Whether the call was handed to a sub-agent."""
        self.before_tool_ran = bool(self._approvals or self._execution.started_at)
        """Whether an earlier holder has already run the `before_tool` hooks for this call."""
        self.call = call
        """The call as it runs, with its secrets. A reply that has any is flushed at once."""
        self._shown = call.arguments
        if entry and self.before_tool_ran:
            self.call, self._shown = entry.call, entry.shown
        elif entry:
            self.call = replace(call, arguments=entry.given)
        self.approval_id: str | None = None
        """The id of the call's latest approval."""
        self.edited_call: ToolCall | None = None
        """The call with its approver's arguments, if the `before_tool` hooks have yet to see those arguments."""
        self._rewritten = False
        self._superseded = False
        """Whether this attempt has ended the latest approval as superseded."""
        self._waits = False
        """Whether the approval was pending when this attempt began.

        A decision that arrives later is left to the next attempt, which shows the approver's edits to the hooks.
        """
        if last := self._last_approval:
            self.approval_id = last.approval.id
            self._waits = bool(last.pending)
            started_since = self._execution.started_at and not last.after_start
            if last.edited_arguments and not last.request.relayed and not started_since:
                self.edited_call = replace(self.call, arguments=last.arguments | last.edited_arguments)

    @property
    def _last_approval(self) -> ApprovalEntry | None:
        return self._approvals[-1] if self._approvals else None

    def rewrite(self, arguments: Any, shown: Any) -> None:
        """Replace the call's arguments with a hook's arguments. An earlier approval does not cover the new ones."""
        self.call = replace(self.call, arguments=arguments)
        self._rewritten = True
        self._shown = shown
        masked = None if shown == arguments else shown
        self._turn_writer.add(log.CallRewritten(call_id=self.call.id, arguments=arguments, masked=masked))

    async def run(self, tool: Tool[..., Any], site: CallSite, env: AgentEnv) -> ToolExecution | None:
        """Run the call and return its execution, or return None if the call must wait for `approval_id`."""
        last = self._last_approval
        if self._waits:
            return None
        self._turn_writer.cache = site.view.loader.cache
        if last and self._rewritten:  # Store a hook's rewrite first, so that the result reports those arguments.
            await self._turn_writer.flush()
        if isinstance(tool, Delegate):
            return await self._delegate(tool, site, env, last)
        if last and last.approval.status not in (ApprovalStatus.APPROVED, ApprovalStatus.SUPERSEDED):
            return await self.end(_rejection(last))
        if self._execution.started_at and not tool.idempotent and not (last and last.request.proposal):
            return await self.end(
                UNKNOWN_OUTCOME
            )  # An earlier holder started the tool, which is not safe to run twice.
        self._idempotent = tool.idempotent
        result = await call_tool(tool, self.call, site, self, self._consent(last) if last else None)
        if isinstance(result, ApprovalRequest):
            self._supersede()
            timeout = tool.approval_timeout
            expires_at = None if timeout is None else now() + timedelta(seconds=timeout)
            return await self._request_approval(result, expires_at)
        return self._execution

    def _consent(self, last: ApprovalEntry) -> Consent:
        """Return the call's latest approval as `call_tool` takes it."""
        stands = last.approval.status is ApprovalStatus.APPROVED
        renewed = self.call
        if stands and self.call.arguments == last.request.pinned_arguments | (last.edited_arguments or {}):
            renewed = replace(self.call, arguments=last.renewed_arguments)

        def record_superseded() -> None:
            self.call = renewed
            self._shown = masked_like(renewed.arguments, self._shown)
            self._supersede()

        proposal = last.request.proposal if stands else None
        return Consent(last.request, stands, proposal, renewed, record_superseded, self._rewritten)

    def _supersede(self) -> None:
        """Log that the call does not go ahead on its latest approval, if that approval stands as approved."""
        last = self._last_approval
        if last and last.approval.status is ApprovalStatus.APPROVED and not self._superseded:
            self._superseded = True
            self._turn_writer.add(superseded_record(last))

    async def _delegate(
        self, tool: Delegate, site: CallSite, env: AgentEnv, last: ApprovalEntry | None
    ) -> ToolExecution | None:
        """Run a sub-agent's turn. If that turn waits for approval, request the same approval in this thread."""
        self._record_start(external=False)
        self.delegated = True
        result = await tool.delegate(self.call, site, env, self._turn_writer, last)
        if isinstance(result, Outcome):
            return await self.end(result)
        approval = result.approval
        relayed = replace(result.request, pinned_arguments={}, proposal=None, relayed=(approval.id, approval.call))
        return await self._request_approval(relayed, approval.expires_at)

    async def end(self, outcome: Outcome) -> ToolExecution:
        """End the call with the given outcome, withdrawing its pending approval and stopping its sub-agent."""
        entry = self._entry
        if entry and (self._waits or entry.child) and not self.delegated:
            await stop_child(self._turn_writer, entry, cancelled_outcome("The call that started this agent has ended."))
            await self._turn_writer.flush(lambda _: cancel_approval_records(entry))
        await self.finish(outcome, Batch())
        return self._execution

    async def begin(self, external: bool) -> None:
        """Record that the tool is about to run."""
        started_before = self._execution.started_at is not None
        self._record_start(external=external)
        # After a crash, the stored start tells the next holder not to run the tool again.
        if not self._idempotent or external:
            await self._turn_writer.flush()
        elif started_before:
            await self._turn_writer.catch_up()
        self._turn_writer.check()

    async def finish(self, outcome: Outcome, batch: Batch) -> Outcome:
        """Record the call's outcome in one atomic write with the commit in `batch`, and return the stored outcome."""
        self._record_start(external=False)
        if self._entry and self._entry.shown_edits:
            edits = self._entry.shown_edits
            note = f"Its approver changed these arguments: {compact(edits)}\n{outcome.note or ''}"
            outcome = replace(outcome, note=cut_for_model(note.rstrip()))
        outcome = await self._turn_writer.complete(self.call.id, outcome, batch)
        self._execution = replace(self._execution, arguments=self._shown, outcome=outcome, completed_at=now())
        return outcome

    def _record_start(self, *, external: bool) -> None:
        """Log that the call has started, unless that is logged already."""
        if self._execution.started_at:
            return
        started = log.ToolCallStarted(turn_id=self._turn_writer.turn.id, call_id=self.call.id, external=external)
        self._turn_writer.add(started)
        self._execution = replace(self._execution, started_at=started.at, external=external)

    async def _request_approval(self, request: ApprovalRequest, expires_at: datetime | None) -> ToolExecution | None:
        """Log a request for approval and return None. If this call cannot wait, block it and return its execution."""
        if self._may_wait:
            self.approval_id = f"{self.call.id}.a{len(self._approvals) + 1}"
            self._turn_writer.add(
                log.ApprovalRequested(approval_id=self.approval_id, request=request, expires_at=expires_at)
            )
            return None
        why = f"{self.call.tool} needs approval, and a tool, hook or event handler cannot wait for that. Use a mode."
        await self._turn_writer.flush()
        entry = self._turn_writer.thread_log.projection.calls[self.call.id]
        await close_calls(self._turn_writer, [entry], Outcome(ToolStatus.BLOCKED, error=why))
        self._turn_writer.resync()
        return entry.execution


def _rejection(entry: ApprovalEntry) -> Outcome:
    """Return the outcome that tells the model that a call's approval was refused or has expired."""
    approval = entry.approval
    why = "Nobody approved it in time." if approval.status is ApprovalStatus.EXPIRED else "A person said no."
    reason = f" Their reason: {approval.reason}" if approval.reason else ""
    return Outcome(ToolStatus.REJECTED, error=cut_for_model(f"{why} Nothing was changed.{reason}"))
