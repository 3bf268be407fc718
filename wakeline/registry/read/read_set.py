"""A read set is all that a unit of work learned from the store, which must still be true when its edits commit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from wakeline.entities.merge.conflicts import Conflict, ConflictError
from wakeline.entities.tracking.refresh import LiveDecoder
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node
from wakeline.records.commits import Commit
from wakeline.records.versions import Head
from wakeline.registry.read.filters import Filter
from wakeline.registry.read.view import View, key_of
from wakeline.storage.store import Where

_PAGE = 500
_NO_VERSION = ""
"""Stands for a root that was read in two versions. No head has it, so every check fails."""


class ReadsChanged(ConflictError):
    """Raised when something in a read set is no longer true."""


class Search(NamedTuple):
    """One `find`. Its result still holds if the roots that it gave are unchanged, and no other root matches."""

    cls: type[Entity]
    filter: Filter
    known: frozenset[str]
    """The lineage ids of the roots that it gave, and of those that it judged by the unit of work's own copies."""
    until: tuple[int, str] | None = None
    """If the search stopped at its limit, the order and lineage id of the last root that it looked at."""


@dataclass
class ReadSet:
    """The roots that were read, the keys that were not found, and the searches that were made."""

    roots: dict[str, str | None] = field(default_factory=dict)
    """The version of each root, by lineage id. None says that there was no such root."""
    missing_keys: set[tuple[str, str]] = field(default_factory=set)
    """Pairs of a type's stored name and a key."""
    searches: list[Search] = field(default_factory=list)
    own_versions: dict[str, str | None] = field(default_factory=dict)
    """For each root version that the reader's own nested commits wrote, the version before those commits."""

    def __bool__(self) -> bool:
        return bool(self.roots or self.missing_keys or self.searches)

    def include(self, other: "ReadSet") -> None:
        """Add the reads of another read set to this one."""
        for id, ecs_id in other.roots.items():
            if self.roots.setdefault(id, ecs_id) != ecs_id:
                self.roots[id] = _NO_VERSION
        self.missing_keys |= other.missing_keys
        self.searches += other.searches

    def accept(self, commit: Commit) -> None:
        """Take in a commit that the reader made itself, so that it does not count as a change to what was read."""
        for root in commit.roots:
            if root.lineage_id in self.roots and self.roots[root.lineage_id] == root.before:
                self.roots[root.lineage_id] = root.after
            if root.after:
                self.own_versions[root.after] = self.own_versions.get(root.before or "", root.before)

    async def check(self, view: View, heads: Mapping[str, Head] | None = None) -> None:
        """Raise `ReadsChanged` unless all of this is true in a view. Pass the roots' `heads` if they were just read."""
        self.check_roots(await view.heads(self.roots) if heads is None else heads)
        for type_name in {type_name for type_name, _ in self.missing_keys}:
            keys = {key for each, key in self.missing_keys if each == type_name}
            for root in await self._as_others_left(view, await view.key_holders([type_name], list(keys))):
                if (key := key_of(root, view.catalog)) in keys:
                    raise _changed(
                        root.lineage_id, type_name, f"{type_name} {key!r} has been added since it was not found"
                    )
        for search in self.searches:
            await self._check_search(view, search)

    def check_roots(self, heads: Mapping[str, Head]) -> None:
        """Raise `ReadsChanged` unless these heads name the versions that were read."""
        for id, ecs_id in self.roots.items():
            head = heads.get(id)
            if head is None and ecs_id:
                raise _changed(id, "Entity", f"The entity {id} is gone since it was read")
            if head and head.ecs_id != ecs_id:
                name = id if head.key is None else repr(head.key)
                raise _changed(id, head.type, f"{head.type} {name} has changed since it was read")

    async def _check_search(self, view: View, search: Search) -> None:
        """Raise `ReadsChanged` if a search would now give a root that it did not give."""
        names = list(view.catalog.entity_types(search.cls))
        where = [Where("type", "in", names), *search.filter.narrowing()]
        if search.until:
            where.append(Where("order", "lte", search.until[0]))
        decoder = LiveDecoder(view.catalog, None)
        async for page in view.scan(where, page_size=_PAGE):
            unknown = [head for head in page if head.lineage_id not in search.known]
            if search.until:
                unknown = [head for head in unknown if (head.order, head.lineage_id) <= search.until]
            for root in await self._as_others_left(view, unknown):
                if root.problem or search.filter.matches(decoder.entity(root)):
                    raise _changed(root.lineage_id, root.type, f"A search now finds a {root.type} that it did not find")

    async def _as_others_left(self, view: View, heads: list[Head]) -> list[Node]:
        """Load the roots of these heads without the reader's own nested commits, leaving out the roots that it made."""
        versions = [self.own_versions.get(head.ecs_id or "", head.ecs_id) for head in heads]
        return list((await view.loader.load(view.tenant, filter(None, versions))).values())


def _changed(lineage_id: str, type_name: str, message: str) -> ReadsChanged:
    return ReadsChanged([Conflict(lineage_id, type_name, lineage_id, "", message, None, None, None)])
