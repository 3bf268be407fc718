"""The path that every tool call takes.

A call resolves its arguments, runs the tool on private copies of the entities, validates the result and the edits,
and stores its outcome in the same write as the commit of those edits.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from wakeline.entities.merge.conflicts import ConflictError
from wakeline.entities.values.node import Forest
from wakeline.errors import Invalid, NotFound, ToolError
from wakeline.records.approvals import ApprovalRequest, Proposal
from wakeline.records.commits import CommitKind
from wakeline.records.executions import EntityVersion, Outcome, ToolStatus
from wakeline.records.messages import ToolCall
from wakeline.records.principal import Principal
from wakeline.registry.branches.branches import discard_branch
from wakeline.registry.branches.set_aside import branch_for
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import commit, with_details
from wakeline.registry.commit.participant import CommitResult, Participant
from wakeline.registry.commit.proposals import ProposalOutdated
from wakeline.registry.edit.entities import Entities
from wakeline.registry.edit.prepare import Prepared, prepare
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.registry.read.enclosing_calls import EnclosingCall, begin_effect, note_nested_reads, refusal_of_effects
from wakeline.registry.read.read_set import ReadsChanged, ReadSet
from wakeline.storage.store import Batch
from wakeline.tools.call.approval_gate import ApprovalGate, inputs_of
from wakeline.tools.call.arguments import bind
from wakeline.tools.call.consent import Consent
from wakeline.tools.call.outcomes import busy_outcome, error_outcome, unmerged_notice
from wakeline.tools.call.results import Result, as_committed
from wakeline.tools.call.root_leases import note_collision
from wakeline.tools.call.run_function import run_function
from wakeline.tools.call.secret_arguments import secret_texts
from wakeline.tools.call.site import CallSite, Recorder
from wakeline.tools.call.ticket import Ticket
from wakeline.tools.define.tool import Tool
from wakeline.tools.injection import Injectables

ALWAYS_INJECTABLE = (Entities, Principal, ToolCall)
"""The types that `Context()` can inject into any tool, with or without an agent."""
_MOST_ATTEMPTS = 100
"""How many times a call starts over, while the roots that it reads keep changing, before it gives up."""


async def call_tool(
    tool: Tool[..., Any], call: ToolCall, site: CallSite, recorder: Recorder, consent: Consent | None = None
) -> Outcome | ApprovalRequest:
    """Run a call, store its outcome and return that, or return the request that a person must approve first.

    Once the request is approved or superseded, call this again and pass that as `consent`. An error in the tool becomes
    an outcome: only a failure to store raises.
    """
    if tool.external and site.view.branch:
        why = f"{tool.name} acts outside the data, and this is a draft or a fork. It can only run on the main data."
        return await recorder.finish(Outcome(ToolStatus.REFUSED, error=why), Batch())
    if tool._has_effect and (refusal := refusal_of_effects()):
        return await recorder.finish(Outcome(ToolStatus.REFUSED, error=refusal), Batch())
    async with Ticket.of(tool, site.view) as ticket:
        begun = False
        for number in range(_MOST_ATTEMPTS):
            if consent and not consent.stands:
                call = consent.renewed_call
            attempt = _Attempt(tool, call, site, recorder, consent, ticket)
            ended: Outcome | ApprovalRequest
            try:
                if consent and consent.proposal:
                    ended = await attempt.commit_proposal(consent, consent.proposal)
                else:
                    ended = await attempt.run(begun=begun)
            except _StaleArguments:  # The function has not run, so any tool can start over.
                begun = attempt.begun
                continue
            except ReadsChanged as error:
                await attempt.note_collision(error)
                # An approved diff means that this run was made only to get a diff, which is safe to repeat.
                if tool.idempotent or (consent and consent.request.proposal):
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
            if not attempt.stored and ended.status in (ToolStatus.SUCCEEDED, ToolStatus.REFUSED):
                note_nested_reads(site.view, attempt.unit.tracker.reads)
            return attempt.stored or await recorder.finish(ended, Batch())
        return await recorder.finish(busy_outcome(tool), Batch())


class _StaleArguments(Exception):
    """Raised before a tool runs, if the entities that it is to get may have changed since they were read."""


class _Attempt:
    """One run of a tool, in a unit of work of its own."""

    prepared: Prepared
    result: Result
    arguments: dict[str, Any]
    injectables: Injectables

    def __init__(
        self,
        tool: Tool[..., Any],
        call: ToolCall,
        site: CallSite,
        recorder: Recorder,
        consent: Consent | None,
        ticket: Ticket,
    ) -> None:
        self.tool = tool
        self.call = call
        self.site = site
        self.recorder = recorder
        self.ticket = ticket
        self.unit = UnitOfWork(site.view, reusing=True, serializable=not tool._merges)
        self.begun = False
        """Whether the call's start has been recorded."""
        self.enclosing = EnclosingCall(site.view, self.unit.tracker)
        self.gate = ApprovalGate(tool, self.unit, consent)
        self.stored: Outcome | None = None
        """The outcome, once it has been stored together with a commit."""

    @property
    def inputs(self) -> tuple[EntityVersion, ...]:
        """The versions of the roots that the call has read so far."""
        return inputs_of(self.unit)

    async def run(self, *, begun: bool) -> Outcome | ApprovalRequest:
        """Run the tool and commit its edits, unless an error or the need for approval stops the call first."""
        self.begun = begun
        if not await self.gate.confirm():
            raise _StaleArguments
        if ended := await self.start() or await self.catching_errors(self.execute):
            self.gate.drop_approved_changes()
            return ended
        changeset = self.prepared.changeset
        if request := self.gate.request_for_changes(changeset, self.success_outcome):
            return request
        if not changeset:
            outcome = self.success_outcome({})
        elif self.enclosing.has_acted:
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
        # A call that may have to wait is not recorded as started yet, so that it can still run after a take-over.
        starts_anyway = self.ticket.is_alone and not (self.gate.kind or tool.external or tool.idempotent)
        if tool._has_entities and starts_anyway and not self.begun:
            # This call is recorded as started whatever its arguments are, so that write can overlap with loading them.
            beginning = asyncio.create_task(self.recorder.begin(False))
            self.begun = True
        try:
            if ended := await self.catching_errors(self.bind):
                return ended
        finally:
            if beginning:
                await beginning
        if request := self.gate.request_for_call():
            return request
        tracker = self.unit.tracker
        if await self.ticket.wait_for_arguments(tracker.heads.values(), tracker.started_at):
            raise _StaleArguments
        tracker.gate = self.ticket
        has_effect = tool._has_effect
        if has_effect and self.ticket.missed_turn:  # The call that is in the way may be making the very same payment.
            return replace(busy_outcome(tool), inputs=self.inputs)
        if has_effect or self.gate.is_approved:
            try:
                await tracker.reads.check(self.site.view.at_one_moment())
            except ReadsChanged:
                raise _StaleArguments from None
        if has_effect and (ended := await self.catching_errors(begin_effect)):
            return ended
        tracker.reads_latest = has_effect  # An earlier moment could hide that the payment has been made.
        if not self.begun:
            await self.recorder.begin(tool.external)
        return None

    async def bind(self) -> None:
        """Set `arguments` to the tool's resolved and injected arguments, and show them to the approval gate."""
        given, handles = self.call.arguments, self.site.handles
        bound = await bind(self.tool, given, self.unit, handles)
        self.injectables = self.site.injectables.including(Entities(self.unit), self.unit.view.principal, self.call)
        self.arguments = bound.values | await self.tool._contract.signature.inject(self.injectables)
        await self.gate.look_at_arguments(given, bound, self.arguments, self.injectables, handles)

    async def execute(self) -> None:
        """Run the tool's function, validate its result, and turn its edits into a changeset."""
        tool = self.tool
        enclosing = self.enclosing
        if tool.read_only:
            enclosing.no_commits = f"{tool.name} is declared read_only, so it cannot change entities. Drop that option"
        elif self.gate.kind == "changes":
            enclosing.no_commits = (
                f'{tool.name} has approval="changes", so it cannot commit or call an external tool before its diff is '
                'approved. Edit through its arguments or `Entities`, or use approval="call"'
            )
            enclosing.no_effects = True
        enclosing.has_acted = tool.external
        with enclosing.running(), self.unit.small_values.in_use():
            self.result = Result(
                tool, await run_function(tool, self.arguments, self.site.view, self.ticket), self.site.view.catalog
            )
        self.result.adopt_entities(self.unit)
        with self.unit.small_values.in_use():
            self.prepared = await prepare(self.unit)
        changeset = self.prepared.changeset
        edited = {root.type for root in (*changeset.base.values(), *changeset.proposed.values())}
        if edited and tool.read_only:
            raise Invalid(f"{tool.name} is declared read_only, but it changed a {min(edited)}. Nothing was stored")
        tool._record.add(edited)
        if changeset:
            await self.gate.look_at_edits(self.arguments, self.injectables)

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
        roots = [each.node for each in (*self.unit.heads.values(), *self.unit.history.values())]
        if not self.site.view.store._keyring.declared:  # An app without secrets is spared a walk over large trees.
            roots = []
        secrets = secret_texts(self.tool, self.call.arguments, getattr(self, "arguments", {}), roots)
        outcome = error_outcome(self.tool, error, may_have_acted=self.enclosing.has_acted, secrets=secrets)
        return replace(outcome, inputs=self.inputs)

    async def note_collision(self, error: ReadsChanged) -> None:
        """Have later calls take turns at the root that changed under this call."""
        for conflict in error.conflicts:
            if conflict.root_id in self.unit.tracker.heads:
                self.tool._record.add({conflict.type})
                await note_collision(self.site.view, conflict.root_id)

    async def conflict_outcome(self, error: ReadsChanged) -> Outcome:
        """Return the outcome of a call whose reads changed, naming any values that both writers changed."""
        try:
            return self.error_outcome(await with_details(self.site.view, self.prepared.changeset, error))
        except (Invalid, ToolError) as other:  # A root was purged, or the merged data would not be valid.
            return self.error_outcome(other if isinstance(other, ToolError) else error)

    def success_outcome(self, roots: Forest) -> Outcome:
        """Return the outcome of a call that succeeded. Entities in the result are shown as they are in `roots`."""
        result, outputs = self.result.to_json(self.prepared, roots)
        return Outcome(ToolStatus.SUCCEEDED, result, None, self.inputs, outputs, note=self.result.note)

    async def commit_proposal(self, consent: Consent, proposal: Proposal) -> Outcome:
        """Commit the approved edits of an earlier run. Raise `_StaleArguments` if the tool must run again instead."""

        def outcome_of(stored: Forest) -> Outcome:
            return as_committed(proposal.outcome, stored, self.site.view.visibility)

        try:
            changeset = await consent.changeset(self.site.view, merges_late=self.gate.merges_late)
            return await self.commit(changeset, outcome_of)
        except (ProposalOutdated, ReadsChanged):
            consent.proposal = None
            raise _StaleArguments from None

    async def commit_after_effect(self, changeset: Changeset) -> Outcome:
        """Merge the edits of a call that has acted outside the data. If they conflict, keep them on a branch.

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
