"""Copies of the many versions that one commit wrote, in few documents, so that a large tree loads in few reads.

A bundle's data is a JSON list of rows: id, lineage id, previous id, marks, depth, the length of the data, and the data.
The data is the fields themselves for a version without children, and otherwise its text.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from wakeline.records.record import Record
from wakeline.records.versions import Bundle, Version
from wakeline.registry.format.chunks import child_ids, from_bytes, to_bytes
from wakeline.storage.store import AnyOf, Query, Store, Where

FEWEST = 64
"""Fewer versions than this are read one by one just as fast."""
_LONGEST_ROW = 16 * 2**10
_LONGEST_BUNDLE = 2**20
Row = list[Any]


def with_bundles(records: list[Record]) -> list[Record]:
    """The records of a commit, then bundles of its versions by root and type. No bundle is ever ahead of a version."""
    if len(records) < FEWEST:
        return records
    groups: dict[tuple[str, str], list[Version]] = defaultdict(list)
    for record in records:
        if isinstance(record, Version) and len(record.data) + len(record.marks) <= _LONGEST_ROW:
            groups[record.root_id, record.type].append(record)
    named: dict[str, Record] = {}
    bundles: list[Record] = []
    for versions in (group for group in groups.values() if len(group) >= FEWEST):
        name = secrets.token_hex(12)
        named |= {version.id: replace(version, bundle=name, bundled=len(versions)) for version in versions}
        shared = {field: getattr(versions[0], field) for field in _SHARED}
        bundles += [Bundle(id=f"{name}/{at}", data=data, **shared) for at, data in enumerate(_joined(versions))]
    return [named.get(record.id, record) for record in records] + bundles


_SHARED = ("tenant", "root_id", "branch_id", "commit_id", "type", "type_version", "shape")


def _joined(versions: list[Version]) -> Iterator[bytes]:
    rows: list[bytes] = []
    size = 0
    for version in versions:
        rows.append(_row(version))
        size += len(rows[-1])
        if size > _LONGEST_BUNDLE or version is versions[-1]:
            yield b"[%b]" % b",".join(rows)
            rows, size = [], 0


def _row(version: Version) -> bytes:
    data = version.data
    if version.depth or child_ids(data):
        data = to_bytes(data.decode(errors="surrogatepass"))
    ids = to_bytes([version.id, version.lineage_id, version.previous_id])[:-1]
    return b"%b,%b,%d,%d,%b]" % (ids, version.marks or b"null", version.depth, len(version.data), data)


def rows_of(bundle: Bundle) -> list[Row]:
    """The rows of a bundle."""
    rows: list[Row] = from_bytes(bundle.data)
    return rows


def is_copy(row: Row, bundle: Bundle, version: Version) -> bool:
    """Whether a row of a bundle says all that a version says."""
    return row == from_bytes(_row(version)) and all(getattr(bundle, f) == getattr(version, f) for f in _SHARED)


async def read_bundles(store: Store, tenant: str, names: Iterable[str]) -> list[Bundle]:
    """The bundles that versions name."""
    ranges = [[Where("id", "gt", name), Where("id", "lt", f"{name}0")] for name in names]
    return await store.find(Bundle, Query(tenant, [AnyOf(ranges)]))
