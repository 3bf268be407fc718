"""The GraphQL types of commits and branches, with the changes and conflicts that describe them."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime

from strawberry import ID, Private

from wakeline.entities.merge import conflicts, diff
from wakeline.entities.merge.conflicts import ConflictPolicy
from wakeline.entities.merge.diff import ChangeKind
from wakeline.errors import NotFound
from wakeline.records import commits as records
from wakeline.records.commits import BranchStatus, CommitKind
from wakeline.registry.branches.branches import branch_changes
from wakeline.registry.commit.messages import changes_only_others, may_hide_messages
from wakeline.registry.commit.net_effect import net_changes
from wakeline.registry.read.view import View
from wakeline.schema import lineages, links, steps, turns
from wakeline.schema.decorators import enums, field, object_type, plain
from wakeline.schema.hunks import TextHunk
from wakeline.schema.reader import Reader
from wakeline.schema.scalars import JSON

enums(BranchStatus, ChangeKind, CommitKind, ConflictPolicy)


@object_type
class Change:
    """One difference between two states of the data. Paths start at the root, or at the version that was queried."""

    change: Private[diff.Change]
    kind: ChangeKind = plain("The kind of change.")
    lineage: links.Lineage = plain("The entity that was added, removed or moved, or whose own value changed.")
    path: str = plain("A JSON Pointer to the value's location now, or to its last location if it was removed.")
    from_path: str | None = plain("A JSON Pointer to the earlier location of a value that moved.")
    before: JSON | None = plain("The earlier value.")
    after: JSON | None = plain("The later value.")

    @field
    def hunks(self) -> list[TextHunk]:
        """For a text, the changed lines with some context and the changed words. Empty for any other value, for a
        masked value and for a move."""
        return list(map(TextHunk.of, self.change.hunks))

    @classmethod
    def all(cls, reader: Reader, branch_id: str, changes: Iterable[diff.Change]) -> list[Change]:
        """Build the GraphQL objects for changes. Their lineages will be read on the given branch."""
        return [
            cls(
                change=each,
                kind=each.kind,
                lineage=lineages.Lineage.named(reader, branch_id, each.lineage_id, each.type, each.root_id),
                path=each.path,
                from_path=each.from_path,
                before=each.before,
                after=each.after,
            )
            for each in changes
        ]


@object_type
class Conflict:
    """A value that two sides both changed. The path starts at the root's head."""

    lineage: links.Lineage = plain("The entity that the conflict is about.")
    path: str = plain("A JSON Pointer to the value.")
    message: str = plain("The conflict in words.")
    base: JSON | None = plain("The value that both sides started from.")
    current: JSON | None = plain("The value now.")
    incoming: JSON | None = plain("The value that was to be written.")

    @classmethod
    def all(cls, reader: Reader, branch_id: str, conflicts: Iterable[conflicts.Conflict]) -> list[Conflict]:
        """Build the GraphQL objects for conflicts. Their lineages will be read on the given branch."""
        return [
            cls(
                lineage=lineages.Lineage.named(reader, branch_id, each.lineage_id, each.type, each.root_id),
                path=each.path,
                message=each.message,
                base=each.base,
                current=each.current,
                incoming=each.incoming,
            )
            for each in conflicts
        ]


@object_type
class Commit:
    """One atomic change to any number of entities."""

    reader: Private[Reader]
    record: Private[records.Commit]
    id: ID = plain("The commit's id.")
    kind: CommitKind = plain("The kind of operation that made the commit.")
    author: str = plain("The user who made the commit, or on whose behalf a tool made it.")
    created_at: datetime = plain("When the commit was made.")

    @classmethod
    def of(cls, reader: Reader, record: records.Commit) -> Commit:
        """Build the GraphQL object for a stored commit."""
        shown = {name: getattr(record, name) for name in ("id", "kind", "author", "created_at")}
        return cls(reader=reader, record=record, **shown)

    @classmethod
    async def load(cls, reader: Reader, id: str | None) -> Commit | None:
        """Return the commit with this id, or None if there is no such commit that the caller may read."""
        if not id:
            return None
        record = await reader.commits.load(id)
        return cls.of(reader, record) if record else None

    @classmethod
    async def require(cls, reader: Reader, id: str) -> Commit:
        """Return the commit with this id, or raise `NotFound`."""
        if found := await cls.load(reader, id):
            return found
        raise NotFound(f"There is no commit {id[:100]!r}")

    @field
    async def message(self) -> str | None:
        """The reason for the commit, if its author gave one. Null if it changed only other users' children."""
        if self.record.message and may_hide_messages(self.reader.visibility):
            (changeset,) = await self.reader.changesets([self.record])
            if changes_only_others(changeset, self.reader.visibility):
                return None
        return self.record.message

    @field
    async def tool_execution(self) -> links.ToolExecution | None:
        """The tool call that made the commit."""
        return await steps.ToolExecution.load(self.reader, self.record.tool_execution_id)

    @field
    async def turn(self) -> links.Turn | None:
        """The turn that the commit is part of. Reverting that turn reverts the commit."""
        return await turns.Turn.load(self.reader, self.record.turn_id) if self.record.turn_id else None

    @field
    async def changes(self) -> list[Change]:
        """The changes that the commit made."""
        found = net_changes(await self.reader.changesets([self.record]), self.reader.visibility)
        return Change.all(self.reader, await self.reader.readable_branch(self.record.branch_id), found)

    @field
    async def branch(self) -> Branch | None:
        """The branch that the commit was made on. Null for the main data."""
        return await Branch.load(self.reader, self.record.branch_id)

    @field
    async def reverts(self) -> list[Commit]:
        """The commits that this commit undid, newest first."""
        reverted = await self.reader.commits.load_many(self.record.reverts)
        return [Commit.of(self.reader, record) for record in reverted if record]

    @field
    async def reverted_by(self) -> Commit | None:
        """The commit that undid this commit. Null if there is none, or if that revert was itself undone."""
        return await Commit.load(self.reader, self.record.reverted_by)


@object_type
class Branch:
    """A set of changes that stay apart from the parent's data until they are merged."""

    reader: Private[Reader]
    view: Private[View]
    id: ID = plain("The branch's id. Pass it as branchId to read or write on the branch.")
    status: BranchStatus = plain("Whether the branch can still be changed and merged.")

    @classmethod
    async def load(cls, reader: Reader, id: str) -> Branch | None:
        """Return the caller's branch with this id. Return None for an unknown id and for the main data."""
        try:
            view = await reader.view(id)
        except NotFound:
            return None
        if view.branch is None:
            return None
        return cls(reader=reader, view=view, id=ID(id), status=view.branch.status)

    @classmethod
    async def require(cls, reader: Reader, id: str) -> Branch:
        """Return the caller's branch with this id, or raise `NotFound`."""
        if found := await cls.load(reader, id):
            return found
        raise NotFound(f"There is no branch {id[:100]!r}")

    @field
    async def parent(self) -> Branch | None:
        """The branch that this branch reads through and merges into. Null if the parent is the main data."""
        return await Branch.load(self.reader, self.view.chain[1])

    @field
    async def changes(self) -> list[Change]:
        """The changes that a merge would bring to the branch's parent."""
        return Change.all(self.reader, self.id, await branch_changes(self.view))
