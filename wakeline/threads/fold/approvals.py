"""Applies the records of approvals to the entries of a thread's projection."""

from dataclasses import replace

from wakeline.entities.classes.secret_fields import masked_like
from wakeline.records import log
from wakeline.records.approvals import Approval, ApprovalStatus
from wakeline.records.executions import TurnStatus
from wakeline.threads.fold.entries import ApprovalEntry, CallEntry


def add_approval(call: CallEntry, record: log.ApprovalRequested) -> ApprovalEntry:
    """Add a pending approval to a call, and return its entry."""
    request = record.request
    asking = request.relayed[1] if request.relayed else call.call
    arguments = asking.arguments
    if not request.relayed:
        asking = replace(asking, arguments=call.shown)
    resolved = request.resolved_arguments
    if asking.arguments != arguments:  # The request may be from before a parameter was declared as a secret.
        as_given = [name for name in arguments if name in resolved and resolved[name] == arguments[name]]
        resolved = resolved | {name: asking.arguments[name] for name in as_given}
    superseded = None
    if call.approvals:
        last = call.approvals[-1]
        # A sub-agent's next approval may be for another of its calls.
        if last.approval.status is ApprovalStatus.SUPERSEDED and last.approval.call.id == asking.id:
            superseded = last
    approval = Approval(
        id=record.approval_id,
        call=asking,
        resolved_arguments=resolved,
        changes=request.changes,
        requested_by=call.step.turn.queued.principal.user,
        created_at=record.at,
        expires_at=record.expires_at,
        approver=request.approver,
        supersedes=superseded.approval if superseded else None,
    )
    entry = ApprovalEntry(call, request, approval, arguments, call.execution.started_at is not None, superseded)
    call.approvals += (entry,)
    return entry


def apply_decision(entry: ApprovalEntry, record: log.ApprovalDecided) -> None:
    """End a pending approval, or supersede an approved one, and set the arguments with which its call goes on."""
    call = entry.call
    turn = call.step.turn
    if turn.status is TurnStatus.WAITING:
        turn.status = TurnStatus.RUNNING
    was_approved = entry.approval.status is ApprovalStatus.APPROVED
    if not was_approved:
        entry.edited_arguments = record.arguments
        entry.shown_edits = (record.arguments or {}) | record.masked
    entry.approval = replace(
        entry.approval, status=record.status, decided_by=record.decided_by, reason=record.reason, outdated=False
    )
    if entry.request.relayed or record.status not in (ApprovalStatus.APPROVED, ApprovalStatus.SUPERSEDED):
        return
    # An approved call runs with the entities and values that the approver saw, and with the approver's changes.
    arguments = entry.request.pinned_arguments | (entry.edited_arguments or {})
    if record.status is ApprovalStatus.SUPERSEDED:
        if was_approved and call.call.arguments != arguments:  # A hook has rewritten them since.
            return
        arguments = entry.renewed_arguments
    call.call = replace(call.call, arguments=arguments)
    shown_edits = call.shown_edits | entry.shown_edits
    call.shown_edits = {name: value for name, value in shown_edits.items() if name in arguments}
    call.shown = masked_like(arguments, call.shown) | call.shown_edits
