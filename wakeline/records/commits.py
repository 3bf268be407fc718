"""Atomic changes to entities, and the branches that they are made on."""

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
    """The versions of a root on each side of a commit. None where it was not a root."""

    lineage_id: str
    type: str
    before: str | None
    after: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Commit(OrderedRecord):
    """One atomic change, with who made it and why."""

    kind: CommitKind
    author: str
    message: str | None
    created_at: datetime
    branch_id: str
    roots: list[RootChange]
    lineage_ids: list[str]
    """What it changed or removed. A large commit leaves out the children that its early versions name."""
    tool_execution_id: str | None = None
    turn_id: str | None = None
    """The turn that it is reverted with. For a sub-agent's commit, that is the turn which called the sub-agent."""
    merges: str | None = None
    """The branch that a merge brought in."""
    reverts: list[str] = field(default_factory=list)
    reverted_by: str | None = None
    """The commit that undid it, while that one stands. This is the only field that ever changes."""


class BranchStatus(StrEnum):
    """Whether a branch can still be written to."""

    OPEN = "open"
    DISCARDED = "discarded"


@dataclass(frozen=True, slots=True, kw_only=True)
class Branch(Record):
    """An overlay of heads."""

    owner: str
    ancestors: list[str]
    """The ids of the branches that it reads through, from its parent to the main data."""
    status: BranchStatus = BranchStatus.OPEN
    revision: int = 1
    """Raised by every write to the branch, so that those happen one at a time."""
