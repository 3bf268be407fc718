"""This module stores a long value in a record, such as an approval's `before`, as a delta from stored versions.

A shortened record is its JSON with null for each such value, then a tab, then a JSON list of quotes. A quote is the
value's path, whether the value is a proposal's text, and its delta. Compact JSON holds no tab of its own.

Deltas count characters in a version's stored data, and never in what its class shows. So a record reads back the same
after a class has changed, and whoever may read the record needs no right to read the version.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from wakeline.entities.values.node import Node
from wakeline.entities.values.paths import Path
from wakeline.records.executions import Outcome
from wakeline.records.versions import Version
from wakeline.registry.format.chunks import data_in, from_bytes, to_bytes
from wakeline.registry.format.deltas import delta_of, sources_of, text_of
from wakeline.registry.format.loader import read_levels
from wakeline.storage.store import Store

PURGED = "[purged]"
"""The text that stands for a value whose version has been purged."""
SHORTEST = 1024
"""The fewest characters that are worth quoting."""
_MOST_SOURCES = 32
_PROPOSAL = "changeset"
"""The name of the one value that is text with encoded data in it. All others are JSON as clients see it."""


def shortened(record: bytes, subjects: Mapping[Path, Set[str] | None], roots: Collection[Node]) -> bytes:
    """Return a record's JSON with its long values as deltas from the versions in the stored `roots`.

    `subjects` has each value's path, and the lineage or version ids that the value is about, or None if those are not
    known. A value quotes only the roots of its subjects, or a purge of a look-alike would erase the value too.
    """
    versions = {root.ecs_id: list(_in_chunks([root])) for root in roots}
    if not any(versions.values()):
        return record
    fields = json.loads(record)
    sources_by_roots: dict[tuple[str, ...], _Sources] = {}
    quotes = []
    for path, ids in subjects.items():
        holder = _holder(fields, path)
        is_proposal = path[-1] == _PROPOSAL and path[-2:-1] == ("proposal",)
        value = holder.get(path[-1])
        text = value if is_proposal else _compact(value)
        if len(text) < SHORTEST:
            continue
        own = tuple(root.ecs_id for root in roots if ids is None or _holds_any(root, ids))
        if own not in sources_by_roots:
            sources_by_roots[own] = _likeliest_sources([each for id in own for each in versions[id]], record)
        delta = delta_of(text, sources_by_roots[own].texts(encoded=is_proposal))
        if len(_compact(delta)) + SHORTEST < len(text):
            holder[path[-1]] = None
            quotes.append([path, is_proposal, delta])
    if not quotes:
        return record
    return to_bytes(fields) + b"\t" + to_bytes(quotes)


def subjects_of_result(outcome: Outcome) -> set[str] | None:
    """Return the lineages of the entities in a call's result, or None if the result has no entities."""
    return {output.lineage_id for output in outcome.outputs} or None


def is_shortened(record: bytes) -> bool:
    """Return whether stored JSON has quotes, and so must be `restored` before it is parsed."""
    return b"\t" in record


async def restored(store: Store, tenant: str, records: Sequence[bytes]) -> list[bytes]:
    """Return each record's JSON as it was before it was `shortened`, but with `PURGED` where a version is gone."""
    quotes = {at: json.loads(record.partition(b"\t")[2]) for at, record in enumerate(records) if is_shortened(record)}
    whole = list(records)
    if not quotes:
        return whole
    ids = {id for of_record in quotes.values() for _, _, delta in of_record for id in sources_of(delta)}
    versions = await store.get(Version, tenant, ids)
    levels = await read_levels(store, tenant, {id: (each.data, each.depth) for id, each in versions.items()})
    sources = _Sources({id: data_in(each) for id, each in levels.items()})
    for at, of_record in quotes.items():
        fields = json.loads(records[at].partition(b"\t")[0])
        for path, is_proposal, delta in of_record:
            value = PURGED
            if sources_of(delta) <= levels.keys():
                text = text_of(delta, sources.texts(encoded=is_proposal))
                value = text if is_proposal else json.loads(text)
            _holder(fields, path)[path[-1]] = value
        whole[at] = to_bytes(fields)
    return whole


def _holds_any(node: Node, ids: Set[str]) -> bool:
    """Return whether a tree has an entity with one of these lineage or version ids."""
    return node.lineage_id in ids or node.ecs_id in ids or any(_holds_any(child, ids) for child in node.children)


def _likeliest_sources(versions: list[tuple[Node, bytes]], record: bytes) -> "_Sources":
    """Return these versions as sources. If there are too many, those that the record names come first."""
    if len(versions) > _MOST_SOURCES:
        named = {word.removeprefix(b"@") for word in record.split(b'"')}
        versions.sort(key=lambda version: version[0].lineage_id.encode() not in named)
    return _Sources({node.ecs_id: data for node, data in versions[:_MOST_SOURCES]})


def _in_chunks(nodes: Iterable[Node]) -> Iterator[tuple[Node, bytes]]:
    """Yield each version in these trees that is long enough to be stored in chunks, with its stored data."""
    for node in nodes:
        if node.stamp and node.stamp.size > SHORTEST:
            if node.stamp.packed:
                yield node, data_in(node.stamp.packed.levels)
            yield from _in_chunks(node.children)


def _holder(fields: Any, path: Path) -> Any:
    """Return the JSON object that has the value at a path."""
    for segment in path[:-1]:
        fields = fields[segment]
    return fields


class _Sources:
    """The stored data of some versions, as the texts from which deltas copy."""

    def __init__(self, data: dict[str, bytes]) -> None:
        self._data = data
        self._texts: dict[bool, dict[str, str]] = {}

    def texts(self, *, encoded: bool) -> dict[str, str]:
        """Return each version's text by version id: as it is stored if `encoded`, and else as plain JSON."""
        if encoded not in self._texts:
            self._texts[encoded] = {
                id: data.decode(errors="surrogatepass") if encoded else _compact(_untagged(from_bytes(data)))
                for id, data in self._data.items()
            }
        return self._texts[encoded]


_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _untagged(value: Any) -> Any:
    """Return parsed stored data as JSON that resembles what clients are shown, with null for children and secrets.

    Stored deltas depend on every character of the result, so it must never change for data that can be stored today.
    That is why `render` is not used. A poor resemblance only makes a delta longer.
    """
    if type(value) is dict:
        return {name: _untagged(item) for name, item in value.items()}
    if type(value) is not list:
        return value
    match value:
        case ["list" | "tuple" | "set" | "frozenset", items]:
            return list(map(_untagged, items))
        case ["dict", keys, items]:
            names = [key if type(key) is str else _compact(key) for key in map(_untagged, keys)]
            return dict(zip(names, map(_untagged, items), strict=True))
        case ["model" | "enum", _, content]:
            return _untagged(content)
        case ["bool", number]:
            return bool(number)
        case ["float", text]:
            return float(text)
        case ["datetime" | "time", clock]:
            text = clock if type(clock) is str else clock[0]
            return text.replace("+00:00", "Z")
        case ["decimal" | "bytes" | "date" | "uuid" | "ref", text]:
            return text
    return None
