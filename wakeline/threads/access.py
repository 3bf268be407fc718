"""The rules on who may read a thread and decide its approvals."""

from wakeline.records.approvals import Approval
from wakeline.records.principal import Principal
from wakeline.records.threads import Thread
from wakeline.storage.store import AnyOf, Condition, Query, Where
from wakeline.threads.fold.entries import TurnEntry


def threads_of(principal: Principal) -> list[Condition]:
    """Return the query conditions that limit threads to the caller's own. An admin has no such conditions."""
    if principal.may("admin"):
        return []
    return [Where("owner", "eq", principal.user)]


def may_read(principal: Principal, thread: Thread, turn: TurnEntry) -> bool:
    """Return whether a caller may read a turn: as the thread's creator, an admin, or a possible approver of a call."""
    if principal.owns(thread.owner):
        return True
    approvals = (entry.approval for step in turn.steps for call in step.calls for entry in call.approvals)
    return any(may_decide(principal, thread, approval) for approval in approvals)


def may_decide(principal: Principal, thread: Thread, approval: Approval) -> bool:
    """Return whether a caller may decide an approval.

    By default the thread's creator or an admin decides. If the tool names a scope, anyone with that scope decides,
    except the requester and the thread's creator. That exception does not apply to a local user.
    """
    if approval.approver is None:
        return principal.owns(thread.owner)
    involved = principal.user in (approval.requested_by, thread.owner) and not principal.local
    return principal.may(approval.approver) and not involved


def decidable_by(principal: Principal) -> Query:
    """Return the query for the pending approvals that a caller may decide, oldest first. It mirrors `may_decide`."""
    as_owner = [Where("approver", "eq", None), *threads_of(principal)]
    by_scope: list[Condition]
    if principal.may("admin"):
        by_scope = [Where("approver", "ne", None)]
    else:
        by_scope = [Where("approver", "in", list(principal.scopes))]
    if not principal.local:
        by_scope += [Where("requested_by", "ne", principal.user), Where("owner", "ne", principal.user)]
    return Query(principal.tenant, [AnyOf([as_owner, by_scope])], ordered=True)
