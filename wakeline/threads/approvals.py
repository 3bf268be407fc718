"""Deciding approvals, for scripts and servers alike."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pydantic_core

from wakeline.entities.codec.validation import short_repr
from wakeline.entities.values.scalars import MASK
from wakeline.errors import AlreadyDecided, Forbidden, Invalid, errors_under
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
from wakeline.threads.fold.handles import Handles
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.log.thread_log import ThreadLog
from wakeline.tools.call.approval_request import shown_arguments
from wakeline.tools.call.arguments import bind
from wakeline.tools.define.tool import Tool


class Edits(NamedTuple):
    """The arguments that an approver changed."""

    arguments: dict[str, Any]
    masked: dict[str, Any]
    """How those that hold a secret are shown."""


async def edits_of(
    entry: ApprovalEntry,
    arguments: Any,
    tools: Mapping[str, Tool[..., Any]],
    view: View,
    thread_log: ThreadLog,
    approver: Principal | None = None,
) -> Edits | None:
    """Those of an approver's arguments that differ from the call's. Raises `Invalid` or `NotFound` if they do not fit.

    A client may send back all that it was shown, in which an entity is spelled out and a secret is masked. `view` is
    the requester's, so naming a root that the `approver` has not been shown and cannot read raises `Forbidden`.
    """
    if not isinstance(arguments, Mapping):
        raise Invalid(f"The arguments must be a JSON object, not {short_repr(arguments)}", ["arguments"])
    shown = entry.request.resolved_arguments, entry.approval.call.arguments
    edits = {
        name: value
        for name, value in well_formed(dict(arguments)).items()
        if not any(name in each and _same(each[name], value) for each in shown)
    }
    if not edits:
        return None
    if entry.request.changes:
        raise Invalid("This tool has already run, so its arguments cannot change. Reject it instead", ["arguments"])
    require_size("The arguments", len(pydantic_core.to_json(edits)), "arguments")
    theirs = replace(view, principal=approver or view.principal)
    limited = theirs.principal.user != view.principal.user and theirs.unrestricted is not theirs
    if not entry.pending or entry.request.relayed or (tool := tools.get(entry.call.call.tool)) is None:
        if entry.pending and limited and view.catalog.owned_types():
            theirs.principal.require(READ_ALL)
        # A sub-agent's tool, or one that a scope added, checks them when it runs.
        return Edits(edits, {name: MASK for name in edits if _hides_secret(shown[0].get(name), edits[name])})
    unit = UnitOfWork(view)
    with errors_under("arguments"):
        try:
            bound = await bind(tool, entry.request.pinned_arguments | edits, unit, Handles(thread_log.projection))
        finally:  # An error can quote what a reference stood for.
            if limited:
                await _require_readable(unit, entry, theirs)
    after = shown_arguments(tool, bound)
    return Edits(edits, {name: after[name] for name in edits if _hides_secret(after[name], edits[name])})


async def _require_readable(unit: UnitOfWork, entry: ApprovalEntry, approver: View) -> None:
    shown = entry.request.inputs
    read = {each.node.ecs_id for id, each in unit.heads.items() if all(id != it.lineage_id for it in shown)}
    read |= unit.history.keys() - {each.ecs_id for each in shown}
    if read - (await approver.versions(read)).keys():
        raise Forbidden("The arguments name an entity that you cannot read. Leave it out, or reject the call")


def _hides_secret(shown: Any, given: Any) -> bool:
    """Text that names an entity gives away none of its secrets."""
    return bool(shown == MASK) or (isinstance(given, dict | list) and MASK.encode() in pydantic_core.to_json(shown))


def _same(a: Any, b: Any) -> bool:
    """Equal as JSON values. JavaScript sends 2.0 back as 2, and moves keys that look like numbers to the front."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def require_may_decide(principal: Principal, thread_log: ThreadLog, entry: ApprovalEntry) -> None:
    """Raise `Forbidden` unless an approval is this caller's to decide."""
    if not may_decide(principal, thread_log.thread, entry.approval):
        scope = entry.approval.approver
        who = "its thread's creator"
        who = f"someone with the scope {scope}, other than its requester and {who}," if scope else who
        raise Forbidden(f"This approval is for {who} to decide")


async def decide_approval(
    thread_log: ThreadLog,
    entry: ApprovalEntry,
    principal: Principal,
    approve: bool,
    reason: str | None,
    edits: Edits | None = None,
) -> None:
    """Store a decision. The same one again changes nothing, and any other raises `AlreadyDecided`."""
    require_may_decide(principal, thread_log, entry)
    require_text("" if reason is None else reason, "reason")
    arguments, masked = edits or (None, {})
    turn, status = entry.call.step.turn, ApprovalStatus.APPROVED if approve else ApprovalStatus.REJECTED

    def decide(projection: ThreadProjection) -> list[log.LogRecord]:
        if (expired := _expired(projection)) and entry.approval.id in expired:
            return list(expired.values())
        if not entry.pending or turn.cancel_requested:
            return []
        return [
            log.ApprovalDecided(
                turn_id=turn.id,
                approval_id=entry.approval.id,
                status=status,
                decided_by=principal.user,
                reason=reason,
                arguments=arguments,
                masked=masked,
            )
        ]

    await thread_log.append(decide)
    held = entry.approval
    if (held.status, entry.edited_arguments) != (status, arguments):
        how = "cancelled with its turn" if entry.pending else held.status.value
        by = f" by {held.decided_by}" if held.decided_by else ""
        other = " with other arguments" if held.status is status else ""
        raise AlreadyDecided(f"This approval is already {how}{by}{other}. That holds, and nothing was changed")


async def expire_approvals(thread_log: ThreadLog) -> None:
    """Record the end of those of a thread's approvals whose time is up."""
    await thread_log.append(lambda projection: list(_expired(projection).values()))


def _expired(projection: ThreadProjection) -> dict[str, log.LogRecord]:
    return {
        approval.id: log.ApprovalDecided(turn_id=turn.id, approval_id=approval.id, status=ApprovalStatus.EXPIRED)
        for turn in projection.open_turns[:1]
        for approval in (entry.approval for entry in turn.pending_approvals)
        if approval.expires_at and approval.expires_at <= now()
    }
