"""Marks that say which values of a changeset were copied through references, before there is a commit to blame.

They have the form of blame marks, with an empty commit id.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from wakeline.entities.merge.blame import BlameMark, Source
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import Node, Value, fingerprint, tag_of
from wakeline.entities.values.paths import Path
from wakeline.entities.values.sharing import nodes_of


def marks_of_copies(copies: Iterable[tuple[str, Path, Source]]) -> dict[str, BlameMark]:
    """Return marks by lineage id, given each copied value's entity, its path in that entity and its source."""
    marks: dict[str, BlameMark] = {}
    # A container comes after its parts, and so replaces their marks.
    for lineage_id, path, source in sorted(copies, key=lambda copy: -len(copy[1])):
        parts = marks
        name = lineage_id
        for segment in path:
            parts = parts.setdefault(name, ["", None, "", {}])[3]
            name = str(segment)
        parts[name] = ["", list(source)]
    return marks


def marks_of_unique_copies(referenced: list[Any], roots: Iterable[Node]) -> dict[str, BlameMark]:
    """Return marks for a proposal of format 1, which has only the fingerprint and source of each referenced value.

    A value counts as a copy if exactly one edited field holds it, and its kind is seldom equal by chance.
    """
    # JSON has turned the fingerprints that were tuples into lists.
    sources = {tuple(key) if type(key) is list else key: Source(*source) for key, source in referenced}
    locations: dict[Hashable, list[tuple[str, Path]]] = defaultdict(list)
    for node in nodes_of(roots):
        for path, value in _edited_values(node):
            if fingerprint(value) in sources and not _is_common(value):
                locations[fingerprint(value)].append((node.lineage_id, path))
    return marks_of_copies((*found[0], sources[key]) for key, found in locations.items() if len(found) == 1)


def _edited_values(node: Node) -> Iterator[tuple[Path, Value]]:
    """Yield each edited field of a node, and every value inside those fields, with its path."""
    pending: list[tuple[Path, Value]] = []
    for name, value in node.data.items():
        if node.origin is None or value != node.origin.data.get(name):
            pending.append(((name,), value))
    while pending:
        path, value = pending.pop()
        yield path, value
        pending += [((*path, segment), part) for segment, part in entries(value)]


def _is_common(value: Value) -> bool:
    """Return whether a value is a boolean, an enum's member, a small integer or empty."""
    if type(value) is int:
        return abs(value) <= 256
    if type(value) is list:
        return tag_of(value) in ("bool", "enum") or value[-1] == []
    return bool(value == "")
