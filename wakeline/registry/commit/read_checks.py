"""Makes commits serializable: a commit is written only if all that its edits were based on is still true.

A commit that read a few roots checks their heads inside its transaction, so it takes effect at that transaction.

That cannot work for a search, since a new match has no head to check yet. So a commit that searched checks all its
reads at one moment just before its transaction, and counts as having taken effect at that moment. This is sound if no
commit in between had read what this one writes. Two things fail the transaction if one had:

- A commit of the first kind sets `Head.read_by` on each root that it only read, and this one expects that unchanged.
- A commit of the second kind raises the `SearchGuard` of each type that it read or wrote, and so does this one.

Commits that did not search therefore share no document but the roots that they have in common. On a branch none of
this is needed, since every commit raises the branch's revision.
"""

from dataclasses import dataclass, field

from wakeline.records.versions import Head, SearchGuard
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.commit.rebase import keys_of
from wakeline.registry.read.view import View
from wakeline.storage.store import Address, Batch, Update

_MOST_CHECKED_HEADS = 64
"""A commit that read more roots than this is treated as one that searched, to keep its transaction small."""


@dataclass(frozen=True, slots=True)
class ReadChecks:
    """The outcome of checking a changeset's reads: the heads to rebase on, and the writes that keep the check true."""

    heads: dict[str, Head] | None
    """The heads of the roots that the changeset writes, or None if they were not read."""
    batch: Batch = field(default_factory=Batch)


def is_guarded(view: View, changeset: Changeset) -> bool:
    """Return whether a changeset's reads are checked before its transaction, under the guards of their types."""
    reads = changeset.reads
    if view.branch:
        return False
    if reads.searches or len(reads.roots.keys() - changeset.base.keys()) > _MOST_CHECKED_HEADS:
        return True
    # A missing key that the commit takes for itself is safe, since only one commit can claim a key.
    return bool(reads.missing_keys) and not reads.missing_keys <= set(
        keys_of(changeset.proposed.values(), view).values()
    )


async def check_reads(view: View, changeset: Changeset, commit_id: str, presumed: dict[str, Head] | None) -> ReadChecks:
    """Raise `ReadsChanged` if a changeset's reads are out of date. `presumed` heads are used in place of a read."""
    reads = changeset.reads
    if not reads:
        return ReadChecks(presumed)
    written_ids = changeset.base.keys() | changeset.proposed.keys()
    if presumed:
        heads = presumed
        reads.check_roots(heads)
    else:
        view = view.at_one_moment()
        heads = await view.heads([*written_ids, *reads.roots])
        await reads.check(view, heads)
    written = {id: head for id, head in heads.items() if id in written_ids}
    if view.branch:
        return ReadChecks(written)
    if is_guarded(view, changeset):
        types = {head.type for head in heads.values()} | {root.type for root in changeset.proposed.values()}
        types |= {type_name for type_name, _ in reads.missing_keys}
        types |= {name for search in reads.searches for name in view.catalog.entity_types(search.cls)}
        batch = await _raising_guards(view, types)
        batch.updates += [Update(Address.of(head), {"read_by": head.read_by}, {}) for head in written.values()]
        return ReadChecks(written, batch)
    # A root that is given back unchanged is written by nothing else, so its head is checked like any that was read.
    unchanged = [head for id, head in heads.items() if changeset.proposed.get(id) is changeset.base.get(id)]
    updates = [Update(Address.of(head), {"revision": head.revision}, {"read_by": commit_id}) for head in unchanged]
    return ReadChecks(written, Batch(updates=updates))


async def _raising_guards(view: View, types: set[str]) -> Batch:
    """Return the writes that raise these types' guards, and that fail if any was raised since the view's moment."""
    guards = await view.store.get(SearchGuard, view.tenant, types, view.moment)
    batch = Batch(inserts=[SearchGuard(tenant=view.tenant, id=name) for name in sorted(types - guards.keys())])
    for guard in guards.values():
        batch.updates.append(Update(Address.of(guard), {"revision": guard.revision}, {"revision": guard.revision + 1}))
    return batch
