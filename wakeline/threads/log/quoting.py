"""This module keeps the records of approvals and edits short in the store, where they quote long values of entities.

A projection always holds whole records, so nothing above the thread log knows of this.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from wakeline.entities.references import UUID
from wakeline.entities.values.node import Node
from wakeline.entities.values.paths import Path
from wakeline.records import log
from wakeline.records.threads import Append
from wakeline.registry.format.cache import VersionCache
from wakeline.registry.format.chunks import has_long_values
from wakeline.registry.format.quotes import SHORTEST, is_shortened, restored, shortened, subjects_of_result
from wakeline.storage.store import Store
from wakeline.threads.log.compression import plain


def _roots_read(record: log.LogRecord, tenant: str, cache: VersionCache) -> list[Node]:
    """Return the versions that a call has just read, if the record asks for its approval or ends it with a commit."""
    if isinstance(record, log.ApprovalRequested):
        inputs = record.request.inputs
    elif isinstance(record, log.ToolCallCompleted) and record.outcome.commit_id:
        inputs = record.outcome.inputs
    else:
        return []
    return list(cache.find(tenant, [version.ecs_id for version in inputs]).values())


def edits_long_values(record: log.LogRecord, tenant: str, cache: VersionCache) -> bool:
    """Return whether a record is about an edit of a root that holds long values."""
    return any(map(has_long_values, _roots_read(record, tenant, cache)))


def stored_line(record: log.LogRecord, line: bytes, tenant: str, cache: VersionCache) -> bytes:
    """Return a record's encoded `line` for storing, with deltas from the versions that its call has just read."""
    if len(line) < 2 * SHORTEST or not (roots := _roots_read(record, tenant, cache)):
        return line
    name, _, fields = line.partition(b" ")
    return name + b" " + shortened(fields, _subjects(record), roots)


def _subjects(record: log.LogRecord) -> dict[Path, set[str] | None]:
    """Return the path of each value in a record that may quote entities, with the ids of those entities if known."""
    if isinstance(record, log.ToolCallCompleted):
        return {("outcome", "result"): subjects_of_result(record.outcome)}
    assert isinstance(record, log.ApprovalRequested)
    request = record.request
    subjects: dict[Path, set[str] | None] = {}
    for name in request.resolved_arguments:
        pinned = json.dumps((request.pinned_arguments or {}).get(name))
        subjects["resolved_arguments", name] = set(UUID.findall(pinned)) or None
    for at, change in enumerate(request.changes):
        subjects["changes", at, "before"] = subjects["changes", at, "after"] = {change.root_id, change.lineage_id}
    if request.proposal:
        subjects["proposal", "changeset"] = None  # A proposal is outdated by the purge of any root that it read.
        subjects["proposal", "outcome", "result"] = subjects_of_result(request.proposal.outcome)
    return {("request", *path): ids for path, ids in subjects.items()}


async def whole_appends(store: Store, appends: Sequence[Append]) -> list[Append]:
    """Return stored appends of one tenant as plain text, with each line as it was before `stored_line`."""
    whole = list(map(plain, appends))
    lines = {
        at: [line.partition(b" ") for line in append.records.split(b"\n")]
        for at, append in enumerate(whole)
        if is_shortened(append.records)
    }
    if not lines:
        return whole
    stored_fields = [fields for of_append in lines.values() for _, _, fields in of_append]
    whole_fields = iter(await restored(store, appends[0].tenant, stored_fields))
    for at, of_append in lines.items():
        records = b"\n".join([name + b" " + next(whole_fields) for name, _, _ in of_append])
        whole[at] = replace(appends[at], records=records)
    return whole
