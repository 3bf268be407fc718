"""The rule that a client creates only roots that it owns, unless it has `entities:read_all`.

An app's own code, such as a tool, may create a root for anyone.
"""

from collections.abc import Iterator

from wakeline.entities.classes.catalog import special_fields
from wakeline.entities.codec.visibility import owners_of
from wakeline.entities.values.node import Node
from wakeline.entities.values.paths import pointer
from wakeline.errors import Forbidden
from wakeline.records.commits import Commit, CommitKind
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.read.blame import attribution_at
from wakeline.registry.read.policy import READ_ALL
from wakeline.registry.read.view import View


def require_own_roots(view: View, changeset: Changeset) -> None:
    """Raise `Forbidden` if a client's edit creates a root that the client would not own."""
    for root in _created_for_others(view, changeset):
        raise _refusal(view, root)


async def require_own_merged_roots(view: View, changeset: Changeset) -> None:
    """Raise `Forbidden` if a client's merge brings a new root that is another's, unless the app's code made it so."""
    for root in _created_for_others(view, changeset):
        attributions = [attribution_at(root, pointer([field]), view.visibility) for field in _owner_fields(view, root)]
        commits = await view.store.get(Commit, view.tenant, {each.commit_id for each in attributions if each})
        if not commits or not all(map(_is_by_the_app, commits.values())):
            raise _refusal(view, root)


def _is_by_the_app(commit: Commit) -> bool:
    return commit.kind == CommitKind.TOOL or (commit.kind == CommitKind.EDIT and commit.turn_id is not None)


def _created_for_others(view: View, changeset: Changeset) -> Iterator[Node]:
    """Yield the new roots of a changeset that have owners, of whom the caller is none."""
    if view.principal.may(READ_ALL):
        return
    for id, root in changeset.proposed.items():
        if id not in changeset.base:
            owners = owners_of(root, view.catalog)
            if owners is not None and view.principal.user not in owners:
                yield root


def _owner_fields(view: View, root: Node) -> tuple[str, ...]:
    return special_fields(view.catalog.entity_type(root.type)).owners


def _refusal(view: View, root: Node) -> Forbidden:
    fields = " or ".join(_owner_fields(view, root))
    return Forbidden(
        f"This would create a {root.type} that you do not own, which takes the scope {READ_ALL}. "
        f"Put {view.principal.user!r} in {fields}"
    )
