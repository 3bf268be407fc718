"""A changeset and its cause are the input of a commit: the first says what changes, and the second says why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from wakeline.entities.merge.blame import BlameMark
from wakeline.entities.values.entity import new_id
from wakeline.entities.values.node import Forest
from wakeline.entities.values.sharing import Unshared, unshared
from wakeline.records.commits import CommitKind
from wakeline.registry.read.read_set import ReadSet


@dataclass(frozen=True)
class Changeset:
    """An edit that is ready to commit: some roots as they were read (`base`) and as they should become (`proposed`).

    A root that is only in `base` is to be deleted, and a root that is only in `proposed` is new.
    """

    base: Forest
    proposed: Forest
    reads: ReadSet = field(default_factory=ReadSet)
    """The reads that must still be true when the changeset is committed. With none, it merges onto any change."""
    sources: Mapping[str, BlameMark] = field(default_factory=dict)
    """By lineage id, marks that give the source of each proposed value that was copied through a reference."""

    @cached_property
    def changes(self) -> Unshared:
        """The nodes that `base` and `proposed` do not share."""
        return unshared(self.base.values(), self.proposed.values())

    def __bool__(self) -> bool:
        return bool(self.base or self.proposed)


@dataclass(frozen=True, slots=True)
class Cause:
    """The reason for a commit, with the other details that its `Commit` record will carry.

    The commit's id is chosen here, before the write, so that a write with an unknown outcome can be looked up.
    """

    kind: CommitKind = CommitKind.EDIT
    author: str | None = None
    """The author to record, or None for the acting user."""
    message: str | None = None
    tool_execution_id: str | None = None
    reverts: Sequence[str] = ()
    turn_id: str | None = None
    merges: str | None = None
    commit_id: str = field(default_factory=new_id)
