"""Checks on whether a caller may read or act on a thread log that the hub has loaded."""

from wakeline.errors import Invalid, NotFound
from wakeline.records.principal import Principal
from wakeline.threads.access import may_read
from wakeline.threads.log.thread_log import ThreadLog


def may_read_turn(principal: Principal, thread_log: ThreadLog, id: str) -> bool:
    """Return whether a turn exists and the caller may read it. `id` names the turn or anything inside the turn."""
    turn_id = ".".join(id.split(".", 2)[:2])
    turn = thread_log.projection.turns.get(turn_id)
    return turn is not None and may_read(principal, thread_log.thread, turn)


def require_owned(principal: Principal, thread_id: str, thread_log: ThreadLog | None) -> ThreadLog:
    """Return the thread log, or raise `NotFound` if the thread is missing or belongs to someone else."""
    if thread_log is None or not principal.owns(thread_log.thread.owner):
        raise NotFound(f"There is no thread {thread_id[:100]!r}")
    return thread_log


def require_steerable(principal: Principal, thread_id: str, thread_log: ThreadLog | None) -> ThreadLog:
    """Check a thread log as `require_owned` does, and also raise `Invalid` if the thread is a sub-agent's."""
    thread_log = require_owned(principal, thread_id, thread_log)
    if thread_log.thread.parent_call_id:
        raise Invalid("This is a sub-agent's thread. Act on the thread and the turn that called it")
    return thread_log
