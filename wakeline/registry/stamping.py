"""Drafts as new versions. Only what changed, with its ancestors, gets one."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from wakeline.entities.catalog import Catalog, shape_of
from wakeline.entities.entity import new_id
from wakeline.entities.marks import NOTHING, Marked, Marker, Source
from wakeline.entities.node import Forest, Node, Stamp, children_of, map_children
from wakeline.errors import Invalid, LimitExceeded
from wakeline.limits import limits
from wakeline.records.commits import CommitKind
from wakeline.records.record import Record
from wakeline.records.versions import Chunk, Version
from wakeline.registry.changeset import Cause, Changeset
from wakeline.registry.loading import VERSION_OVERHEAD
from wakeline.registry.packing import CHILD_BYTES, pack, to_bytes


def by_lineage(forest: Forest) -> dict[str, Node]:
    """Every node of some trees."""
    return {node.lineage_id: node for root in forest.values() for node in root.walk()}


class Stamper:
    """Makes the versions of one commit."""

    def __init__(
        self,
        catalog: Catalog,
        tenant: str,
        branch_id: str,
        cause: Cause,
        changeset: Changeset,
        current: Mapping[str, Node],
        *,
        keep_ids: bool,
    ) -> None:
        self._catalog, self._tenant, self._branch_id, self._cause = catalog, tenant, branch_id, cause
        self._current, self._keep_ids = current, keep_ids
        self._changeset = changeset
        self._touched: set[str] = set()
        self._marker = Marker(cause.commit_id, changeset.sources, self._touched)
        self.nodes: list[Node] = []
        self.records: list[Record] = []

    @cached_property
    def _proposed(self) -> dict[str, Node]:
        return by_lineage(self._changeset.proposed)

    def _keeps_id(self, node: Node) -> bool:
        """Whether a draft is stored under the id that its object has had from the start."""
        return self._keep_ids and bool(node.ecs_id) and not node.origin and node.lineage_id not in self._current

    def _original(self, source: Node) -> Node | None:
        """The version that a clone's source is stored as, by now or by this commit."""
        if source.origin:
            return source.origin
        proposed = self._proposed.get(source.lineage_id)
        return proposed if proposed and self._keeps_id(proposed) else None

    def stamp(self, node: Node, root_id: str) -> Node:
        """The stored form of a tree that is to be in this root."""
        current = self._current.get(node.lineage_id)
        here = current if current and current.stamp and current.stamp.root_id == root_id else None
        if here and node.is_version(here):
            return here
        data = map_children(node.data, lambda child: self.stamp(child, root_id)) if node.children else node.data
        children = children_of(data) if node.children else ()
        if here and here.holds(data, children):
            return here
        if node.problem:
            raise Invalid(node.problem)
        # What comes from a branch starts a history of its own here; anything else goes on from its last version.
        previous = current.origin if current else None if self._cause.kind is CommitKind.MERGE else node.origin
        ecs_id = node.ecs_id if self._keeps_id(node) else new_id()
        stored = Node(node.type, node.lineage_id, data, children, ecs_id)
        marks = self._marks(node, None if current is None and self._cause.kind is CommitKind.REVERT else previous)
        self._record(stored, root_id, previous, marks, here.stamp.chunks if here and here.stamp else {})
        return stored

    def _marks(self, node: Node, previous: Node | None) -> Any:
        old = Marked(previous.data, previous.stamp.marks) if previous and previous.stamp else NOTHING
        if node.data != old.value or any(child.lineage_id in self._touched for child in node.children):
            self._touched.add(node.lineage_id)
        donor, origin = NOTHING, None
        if (
            self._cause.kind is CommitKind.MERGE
            and (branched := self._proposed.get(node.lineage_id))
            and branched.stamp
        ):
            donor = Marked(branched.data, branched.stamp.marks)
        elif node.source and (source := self._original(node.source)):
            donor = Marked(source.data, [self._cause.commit_id, [source.ecs_id, ""]])
            if map_children(source.data, lambda _: 0) == map_children(node.data, lambda _: 0):
                origin = Source(source.ecs_id, "")
        return self._marker.mark(node.data, old, donor, origin)

    def _record(self, node: Node, root_id: str, previous: Node | None, marks: Any, chunks: Mapping[bytes, str]) -> None:
        packed, commit_id = pack(node, chunks), self._cause.commit_id
        if (own := packed.size - CHILD_BYTES * len(node.children)) > (most := limits().max_value_bytes):
            largest = max(node.data, key=lambda name: len(to_bytes(node.data[name])))
            raise LimitExceeded(
                f"{node.type}.{largest}: one entity's own values can take {most:,} bytes (--max-value-bytes), "
                "and these take "
                f"{own:,}. Split them among child entities, or keep files elsewhere",
                [largest],
            )
        previous_id = previous.ecs_id if previous and previous.stamp else None
        size = VERSION_OVERHEAD + packed.size + sum(child.stamp.size for child in node.children if child.stamp)
        node.stamp = Stamp(previous_id, root_id, self._branch_id, commit_id, marks, size, packed.chunks)
        cls = self._catalog.entity_type(node.type)
        self.nodes.append(node)
        self.records += [
            Chunk(tenant=self._tenant, id=id, root_id=root_id, data=piece)
            for piece, id in packed.chunks.items()
            if piece not in chunks
        ]
        self.records.append(
            Version(
                tenant=self._tenant,
                id=node.ecs_id,
                lineage_id=node.lineage_id,
                previous_id=previous_id,
                root_id=root_id,
                branch_id=self._branch_id,
                commit_id=commit_id,
                type=node.type,
                type_version=cls.__entity_version__,
                shape=shape_of(cls),
                data=packed.data,
                marks=b"" if marks == commit_id else to_bytes(marks),
                depth=packed.depth,
            )
        )
