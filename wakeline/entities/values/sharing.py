"""What two versions of a tree do not share, found without looking into what they do.

A node can have 100,000 children, so they are only ever gone through by iterators that run in C.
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
    level = list(roots)
    while level:
        yield level
        level = list(chain.from_iterable(filter(None, map(_children_of, level))))


def nodes_of(roots: Iterable[Node]) -> list[Node]:
    """Every node of some trees, a level at a time."""
    return list(chain.from_iterable(_levels(roots)))


def by_lineage(forest: Forest) -> dict[str, Node]:
    """Every node of some trees."""
    nodes = nodes_of(forest.values())
    return dict(zip(map(lineage_of, nodes), nodes, strict=True))


def node_in(root: Node, lineage_id: str) -> Node | None:
    """The node of one entity in a tree."""
    for level in _levels([root]):
        with suppress(ValueError):
            return level[indexOf(map(lineage_of, level), lineage_id)]
    return None


def unmatched(old: Sequence[Node], new: Sequence[Node]) -> tuple[list[int], list[int]]:
    """The positions on each side at which the other, lined up by its start or its end, has another node."""
    shorter, end = min(len(old), len(new)), 0
    if len(old) != len(new):
        end = next(mismatches(old[::-1][:shorter], reversed(new)), shorter)
    lined_up = list(mismatches(old[: shorter - end], new))
    return [*lined_up, *range(shorter - end, len(old) - end)], [*lined_up, *range(shorter - end, len(new) - end)]


class Unshared(NamedTuple):
    """The nodes of each side, but for stored subtrees that both have under the same parent."""

    old: dict[str, Node]
    new: dict[str, Node]
    repeats: bool
    """Some lineage stands twice among the new ones."""
    positions: dict[str, list[int]]
    """For a new node that shares children with its old one, the positions of its other children."""
    depth: int
    """How deep the deepest node that was added or moved stands, with roots at 1."""

    @property
    def arrivals(self) -> list[Node]:
        """The new nodes whose lineages are not among the old ones."""
        return [node for id, node in self.new.items() if id not in self.old]


def unshared(before: Iterable[Node], after: Iterable[Node]) -> Unshared:
    """What differs between some stored roots and others."""
    old: list[Node] = []
    new: list[Node] = []
    positions: dict[str, list[int]] = {}
    pending, deepest = [(1, list(before), list(after))], 0
    for depth, olds, news in pending:
        earlier = {node.lineage_id: node for node in olds}
        for node in news:
            was = earlier.get(node.lineage_id)
            if was is None or was.stamp is None:
                levels = list(_levels([node])) if node.children else [[node]]
                new += chain.from_iterable(levels)
                deepest = max(deepest, depth + len(levels) - 1)
                continue
            old.append(earlier.pop(node.lineage_id))
            new.append(node)
            if node.is_version(was) or not (was.children or node.children):
                continue
            # A child that an upgrade made up is not stored until its parent is stored again.
            if was.stamp.packed or all(map(_stamp_of, was.children)):
                left, right = unmatched(was.children, node.children)
                positions[node.lineage_id] = right
                pending.append((depth + 1, [was.children[at] for at in left], [node.children[at] for at in right]))
            else:
                pending.append((depth + 1, list(was.children), list(node.children)))
        old += nodes_of(earlier.values()) if earlier else ()
    later = {node.lineage_id: node for node in new}
    return Unshared({node.lineage_id: node for node in old}, later, len(later) < len(new), positions, deepest)
