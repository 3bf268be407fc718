"""Drafts as new versions. Only what changed, with its ancestors, gets one."""

from functools import cached_property
from operator import attrgetter
from typing import Any

from wakeline.entities.classes.catalog import Catalog, shape_of
from wakeline.entities.merge.blame import NOTHING, BlameBuilder, Marked, Source
from wakeline.entities.values.entity import new_id
from wakeline.entities.values.node import Node, Packed, Stamp, map_children, with_children
from wakeline.entities.values.sharing import Unshared, by_lineage, lineage_of
from wakeline.errors import Invalid, LimitExceeded
from wakeline.limits import limits
from wakeline.records.commits import CommitKind
from wakeline.records.record import Record
from wakeline.records.versions import Chunk, Version
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.format.chunks import CHILD_BYTES, pack, repack, successor, to_bytes
from wakeline.registry.format.loader import VERSION_OVERHEAD

_MOST_PATCHED = 8
_size_of = attrgetter("stamp.size")


class Stamper:
    """Makes the versions of one commit."""

    def __init__(
        self,
        catalog: Catalog,
        tenant: str,
        branch_id: str,
        cause: Cause,
        changeset: Changeset,
        changes: Unshared,
        *,
        keep_ids: bool,
    ) -> None:
        self._catalog, self._tenant, self._branch_id, self._cause = catalog, tenant, branch_id, cause
        self._current, self._positions, self._keep_ids = changes.old, changes.positions, keep_ids
        self._changeset = changeset
        self._touched: set[str] = set()
        self._marker = BlameBuilder(cause.commit_id, changeset.sources, self._touched)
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
        data, children = node.data, node.children
        if children:
            stamped = list(children)
            for at in self._positions.get(node.lineage_id, range(len(children))):
                stamped[at] = self.stamp(children[at], root_id)
            data, children = with_children(data, iter(stamped)), tuple(stamped)
        if here and here.holds(data, children):
            return here
        if node.problem:
            raise Invalid(node.problem)
        # What comes from a branch starts a history of its own here; anything else goes on from its last version.
        previous = current.origin if current else None if self._cause.kind is CommitKind.MERGE else node.origin
        ecs_id = node.ecs_id if self._keeps_id(node) else successor(here.ecs_id, new_id()) if here else new_id()
        stored = Node(node.type, node.lineage_id, data, children, ecs_id)
        marks = self._marks(node, None if current is None and self._cause.kind is CommitKind.REVERT else previous)
        self._record(stored, root_id, previous, marks, here)
        return stored

    def _packed(self, node: Node, here: Node | None) -> tuple[Packed, int]:
        """A version's data for storing, and the size of its children's subtrees."""
        before, edited = here and here.stamp and here.stamp.packed, self._positions.get(node.lineage_id)
        if here and before and edited and len(edited) <= _MOST_PATCHED and here.data == node.data:
            swaps = [(here.children[at], node.children[at]) for at in edited]
            if all(old == new for old, new in swaps) and (packed := repack(before, swaps)):
                grown = sum(_size_of(new) - _size_of(old) for old, new in swaps)
                return packed, _size_of(here) - VERSION_OVERHEAD - before.size + grown
        return pack(node, before.chunks if before else {}), sum(map(_size_of, node.children))

    def _marks(self, node: Node, previous: Node | None) -> Any:
        old = Marked(previous.data, previous.stamp.marks) if previous and previous.stamp else NOTHING
        restamped = (node.children[at] for at in self._positions.get(node.lineage_id, range(len(node.children))))
        if node.data == old.value and self._touched.isdisjoint(map(lineage_of, restamped)):
            return old.mark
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

    def _record(self, node: Node, root_id: str, previous: Node | None, marks: Any, here: Node | None) -> None:
        (packed, below), commit_id = self._packed(node, here), self._cause.commit_id
        chunks = here.stamp.packed.chunks if here and here.stamp and here.stamp.packed else {}
        if (own := packed.size - CHILD_BYTES * len(node.children)) > (most := limits().max_value_bytes):
            largest = max(node.data, key=lambda name: len(to_bytes(node.data[name])))
            raise LimitExceeded(
                f"{node.type}.{largest}: one entity's own values can take {most:,} bytes (--max-value-bytes), "
                "and these take "
                f"{own:,}. Split them among child entities, or keep files elsewhere",
                [largest],
            )
        previous_id = previous.ecs_id if previous and previous.stamp else None
        size = VERSION_OVERHEAD + packed.size + below
        node.stamp = Stamp(
            previous_id, root_id, self._branch_id, commit_id, marks, size, packed if packed.depth else None
        )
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
