"""Decides whether one run of a tool must stop for a person's approval, before the function runs or after it."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from wakeline.entities.classes.annotations import adapter_of
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.merge.diff import Change, diff_trees
from wakeline.entities.values.node import Forest
from wakeline.entities.values.scalars import secrets_in
from wakeline.errors import Invalid
from wakeline.records.approvals import ApprovalRequest, Proposal
from wakeline.records.executions import EntityVersion, Outcome
from wakeline.records.text import require_size, well_formed
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.commit.owned_children import require_others_kept
from wakeline.registry.commit.proposals import dump_changeset
from wakeline.registry.edit.references import Handle
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.registry.read.enclosing_calls import EnclosingCall
from wakeline.registry.read.read_set import ReadSet
from wakeline.tools.call.approval_request import request_for, same_changes
from wakeline.tools.call.arguments import BoundArguments
from wakeline.tools.call.consent import Consent, with_reads
from wakeline.tools.define.tool import ApprovalKind, Tool
from wakeline.tools.injection import Injectables

_CHANGE_TEXT_FIELDS = ("path", "from_path", "before", "after")
"""The fields of a `Change` that can hold a user's text."""


def inputs_of(unit: UnitOfWork) -> tuple[EntityVersion, ...]:
    """Return the versions of the roots that a call has read so far: first the heads, then any older versions."""
    checkouts = (*unit.heads.values(), *unit.history.values())
    return tuple(EntityVersion(each.node.lineage_id, each.node.ecs_id) for each in checkouts)


class ApprovalGate:
    """The approval rules for one run of a tool. `consent` is the call's latest approval, if it has had one."""

    def __init__(self, tool: Tool[..., Any], unit: UnitOfWork, consent: Consent | None) -> None:
        self._tool = tool
        self._unit = unit
        self._consent = consent
        self.kind: ApprovalKind | None = tool.approval
        if consent and not self.kind:  # The tool has lost its option since a person was asked.
            self.kind = "changes" if consent.request.proposal and not tool.external else "call"
        self.merges_late = tool._merges
        """Whether an approval lasts when the data changes. An effect outside the data cannot be merged."""
        self._asks = False
        self._request: ApprovalRequest | Invalid | None = None
        """The request as far as the arguments give it, or the error to raise if it turns out to be needed."""

    @property
    def is_approved(self) -> bool:
        """Whether the call runs on an approval that still stands."""
        return bool(self._consent and self._consent.stands)

    async def confirm(self) -> bool:
        """Hold an approved call to the versions that were shown. If one has changed, supersede it and return False."""
        consent = self._consent
        if consent is None or not consent.stands:
            return True
        if self.merges_late and (consent.rewritten or self.kind == "changes"):
            return True
        if not await consent.hold_to_shown(self._unit, merges_late=self.merges_late):
            consent.supersede()
        return consent.stands

    async def look_at_arguments(
        self,
        given: Any,
        bound: BoundArguments,
        arguments: Mapping[str, Any],
        injectables: Injectables,
        handles: Mapping[str, Handle],
    ) -> None:
        """Ask `approval_when` before the run, and note the arguments as an approver would be shown them."""
        consent = self._consent
        condition = self._tool._contract.approval_when
        if self.kind is None:
            return
        if consent and not (consent.stands and consent.rewritten):
            covered = consent.stands and self.kind == "call" and not consent.request.proposal
            self._asks = not covered
        else:
            self._asks = condition is None or await condition.holds(arguments, injectables)
        if self._asks or self.kind == "changes":  # The run may edit the arguments, and only then need approval.
            try:
                self._request = await request_for(self._tool, given, bound, self._unit, handles)
            except Invalid as error:
                if self._asks:
                    raise
                self._request = error

    def request_for_call(self) -> ApprovalRequest | None:
        """Return the request that must be approved before the function runs, or None if it may run."""
        if self._asks and self.kind == "call":
            return self._completed_request()
        return None

    async def look_at_edits(self, arguments: Mapping[str, Any], injectables: Injectables) -> None:
        """Ask `approval_when` again, now that the run has edited the entities. It gets copies, and cannot commit."""
        condition = self._tool._contract.approval_when
        if self._asks or self.kind != "changes" or condition is None:
            return
        given = {parameter.name for parameter in self._tool._contract.signature.given}
        copies = deepcopy({name: arguments[name] for name in given & condition.names})
        why = f"The approval_when of {self._tool.name} only answers a question, so it cannot change anything"
        with EnclosingCall(self._unit.view, self._unit.tracker, why, no_effects=True).running():
            self._asks = await condition.holds({**arguments, **copies}, injectables)

    def request_for_changes(
        self, changeset: Changeset, outcome_of: Callable[[Forest], Outcome]
    ) -> ApprovalRequest | None:
        """Return the request to approve a run's edits, or None if they may be committed."""
        if not self._asks:
            return None
        require_others_kept(self._unit.view.visibility, changeset.base, changeset.proposed)
        changes = self._diff(changeset)
        consent = self._consent
        # The approved edits could not be used as they were stored, but nothing that was shown has changed.
        if consent and consent.stands and same_changes(changes, consent.request.changes):
            return None
        self.drop_approved_changes()
        catalog = self._unit.view.catalog
        if not (
            changes or diff_trees(changeset.base.values(), changeset.proposed.values(), Visibility.of_code(catalog))
        ):
            return None
        nodes = list(changeset.changes.new.values())
        nodes += [node.source for node in nodes if node.source]  # A proposal spells out an edited clone's source too.
        secret = any(any(secrets_in(node.data)) for node in nodes)
        proposal = Proposal(dump_changeset(changeset, catalog), outcome_of(changeset.proposed), secret)
        return self._completed_request(changes=tuple(changes), proposal=proposal)

    def drop_approved_changes(self) -> None:
        """Supersede the approval of a diff, because the new run of the tool did not make that diff."""
        if self._consent and self._consent.request.proposal:
            self._consent.supersede()

    def _diff(self, changeset: Changeset) -> list[Change]:
        """Return the changes that the caller can see, and the entities that the call writes for other users."""
        unit = self._unit
        hidden = unit.hidden_lineages()
        drafts = (node for node in changeset.changes.new.values() if not node.stamp)
        written = (node.lineage_id for node in drafts if (node.source or node).lineage_id not in hidden)
        visibility = unit.view.visibility.granting(written)
        changes = []
        for change in diff_trees(changeset.base.values(), changeset.proposed.values(), visibility):
            texts = {name: getattr(change, name) for name in _CHANGE_TEXT_FIELDS}
            changes.append(replace(change, **well_formed(texts)))
        return changes

    def _completed_request(self, **fields: Any) -> ApprovalRequest:
        """Return the request with its approver, its reads and `fields` filled in. Raise if it is too big."""
        if isinstance(self._request, Invalid):
            raise self._request
        assert self._request is not None
        request = replace(self._request, approver=self._tool.approver, inputs=inputs_of(self._unit), **fields)
        request = with_reads(request, self._reads(), self._unit.view.catalog)
        require_size("What this call asks to have approved", len(adapter_of(ApprovalRequest).dump_json(request)))
        return request

    def _reads(self) -> ReadSet:
        """Return the reads on which an approval of this run would depend."""
        if self.merges_late:
            return ReadSet()
        reads = self._unit.tracker.reads
        roots = {id: checkout.node.ecs_id for id, checkout in self._unit.heads.items()}
        return ReadSet({**roots, **reads.roots}, reads.missing_keys, reads.searches)
