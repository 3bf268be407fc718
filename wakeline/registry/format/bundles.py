"""Bundles copy the many versions of one commit into a few documents, so that a large tree loads in few reads.

A bundle's data is a JSON list with a row per version: id, lineage id, previous id, blame marks, chunk depth, the length
of the data, and the data. For a version without children, the data is its fields as JSON. For any other version, it is
the stored text as a JSON string.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from wakeline.records.record import Confidential, Record
from wakeline.records.versions import Bundle, Version
from wakeline.registry.format.chunks import MARKS_KEPT, child_ids, from_bytes, to_bytes
from wakeline.storage.store import AnyOf, Query, Store, Where

FEWEST = 64
"""The fewest versions that are worth bundling. A smaller number is read just as fast without a bundle."""
_LONGEST_ROW = 16 * 2**10
_LONGEST_BUNDLE = 2**20
_SHARED_FIELDS = ("tenant", "root_id", "branch_id", "commit_id", "type", "type_version", "shape")
"""The fields that are equal for all versions in a bundle, and so are stored once."""
Row = list[Any]


def with_bundles(records: list[Record]) -> list[Record]:
    """Return a commit's records, followed by bundles that copy its versions, grouped by root and type.

    Each bundled version is given the name of its bundles. The bundles come last, so that a commit which is written in
    parts never stores a bundle before the versions in it.
    """
    if len(records) < FEWEST:
        return records
    groups: dict[tuple[str, str], list[Version]] = defaultdict(list)
    for record in records:
        if isinstance(record, Version) and _fits_in_row(record):
            groups[record.root_id, record.type].append(record)
    named: dict[str, Record] = {}
    bundles: list[Record] = []
    for versions in groups.values():
        if len(versions) < FEWEST:
            continue
        name = secrets.token_hex(12)
        named |= {version.id: replace(version, bundle=name, bundled=len(versions)) for version in versions}
        shared = {field: getattr(versions[0], field) for field in _SHARED_FIELDS}
        content = Confidential if any(type(version.data) is Confidential for version in versions) else bytes
        for number, data in enumerate(_bundle_data(versions)):
            bundles.append(Bundle(id=f"{name}/{number}", data=content(data), **shared))
    return [named.get(record.id, record) for record in records] + bundles


def _fits_in_row(version: Version) -> bool:
    """Return whether a version is short enough for a bundle, and is sure to hold all of its blame marks itself."""
    if version.depth and len(version.marks) >= MARKS_KEPT:
        return False
    return len(version.data) + len(version.marks) <= _LONGEST_ROW


def _bundle_data(versions: list[Version]) -> Iterator[bytes]:
    """Yield the data of each bundle that these versions fill, starting a new bundle when one grows too long."""
    rows: list[bytes] = []
    size = 0
    for version in versions:
        rows.append(_row(version))
        size += len(rows[-1])
        if size > _LONGEST_BUNDLE or version is versions[-1]:
            yield b"[%b]" % b",".join(rows)
            rows, size = [], 0


def _row(version: Version) -> bytes:
    """Return the JSON row that stands for a version in a bundle."""
    data = version.data
    if version.depth or child_ids(data):
        data = to_bytes(data.decode(errors="surrogatepass"))
    ids = to_bytes([version.id, version.lineage_id, version.previous_id])[:-1]  # Leaves the list open.
    return b"%b,%b,%d,%d,%b]" % (ids, version.marks or b"null", version.depth, len(version.data), data)


def rows_of(bundle: Bundle) -> list[Row]:
    """Parse a bundle's data into rows, one for each version."""
    rows: list[Row] = from_bytes(bundle.data)
    return rows


def is_copy(row: Row, bundle: Bundle, version: Version) -> bool:
    """Return whether a bundle's row, together with the bundle's shared fields, is an exact copy of `version`."""
    if row != from_bytes(_row(version)):
        return False
    return all(getattr(bundle, field) == getattr(version, field) for field in _SHARED_FIELDS)


async def read_bundles(store: Store, tenant: str, names: Iterable[str]) -> list[Bundle]:
    """Read all the bundles that have one of these names, as found in `Version.bundle`."""
    # A bundle's id is "<name>/<number>", and "0" is the character that follows "/".
    ranges = [[Where("id", "gt", name), Where("id", "lt", f"{name}0")] for name in names]
    return await store.find(Bundle, Query(tenant, [AnyOf(ranges)]))
