"""Deciding, refreshing and expiring the approvals of tool calls, for scripts and servers alike."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import pydantic_core

from wakeline.entities.values.scalars import MASK
from wakeline.errors import AlreadyDecided, Forbidden, Invalid, NotFound, errors_under
from wakeline.records import log
from wakeline.records.approvals import ApprovalStatus
from wakeline.records.principal import Principal
from wakeline.records.record import now
from wakeline.records.text import require_size, require_text, well_formed
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.registry.read.policy import READ_ALL
from wakeline.registry.read.view import View
from wakeline.threads.access import may_decide
from wakeline.threads.fold.entries import ApprovalEntry
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.handles import Handles
from wakeline.threads.log.thread_log import ThreadLog
from wakeline.threads.outdated_approvals import is_outdated
from wakeline.threads.shown_children import shown_in_arguments
from wakeline.tools.call.arguments import bind
from wakeline.tools.call.secret_arguments import masked_arguments
from wakeline.tools.define.tool import Tool


class Edits(NamedTuple):
    """The arguments of a tool call that its approver changed."""

    arguments: dict[str, Any]
    masked: dict[str, Any]
    """The changed arguments that hold a secret, in the masked form in which they are shown."""


async def edits_of(
    entry: ApprovalEntry,
    arguments: Any,
    tools: Mapping[str, Tool[..., Any]],
    view: View,
    thread_log: ThreadLog,
    approver: Principal | None = None,
) -> Edits | None:
    """Return the approver's arguments that differ from the tool call's, or None if none differ.

    A client may send back everything that it was shown, with entities written out and secrets masked, and that counts
    as no change. Raise `Invalid` or `NotFound` if the changed arguments do not fit the tool.

    References are resolved in `view`, which is the requester's. So raise `Forbidden` if one names a root that the
    `approver` has not been shown and cannot read.
    """
    if not isinstance(arguments, Mapping):
        raise Invalid(f"The arguments must be a JSON object, not a {type(arguments).__name__}", ["arguments"])
    resolved = entry.request.resolved_arguments
    known_forms = resolved, entry.approval.call.arguments
    edits = {
        name: value
        for name, value in well_formed(dict(arguments)).items()
        if not any(name in known and _same_json(known[name], value) for known in known_forms)
    }
    if not edits:
        return None
    if entry.request.changes:
        raise Invalid("This tool has already run, so its arguments cannot change. Reject it instead", ["arguments"])
    require_size("The arguments", len(pydantic_core.to_json(edits)), "arguments")
    approver_view = replace(view, principal=approver or view.principal)
    is_other_user = approver_view.principal.user != view.principal.user
    may_see_less = is_other_user and not approver_view.principal.may(READ_ALL)
    tool = None
    if entry.pending and not entry.request.relayed:
        tool = tools.get(entry.call.call.tool)
    if tool is None:
        # A sub-agent's tool, or a tool that a scope added, checks the arguments when it runs. Their references cannot
        # be checked here either, so only an approver who may read every root may change them.
        if entry.pending and may_see_less and view.catalog.owned_types():
            approver_view.principal.require(READ_ALL)
        masked = [name for name in edits if _hides_secret(resolved.get(name), edits[name])]
        return Edits(edits, dict.fromkeys([*masked, *edits.keys() & set(entry.request.secret_parameters)], MASK))
    edited = entry.request.pinned_arguments | edits
    handles = Handles(thread_log.projection)
    with errors_under("arguments"):
        if may_see_less:  # This comes first, since an error's message can quote the value that a reference stood for.
            unit = UnitOfWork(view)
            with suppress(Invalid, NotFound):
                await bind(tool, {name: edits[name] for name in edited if name in edits}, unit, handles)
            await _require_readable(unit, entry, approver_view)
        await bind(tool, edited, UnitOfWork(view), handles)
    return Edits(
        edits, {name: shown for name, shown in masked_arguments(edits, [tool]).items() if shown != edits[name]}
    )


async def _require_readable(unit: UnitOfWork, entry: ApprovalEntry, approver: View) -> None:
    """Raise `Forbidden` if the unit of work loaded a root or child that the approver was not shown and cannot read."""
    shown_lineages = {version.lineage_id for version in entry.request.inputs}
    shown_versions = {version.ecs_id for version in entry.request.inputs}
    loaded = {checkout.node.ecs_id for id, checkout in unit.heads.items() if id not in shown_lineages}
    loaded |= unit.history.keys() - shown_versions
    readable = await approver.versions(loaded)
    roots = [checkout.node for checkout in (*unit.heads.values(), *unit.history.values())]
    closed_children = approver.visibility.hidden_lineages(roots) - unit.hidden_lineages()
    shown_roots = [root for root in roots if root.ecs_id in shown_versions]
    closed_children -= shown_in_arguments(entry.request, shown_roots, unit.view.visibility)
    if loaded - readable.keys() or closed_children:
        raise Forbidden("The arguments name an entity that you cannot read in full. Leave it out, or reject the call")


def _hides_secret(shown: Any, given: Any) -> bool:
    """Return whether an argument must be masked, given the form in which it is `shown` and the form it was `given` in.

    An entity that was given as an id or a reference needs no mask, since that text reveals none of its secrets.
    """
    if shown == MASK:
        return True
    return isinstance(given, dict | list) and MASK.encode() in pydantic_core.to_json(shown)


def _same_json(a: Any, b: Any) -> bool:
    """Return whether two values are equal as JSON, whatever the order of their keys.

    Comparing text would not do: JavaScript sends 2.0 back as 2, and moves keys that look like numbers to the front.
    """
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same_json(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same_json, a, b))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def require_may_decide(principal: Principal, thread_log: ThreadLog, entry: ApprovalEntry) -> None:
    """Raise `Forbidden` unless the caller may decide the approval."""
    if not may_decide(principal, thread_log.thread, entry.approval):
        who = "its thread's creator"
        if scope := entry.approval.approver:
            who = f"someone with the scope {scope}, other than its requester and {who},"
        raise Forbidden(f"This approval is for {who} to decide")


async def decide_approval(
    thread_log: ThreadLog,
    entry: ApprovalEntry,
    principal: Principal,
    approve: bool,
    reason: str | None,
    edits: Edits | None = None,
    requester: View | None = None,
) -> None:
    """Store the decision on an approval. Repeating it changes nothing, and a different one raises `AlreadyDecided`.

    To approve an approval that is outdated in the `requester`'s view ends it as superseded. The call checks again when
    it runs, so a change that this check misses does no harm.
    """
    require_may_decide(principal, thread_log, entry)
    if reason is not None:
        require_text(reason, "reason")
    arguments, masked = edits or (None, {})
    wanted = ApprovalStatus.APPROVED if approve else ApprovalStatus.REJECTED
    status = wanted
    if approve and await is_outdated(entry, requester):
        status = ApprovalStatus.SUPERSEDED
    await _end(thread_log, entry, status, decided_by=principal.user, reason=reason, arguments=arguments, masked=masked)
    decided = entry.approval.status
    if decided is ApprovalStatus.SUPERSEDED and entry.approval.decided_by is not None:
        decided = ApprovalStatus.APPROVED
    if decided is not wanted:
        raise _already_decided(entry)
    if entry.edited_arguments != arguments:
        raise _already_decided(entry, " with other arguments")


async def refresh_approval(
    thread_log: ThreadLog, entry: ApprovalEntry, principal: Principal, requester: View | None
) -> None:
    """Supersede an approval if it is outdated, so that its turn asks again. Raise `AlreadyDecided` if it was decided.

    An approval that is current, or superseded already, stays as it is.
    """
    require_may_decide(principal, thread_log, entry)
    if await is_outdated(entry, requester):
        await _end(thread_log, entry, ApprovalStatus.SUPERSEDED)
    else:
        await expire_approvals(thread_log)
    is_open = entry.pending and not entry.call.step.turn.cancel_requested
    if not is_open and entry.approval.status is not ApprovalStatus.SUPERSEDED:
        raise _already_decided(entry)


def superseded_record(entry: ApprovalEntry) -> log.ApprovalDecided:
    """Return the record that ends an approved approval as superseded, keeping its approver and their reason."""
    approval = entry.approval
    return log.ApprovalDecided(
        approval_id=approval.id,
        status=ApprovalStatus.SUPERSEDED,
        decided_by=approval.decided_by,
        reason=approval.reason,
    )


async def _end(thread_log: ThreadLog, entry: ApprovalEntry, status: ApprovalStatus, **details: Any) -> None:
    """End an approval with a status, unless it has ended, its time is up or its turn is being cancelled."""
    turn = entry.call.step.turn

    def decide(projection: ThreadProjection) -> list[log.LogRecord]:
        expired = _expiry_records(projection)
        if entry.approval.id in expired:
            return list(expired.values())
        if not entry.pending or turn.cancel_requested:
            return []
        return [log.ApprovalDecided(turn_id=turn.id, approval_id=entry.approval.id, status=status, **details)]

    await thread_log.append(decide)


def _already_decided(entry: ApprovalEntry, detail: str = "") -> AlreadyDecided:
    stored = entry.approval
    if stored.status is ApprovalStatus.SUPERSEDED:
        return AlreadyDecided(
            "This approval is superseded, since its data changed. Nothing was changed: decide the turn's new approval"
        )
    how = "cancelled with its turn" if entry.pending else stored.status.value
    if stored.decided_by:
        how += f" by {stored.decided_by}"
    return AlreadyDecided(f"This approval is already {how}{detail}. That holds, and nothing was changed")


async def expire_approvals(thread_log: ThreadLog) -> None:
    """Record as expired each pending approval of a thread whose time is up."""
    await thread_log.append(lambda projection: list(_expiry_records(projection).values()))


def _expiry_records(projection: ThreadProjection) -> dict[str, log.LogRecord]:
    """Return, by approval id, a record that expires each pending approval of a thread whose time is up."""
    turn = projection.next_turn
    if turn is None:
        return {}
    approvals = [entry.approval for entry in turn.pending_approvals]
    return {
        approval.id: log.ApprovalDecided(turn_id=turn.id, approval_id=approval.id, status=ApprovalStatus.EXPIRED)
        for approval in approvals
        if approval.expires_at and approval.expires_at <= now()
    }
