"""A participant is the one way back up the layers: through it, a commit and its caller's records become one write."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from wakeline.entities.merge.conflicts import Conflict
from wakeline.entities.values.node import Forest
from wakeline.records.commits import Commit
from wakeline.registry.commit.changeset import Changeset
from wakeline.storage.store import Batch


@dataclass(frozen=True, slots=True)
class CommitResult:
    """A commit with the batch that stores it. If nothing changes, `commit` is None and the batch is empty."""

    commit: Commit | None
    before: Forest
    after: Forest
    """The roots that the commit involves, as they are once the batch is written."""
    conflicts: list[Conflict]
    batch: Batch
    flips: Sequence[tuple[Commit, str | None]] = ()
    """For a revert, each commit whose `reverted_by` it changes, with the new value."""


class Participant(ABC):
    """A caller of `commit` that has records of its own to store with the commit, such as a tool call's result."""

    turn_id: str | None = None
    """The turn that the commit is part of, and is reverted with."""

    async def known_result(self, changesets: Sequence[Changeset]) -> Forest | None:
        """Return the stored roots if there is nothing left to commit, as when a mode's handler repeats an edit."""
        return None

    @abstractmethod
    async def write(self, result: CommitResult) -> None:
        """Store `result.batch` and the participant's own records in one atomic write.

        If this raises `Stale`, the commit is planned again and this is called with the new result.
        """
