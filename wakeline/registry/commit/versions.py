"""This module turns edited nodes into new versions. Only a changed entity and its ancestors get a new version."""

from functools import cached_property
from operator import attrgetter
from typing import Any

from wakeline.entities.classes.catalog import Catalog, shape_of
from wakeline.entities.merge.blame import NO_VALUE, BlameBuilder, BlamedValue, Source
from wakeline.entities.values.entity import new_id
from wakeline.entities.values.node import Node, Packed, Stamp, Value, map_children, with_children
from wakeline.entities.values.scalars import secrets_in
from wakeline.entities.values.sharing import Unshared, by_lineage, lineage_of
from wakeline.errors import Invalid, LimitExceeded
from wakeline.limits import limits
from wakeline.records.commits import CommitKind
from wakeline.records.record import Confidential, Record
from wakeline.records.versions import Chunk, Version
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.format.chunks import CHILD_BYTES, new_chunks, pack, repack, to_bytes
from wakeline.registry.format.loader import VERSION_OVERHEAD

_MOST_PATCHED = 8
_size_of = attrgetter("stamp.size")


def _chunks_of(version: Node | None, root_id: str) -> Packed | None:
    """Return a version's chunks, if it has any in this root. Roots share no chunks, since a purge erases them."""
    if version and version.stamp and version.stamp.root_id == root_id:
        return version.stamp.packed
    return None


def _own_values(node: Node) -> Value:
    """Return a node's fields with a placeholder for each child, since a clone's children have other lineages."""
    return map_children(node.data, lambda _: 0)


class VersionBuilder:
    """A builder of the new versions of one commit, which it collects as `nodes` and as `records` to store."""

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
        self._catalog = catalog
        self._tenant = tenant
        self._branch_id = branch_id
        self._cause = cause
        self._current = changes.old
        self._positions = changes.positions
        self._keep_ids = keep_ids
        self._changeset = changeset
        self._touched: set[str] = set()
        self._blame = BlameBuilder(cause.commit_id, self._touched)
        self.nodes: list[Node] = []
        self.records: list[Record] = []

    @cached_property
    def _proposed(self) -> dict[str, Node]:
        return by_lineage(self._changeset.proposed)

    def _keeps_id(self, node: Node) -> bool:
        """Return whether a new entity's first version is stored under the `ecs_id` that its object already has."""
        return self._keep_ids and bool(node.ecs_id) and not node.origin and node.lineage_id not in self._current

    def _original(self, source: Node) -> Node | None:
        """Return the version that a clone was copied from, if that is stored or keeps its id in this commit."""
        if source.origin:
            return source.origin
        proposed = self._proposed.get(source.lineage_id)
        if proposed and self._keeps_id(proposed):
            return proposed
        return None

    def stamp(self, node: Node, root_id: str) -> Node:
        """Return the stored form of a tree in the root `root_id`, making a new version of each node that changed.

        Raise `Invalid` if a changed node does not fit its class.
        """
        current = self._current.get(node.lineage_id)
        # An entity that moves to another root needs a new version even if its data is the same.
        in_root = None
        if current and current.stamp and current.stamp.root_id == root_id:
            in_root = current
        if in_root and node.is_version(in_root):
            return in_root
        data, children = node.data, node.children
        if children:
            stamped = list(children)
            for at in self._positions.get(node.lineage_id, range(len(children))):
                stamped[at] = self.stamp(children[at], root_id)
            data = with_children(data, iter(stamped))
            children = tuple(stamped)
        if in_root and in_root.holds(data, children):
            return in_root
        if node.problem:
            raise Invalid(node.problem)

        if current:
            previous = current.origin
        elif self._cause.kind is CommitKind.MERGE:
            previous = None  # An entity that arrives from a branch starts a history of its own here.
        else:
            previous = node.origin
        ecs_id = node.ecs_id if self._keeps_id(node) else new_id()
        stored = Node(node.type, node.lineage_id, data, children, ecs_id)
        # A revert that brings an entity back is blamed for all of its values.
        restored = current is None and self._cause.kind is CommitKind.REVERT
        marks = self._marks(node, None if restored else previous)
        self._record(stored, root_id, previous, marks, in_root or node.origin)
        return stored

    def _packed(self, node: Node, marks: bytes, replaced: Node | None, before: Packed | None) -> tuple[Packed, int]:
        """Return a new version's data for storing, and the total stored size of its children's subtrees."""
        edited = self._positions.get(node.lineage_id)
        # If only a few children have new versions, rewriting their chunks is faster than packing all the data.
        few = edited and len(edited) <= _MOST_PATCHED and replaced is self._current.get(node.lineage_id)
        if replaced and before and edited and few and replaced.data == node.data:
            swaps = [(replaced.children[at], node.children[at]) for at in edited]
            if all(old == new for old, new in swaps) and (packed := repack(before, marks, swaps)):
                grown = sum(_size_of(new) - _size_of(old) for old, new in swaps)
                return packed, _size_of(replaced) - VERSION_OVERHEAD - before.size + grown
        return pack(node, marks, before), sum(map(_size_of, node.children))

    def _marks(self, node: Node, previous: Node | None) -> Any:
        """Return a new version's blame marks. Values that are the same as in `previous` keep their marks."""
        old = NO_VALUE
        if previous and previous.stamp:
            old = BlamedValue(previous.data, previous.stamp.marks)
        restamped = (node.children[at] for at in self._positions.get(node.lineage_id, range(len(node.children))))
        if node.data == old.value and self._touched.isdisjoint(map(lineage_of, restamped)):
            return old.mark
        self._touched.add(node.lineage_id)
        # A value that was merged from a branch, or cloned, takes its mark from that donor.
        donor = NO_VALUE
        origin = None
        branched = self._proposed.get(node.lineage_id) if self._cause.kind is CommitKind.MERGE else None
        if branched and branched.stamp:
            donor = BlamedValue(branched.data, branched.stamp.marks)
        elif node.source and (source := self._original(node.source)):
            donor = BlamedValue(source.data, [self._cause.commit_id, [source.ecs_id, ""]])
            if node.source.data != source.data:  # The object that was cloned had edits that its version lacks.
                donor = BlamedValue(node.source.data, self._blame.mark(node.source.data, original=donor))
            if _own_values(source) == _own_values(node.source) == _own_values(node):
                origin = Source(source.ecs_id, "")
        copies = NO_VALUE
        if node.lineage_id in self._changeset.sources:
            proposed = self._changeset.changes.new[node.lineage_id]
            copies = BlamedValue(proposed.data, self._changeset.sources[node.lineage_id])
        return self._blame.mark(node.data, old, donor, origin, copies)

    def _record(self, node: Node, root_id: str, previous: Node | None, marks: Any, replaced: Node | None) -> None:
        """Give a new version its stamp, and collect its records. Raise `LimitExceeded` if its values are too large.

        `previous` is the version that it follows in history. `replaced` is the entity's current version, or else
        the one that it is brought back from. The chunks that it has in this root need not be written again.
        """
        commit_id = self._cause.commit_id
        marks_data = b"" if marks == commit_id else to_bytes(marks)
        stored_chunks = _chunks_of(replaced, root_id)
        packed, children_size = self._packed(node, marks_data, replaced, stored_chunks)
        own = packed.size - CHILD_BYTES * len(node.children)
        most = limits().max_value_bytes
        if own > most:
            largest = max(node.data, key=lambda name: len(to_bytes(node.data[name])))
            raise LimitExceeded(
                f"{node.type}.{largest}: one entity's own values can take {most:,} bytes (--max-value-bytes), "
                f"and these take {own:,}. Split them among child entities, or keep files elsewhere",
                [largest],
            )
        previous_id = previous.ecs_id if previous and previous.stamp else None
        size = VERSION_OVERHEAD + packed.size + children_size
        node.stamp = Stamp(
            previous_id, root_id, self._branch_id, commit_id, marks, size, packed if packed.levels else None
        )
        cls = self._catalog.entity_type(node.type)
        self.nodes.append(node)
        may_hold_secret = packed.levels or b'["secret' in packed.data
        content = Confidential if may_hold_secret and any(secrets_in(node.data)) else bytes
        if packed.levels:
            for id, piece in new_chunks(packed, stored_chunks):
                self.records.append(Chunk(tenant=self._tenant, id=id, root_id=root_id, data=content(piece)))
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
                data=content(packed.data),
                marks=marks_data.removesuffix(packed.more_marks),
                depth=len(packed.levels),
            )
        )
