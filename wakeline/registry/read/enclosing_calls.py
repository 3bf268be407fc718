"""Ties the reads and commits that a tool's code makes outside its own unit of work to the tool's call.

Such code uses `agent.entities`, `agent.invoke` or another agent. It may run in any task that the call has started.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from wakeline.errors import Invalid
from wakeline.records.commits import Commit
from wakeline.registry.read.read_set import ReadSet
from wakeline.registry.read.read_tracker import ReadTracker
from wakeline.registry.read.view import View


@dataclass
class EnclosingCall:
    """A tool call, as the code inside it finds it."""

    view: View
    tracker: ReadTracker
    no_commits: str | None = None
    """The reason why that code must not commit, if it must not."""
    no_effects: bool = False
    """Whether that code must not call an external tool either."""
    has_acted: bool = False
    """Whether that code has called an external tool, so that this call cannot be taken back either."""
    _nested_reads: ReadSet = field(default_factory=ReadSet)
    _committed: set[str] = field(default_factory=set)
    """The lineage ids of the roots that its nested commits changed."""
    _refused: bool = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run a block as part of this call. Raise `Invalid` if it was refused something, even if it caught that."""
        before = _calls.get()
        _calls.set((*before, self))
        try:
            yield
            if self._refused and self.no_commits:
                raise Invalid(self.no_commits)
        finally:
            _calls.set(before)
            self.no_commits = None  # A task that outlives the call is no longer part of it.
            for id in self._committed:  # Such a root was read for the sake of that commit, and not of the call's own.
                self._nested_reads.roots.pop(id, None)
            self.tracker.reads.include(self._nested_reads)


_calls: ContextVar[tuple[EnclosingCall, ...]] = ContextVar("wakeline_enclosing_calls", default=())


def require_may_commit(branch_id: str) -> None:
    """Raise `Invalid` if this task is part of a call that must not commit, and that sees the data of this branch."""
    for call in _calls.get():
        if call.no_commits and branch_id in call.view.chain:
            call._refused = True
            raise Invalid(call.no_commits)


def refusal_of_effects() -> str | None:
    """Return the reason why this task must not act outside the data, or None if it may."""
    for call in _calls.get():
        if call.no_commits and call.no_effects:
            call._refused = True
            return call.no_commits
    return None


async def begin_effect() -> None:
    """Tell the calls that this task is part of that an external tool is about to run, on their decision.

    Raise `ReadsChanged` instead if one of them made that decision on data that has changed since.
    """
    calls = _calls.get()
    for call in calls:
        if not (call.has_acted or call.tracker.reads_latest):
            await call.tracker.reads.check(call.view.at_one_moment())
    for call in calls:
        call.has_acted = True


def note_nested_commit(commit: Commit) -> None:
    """Tell the tool calls that this task is part of about a commit that the task has made."""
    for call in _calls.get():
        if (commit.tenant, commit.branch_id) == (call.view.tenant, call.view.branch_id):
            call.tracker.accept(commit)
            call._committed.update(root.lineage_id for root in commit.roots)


def note_nested_reads(view: View, reads: ReadSet) -> None:
    """Count reads that led to no commit of their own as reads of the innermost call that this task is part of."""
    for call in _calls.get()[-1:]:
        own = call.view
        if view.locks is own.locks and view.principal == own.principal and view.branch_id == own.branch_id:
            call._nested_reads.include(reads)
