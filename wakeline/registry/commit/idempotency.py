"""Writes that a client may send twice."""

import json
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace

from wakeline.entities.values.entity import new_id
from wakeline.errors import WakelineError
from wakeline.records.commits import Commit
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import commit
from wakeline.registry.read.view import View

_NAMESPACE = uuid.UUID("5f0c1a52-7d0e-4b56-9c5e-3f6f4b1d8a27")


def id_for(view: View, operation: str, key: str | None) -> str:
    """The id of what an operation writes: the same for the same user and idempotency key, and random without a key."""
    return (
        new_id()
        if key is None
        else str(uuid.uuid5(_NAMESPACE, json.dumps([view.principal.user, view.branch_id, operation, key])))
    )


async def commit_once(
    view: View, make: Callable[[], Awaitable[Changeset]], cause: Cause, operation: str, key: str | None
) -> Commit | None:
    """Commit a changeset, or return the commit that this key made before. None if nothing changes."""
    cause = replace(cause, commit_id=id_for(view, operation, key))

    async def earlier() -> Commit | None:
        found = {} if key is None else await view.store.get(Commit, view.tenant, [cause.commit_id])
        return found.get(cause.commit_id)

    if found := await earlier():
        return found
    try:
        return (await commit(view, [await make()], cause)).commit or await earlier()
    except WakelineError:
        if found := await earlier():  # It clashed with its twin, which was sent at the same time.
            return found
        raise
