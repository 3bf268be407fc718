"""Idempotency keys let a client send a write twice and have it take effect once."""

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
    """Return the id for the record that an operation writes.

    The same user, branch, operation and idempotency key always get the same id. Without a key, the id is random.
    """
    if key is None:
        return new_id()
    return str(uuid.uuid5(_NAMESPACE, json.dumps([view.principal.user, view.branch_id, operation, key])))


async def commit_once(
    view: View, make: Callable[[], Awaitable[Changeset]], cause: Cause, operation: str, key: str | None
) -> Commit | None:
    """Commit the changeset that `make` returns, unless this idempotency key has already made a commit.

    Return the new or the earlier commit, or None if nothing changes.
    """
    cause = replace(cause, commit_id=id_for(view, operation, key))

    async def earlier() -> Commit | None:
        if key is None:
            return None
        found = await view.store.get(Commit, view.tenant, [cause.commit_id])
        return found.get(cause.commit_id)

    if found := await earlier():
        return found
    try:
        result = await commit(view, [await make()], cause)
        return result.commit or await earlier()
    except WakelineError:
        if found := await earlier():  # The request clashed with a duplicate that was sent at the same time.
            return found
        raise
