"""The stored records of commits, and of the branches that commits are made on."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from wakeline.records.record import OrderedRecord, Record


class CommitKind(StrEnum):
    """What made a commit."""

    EDIT = "edit"
    TOOL = "tool"
    IMPORT = "import"
    REVERT = "revert"
    MERGE = "merge"


@dataclass(frozen=True, slots=True)
class RootChange:
    """The version ids of one root before and after a commit. An id is None if the entity was not a root then."""

    lineage_id: str
    type: str
    before: str | None
    after: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Commit(OrderedRecord):
    """One atomic change to any number of roots, with its author and its cause."""

    kind: CommitKind
    author: str
    message: str | None
    created_at: datetime
    branch_id: str
    roots: list[RootChange]
    lineage_ids: list[str]
    """The lineages that the commit changed or removed. A large commit omits children that have an `early` version."""
    tool_execution_id: str | None = None
    turn_id: str | None = None
    """The turn whose revert undoes this commit. For a sub-agent's commit, the turn that called the sub-agent."""
    merges: str | None = None
    """For a merge, the id of the branch that was merged."""
    reverts: list[str] = field(default_factory=list)
    reverted_by: str | None = None
    """The commit that undid this commit, unless it was itself undone. This is the only field that ever changes."""


class BranchStatus(StrEnum):
    """Whether a branch can still be written to."""

    OPEN = "open"
    DISCARDED = "discarded"


@dataclass(frozen=True, slots=True, kw_only=True)
class Branch(Record):
    """A set of changes that are kept apart from the main data. Its own heads hide those of its ancestors."""

    owner: str
    ancestors: list[str]
    """The ids of the branches that are read where this branch has no head, from its parent to the main data."""
    status: BranchStatus = BranchStatus.OPEN
    revision: int = 1
    """A counter that every write to the branch increases, so that writes happen one at a time."""
