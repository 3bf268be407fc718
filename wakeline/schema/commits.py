"""Commits, and the changes and conflicts that they are described by."""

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
from wakeline.registry.commit.net_effect import net_changes
from wakeline.registry.read.view import View
from wakeline.schema import lineages, links, steps, turns
from wakeline.schema.decorators import enums, field, object_type, plain
from wakeline.schema.reader import Reader
from wakeline.schema.scalars import JSON

enums(BranchStatus, ChangeKind, CommitKind, ConflictPolicy)


@object_type
class Change:
    """One difference. Paths start at the root, or at the version that was asked."""

    kind: ChangeKind = plain("What happened.")
    lineage: links.Lineage = plain("The entity that was added, removed or moved, or whose own value changed.")
    path: str = plain("A JSON Pointer to the value: where it is now, or where it was if it was removed.")
    from_path: str | None = plain("Where something that moved was before.")
    before: JSON | None = plain("The earlier value.")
    after: JSON | None = plain("The later value.")

    @classmethod
    def all(cls, reader: Reader, branch_id: str, changes: Iterable[diff.Change]) -> list[Change]:
        """Changes whose lineages are read on a branch."""
        return [
            cls(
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
    """Something that two sides changed. The path starts at the root's head."""

    lineage: links.Lineage = plain("The entity that it is about.")
    path: str = plain("A JSON Pointer to the value.")
    message: str = plain("What clashes, in words.")
    base: JSON | None = plain("The value that both started from.")
    current: JSON | None = plain("The value now.")
    incoming: JSON | None = plain("The value that was to be written.")

    @classmethod
    def all(cls, reader: Reader, branch_id: str, conflicts: Iterable[conflicts.Conflict]) -> list[Conflict]:
        """Conflicts whose lineages are read on a branch."""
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
    id: ID = plain("Its id.")
    kind: CommitKind = plain("What made it.")
    author: str = plain("The user who made it, or on whose behalf a tool did.")
    message: str | None = plain("Why, if its author said.")
    created_at: datetime = plain("When it was made.")

    @classmethod
    def of(cls, reader: Reader, record: records.Commit) -> Commit:
        """A stored commit."""
        shown = {name: getattr(record, name) for name in ("id", "kind", "author", "message", "created_at")}
        return cls(reader=reader, record=record, **shown)

    @classmethod
    async def load(cls, reader: Reader, id: str | None) -> Commit | None:
        """The commit with an id, if there is one."""
        record = await reader.commits.load(id) if id else None
        return cls.of(reader, record) if record else None

    @classmethod
    async def require(cls, reader: Reader, id: str) -> Commit:
        """The commit with an id. Raises `NotFound`."""
        if found := await cls.load(reader, id):
            return found
        raise NotFound(f"There is no commit {id[:100]!r}")

    @field
    async def tool_execution(self) -> links.ToolExecution | None:
        """The call that made it."""
        return await steps.ToolExecution.load(self.reader, self.record.tool_execution_id)

    @field
    async def turn(self) -> links.Turn | None:
        """The turn that it is part of, and is reverted with."""
        return await turns.Turn.load(self.reader, self.record.turn_id) if self.record.turn_id else None

    @field
    async def changes(self) -> list[Change]:
        """What it changed."""
        found = net_changes(await self.reader.changesets([self.record]), self.reader.catalog)
        return Change.all(self.reader, await self.reader.readable_branch(self.record.branch_id), found)

    @field
    async def branch(self) -> Branch | None:
        """The branch that it was made on. Null for the main data."""
        return await Branch.load(self.reader, self.record.branch_id)

    @field
    async def reverts(self) -> list[Commit]:
        """The commits that it undid, newest first."""
        return [
            Commit.of(self.reader, each) for each in await self.reader.commits.load_many(self.record.reverts) if each
        ]

    @field
    async def reverted_by(self) -> Commit | None:
        """The commit that undid it, unless that was undone in turn."""
        return await Commit.load(self.reader, self.record.reverted_by)


@object_type
class Branch:
    """Changes that stay apart from their parent's data until they are merged."""

    reader: Private[Reader]
    view: Private[View]
    id: ID = plain("Pass it as branchId to read or write on it.")
    status: BranchStatus = plain("Whether it can still be changed and merged.")

    @classmethod
    async def load(cls, reader: Reader, id: str) -> Branch | None:
        """The branch with an id, if there is one."""
        try:
            view = await reader.view(id)
        except NotFound:
            return None
        return cls(reader=reader, view=view, id=ID(id), status=view.branch.status) if view.branch else None

    @classmethod
    async def require(cls, reader: Reader, id: str) -> Branch:
        """The branch with an id. Raises `NotFound`."""
        if found := await cls.load(reader, id):
            return found
        raise NotFound(f"There is no branch {id[:100]!r}")

    @field
    async def parent(self) -> Branch | None:
        """The branch that it reads through and merges into. Null for the main data."""
        return await Branch.load(self.reader, self.view.chain[1])

    @field
    async def changes(self) -> list[Change]:
        """What a merge would bring to its parent."""
        return Change.all(self.reader, self.id, await branch_changes(self.view))
