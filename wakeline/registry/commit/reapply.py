"""Commits a client's edit that names no base version. It depends on nothing, so it can be applied again."""

from collections.abc import Awaitable, Callable

from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import ATTEMPTS, Contended, back_off, commit
from wakeline.registry.commit.new_owners import require_own_roots
from wakeline.registry.commit.participant import CommitResult, Participant
from wakeline.registry.read.read_set import ReadsChanged
from wakeline.registry.read.view import View


async def commit_reapplying(
    view: View, make: Callable[[], Awaitable[Changeset]], cause: Cause, participant: Participant | None = None
) -> CommitResult:
    """Commit the changeset that `make` returns, and make it again from the latest data whenever its reads changed.

    Raise `Forbidden` if the changeset creates a root for another owner.
    """
    changeset = await make()
    # These locks are not those of `commit`, and no tool call takes them. They keep a crowd from all starting over.
    async with view.locks.holding(f"reapply/{id}" for id in changeset.reads.roots):
        for attempt in range(ATTEMPTS):
            require_own_roots(view, changeset)
            try:
                return await commit(view, [changeset], cause, participant=participant)
            except ReadsChanged:
                await back_off(attempt)
                changeset = await make()
    raise Contended
