"""A person's approval covers a call only while the data is as that person was shown it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from wakeline.entities.classes.catalog import Catalog
from wakeline.records.approvals import ApprovalRequest, Proposal
from wakeline.records.executions import EntityVersion
from wakeline.records.messages import ToolCall
from wakeline.records.versions import Head
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.commit.proposals import ProposalOutdated, dump_reads, load_changeset, load_reads
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.registry.read.read_set import ReadsChanged, ReadSet
from wakeline.registry.read.view import View


def shown_versions(inputs: Iterable[EntityVersion]) -> dict[str, str]:
    """Return the id of each root's version, by lineage id. In a call's inputs, a head comes before older versions."""
    versions: dict[str, str] = {}
    for version in inputs:
        versions.setdefault(version.lineage_id, version.ecs_id)
    return versions


def shown_reads(request: ApprovalRequest, catalog: Catalog) -> ReadSet:
    """Return the reads that must stay true for a request to be current. Raise `ProposalOutdated`."""
    if request.reads is None:
        return ReadSet({**shown_versions(request.inputs)})
    return load_reads(request.reads, catalog)


def with_reads(request: ApprovalRequest, reads: ReadSet, catalog: Catalog) -> ApprovalRequest:
    """Return a request that is current while `reads` are true. They are stored only if its inputs do not imply them."""
    if reads == ReadSet({**shown_versions(request.inputs)}):
        return request
    return replace(request, reads=dump_reads(reads, catalog))


@dataclass
class Consent:
    """The standing of a call's latest approval, which was either approved or superseded."""

    request: ApprovalRequest
    stands: bool
    """Whether the approval is approved. Once it is superseded, the call asks again whatever `approval_when` says."""
    proposal: Proposal | None
    """The approved edits, for as long as they may be committed without another run of the tool."""
    renewed_call: ToolCall
    """The call for which to ask again if the approval is superseded."""
    record_superseded: Callable[[], None]
    rewritten: bool = False
    """Whether a hook has changed the arguments since the approval, which then does not cover them."""

    def supersede(self) -> None:
        """End the approval as superseded, unless that has happened already."""
        if self.stands:
            self.stands = False
            self.proposal = None
            self.record_superseded()

    async def changeset(self, view: View, *, merges_late: bool) -> Changeset:
        """Return the approved edits, to be committed only onto the data that was shown. Raise `ProposalOutdated`."""
        assert self.proposal is not None
        changeset = await load_changeset(self.proposal.changeset, view)
        if merges_late:
            return replace(changeset, reads=ReadSet())
        if changeset.reads.roots:
            return changeset
        # Format 1 kept no reads with most proposals.
        return replace(changeset, reads=replace(changeset.reads, roots={**shown_versions(self.request.inputs)}))

    async def hold_to_shown(self, unit: UnitOfWork, *, merges_late: bool) -> bool:
        """Make a new unit of work read the versions that were shown. Return False if they are no longer current.

        The versions count as the unit of work's reads, so each later check of those reads covers the approval too.
        """
        versions = shown_versions(self.request.inputs)
        if merges_late:
            for root in (await unit.view.versions(versions.values())).values():
                unit.checkout(root)
            return True
        try:
            # A request has no reads if its tool merged late when it asked.
            reads = shown_reads(self.request, unit.view.catalog) or ReadSet({**versions})

            async def shown_heads(view: View) -> list[Head]:
                heads = await view.heads(reads.roots)
                await reads.check(view, heads)
                return list(heads.values())

            await unit.tracker.read(shown_heads)
        except (ReadsChanged, ProposalOutdated):
            return False
        return True
