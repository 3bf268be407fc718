"""Creating and updating a thread, for scripts and servers alike."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

from wakeline.entities.references import HANDLE, UUID
from wakeline.entities.values.entity import new_id
from wakeline.errors import Invalid, KeyReused, LimitExceeded, NotFound, errors_under
from wakeline.records import log
from wakeline.records.receipts import canonical_json
from wakeline.records.record import now
from wakeline.records.text import require_text
from wakeline.records.threads import Thread
from wakeline.registry.branches.branches import new_branch
from wakeline.registry.read.lookup import lineage_statuses
from wakeline.registry.read.view import View
from wakeline.storage.store import Address, Batch, Stale, Update
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.log.thread_log import ThreadLog

MAX_TITLE_LENGTH = 1_000


async def create_thread(
    view: View,
    agent: str,
    title: str | None = None,
    attach: Mapping[str, str] = {},
    id: str | None = None,
    draft: bool = False,
    context: Mapping[str, Any] = {},
) -> Thread:
    """Store a new thread and return it. `attach` maps handles to the lineages to attach.

    The thread works on the view's branch, or on a new branch if it is a `draft`. If the caller has already made a
    thread with this `id`, that thread is returned, or `KeyReused` is raised if it was made with other arguments.
    """
    if id is not None and not (UUID.fullmatch(id) and id == id.lower()):
        raise Invalid(f"A thread's id must be a UUID in lower case, not {id[:100]!r}", ["id"])
    require_title(title)
    records = await attach_records(view, attach)
    if context:
        records.append(log.ContextSet(context=dict(context)))
    branch = new_branch(view) if draft else None
    thread = Thread(
        tenant=view.tenant,
        id=id or new_id(),
        agent=agent,
        owner=view.principal.user,
        title=title,
        created_at=now(),
        branch_id=branch.id if branch else view.branch_id,
        attached=list(set(attach.values())),
        request_digest=sha256(canonical_json([title, dict(attach), draft, sorted(context)])).hexdigest(),
    )
    batch = ThreadLog(view.store, thread).creation_batch(records)
    if branch:
        batch.inserts.append(branch)
    try:
        await view.store.write(batch)
    except Stale:
        existing = (await view.store.get(Thread, view.tenant, [thread.id])).get(thread.id)
        if existing is None or existing.deleted or existing.owner != thread.owner:
            raise Invalid("Another thread has this id. Make a new random one", ["id"]) from None
        # A thread of release 0.1.0 has no digest, and neither has a fork.
        same_arguments = existing.request_digest in (None, thread.request_digest) and not existing.ancestors
        if same_arguments and existing.request_digest and context:
            # The digest leaves out the context's values, or a secret among them could be guessed from it.
            first = ThreadLog(view.store, existing)
            await first.read_until(1)
            same_arguments = canonical_json(first.projection.settings.context) == canonical_json(dict(context))
        if existing.agent != agent or not same_arguments:
            raise KeyReused("a thread with other arguments", "id") from None
        return existing
    return thread


def require_title(title: str | None) -> None:
    """Raise `Invalid` unless `title` is None or is text that a thread can have as its title."""
    require_text(title or "", "title")
    if title and len(title) > MAX_TITLE_LENGTH:
        raise LimitExceeded(f"A title can have {MAX_TITLE_LENGTH:,} characters, and this has {len(title):,}", ["title"])


async def attach_records(view: View, attach: Mapping[str, str]) -> list[log.LogRecord]:
    """Return the log records that attach lineages to a thread under the given handles.

    Raise `Invalid` for a malformed handle, and `NotFound` for a lineage that the view cannot find.
    """
    found = await lineage_statuses(view, dict.fromkeys(attach.values())) if attach else {}
    with errors_under("attach"):
        for handle, lineage_id in attach.items():
            if not HANDLE.fullmatch(handle):
                fix = "Use up to 64 letters, digits and underscores, starting with a letter, and leave out the @"
                raise Invalid(f"{handle[:100]!r} cannot be a handle. {fix}")
            if lineage_id not in found or found[lineage_id].node is None:
                raise NotFound(
                    f"@{handle} cannot be attached: there is no entity with the lineage id {lineage_id[:100]!r}"
                )
    return [log.Attached(handle=handle, lineage_id=lineage_id) for handle, lineage_id in attach.items()]


async def update_thread(thread_log: ThreadLog, records: Sequence[log.LogRecord]) -> None:
    """Append records from outside any turn, and keep the title and attachments of the `Thread` record in step."""
    while True:
        attachments = dict(thread_log.projection.attachments)
        batch = Batch()
        if fields := _changed_fields(attachments, records):
            batch.updates.append(Update(Address.of(thread_log.thread), {}, fields))

        def decide(projection: ThreadProjection, expected: dict[str, str] = attachments) -> Sequence[log.LogRecord]:
            if projection.attachments != expected:
                raise Stale  # The batch was made from other attachments, and must be made again.
            return records

        with suppress(Stale):
            return await thread_log.append(decide, batch)


def _changed_fields(attachments: Mapping[str, str], records: Sequence[log.LogRecord]) -> dict[str, Any]:
    """Return the fields of a `Thread` record that new log records change, given the thread's attachments so far."""
    attachments = dict(attachments)
    fields: dict[str, Any] = {}
    for record in records:
        if isinstance(record, log.Renamed):
            fields["title"] = record.title
        elif isinstance(record, log.Attached | log.Detached):
            attachments.pop(record.handle, None)
            if isinstance(record, log.Attached):
                attachments[record.handle] = record.lineage_id
            fields["attached"] = list(set(attachments.values()))
    return fields
