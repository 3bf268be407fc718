"""The rule that a commit's message is only for those who see some of what the commit changed."""

from collections.abc import Sequence
from dataclasses import replace

from wakeline.entities.codec.visibility import Visibility
from wakeline.records.commits import Commit
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.commit.net_effect import changeset_of, net_changes, version_ids_of
from wakeline.registry.read.view import View


def may_hide_messages(visibility: Visibility) -> bool:
    """Return whether any commit could have a message that a reader is not shown."""
    return visibility.user is not None and bool(visibility.catalog.owned_types())


def changes_only_others(changeset: Changeset, visibility: Visibility) -> bool:
    """Return whether all that a changeset changes lies in children that are hidden from a reader."""
    roots = (*changeset.base.values(), *changeset.proposed.values())
    return any(map(visibility.may_hide_in, roots)) and not net_changes([changeset], visibility)


async def as_shown(view: View, commits: Sequence[Commit]) -> list[Commit]:
    """Return the commits, without the message of each one that changed only other users' children."""
    if not may_hide_messages(view.visibility):
        return list(commits)
    versions = await view.versions(version_ids_of([commit for commit in commits if commit.message]))
    return [
        replace(commit, message=None)
        if commit.message and changes_only_others(changeset_of(commit, versions), view.visibility)
        else commit
        for commit in commits
    ]
