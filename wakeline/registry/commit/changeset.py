"""An edit that is ready to be committed."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from wakeline.entities.merge.blame import Source
from wakeline.entities.values.entity import new_id
from wakeline.entities.values.node import Forest
from wakeline.entities.values.sharing import Unshared, unshared
from wakeline.records.commits import CommitKind


@dataclass(frozen=True)
class Changeset:
    """Some roots as they were read and as they should become. One that is only in `base` is to be deleted."""

    base: Forest
    proposed: Forest
    reads: Mapping[str, str] = field(default_factory=dict)
    """The versions of roots, by lineage, that must still be current."""
    sources: Mapping[Hashable, Source] = field(default_factory=dict)
    """Where the values that came through references are from, by fingerprint."""

    @cached_property
    def changes(self) -> Unshared:
        """The nodes that `base` and `proposed` do not share."""
        return unshared(self.base.values(), self.proposed.values())

    def __bool__(self) -> bool:
        return bool(self.base or self.proposed)


@dataclass(frozen=True, slots=True)
class Cause:
    """Why a commit is made. Its id is chosen first, so that an unknown outcome can be looked up."""

    kind: CommitKind = CommitKind.EDIT
    author: str | None = None
    """Who to name instead of the acting user."""
    message: str | None = None
    tool_execution_id: str | None = None
    reverts: Sequence[str] = ()
    turn_id: str | None = None
    merges: str | None = None
    commit_id: str = field(default_factory=new_id)
