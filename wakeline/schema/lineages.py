"""The GraphQL types of lineages and versions, with the `Entity` interface through which a version is read typed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Self, cast

import strawberry
from strawberry import ID, Parent, Private

from wakeline.entities.codec.declared import shown_fields
from wakeline.entities.codec.render import HiddenEntities, render
from wakeline.entities.merge.diff import diff_trees
from wakeline.entities.tree import ContainerKind, container_of
from wakeline.entities.values.locations import NodeLocation, entries
from wakeline.entities.values.node import Node, Stamp, Value
from wakeline.entities.values.paths import pointer
from wakeline.errors import Invalid
from wakeline.records import versions as records
from wakeline.registry.read.blame import Attribution, attribution_at
from wakeline.registry.read.history import version_at, versions_query
from wakeline.registry.read.lookup import LineageStatus
from wakeline.schema import commits, connections, links
from wakeline.schema.connections import Connection
from wakeline.schema.decorators import description_of, enums, field, interface, object_type, plain
from wakeline.schema.names import data_pointer
from wakeline.schema.reader import Reader
from wakeline.schema.scalars import JSON

_EARLIEST, _LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
enums(ContainerKind)


@object_type
class Lineage:
    """An entity through all its versions, as seen on one branch."""

    reader: Private[Reader]
    branch_id: Private[str]
    root_hint: Private[str | None]
    known: Private[LineageStatus | None] = None
    lineage_id: ID = plain("The entity's id, which is the same on every branch and in every version.")
    type: str = plain("The name of the entity's type.")

    @classmethod
    def of(cls, reader: Reader, branch_id: str, status: LineageStatus) -> Lineage:
        """Build the GraphQL object for a lineage whose status has been looked up."""
        return cls(
            reader=reader,
            branch_id=branch_id,
            root_hint=status.root_id,
            known=status,
            lineage_id=ID(status.lineage_id),
            type=status.type,
        )

    @classmethod
    def named(cls, reader: Reader, branch_id: str, lineage_id: str, type: str, root_id: str) -> Lineage:
        """Build the GraphQL object for a lineage that a version, change or conflict names. Its status is read later."""
        return cls(reader=reader, branch_id=branch_id, root_hint=root_id, lineage_id=ID(lineage_id), type=type)

    @classmethod
    async def load(cls, reader: Reader, branch_id: str, lineage_id: str) -> Lineage | None:
        """Return the lineage with this id, or None if there is no such lineage that the caller may read."""
        status = await reader.lineage_statuses.load((branch_id, lineage_id, None))
        return cls.of(reader, branch_id, status) if status else None

    async def _status(self) -> LineageStatus | None:
        return self.known or await self.reader.lineage_statuses.load((self.branch_id, self.lineage_id, self.root_hint))

    @field
    def id(self) -> ID:
        """The key for a client's cache: lineageId on the main data, and a different value on each branch."""
        return ID(f"{self.lineage_id}/{self.branch_id}" if self.branch_id else self.lineage_id)

    @field
    async def key(self) -> str | None:
        """The entity's business key, if it is a root whose type has a key."""
        status = await self._status()
        return status.key if status else None

    @field
    async def head(self) -> Version | None:
        """The entity's current version. Null once the entity is deleted."""
        status = await self._status()
        if status is None or status.node is None:
            return None
        return Version.at_head(self.reader, self.branch_id, status.node)

    @field
    async def root(self) -> Lineage:
        """The root that holds the entity, or last held it. For a root, the entity itself."""
        status = await self._status()
        if status is None or status.root_id == self.lineage_id:
            return self
        return await Lineage.load(self.reader, self.branch_id, status.root_id) or self

    @field
    async def versions(self, first: int = 50, after: str | None = None) -> Connection[Version]:
        """The entity's versions, newest first."""
        if (status := await self._status()) is None:
            return connections.empty()

        async def make(found: Sequence[records.Version]) -> list[Version | None]:
            nodes = await self.reader.nodes.load_many([version.id for version in found])
            return [Version.of(self.reader, self.branch_id, node) if node else None for node in nodes]

        view = await self.reader.view(await self.reader.readable_branch(self.branch_id))
        query = await versions_query(view, self.lineage_id, status.root_id)
        return await connections.of_query(view.store, records.Version, query, first, after, make)

    @field
    async def at(self, time: datetime) -> Version | None:
        """The version that was current at a time. Null if the entity did not exist then."""
        if not _EARLIEST <= time.replace(tzinfo=time.tzinfo or UTC) <= _LATEST:
            raise Invalid("The time must fall in the years 1 to 9999 in UTC")
        status = await self._status()
        view = await self.reader.view(await self.reader.readable_branch(self.branch_id))
        if status is None:
            return None
        node = await version_at(view, self.lineage_id, status.root_id, time)
        return Version.of(self.reader, self.branch_id, node) if node else None


@object_type
class Version:
    """An entity, with all that it holds, as one commit left it. A version never changes."""

    reader: Private[Reader]
    branch_id: Private[str]
    node: Private[Node]
    stamp: Private[Stamp]
    live: Private[bool] = False

    @classmethod
    def of(cls, reader: Reader, branch_id: str, node: Node, parent_stamp: Stamp | None = None) -> Version:
        """Build the GraphQL object for a stored version.

        A child that an upgrade made up on reading has no stamp, so it counts as written by its parent's commit.
        """
        stamp = node.stamp
        if stamp is None:
            assert parent_stamp is not None
            stamp = replace(parent_stamp, previous_ecs_id=None, marks=parent_stamp.commit_id)
            node = replace(node, stamp=stamp)
        return cls(reader=reader, branch_id=branch_id, node=reader.visibility.pruned(node), stamp=stamp)

    @classmethod
    def at_head(cls, reader: Reader, branch_id: str, node: Node) -> Version:
        """Build the GraphQL object for a version that was read as its lineage's head, and not as history."""
        return replace(cls.of(reader, branch_id, node), live=True)

    def child(self, node: Node) -> Version:
        """Build the GraphQL object for a child inside this version."""
        child = Version.of(self.reader, self.branch_id, node, self.stamp)
        child.live = self.live
        return child

    @classmethod
    async def load(cls, reader: Reader, branch_id: str, ecs_id: str | None) -> Version | None:
        """Return the version with this id, or None if it was purged or is in someone else's root or branch."""
        if not ecs_id:
            return None
        node = await reader.nodes.load(ecs_id)
        if node is None:
            return None
        # Commits on someone else's branch are hidden, so the commit tells whose branch the version is on.
        if node.stamp and node.stamp.branch_id and not await reader.commits.load(node.stamp.commit_id):
            return None
        return cls.of(reader, branch_id, node)

    @field
    def ecs_id(self) -> ID:
        """The id of this version."""
        return ID(self.node.ecs_id)

    @field
    def lineage(self) -> Lineage:
        """The entity that this is a version of."""
        return Lineage.named(self.reader, self.branch_id, self.node.lineage_id, self.node.type, self.stamp.root_id)

    @field
    def type(self) -> str:
        """The name of the entity's type."""
        return self.node.type

    @field
    def data(self) -> JSON:
        """The version's whole tree as model_dump(mode='json') gives it, with bytes as base64 and floats that are not
        finite as strings. Data that no longer fits its class is given as it was stored, but for hidden values.
        """
        return JSON(render(self.node, self.reader.visibility))

    @field
    def entity(self) -> Entity | None:
        """The version's data as a typed object. Null if the data no longer fits its class."""
        return None if self.node.problem else cast(Entity, StoredModel.entity(self))

    @field
    def problem(self) -> str | None:
        """Why the data no longer fits its class, and how to mend that. Null while the data fits."""
        return self.node.problem

    @field
    async def previous(self) -> Version | None:
        """The version that this version replaced."""
        return await Version.load(self.reader, self.branch_id, self.stamp.previous_ecs_id)

    @field
    async def commit(self) -> links.Commit:
        """The commit that wrote this version."""
        return await commits.Commit.require(self.reader, self.stamp.commit_id)

    @field
    async def changes(self) -> list[links.Change]:
        """The changes from the previous version to this version."""
        previous = await Version.load(self.reader, self.branch_id, self.stamp.previous_ecs_id)
        return self.changes_since(previous)

    def changes_since(self, earlier: Version | None) -> list[links.Change]:
        """Return the changes that lead from an earlier version, or from nothing, to this version."""
        changes = diff_trees([earlier.node] if earlier else [], [self.node], self.reader.visibility)
        # The diff takes each version for a root, though a version may be a child.
        root_ids = {version.node.lineage_id: version.stamp.root_id for version in (earlier, self) if version}
        changes = [replace(change, root_id=root_ids[change.root_id]) for change in changes]
        return commits.Change.all(self.reader, self.branch_id, changes)

    @field
    def children(self, first: int = 50, after: str | None = None) -> Connection[EntityEdge]:
        """The entities directly inside this version, except for the children that `data` leaves out."""

        def edge(location: NodeLocation) -> EntityEdge:
            child = self.child(location.node)
            return EntityEdge(path=pointer(location.step), container=container_of(location), child=child)

        hidden = HiddenEntities(self.reader.visibility)
        shown = [location for location in NodeLocation(self.node).children() if location not in hidden]
        return connections.of_list(shown, lambda location: location.node.lineage_id, edge, first, after)

    @field
    async def blame(self, path: str) -> Blame | None:
        """Who set the value at a JSON Pointer into `data`. Null if there is no such value, or if the value was set in
        someone else's root."""
        path = data_pointer(self.node, path)
        found = attribution_at(self.node, path, self.reader.visibility)
        if found is None:
            return None
        commit = await commits.Commit.load(self.reader, found.commit_id)
        if commit is None:
            return None
        source = None
        if found.source and (version := await Version.load(self.reader, self.branch_id, found.source.ecs_id)):
            source = Source(version=version, path=found.source.path)
        value = JSON(found.shown)
        return Blame(reader=self.reader, attribution=found, path=path, value=value, commit=commit, source=source)


@object_type
class EntityEdge:
    """A child of a version, with the location at which the version holds it."""

    path: str = plain("The JSON Pointer from the parent to the child.")
    container: ContainerKind = plain("The kind of container that holds the child.")
    child: Version = plain("The child.")


@object_type
class Source:
    """The location that a value was copied from."""

    version: Version = plain("The version that held the value.")
    path: str = plain("The JSON Pointer to the value in that version.")


@object_type
class BlameRange:
    """Consecutive lines of a text, with the commit that set them."""

    first_line: int = plain("The number of the range's first line, counted from 1.")
    last_line: int = plain("The number of the range's last line.")
    commit: links.Commit = plain("The commit that set these lines.")


@object_type
class Blame:
    """The origin of a value: the commit that set it, and where it was copied from."""

    reader: Private[Reader]
    attribution: Private[Attribution]
    path: str = plain("The JSON Pointer that was asked about, with field names as `data` spells them.")
    value: JSON | None = plain("The value at the path.")
    commit: links.Commit = plain("The commit that last changed the value, or anything inside the value.")
    source: Source | None = plain("Where the value came from, if it arrived through a reference or a clone.")

    @field
    async def ranges(self) -> list[BlameRange]:
        """For a text, the commit behind each range of its lines, without the lines that were set in someone else's
        root. Empty for any other value, and for a masked value."""
        lines = self.attribution.lines()
        records = await self.reader.commits.load_many([each.commit_id for each in lines])
        return [
            BlameRange(first_line=first, last_line=last, commit=commits.Commit.of(self.reader, record))
            for (first, last, _), record in zip(lines, records, strict=True)
            if record
        ]


@dataclass
class StoredModel:
    """An entity, or a plain model inside an entity, in its stored form.

    The resolvers of every generated object type get a `StoredModel` as their parent.
    """

    version: Version
    cls: type
    value: Value

    @classmethod
    def entity(cls, version: Version) -> Self:
        """Wrap the entity of a version."""
        return cls(version, version.reader.catalog.named(version.node.type), version.node)

    @cached_property
    def fields(self) -> dict[Any, Value]:
        """Return the model's stored fields. Raise `Invalid` if the version no longer fits its class."""
        if self.version.node.problem:
            raise Invalid(self.version.node.problem)
        if issubclass(self.cls, dict):  # The field that holds a typed dict has cut its models down.
            return dict(entries(self.value))
        return shown_fields(self.value, self.cls, self.version.reader.visibility)

    @cached_property
    def dumped(self) -> dict[str, Any]:
        """Return the model's fields as the class's own serialisers show them. Raise `Invalid` as `fields` does."""
        if self.version.node.problem:
            raise Invalid(self.version.node.problem)
        data = render(self.value, self.version.reader.visibility)
        return data if isinstance(data, dict) else {}


def _underscored(resolver: Any) -> Any:
    """Make a resolver a field whose name starts with `_`, so that it cannot clash with a field of an app's class."""
    return strawberry.field(resolver, name=f"_{resolver.__name__}", description=description_of(resolver))


@interface
class Entity:
    """An instance of one of the app's entity classes."""

    @_underscored
    @staticmethod
    def id(stored: Parent[StoredModel]) -> ID:
        """The key for a client's cache. A lineage's head keeps the same key on each branch as it changes, and each
        version that is read as history has a key of its own.
        """
        version = stored.version
        node = version.node
        if not version.live:
            return ID(f"{node.lineage_id}@{node.ecs_id}")
        return ID(f"{node.lineage_id}/{version.branch_id}" if version.branch_id else node.lineage_id)

    @field
    @staticmethod
    def ecs_id(stored: Parent[StoredModel]) -> ID:
        """The id of this version. Pass it as baseVersion when you edit the entity."""
        return ID(stored.version.node.ecs_id)

    @field
    @staticmethod
    def lineage_id(stored: Parent[StoredModel]) -> ID:
        """The id of the entity through all its versions."""
        return ID(stored.version.node.lineage_id)

    @_underscored
    @staticmethod
    def version(stored: Parent[StoredModel]) -> Version:
        """This version of the entity, with its commit, its history and who set each value."""
        return stored.version
