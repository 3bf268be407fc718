"""Who may read a thread and decide its approvals."""

from wakeline.records.approvals import Approval
from wakeline.records.principal import Principal
from wakeline.records.threads import Thread
from wakeline.storage.store import AnyOf, Condition, Query, Where
from wakeline.threads.fold.entries import TurnEntry


def threads_of(principal: Principal) -> list[Condition]:
    """Conditions that a caller's threads meet."""
    return [] if principal.may("admin") else [Where("owner", "eq", principal.user)]


def may_read(principal: Principal, thread: Thread, turn: TurnEntry) -> bool:
    """A turn is for its thread's creator, for admins, and for whoever could decide one of its approvals."""
    approvals = (each.approval for step in turn.steps for call in step.calls for each in call.approvals)
    return principal.owns(thread.owner) or any(may_decide(principal, thread, each) for each in approvals)


def may_decide(principal: Principal, thread: Thread, approval: Approval) -> bool:
    """The thread's creator or an admin decides, unless the tool names a scope. Then its other holders do."""
    if approval.approver is None:
        return principal.owns(thread.owner)
    involved = principal.user in (approval.requested_by, thread.owner) and not principal.local
    return principal.may(approval.approver) and not involved


def waiting_for(principal: Principal) -> Query:
    """The pending approvals that a caller may decide, oldest first."""
    scoped = (
        Where("approver", "ne", None) if principal.may("admin") else Where("approver", "in", list(principal.scopes))
    )
    others = [] if principal.local else [Where(name, "ne", principal.user) for name in ("requested_by", "owner")]
    either = AnyOf([[Where("approver", "eq", None), *threads_of(principal)], [scoped, *others]])
    return Query(principal.tenant, [either], ordered=True)
