"""The path that every tool call takes.

A call resolves its arguments, runs the tool on private copies of the entities, validates the result and the edits,
and stores its outcome in the same write as the commit of those edits.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from wakeline.entities.classes.annotations import adapter_of
from wakeline.entities.merge.conflicts import ConflictError
from wakeline.entities.merge.diff import diff_trees
from wakeline.entities.values.node import Forest
from wakeline.errors import Invalid, NotFound, ToolError
from wakeline.records.approvals import ApprovalRequest, Proposal
from wakeline.records.commits import CommitKind
from wakeline.records.executions import EntityVersion, Outcome, ToolStatus
from wakeline.records.messages import ToolCall
from wakeline.records.principal import Principal
from wakeline.records.text import require_size, well_formed
from wakeline.registry.branches.branches import discard_branch
from wakeline.registry.branches.set_aside import branch_for
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import commit, with_details
from wakeline.registry.commit.participant import CommitResult, Participant
from wakeline.registry.commit.proposals import ProposalOutdated, dump_changeset, load_changeset
from wakeline.registry.edit.entities import Entities
from wakeline.registry.edit.prepare import Prepared, prepare
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.registry.read.read_set import ReadsChanged, ReadSet
from wakeline.storage.store import Batch
from wakeline.tools.call.approval_request import request_for, same_changes
from wakeline.tools.call.arguments import bind
from wakeline.tools.call.outcomes import busy_outcome, error_outcome, unmerged_notice
from wakeline.tools.call.results import Result, as_committed
from wakeline.tools.call.root_leases import note_collision
from wakeline.tools.call.run_function import run_function
from wakeline.tools.call.site import CallSite, Recorder
from wakeline.tools.call.ticket import Ticket
from wakeline.tools.define.tool import Tool

ALWAYS_INJECTABLE = (Entities, Principal, ToolCall)
"""The types that `Context()` can inject into any tool, with or without an agent."""
_MOST_ATTEMPTS = 100
"""How many times a call starts over, while the roots that it reads keep changing, before it gives up."""
_CHANGE_TEXT_FIELDS = ("path", "from_path", "before", "after")
"""The fields of a `Change` that can hold a user's text."""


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
    async with Ticket.of(tool, site.view) as ticket:
        begun = False
        for number in range(_MOST_ATTEMPTS):
            attempt = _Attempt(tool, call, site, recorder, approved, ticket)
            ended: Outcome | ApprovalRequest
            try:
                if proposal:
                    ended = await attempt.commit_proposal(proposal)
                else:
                    ended = await attempt.run(begun=begun)
            except _StaleArguments:  # The function has not run, so any tool can start over.
                begun = attempt.begun
                continue
            except ProposalOutdated:
                proposal = None
                continue
            except ReadsChanged as error:
                await attempt.note_collision(error)
                if tool.idempotent or proposal:
                    proposal = None
                    begun = False
                    await ticket.release()  # Taking its turns again lets it see that other servers are in the way.
                    if error.conflicts[0].root_id not in attempt.unit.tracker.heads:
                        await ticket.wait_for_search(error.conflicts[0].type)
                    await asyncio.sleep(random.uniform(0, 0.002 * number))  # So that competing calls fall out of step.
                    continue
                ended = await attempt.conflict_outcome(error)
            except (ConflictError, Invalid, ToolError) as error:
                ended = attempt.error_outcome(error)
            if isinstance(ended, ApprovalRequest):
                return ended
            return attempt.stored or await recorder.finish(ended, Batch())
        return await recorder.finish(busy_outcome(tool), Batch())


class _StaleArguments(Exception):
    """Raised before a tool runs, if the entities in its arguments may have changed since they were read."""


class _Attempt:
    """One run of a tool, in a unit of work of its own."""

    prepared: Prepared
    result: Result
    arguments: dict[str, Any]

    def __init__(
        self,
        tool: Tool[..., Any],
        call: ToolCall,
        site: CallSite,
        recorder: Recorder,
        approved: ApprovalRequest | None,
        ticket: Ticket,
    ) -> None:
        self.tool = tool
        self.call = call
        self.site = site
        self.recorder = recorder
        self.approved = approved
        self.ticket = ticket
        self.unit = UnitOfWork(site.view, reusing=True, serializable=not tool.merge)
        self.begun = False
        """Whether the call's start has been recorded."""
        self.has_run = False
        """Whether the tool's function has been called."""
        self.request: ApprovalRequest | None = None
        """The request to show to an approver, which `bind` sets if this call needs approval."""
        self.stored: Outcome | None = None
        """The outcome, once it has been stored together with a commit."""

    @property
    def inputs(self) -> tuple[EntityVersion, ...]:
        """The versions of the roots that the call has read so far."""
        checkouts = (*self.unit.heads.values(), *self.unit.history.values())
        return tuple(EntityVersion(each.node.lineage_id, each.node.ecs_id) for each in checkouts)

    async def run(self, *, begun: bool) -> Outcome | ApprovalRequest:
        """Run the tool and commit its edits, unless an error or the need for approval stops the call first."""
        self.begun = begun
        if ended := await self.start():
            return ended
        if ended := await self.catching_errors(self.execute):
            return ended
        changeset = self.prepared.changeset
        if self.request and (request := self.request_for_changes(changeset)):
            return request
        if not changeset:
            outcome = self.success_outcome({})
        elif self.tool.external:
            outcome = await self.commit_after_effect(changeset)
        else:
            outcome = await self.commit(changeset, self.success_outcome)
        # A later call can reuse the private copies only if nothing refers to them any more.
        self.prepared.tree_encoder.clear()
        self.unit.release()
        del self.arguments, self.result
        return outcome

    async def start(self) -> Outcome | ApprovalRequest | None:
        """Bind the arguments, wait for their roots, and record the call's start. Return None if the tool should run.

        Otherwise return the outcome of bad arguments, or the request that must be approved before the tool runs.
        """
        tool = self.tool
        beginning = None
        if tool._has_entities and not (self.begun or tool.approval or tool.external or tool.idempotent):
            # This call is recorded as started whatever its arguments are, so that write can overlap with loading them.
            beginning = asyncio.create_task(self.recorder.begin(False))
            self.begun = True
        try:
            if ended := await self.catching_errors(self.bind):
                return ended
        finally:
            if beginning:
                await beginning
        if self.request and tool.approval == "call":
            return self.completed_request()
        tracker = self.unit.tracker
        if await self.ticket.wait_for_arguments(tracker.heads.values(), tracker.started_at):
            raise _StaleArguments
        tracker.gate = self.ticket
        if tool.external and not tool.read_only:
            if self.ticket.missed_turn:  # The call that is in the way may be making the very same payment.
                return replace(busy_outcome(tool), inputs=self.inputs)
            try:
                await tracker.reads.check(self.site.view.at_one_moment())
            except ReadsChanged:
                raise _StaleArguments from None
        if not self.begun:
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
        tool = self.tool
        tracker = self.unit.tracker
        tracker.read_only = tool.name if tool.read_only else None
        self.has_run = True
        with tracker.enclosing():
            self.result = Result(tool, await run_function(tool, self.arguments, self.site.view, self.ticket))
        self.result.adopt_entities(self.unit)
        self.prepared = await prepare(self.unit)
        changeset = self.prepared.changeset
        edited = {root.type for root in (*changeset.base.values(), *changeset.proposed.values())}
        if edited and tool.read_only:
            raise Invalid(f"{tool.name} is declared read_only, but it changed a {min(edited)}. Nothing was stored")
        tool._queued_types = (tool._queued_types or set()) | edited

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
        """Return the outcome of this call if it raised `error`."""
        return replace(error_outcome(self.tool, error, has_run=self.has_run), inputs=self.inputs)

    async def note_collision(self, error: ReadsChanged) -> None:
        """Have later calls take turns at the root that changed under this call."""
        for conflict in error.conflicts:
            if conflict.root_id in self.unit.tracker.heads:
                self.tool._queued_types = (self.tool._queued_types or set()) | {conflict.type}
                await note_collision(self.site.view, conflict.root_id)

    async def conflict_outcome(self, error: ReadsChanged) -> Outcome:
        """Return the outcome of a call whose reads changed, naming any values that both writers changed."""
        try:
            return self.error_outcome(await with_details(self.site.view, self.prepared.changeset, error))
        except (Invalid, ToolError) as other:  # A root was purged, or the merged data would not be valid.
            return self.error_outcome(other if isinstance(other, ToolError) else error)

    def success_outcome(self, roots: Forest) -> Outcome:
        """Return the outcome of a call that succeeded. Entities in the result are shown as they are in `roots`."""
        result, outputs = self.result.to_json(self.prepared.tree_encoder, roots)
        return Outcome(ToolStatus.SUCCEEDED, result, None, self.inputs, outputs, note=self.result.note)

    async def commit_proposal(self, proposal: Proposal) -> Outcome:
        """Commit the approved edits of an earlier run, without running the tool again."""

        def outcome_of(stored: Forest) -> Outcome:
            return as_committed(proposal.outcome, stored, self.site.view.catalog)

        return await self.commit(await load_changeset(proposal.changeset, self.site.view), outcome_of)

    async def commit_after_effect(self, changeset: Changeset) -> Outcome:
        """Merge the edits of an external tool, whatever it read. If they conflict, keep them on a branch.

        The call succeeds either way: its effect cannot be taken back, and a failure would invite a second call.
        """
        changeset = replace(changeset, reads=ReadSet())
        try:
            return await self.commit(changeset, self.success_outcome)
        except (ConflictError, NotFound) as caught:
            error = caught
        branch = await branch_for(self.site.view, changeset)
        notice = unmerged_notice(self.tool, error, branch.branch_id)

        def outcome_of(stored: Forest) -> Outcome:
            # The entities in the result are on the branch, so the model gets no handles for them.
            return replace(self.success_outcome(stored), error=notice, branch_id=branch.branch_id, outputs=())

        participant = _CallResult(self.recorder, outcome_of, None)
        try:
            await commit(branch, [changeset], self.cause, participant=participant)
        except (ConflictError, NotFound):  # A root was purged, or is no longer the caller's.
            await discard_branch(branch)
            return Outcome(ToolStatus.SUCCEEDED, error=unmerged_notice(self.tool, error, None), inputs=self.inputs)
        self.stored = participant.outcome
        return self.stored

    @property
    def cause(self) -> Cause:
        """The cause for a new commit of this call's."""
        return Cause(CommitKind.TOOL, tool_execution_id=self.call.id)

    async def commit(self, changeset: Changeset, outcome_of: Callable[[Forest], Outcome]) -> Outcome:
        """Commit a changeset and store the call's outcome in one write.

        `outcome_of` builds the outcome from the roots as they will be stored, after any merge with concurrent edits.
        """
        participant = _CallResult(self.recorder, outcome_of, self.site.turn_id)
        await commit(self.site.view, [changeset], self.cause, participant=participant)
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
        # Set first, since a write that reports a failure may have been stored all the same.
        self.outcome = self.outcome_of(result.after)
        if result.commit and not self.outcome.branch_id:  # Edits that were set aside are not the turn's to undo.
            self.outcome = replace(self.outcome, commit_id=result.commit.id)
        self.outcome = await self.recorder.finish(self.outcome, result.batch)
