"""This module keeps the records of approvals and edits short in the store, where they quote long values of entities.

A projection always holds whole records, so nothing above the thread log knows of this.
"""

from collections.abc import Sequence
from dataclasses import replace

from wakeline.entities.values.node import Node
from wakeline.entities.values.paths import Path
from wakeline.records import log
from wakeline.records.approvals import ApprovalRequest
from wakeline.records.threads import Append
from wakeline.registry.format.cache import VersionCache
from wakeline.registry.format.chunks import has_long_values
from wakeline.registry.format.quotes import SHORTEST, is_shortened, restored, shortened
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
    paths: list[Path] = [("outcome", "result")]
    if isinstance(record, log.ApprovalRequested):
        paths = _quoting_paths(record.request)
    name, _, fields = line.partition(b" ")
    return name + b" " + shortened(fields, paths, roots)


def _quoting_paths(request: ApprovalRequest) -> list[Path]:
    """Return the paths, in an `ApprovalRequested` record, of the values that may quote an entity."""
    paths: list[Path] = [("resolved_arguments", name) for name in request.resolved_arguments]
    paths += [("changes", at, side) for at in range(len(request.changes)) for side in ("before", "after")]
    if request.proposal:
        paths += [("proposal", "changeset"), ("proposal", "outcome", "result")]
    return [("request", *path) for path in paths]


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
