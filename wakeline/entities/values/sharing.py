"""Finding the nodes in which two versions of a tree differ, without visiting the subtrees that they share.

A node can have 100,000 children, so this module goes through children only with iterators that run in C.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter, indexOf
from typing import NamedTuple

from wakeline.entities.values.node import Forest, Node, mismatches

lineage_of = attrgetter("lineage_id")
_stamp_of = attrgetter("stamp")
_children_of = attrgetter("children")


def _levels(roots: Iterable[Node]) -> Iterator[list[Node]]:
    """Yield the roots as one list, then all their children, then all their grandchildren, and so on."""
    level = list(roots)
    while level:
        yield level
        level = list(chain.from_iterable(filter(None, map(_children_of, level))))


def nodes_of(roots: Iterable[Node]) -> list[Node]:
    """Return every node of these trees, level by level from the roots down."""
    return list(chain.from_iterable(_levels(roots)))


def by_lineage(forest: Forest) -> dict[str, Node]:
    """Return every node of these trees, keyed by lineage id."""
    nodes = nodes_of(forest.values())
    return dict(zip(map(lineage_of, nodes), nodes, strict=True))


def node_in(root: Node, lineage_id: str) -> Node | None:
    """Return the node with this lineage in the tree of `root`, or None if the tree has no such node."""
    for level in _levels([root]):
        with suppress(ValueError):
            return level[indexOf(map(lineage_of, level), lineage_id)]
    return None


def unmatched(old: Sequence[Node], new: Sequence[Node]) -> tuple[list[int], list[int]]:
    """Compare two lists of nodes by identity, and return the positions that differ in the old list and in the new.

    Lists of different lengths are also lined up from their ends, so that an insertion leaves the later nodes matched.
    """
    shorter = min(len(old), len(new))
    common_tail = 0
    if len(old) != len(new):
        common_tail = next(mismatches(old[::-1][:shorter], reversed(new)), shorter)
    head = shorter - common_tail
    replaced = list(mismatches(old[:head], new))
    removed = range(head, len(old) - common_tail)
    added = range(head, len(new) - common_tail)
    return [*replaced, *removed], [*replaced, *added]


class Unshared(NamedTuple):
    """The nodes of an old and a new set of trees, by lineage id, that a commit has to look at.

    Stored subtrees that both sides have under the same parent are left out.
    """

    old: dict[str, Node]
    new: dict[str, Node]
    repeats: bool
    """Whether some lineage occurs more than once among the new nodes."""
    positions: dict[str, list[int]]
    """For each new node that was compared with its old version, the positions of the children that differ."""
    depth: int
    """The depth of the deepest node that was added or moved. A root has depth 1."""

    @property
    def arrivals(self) -> list[Node]:
        """The new nodes whose lineages do not occur among the old nodes."""
        return [node for lineage_id, node in self.new.items() if lineage_id not in self.old]


def unshared(before: Iterable[Node], after: Iterable[Node]) -> Unshared:
    """Compare stored roots with the roots that replace them, and return the nodes that the two do not share."""
    old: list[Node] = []
    new: list[Node] = []
    positions: dict[str, list[int]] = {}
    deepest = 0
    pending = [(1, list(before), list(after))]
    for depth, old_siblings, new_siblings in pending:  # The loop appends to `pending`.
        unpaired = {node.lineage_id: node for node in old_siblings}
        for node in new_siblings:
            previous = unpaired.get(node.lineage_id)
            if previous is None or previous.stamp is None:
                levels = list(_levels([node])) if node.children else [[node]]
                new += chain.from_iterable(levels)
                deepest = max(deepest, depth + len(levels) - 1)
                continue
            old.append(unpaired.pop(node.lineage_id))
            new.append(node)
            if node.is_version(previous) or not (previous.children or node.children):
                continue
            # Only stored children may be skipped. A child that an upgrade created is first stored with its parent's
            # next version.
            packed = previous.stamp.packed
            if (packed and not packed.upgraded) or all(map(_stamp_of, previous.children)):
                old_positions, new_positions = unmatched(previous.children, node.children)
                positions[node.lineage_id] = new_positions
                old_children = [previous.children[at] for at in old_positions]
                new_children = [node.children[at] for at in new_positions]
                pending.append((depth + 1, old_children, new_children))
            else:
                pending.append((depth + 1, list(previous.children), list(node.children)))
        if unpaired:
            old += nodes_of(unpaired.values())
    old_by_lineage = {node.lineage_id: node for node in old}
    new_by_lineage = {node.lineage_id: node for node in new}
    repeats = len(new_by_lineage) < len(new)
    return Unshared(old_by_lineage, new_by_lineage, repeats, positions, deepest)
