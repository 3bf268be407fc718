"""One call of a turn, from its approval to its result, wherever the log has got to with it."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from wakeline.agents.env.env import AgentEnv
from wakeline.records import log
from wakeline.records.approvals import ApprovalRequest, ApprovalStatus
from wakeline.records.executions import Outcome, ToolExecution, ToolStatus
from wakeline.records.messages import ToolCall
from wakeline.records.record import now
from wakeline.records.text import compact, cut_for_model
from wakeline.storage.store import Batch
from wakeline.threads.abort import cancelled, close_calls, stop_child, withdrawals
from wakeline.threads.fold.entries import ApprovalEntry
from wakeline.threads.log.turn_writer import TurnWriter
from wakeline.tools.call.call import CallSite, call_tool
from wakeline.tools.call.standalone import UNKNOWN
from wakeline.tools.define.tool import Tool


class Delegate(Tool[..., Any]):
    """A tool whose call is a turn of another agent."""

    async def delegate(
        self, call: ToolCall, site: CallSite, env: AgentEnv, turn_writer: TurnWriter, decided: ApprovalEntry | None
    ) -> Outcome | ApprovalEntry:
        """Take that turn as far as it goes: to an outcome, or to an approval in its own thread."""
        raise NotImplementedError


class CallRun:
    """Takes a call as far as it can go, and records that."""

    def __init__(self, turn_writer: TurnWriter, call: ToolCall, *, may_wait: bool) -> None:
        self._log, entry = turn_writer, turn_writer.thread_log.projection.calls.get(call.id)
        self._entry, self._approvals = entry, entry.approvals if entry else ()
        self._execution = entry.execution if entry else ToolExecution(call.id, call.tool, call.arguments)
        self._idempotent, self._may_wait = False, may_wait
        self.delegated = False
        self.planned = bool(self._approvals or self._execution.started_at)
        """Whether the `before_tool` hooks have had their say, under an earlier holder."""
        self.call = entry.call if entry and self.planned else call
        last = self._approvals[-1] if self._approvals else None
        self.approval_id = last.approval.id if last else None
        self._waits = bool(last and last.pending)
        """A decision that comes from now on is for the next run, which shows its edits to the hooks."""
        self._approved = last.request if last else None
        self.edited: ToolCall | None = None
        """The call with its approver's arguments, if the hooks are yet to see those."""
        if last and last.edited_arguments and not last.request.relayed and not self._execution.started_at:
            self.edited = replace(self.call, arguments=last.approval.call.arguments | last.edited_arguments)

    def rewrite(self, arguments: Any) -> None:
        """Go on with a hook's arguments, which nobody has approved."""
        self.call, self._approved = replace(self.call, arguments=arguments), None
        self._log.add(log.CallRewritten(call_id=self.call.id, arguments=arguments))

    async def run(self, tool: Tool[..., Any], site: CallSite, env: AgentEnv) -> ToolExecution | None:
        """The execution, or None if it waits for `approval_id`."""
        last = self._approvals[-1] if self._approvals else None
        if self._waits:
            return None
        if last and not self._approved:  # Its result is to tell of the arguments as they were rewritten.
            await self._log.flush()
        if isinstance(tool, Delegate):
            return await self._delegate(tool, site, env, last)
        if last and last.approval.status is not ApprovalStatus.APPROVED:
            return await self.end(_rejection(last))
        if self._execution.started_at and not tool.idempotent and not (last and last.request.proposal):
            return await self.end(UNKNOWN)  # Its first holder is gone.
        self._idempotent = tool.idempotent
        ended = await call_tool(tool, self.call, site, self, self._approved)
        if isinstance(ended, ApprovalRequest):
            timeout = tool.approval_timeout
            return await self._ask(ended, None if timeout is None else now() + timedelta(seconds=timeout))
        return self._execution

    async def _delegate(
        self, tool: Delegate, site: CallSite, env: AgentEnv, last: ApprovalEntry | None
    ) -> ToolExecution | None:
        self._start(False)
        self.delegated = True
        ended = await tool.delegate(self.call, site, env, self._log, last)
        if isinstance(ended, Outcome):
            return await self.end(ended)
        approval = ended.approval
        relayed = replace(ended.request, pinned_arguments={}, proposal=None, relayed=(approval.id, approval.call))
        return await self._ask(relayed, approval.expires_at)

    async def end(self, outcome: Outcome) -> ToolExecution:
        """Record an outcome in place of running the tool. Nothing goes on waiting for the call."""
        if (entry := self._entry) and (self._waits or entry.child) and not self.delegated:
            await stop_child(self._log, entry, cancelled("The call that started this agent has ended."))
            await self._log.flush(lambda _: withdrawals(entry))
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
        if edits := self._entry and self._entry.shown_edits:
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

    async def _ask(self, request: ApprovalRequest, expires_at: datetime | None) -> ToolExecution | None:
        if self._may_wait:
            self.approval_id = f"{self.call.id}.a{len(self._approvals) + 1}"
            self._log.add(log.ApprovalRequested(approval_id=self.approval_id, request=request, expires_at=expires_at))
            return None
        why = f"{self.call.tool} needs approval, and a tool, hook or event handler cannot wait for that. Use a mode."
        await self._log.flush()
        entry = self._log.thread_log.projection.calls[self.call.id]
        await close_calls(self._log, [entry], Outcome(ToolStatus.BLOCKED, error=why))
        self._log.resync()
        return entry.execution


def _rejection(entry: ApprovalEntry) -> Outcome:
    approval = entry.approval
    why = "Nobody approved it in time." if approval.status is ApprovalStatus.EXPIRED else "A person said no."
    reason = f" Their reason: {approval.reason}" if approval.reason else ""
    return Outcome(ToolStatus.REJECTED, error=cut_for_model(f"{why} Nothing was changed.{reason}"))
