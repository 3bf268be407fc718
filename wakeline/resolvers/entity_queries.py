"""Queries of entities and their history."""

from collections.abc import Sequence
from typing import Annotated

import strawberry
from strawberry import ID

from wakeline.entities.codec.field_errors import short_repr
from wakeline.entities.codec.render import HiddenEntities, render_at
from wakeline.entities.references import HiddenField, Reference, parse_reference
from wakeline.entities.values.locations import locations_by_lineage
from wakeline.entities.values.scalars import MASK
from wakeline.errors import Invalid, NotFound
from wakeline.records import commits as commit_records
from wakeline.records.versions import Head
from wakeline.registry.edit.references import resolve
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.registry.read.history import commits_query
from wakeline.registry.read.lookup import LineageStatus
from wakeline.registry.read.view import View
from wakeline.schema import connections
from wakeline.schema.commits import Branch, Change, Commit
from wakeline.schema.connections import Connection
from wakeline.schema.decorators import field, object_type
from wakeline.schema.lineages import Lineage, Version
from wakeline.schema.reader import Info, Reader
from wakeline.schema.scalars import JSON
from wakeline.schema.values import EntityType
from wakeline.storage.store import Where
from wakeline.threads.handles import Handles


def type_names(view: View, name: str) -> list[str]:
    """Return the stored names of an entity type and its subclasses, or raise `NotFound`."""
    return list(view.catalog.entity_types(view.catalog.entity_type(name)))


async def _roots(reader: Reader, view: View, heads: Sequence[Head]) -> list[Lineage]:
    """Build the `Lineage` of each root's head, loading all the trees in one batch."""
    trees = await view.trees(heads)
    lineages = []
    for head in heads:
        status = LineageStatus(head.lineage_id, head.type, head.lineage_id, head.key, trees.get(head.lineage_id))
        lineages.append(Lineage.of(reader, view.branch_id, status))
    return lineages


async def _version(reader: Reader, ecs_id: str) -> Version | None:
    """Return the version with an id that a client gave, on the branch of the version's commit."""
    found = await reader.main.version(ecs_id)
    if found is None:
        return None
    node, commit = found
    return Version.of(reader, await reader.readable_branch(commit.branch_id), node)


@object_type
class EntityQueries:
    """The queries of entities of any type, and of their history."""

    @field
    def entity_types(self, info: Info) -> list[EntityType]:
        """The app's entity classes, including the classes of their children."""
        return [EntityType.of(cls) for cls in Reader(info).catalog.entity_types().values()]

    @field
    async def lineage(
        self,
        info: Info,
        id: ID | None = None,
        type: str | None = None,
        key: str | None = None,
        branch_id: ID | None = None,
    ) -> Lineage | None:
        """The lineage with an id, or the root with a type and key."""
        if (id is None) == (key is None) or (key is not None and type is None):
            raise Invalid("Ask for a lineage either by id, or by type and key")
        reader = Reader(info)
        lineage_id, _, branch_in_id = (id or "").partition("/")
        try:
            view = await reader.view(branch_id or branch_in_id)
        except NotFound:
            return None
        if type is None or key is None:
            found = await Lineage.load(reader, view.branch_id, lineage_id)
            return found if found and (type is None or found.type in type_names(view, type)) else None
        roots = await _roots(reader, view, await view.by_keys(type_names(view, type), [key]))
        return roots[0] if roots else None

    @field
    async def lineages(
        self,
        info: Info,
        type: str | None = None,
        branch_id: ID | None = None,
        first: int = 50,
        after: str | None = None,
    ) -> Connection[Lineage]:
        """The roots that are not deleted, oldest first."""
        reader = Reader(info)
        view = await reader.view(branch_id)
        where = [] if type is None else [Where("type", "in", type_names(view, type))]
        heads: list[Head] = []
        async for page in view.scan(where, connections.position(after), connections.page_size(first) + 1):
            heads += page
            if len(heads) > first:
                break
        return await connections.of_records(
            heads, first, after, lambda shown: _roots(reader, view, shown), lambda: view.count(where)
        )

    @field
    async def version(self, info: Info, ecs_id: ID) -> Version | None:
        """The version with an id."""
        return await _version(Reader(info), ecs_id)

    @field
    async def diff(
        self, info: Info, from_: Annotated[ID, strawberry.argument(name="from")], to: ID
    ) -> list[Change] | None:
        """The changes that lead from one version to another."""
        reader = Reader(info)
        before, after = await _version(reader, from_), await _version(reader, to)
        return after.changes_since(before) if before and after else None

    @field
    async def resolve(self, info: Info, reference: str, thread_id: ID | None = None) -> JSON | None:
        """The value that a reference names now. With a threadId, the reference may use that thread's handles."""
        reader = Reader(info)
        handles = {}
        branch_id = None
        if thread_id is not None:
            thread_log = await reader.find_thread_log(thread_id)
            if thread_log is None:
                return None
            branch_id = thread_log.thread.branch_id
            # Without `seen`, a path is followed in the head, and not in the version that the model last saw.
            handles = {name: handle._replace(seen=None) for name, handle in Handles(thread_log.projection).items()}
        parsed = parse_reference(reference, handles)
        if parsed is None:
            known = ", ".join(f"@{name}" for name in list(handles)[:20]) or "none without a thread that has some"
            raise Invalid(f"{short_repr(reference)} is not a reference. Start with @ and an id or a handle ({known})")
        unit = UnitOfWork(await reader.view(branch_id))
        if parsed.start not in handles and await unit.by_id(parsed.start) is None:
            return None
        _, start = await resolve(unit, Reference(parsed.start), handles)
        try:
            _, found = await resolve(unit, parsed, handles)
        except HiddenField:
            return JSON(MASK)
        # The path may lead into a child that the data of the starting entity leaves out.
        if found.holder != start.holder and locations_by_lineage([start.holder])[
            found.holder.lineage_id
        ] in HiddenEntities(reader.visibility):
            return JSON(MASK)
        return JSON(render_at(found.holder, found.path, found.value, reader.visibility))

    @field
    async def commit(self, info: Info, id: ID) -> Commit | None:
        """The commit with an id."""
        return await Commit.load(Reader(info), id)

    @field
    async def branch(self, info: Info, id: ID) -> Branch | None:
        """The branch with an id."""
        return await Branch.load(Reader(info), id)

    @field
    async def commits(
        self,
        info: Info,
        lineage_id: ID | None = None,
        author: str | None = None,
        branch_id: ID | None = None,
        first: int = 50,
        after: str | None = None,
    ) -> Connection[Commit]:
        """The commits made on the main data, or on a branch, newest first."""
        reader = Reader(info)

        async def make(records: Sequence[commit_records.Commit]) -> list[Commit]:
            return [Commit.of(reader, record) for record in records]

        query = await commits_query(await reader.view(branch_id), lineage_id, author)
        return await connections.of_query(reader.main.store, commit_records.Commit, query, first, after, make)
