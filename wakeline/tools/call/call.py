"""The path that every tool call takes.

A call resolves its arguments, runs the tool on private copies of the entities, validates the result and the edits,
and stores its outcome in the same write as the commit of those edits.
"""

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
from wakeline.registry.commit.commit import commit
from wakeline.registry.commit.participant import CommitResult, Participant
from wakeline.registry.commit.proposals import ProposalOutdated, dump_changeset, load_changeset
from wakeline.registry.commit.rebase import ReadsChanged
from wakeline.registry.edit.prepare import Prepared, prepare
from wakeline.registry.edit.references import Handle
from wakeline.registry.edit.unit_of_work import Entities, UnitOfWork
from wakeline.registry.read.view import View
from wakeline.storage.store import Batch
from wakeline.tools.call.approval_request import request_for, same_changes
from wakeline.tools.call.arguments import bind
from wakeline.tools.call.results import Result, as_committed
from wakeline.tools.call.run_function import TimedOut, run_function
from wakeline.tools.define.tool import Tool
from wakeline.tools.injection import Injectables, MissingContext

ALWAYS_INJECTABLE = (Entities, Principal, ToolCall)
"""The types that `Context()` can inject into any tool, with or without an agent."""
_MOST_RUNS = 100
"""How many times an idempotent tool is run, while the roots that it reads keep changing, before the call gives up."""
_CHANGE_TEXT_FIELDS = ("path", "from_path", "before", "after")
"""The fields of a `Change` that can hold a user's text."""


class Recorder(Protocol):
    """Stores the start and the outcome of one call: in a thread log, or in a record of its own outside a thread."""

    async def begin(self, external: bool) -> None:
        """Record that the tool is about to run. This is called again whenever the tool is run again."""

    async def finish(self, outcome: Outcome, batch: Batch) -> Outcome:
        """Store an outcome in the same write as `batch`, and return the outcome as stored. May raise `Stale`."""


@dataclass(frozen=True, slots=True)
class CallSite:
    """The surroundings of a call: the caller's view of the data, the handles in use, and the values to inject."""

    view: View
    handles: Mapping[str, Handle] = field(default_factory=dict)
    injectables: Injectables = field(default_factory=Injectables)
    turn_id: str | None = None


def failed_outcome(error: str, kind: ErrorKind = ErrorKind.VALIDATION) -> Outcome:
    """Return a FAILED outcome, with the error message cut to the length that a model may be sent."""
    return Outcome(ToolStatus.FAILED, error=cut_for_model(error), error_kind=kind)


async def call_tool(
    tool: Tool[..., Any], call: ToolCall, site: CallSite, recorder: Recorder, approved: ApprovalRequest | None = None
) -> Outcome | ApprovalRequest:
    """Run a call, store its outcome and return that, or return the request that a person must approve first.

    Once the request is approved, call this again and pass the request as `approved`. An error in the tool becomes an
    outcome: only a failure to store raises.
    """
    if tool.external and site.view.branch:
        why = f"{tool.name} acts outside the data, and this is a draft or a fork. It can only run on the main data."
        return await recorder.finish(Outcome(ToolStatus.REFUSED, error=why), Batch())
    proposal = approved.proposal if approved else None
    for number in range(_MOST_RUNS):
        attempt = _Attempt(tool, call, site, recorder, approved)
        ended: Outcome | ApprovalRequest
        try:
            if proposal:
                ended = await attempt.commit_proposal(proposal)
            else:
                ended = await attempt.run()
        except (ReadsChanged, ProposalOutdated):
            if tool.idempotent:
                proposal = None
                await asyncio.sleep(random.uniform(0, 0.002 * number))  # So that competing calls fall out of step.
                continue
            why = "What was approved no longer fits the stored data. Nothing was changed: make the call again."
            ended = Outcome(ToolStatus.CONFLICTED, error=why)
        except (ConflictError, Invalid, ToolError) as error:
            ended = attempt.error_outcome(error)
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
        self.tool = tool
        self.call = call
        self.site = site
        self.recorder = recorder
        self.approved = approved
        self.unit = UnitOfWork(site.view, reusing=True)
        self.request: ApprovalRequest | None = None
        """The request to show to an approver, which `bind` sets if this call needs approval."""
        self.stored: Outcome | None = None
        """The outcome, once it has been stored together with a commit."""

    @property
    def inputs(self) -> tuple[EntityVersion, ...]:
        """The versions of the roots that the call has read so far."""
        checkouts = (*self.unit.heads.values(), *self.unit.history.values())
        return tuple(EntityVersion(each.node.lineage_id, each.node.ecs_id) for each in checkouts)

    async def run(self) -> Outcome | ApprovalRequest:
        """Run the tool and commit its edits, unless an error or the need for approval stops the call first."""
        if ended := await self.start():
            return ended
        if ended := await self.catching_errors(self.execute):
            return ended
        changeset = self.prepared.changeset
        if self.request and (request := self.request_for_changes(changeset)):
            return request
        if changeset:
            outcome = await self.commit(changeset, self.success_outcome)
        else:
            outcome = self.success_outcome({})
        # A later call can reuse the private copies only if nothing refers to them any more.
        self.prepared.tree_encoder.clear()
        self.unit.release()
        del self.arguments, self.result
        return outcome

    async def start(self) -> Outcome | ApprovalRequest | None:
        """Bind the arguments and record that the call has started. Return None if the tool should now run.

        Otherwise return the outcome of bad arguments, or the request that must be approved before the tool runs.
        """
        tool = self.tool
        if tool._has_entities and not (tool.approval or tool.external or tool.idempotent):
            # This call is recorded as started whatever its arguments are, so that write can overlap with loading them.
            beginning = asyncio.create_task(self.recorder.begin(False))
            try:
                return await self.catching_errors(self.bind)
            finally:
                await beginning
        if ended := await self.catching_errors(self.bind):
            return ended
        if self.request and tool.approval == "call":
            return self.completed_request()
        await self.recorder.begin(tool.external)
        return None

    async def bind(self) -> None:
        """Set `arguments` to the tool's resolved and injected arguments, and `request` if the call needs approval."""
        tool = self.tool
        bound = await bind(tool, self.call.arguments, self.unit, self.site.handles)
        injectables = self.site.injectables.including(Entities(self.unit), self.unit.view.principal, self.call)
        self.arguments = bound.values | await tool._contract.signature.inject(injectables)
        # Even after approval, a new run of a "changes" tool may make another diff, which needs approval again.
        if tool.approval == "changes" or (tool.approval == "call" and not self.approved):
            condition = tool._contract.approval_when
            if condition is None or await condition.holds(self.arguments):
                self.request = await request_for(tool, self.call.arguments, bound, self.unit, self.site.handles)

    async def execute(self) -> None:
        """Run the tool's function, validate its result, and turn its edits into a changeset."""
        self.result = Result(self.tool, await run_function(self.tool, self.arguments, self.site.view))
        self.result.adopt_entities(self.unit)
        self.prepared = await prepare(self.unit, guard_reads=self.tool.idempotent)

    def request_for_changes(self, changeset: Changeset) -> ApprovalRequest | None:
        """Return the request to approve a changeset, or None if its diff is empty or was approved already."""
        catalog = self.site.view.catalog
        changes = []
        for change in diff_trees(changeset.base.values(), changeset.proposed.values(), catalog):
            texts = {name: getattr(change, name) for name in _CHANGE_TEXT_FIELDS}
            changes.append(replace(change, **well_formed(texts)))
        if not changes or (self.approved and same_changes(changes, self.approved.changes)):
            return None
        proposal = Proposal(dump_changeset(changeset, catalog), self.success_outcome(changeset.proposed))
        return self.completed_request(changes=tuple(changes), proposal=proposal)

    def completed_request(self, **fields: Any) -> ApprovalRequest:
        """Return the approval request with its approver, its inputs and `fields` filled in. Raise if it is too big."""
        assert self.request is not None
        request = replace(self.request, approver=self.tool.approver, inputs=self.inputs, **fields)
        require_size("What this call asks to have approved", len(adapter_of(ApprovalRequest).dump_json(request)))
        return request

    async def catching_errors(self, stage: Callable[[], Awaitable[None]]) -> Outcome | None:
        """Run a stage that calls the user's code. Return None, or the call's outcome if the stage raises."""
        try:
            await stage()
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            return self.error_outcome(error)  # The call was not cancelled, but something that the tool awaited was.
        except (Exception, SystemExit) as error:
            return self.error_outcome(error)
        return None

    def error_outcome(self, error: BaseException) -> Outcome:
        """Return the outcome of a call that raised `error`. An unexpected error is logged, and its message hidden."""
        name = self.tool.name
        status = ToolStatus.FAILED
        kind = None
        text = str(error)
        match error:
            case ToolError():
                status = ToolStatus.REFUSED
            case ConflictError():
                status = ToolStatus.CONFLICTED
            case Invalid():
                kind = ErrorKind.VALIDATION
            case TimedOut():
                kind = ErrorKind.TIMEOUT
                text = f"{name} did not finish in {self.tool.timeout:g} seconds. No entity changed."
            case WakelineError() | MissingContext():
                kind = ErrorKind.TOOL
            case _:
                kind = ErrorKind.TOOL
                text = masked(error, f"the tool {name}")
        return Outcome(status, error=cut_for_model(text), inputs=self.inputs, error_kind=kind)

    def success_outcome(self, roots: Forest) -> Outcome:
        """Return the outcome of a call that succeeded. Entities in the result are shown as they are in `roots`."""
        result, outputs = self.result.to_json(self.prepared.tree_encoder, roots)
        return Outcome(ToolStatus.SUCCEEDED, result, None, self.inputs, outputs)

    async def commit_proposal(self, proposal: Proposal) -> Outcome:
        """Commit the approved edits of an earlier run, without running the tool again."""

        def outcome_of(stored: Forest) -> Outcome:
            return as_committed(proposal.outcome, stored, self.site.view.catalog)

        return await self.commit(await load_changeset(proposal.changeset, self.site.view), outcome_of)

    async def commit(self, changeset: Changeset, outcome_of: Callable[[Forest], Outcome]) -> Outcome:
        """Commit a changeset and store the call's outcome in one write.

        `outcome_of` builds the outcome from the roots as they will be stored, after any merge with concurrent edits.
        """
        participant = _CallResult(self.recorder, outcome_of, self.site.turn_id)
        await commit(
            self.site.view, [changeset], Cause(CommitKind.TOOL, tool_execution_id=self.call.id), participant=participant
        )
        self.stored = participant.outcome
        return self.stored


@dataclass
class _CallResult(Participant):
    """Stores a call's outcome in the same write as the call's commit."""

    recorder: Recorder
    outcome_of: Callable[[Forest], Outcome]
    turn_id: str | None
    outcome: Outcome = field(init=False)

    async def write(self, result: CommitResult) -> None:
        commit_id = result.commit.id if result.commit else None
        # Set first, since a write that reports a failure may have been stored all the same.
        self.outcome = replace(self.outcome_of(result.after), commit_id=commit_id)
        self.outcome = await self.recorder.finish(self.outcome, result.batch)
