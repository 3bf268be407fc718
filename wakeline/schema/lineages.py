"""Lineages and their versions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Self, cast

import strawberry
from strawberry import ID, Parent, Private

from wakeline.entities.codec.render import Hidden, render, render_at
from wakeline.entities.merge.diff import diff_trees
from wakeline.entities.tree import ContainerKind, container_of
from wakeline.entities.values.locations import NodeLocation, entries
from wakeline.entities.values.node import Node, Stamp, Value
from wakeline.entities.values.paths import parse_pointer, pointer
from wakeline.errors import Invalid
from wakeline.records import versions as records
from wakeline.registry.read.blame import attribute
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
    """An entity through all its versions, as one branch has it."""

    reader: Private[Reader]
    branch_id: Private[str]
    root_hint: Private[str | None]
    known: Private[LineageStatus | None] = None
    lineage_id: ID = plain("The same on every branch and in every version.")
    type: str = plain("The name of its entity type.")

    @classmethod
    def of(cls, reader: Reader, branch_id: str, status: LineageStatus) -> Lineage:
        """A lineage that has been looked up."""
        id, root_id = ID(status.lineage_id), status.root_id
        return cls(reader=reader, branch_id=branch_id, root_hint=root_id, known=status, lineage_id=id, type=status.type)

    @classmethod
    def named(cls, reader: Reader, branch_id: str, lineage_id: str, type: str, root_id: str) -> Lineage:
        """A lineage that a version, change or conflict names."""
        return cls(reader=reader, branch_id=branch_id, root_hint=root_id, lineage_id=ID(lineage_id), type=type)

    @classmethod
    async def load(cls, reader: Reader, branch_id: str, lineage_id: str) -> Lineage | None:
        """The lineage with an id, if there is one."""
        status = await reader.lineage_statuses.load((branch_id, lineage_id, None))
        return cls.of(reader, branch_id, status) if status else None

    async def _status(self) -> LineageStatus | None:
        return self.known or await self.reader.lineage_statuses.load((self.branch_id, self.lineage_id, self.root_hint))

    @field
    def id(self) -> ID:
        """For caches: lineageId on the main data, and a different value on each branch."""
        return ID(f"{self.lineage_id}/{self.branch_id}" if self.branch_id else self.lineage_id)

    @field
    async def key(self) -> str | None:
        """The business key of a root whose type has one."""
        status = await self._status()
        return status.key if status else None

    @field
    async def head(self) -> Version | None:
        """The current version. Null once deleted."""
        status = await self._status()
        return Version.at_head(self.reader, self.branch_id, status.node) if status and status.node else None

    @field
    async def root(self) -> Lineage:
        """The root that holds it, or last held it; itself for a root."""
        status = await self._status()
        if status is None or status.root_id == self.lineage_id:
            return self
        return await Lineage.load(self.reader, self.branch_id, status.root_id) or self

    @field
    async def versions(self, first: int = 50, after: str | None = None) -> Connection[Version]:
        """Newest first."""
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
        """The version that was current at a time. Null if it did not exist then."""
        if not _EARLIEST <= time.replace(tzinfo=time.tzinfo or UTC) <= _LATEST:
            raise Invalid("The time must fall in the years 1 to 9999 in UTC")
        status = await self._status()
        view = await self.reader.view(await self.reader.readable_branch(self.branch_id))
        node = await version_at(view, self.lineage_id, status.root_id, time) if status else None
        return Version.of(self.reader, self.branch_id, node) if node else None


@object_type
class Version:
    """An entity, with all that it holds, as one commit left it. It never changes."""

    reader: Private[Reader]
    branch_id: Private[str]
    node: Private[Node]
    stamp: Private[Stamp]
    live: Private[bool] = False

    @classmethod
    def of(cls, reader: Reader, branch_id: str, node: Node, holder: Stamp | None = None) -> Version:
        """A stored version. A child that an upgrade made up is as old as its `holder`."""
        stamp = node.stamp or (holder and replace(holder, previous_ecs_id=None, marks=holder.commit_id))
        assert stamp is not None
        return cls(
            reader=reader, branch_id=branch_id, node=node if node.stamp else replace(node, stamp=stamp), stamp=stamp
        )

    @classmethod
    def at_head(cls, reader: Reader, branch_id: str, node: Node) -> Version:
        """A version that was read as the current one, and not as history."""
        return replace(cls.of(reader, branch_id, node), live=True)

    def child(self, node: Node) -> Version:
        """A version inside this one."""
        child = Version.of(self.reader, self.branch_id, node, self.stamp)
        child.live = self.live
        return child

    @classmethod
    async def load(cls, reader: Reader, branch_id: str, ecs_id: str | None) -> Version | None:
        """The version that a record names, unless it was purged or is in someone else's root or branch."""
        node = await reader.nodes.load(ecs_id) if ecs_id else None
        if node and node.stamp and node.stamp.branch_id and not await reader.commits.load(node.stamp.commit_id):
            return None
        return cls.of(reader, branch_id, node) if node else None

    @field
    def ecs_id(self) -> ID:
        """The id of this version."""
        return ID(self.node.ecs_id)

    @field
    def lineage(self) -> Lineage:
        """The entity that it is a version of."""
        return Lineage.named(self.reader, self.branch_id, self.node.lineage_id, self.node.type, self.stamp.root_id)

    @field
    def type(self) -> str:
        """The name of its entity type."""
        return self.node.type

    @field
    def data(self) -> JSON:
        """The whole tree as model_dump(mode='json') gives it; bytes as base64, floats that are not finite as strings.
        Data that no longer fits its class is given as it was stored."""
        return JSON(render(self.node, self.reader.catalog))

    @field
    def entity(self) -> Entity | None:
        """The same data, typed. Null if it no longer fits its class."""
        return None if self.node.problem else cast(Entity, StoredModel.entity(self))

    @field
    def problem(self) -> str | None:
        """Why the data no longer fits its class, and how to mend that. Null while it fits."""
        return self.node.problem

    @field
    async def previous(self) -> Version | None:
        """The version that this one replaced."""
        return await Version.load(self.reader, self.branch_id, self.stamp.previous_ecs_id)

    @field
    async def commit(self) -> links.Commit:
        """The commit that wrote it."""
        return await commits.Commit.require(self.reader, self.stamp.commit_id)

    @field
    async def changes(self) -> list[links.Change]:
        """Against the previous version."""
        previous = await Version.load(self.reader, self.branch_id, self.stamp.previous_ecs_id)
        return self.changes_since(previous)

    def changes_since(self, earlier: Version | None) -> list[links.Change]:
        """The changes that lead from a version to this one."""
        found = diff_trees([earlier.node] if earlier else [], [self.node], self.reader.catalog)
        roots = {version.node.lineage_id: version.stamp.root_id for version in (earlier, self) if version}
        return commits.Change.all(self.reader, self.branch_id, [replace(c, root_id=roots[c.root_id]) for c in found])

    @field
    def children(self, first: int = 50, after: str | None = None) -> Connection[EntityEdge]:
        """The entities directly inside it, without those that data leaves out."""

        def edge(place: NodeLocation) -> EntityEdge:
            return EntityEdge(path=pointer(place.step), container=container_of(place), child=self.child(place.node))

        hidden = Hidden(self.reader.catalog)
        shown = [place for place in NodeLocation(self.node).children() if place not in hidden]
        return connections.of_list(shown, lambda place: place.node.lineage_id, edge, first, after)

    @field
    async def blame(self, path: str) -> Blame | None:
        """For a JSON Pointer into data. Null where there is no such value, or it was set in someone else's root."""
        path = data_pointer(self.node, path)
        found = attribute(self.node, path)
        if found is None or (commit := await commits.Commit.load(self.reader, found.commit_id)) is None:
            return None
        version = await Version.load(self.reader, self.branch_id, found.source.ecs_id) if found.source else None
        return Blame(
            path=path,
            value=JSON(render_at(self.node, parse_pointer(path), found.value, self.reader.catalog)),
            commit=commit,
            source=Source(version=version, path=found.source.path) if version and found.source else None,
        )


@object_type
class EntityEdge:
    """How a version holds a child."""

    path: str = plain("The JSON Pointer from the parent to the child.")
    container: ContainerKind = plain("What holds the child.")
    child: Version = plain("The child.")


@object_type
class Source:
    """Where a value was copied from."""

    version: Version = plain("The version that held it.")
    path: str = plain("The JSON Pointer to it in that version.")


@object_type
class Blame:
    """Who set a value."""

    path: str = plain("The JSON Pointer that was asked about, as data spells it.")
    value: JSON | None = plain("The value there.")
    commit: links.Commit = plain("The commit that last changed it, or anything inside it.")
    source: Source | None = plain("Where it came from, if it arrived through a reference or a clone.")


@dataclass
class StoredModel:
    """An entity, or a plain model inside one, still in its stored form."""

    version: Version
    cls: type
    value: Value

    @classmethod
    def entity(cls, version: Version) -> Self:
        """The entity of a version."""
        return cls(version, version.reader.catalog.named(version.node.type), version.node)

    @cached_property
    def fields(self) -> dict[Any, Value]:
        """Its stored fields. Raises `Invalid` if they no longer fit the class."""
        if self.version.node.problem:
            raise Invalid(self.version.node.problem)
        return self.value.data if type(self.value) is Node else dict(entries(self.value))

    @cached_property
    def dumped(self) -> dict[str, Any]:
        """Its fields as the class's own serialisers show them."""
        if self.version.node.problem:
            raise Invalid(self.version.node.problem)
        data = render(self.value, self.version.reader.catalog)
        return data if isinstance(data, dict) else {}


def _underscored(resolver: Any) -> Any:
    return strawberry.field(resolver, name=f"_{resolver.__name__}", description=description_of(resolver))


@interface
class Entity:
    """An instance of one of the app's entity classes."""

    @_underscored
    @staticmethod
    def id(held: Parent[StoredModel]) -> ID:
        """The key for a client's cache. A lineage's head keeps one value on each branch, and each version that is
        read as history has another."""
        version, node = held.version, held.version.node
        if not version.live:
            return ID(f"{node.lineage_id}@{node.ecs_id}")
        return ID(f"{node.lineage_id}/{version.branch_id}" if version.branch_id else node.lineage_id)

    @field
    @staticmethod
    def ecs_id(held: Parent[StoredModel]) -> ID:
        """The id of this version. Pass it as baseVersion."""
        return ID(held.version.node.ecs_id)

    @field
    @staticmethod
    def lineage_id(held: Parent[StoredModel]) -> ID:
        """The id of the entity through all its versions."""
        return ID(held.version.node.lineage_id)

    @_underscored
    @staticmethod
    def version(held: Parent[StoredModel]) -> Version:
        """This version, with its commit, its history and who set each value."""
        return held.version
