"""The one path of every tool call: resolve, run on private copies, validate, and store atomically."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from wakeline.entities.classes.annotations import adapter_of
from wakeline.entities.merge.conflicts import ConflictError
from wakeline.entities.merge.diff import diff_trees
from wakeline.entities.values.node import Forest
from wakeline.errors import ErrorKind, Invalid, ToolError, WakelineError, masked
from wakeline.records.approvals import ApprovalRequest, Proposal
from wakeline.records.commits import CommitKind
from wakeline.records.executions import EntityVersion, Outcome, ToolStatus
from wakeline.records.messages import ToolCall
from wakeline.records.principal import Principal
from wakeline.records.text import cut_for_model, require_size, well_formed
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import CommitResult, commit
from wakeline.registry.commit.proposals import Outdated, dump_changeset, load_changeset
from wakeline.registry.commit.rebase import ReadsMoved
from wakeline.registry.edit.prepare import Prepared, prepare
from wakeline.registry.edit.references import Handle
from wakeline.registry.edit.unit_of_work import Entities, UnitOfWork
from wakeline.registry.read.view import View
from wakeline.storage.store import Batch
from wakeline.tools.call.approval_request import request_for, same_changes
from wakeline.tools.call.arguments import bind
from wakeline.tools.call.results import Result, as_landed
from wakeline.tools.call.run_function import TimedOut, run
from wakeline.tools.define.tool import Tool
from wakeline.tools.injection import Injectables, MissingContext

INJECTED = (Entities, Principal, ToolCall)
"""What every tool can ask for."""
_MOST_RUNS = 100
_SHOWN = ("path", "from_path", "before", "after")


class Recorder(Protocol):
    """Stores what becomes of one call."""

    async def begin(self, external: bool) -> None:
        """The tool is about to run, perhaps not for the first time."""

    async def finish(self, outcome: Outcome, batch: Batch) -> Outcome:
        """Store an outcome together with a batch, and return it as stored. May raise `Stale`."""


@dataclass(frozen=True, slots=True)
class CallSite:
    """Where a call is made: on whose data, with which handles, and with what to inject."""

    view: View
    handles: Mapping[str, Handle] = field(default_factory=dict)
    injectables: Injectables = field(default_factory=Injectables)
    turn_id: str | None = None


def failure(error: str, kind: ErrorKind = ErrorKind.VALIDATION) -> Outcome:
    """The outcome of a call that failed."""
    return Outcome(ToolStatus.FAILED, error=cut_for_model(well_formed(error)), error_kind=kind)


async def call_tool(
    tool: Tool[..., Any], call: ToolCall, site: CallSite, recorder: Recorder, approved: ApprovalRequest | None = None
) -> Outcome | ApprovalRequest:
    """Run a call and store its outcome, or return what has to be approved first. Only a failure to store raises."""
    if tool.external and site.view.branch:
        why = f"{tool.name} acts outside the data, and this is a draft or a fork. It can only run on the main data."
        return await recorder.finish(Outcome(ToolStatus.REFUSED, error=why), Batch())
    proposal = approved.proposal if approved else None
    for number in range(_MOST_RUNS):
        attempt = _Attempt(tool, call, site, recorder, approved)
        try:
            ended = await (attempt.land(proposal) if proposal else attempt.run())
        except (ReadsMoved, Outdated):
            if tool.idempotent:
                proposal = None
                await asyncio.sleep(random.uniform(0, 0.002 * number))
                continue
            why = "What was approved no longer fits the stored data. Nothing was changed: make the call again."
            ended = Outcome(ToolStatus.CONFLICTED, error=why)
        except (ConflictError, Invalid, ToolError) as error:
            ended = attempt.ended_by(error)
        if isinstance(ended, ApprovalRequest):
            return ended
        return attempt.stored or await recorder.finish(ended, Batch())
    busy = f"What {tool.name} reads changed during each of {_MOST_RUNS} runs. Nothing was changed: try again later."
    return await recorder.finish(Outcome(ToolStatus.CONFLICTED, error=busy), Batch())


class _Attempt:
    """One run of a tool, in a unit of work of its own."""

    prepared: Prepared
    result: Result
    arguments: dict[str, Any]

    def __init__(
        self, tool: Tool[..., Any], call: ToolCall, site: CallSite, recorder: Recorder, approved: ApprovalRequest | None
    ) -> None:
        self.tool, self.call, self.site, self.recorder, self.approved = tool, call, site, recorder, approved
        self.unit = UnitOfWork(site.view, reusing=True)
        self.request: ApprovalRequest | None = None
        """Set if this call needs approval."""
        self.stored: Outcome | None = None
        """Set once the outcome was stored with a commit."""

    @property
    def inputs(self) -> tuple[EntityVersion, ...]:
        read = (*self.unit.heads.values(), *self.unit.history.values())
        return tuple(EntityVersion(each.node.lineage_id, each.node.ecs_id) for each in read)

    async def run(self) -> Outcome | ApprovalRequest:
        if ended := await self.start():
            return ended
        if ended := await self.guarded(self.execute):
            return ended
        changeset, catalog = self.prepared.changeset, self.site.view.catalog
        if self.request:
            found = diff_trees(changeset.base.values(), changeset.proposed.values(), catalog)
            changes = tuple(replace(c, **well_formed({name: getattr(c, name) for name in _SHOWN})) for c in found)
            if changes and not (self.approved and same_changes(changes, self.approved.changes)):
                proposal = Proposal(dump_changeset(changeset, catalog), self.success(changeset.proposed))
                return self.asking(changes=changes, proposal=proposal)
        outcome = await self.commit(changeset, self.success) if changeset else self.success({})
        self.prepared.tree_encoder.clear()
        self.unit.release()
        del self.arguments, self.result
        return outcome

    async def start(self) -> Outcome | ApprovalRequest | None:
        """Bind the arguments and record the start. What it returns stands in for running the tool."""
        tool = self.tool
        if tool._has_entities and not (tool.approval or tool.external or tool.idempotent):
            # It will be recorded as started whatever its arguments are, so that write need not wait for their reads.
            beginning = asyncio.create_task(self.recorder.begin(False))
            try:
                return await self.guarded(self.bind)
            finally:
                await beginning
        if ended := await self.guarded(self.bind):
            return ended
        if self.request and tool.approval == "call":
            return self.asking()
        await self.recorder.begin(tool.external)
        return None

    def asking(self, **more: Any) -> ApprovalRequest:
        assert self.request is not None
        request = replace(self.request, approver=self.tool.approver, inputs=self.inputs, **more)
        require_size("What this call asks to have approved", len(adapter_of(ApprovalRequest).dump_json(request)))
        return request

    async def land(self, proposal: Proposal) -> Outcome:
        def outcome_of(stored: Forest) -> Outcome:
            return as_landed(proposal.outcome, stored, self.site.view.catalog)

        return await self.commit(await load_changeset(proposal.changeset, self.site.view), outcome_of)

    async def bind(self) -> None:
        tool, unit, handles = self.tool, self.unit, self.site.handles
        bound = await bind(tool, self.call.arguments, unit, handles)
        injectables = self.site.injectables.including(Entities(unit), unit.view.principal, self.call)
        self.arguments = bound.values | await tool._contract.signature.inject(injectables)
        asks = tool.approval == "changes" or (tool.approval == "call" and not self.approved)
        if asks and (not (condition := tool._contract.approval_when) or await condition.holds(self.arguments)):
            self.request = await request_for(tool, self.call.arguments, bound, unit, handles)

    async def execute(self) -> None:
        self.result = Result(self.tool, await run(self.tool, self.arguments, self.site.view))
        self.result.adopt(self.unit)
        self.prepared = await prepare(self.unit, guard_reads=self.tool.idempotent)

    async def guarded(self, work: Callable[[], Awaitable[None]]) -> Outcome | None:
        """How the call ended, if some of the user's code did not get through."""
        try:
            await work()
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            return self.ended_by(error)  # The tool's own, from something that it awaited.
        except (Exception, SystemExit) as error:
            return self.ended_by(error)
        return None

    def ended_by(self, error: BaseException) -> Outcome:
        name = self.tool.name
        status, kind, text = ToolStatus.FAILED, None, str(error)
        match error:
            case ToolError():
                status = ToolStatus.REFUSED
            case ConflictError():
                status = ToolStatus.CONFLICTED
            case Invalid():
                kind = ErrorKind.VALIDATION
            case TimedOut():
                kind, text = (
                    ErrorKind.TIMEOUT,
                    f"{name} did not finish in {self.tool.timeout:g} seconds. No entity changed.",
                )
            case WakelineError() | MissingContext():
                kind = ErrorKind.TOOL
            case _:
                kind, text = ErrorKind.TOOL, masked(error, f"the tool {name}")
        return Outcome(status, error=cut_for_model(well_formed(text)), inputs=self.inputs, error_kind=kind)

    def success(self, roots: Forest) -> Outcome:
        result, outputs = self.result.shown(self.prepared.tree_encoder, roots)
        return Outcome(ToolStatus.SUCCEEDED, result, None, self.inputs, outputs)

    async def commit(self, changeset: Changeset, outcome_of: Callable[[Forest], Outcome]) -> Outcome:
        outcomes: list[Outcome] = []

        async def write(commit_result: CommitResult) -> None:
            outcomes.append(
                replace(
                    outcome_of(commit_result.after), commit_id=commit_result.commit.id if commit_result.commit else None
                )
            )
            outcomes.append(await self.recorder.finish(outcomes[-1], commit_result.batch))

        cause = Cause(CommitKind.TOOL, tool_execution_id=self.call.id, turn_id=self.site.turn_id)
        await commit(self.site.view, [changeset], cause, write=write)
        self.stored = outcomes[-1]
        return self.stored
