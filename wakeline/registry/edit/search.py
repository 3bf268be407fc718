"""Finds roots for a unit of work, whose own edits count although they are not stored yet."""

from wakeline.entities.values.entity import Entity
from wakeline.records.versions import Head
from wakeline.registry.edit.checkout import Checkout
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.registry.read.filters import Filter
from wakeline.registry.read.read_set import Search
from wakeline.registry.read.read_tracker import Lookup
from wakeline.registry.read.view import View
from wakeline.storage.store import AnyOf, Where

_PAGE = 500


class RootSearch:
    """One call of `Entities.find`."""

    def __init__(self, unit: UnitOfWork, cls: type[Entity], wanted: Filter, limit: int | None) -> None:
        self._unit = unit
        self._cls = cls
        self._wanted = wanted
        self._limit = limit
        self._own = {root.lineage_id: root for root in unit.root_objects() if isinstance(root, cls)}
        self._copies: dict[str, Checkout] = {}
        """The checkouts of the stored roots that match."""

    async def run(self) -> list[Entity]:
        """Return the matching roots, oldest first, and record the search as one of the unit of work's reads."""
        unit = self._unit
        if self._limit == 0:
            return []
        lookup = Lookup(unit.view.catalog.entity_types(self._cls), repr(self._wanted.where))
        heads = await unit.read(self._matching_heads, lookup)
        found: dict[str, Entity] = {}
        for id in (head.lineage_id for head in heads):
            found[id] = self._own[id] if id in self._own else unit.heads.setdefault(id, self._copies[id]).root
        until = (heads[-1].order, heads[-1].lineage_id) if len(heads) == self._limit else None
        known = frozenset({*found, *self._own, *unit.removed})
        unit.tracker.reads.searches.append(Search(self._cls, self._wanted, known, until))
        found |= {id: root for id, root in self._own.items() if id not in unit.removed and self._wanted.matches(root)}
        return list(found.values())[: self._limit]

    async def _matching_heads(self, view: View) -> list[Head]:
        """Return the heads of the stored roots that match, up to the limit. Other roots do not count as read."""
        unit = self._unit
        narrowing = self._wanted.narrowing()
        if narrowing and self._own:  # Uncommitted edits may make a root match although its stored head does not.
            narrowing = [AnyOf([narrowing, [Where("lineage_id", "in", list(self._own))]])]
        where = [Where("type", "in", list(view.catalog.entity_types(self._cls))), *narrowing]
        matching: list[Head] = []
        async for page in view.scan(where, page_size=min((self._limit or _PAGE) + len(self._own), _PAGE)):
            trees = await view.trees(head for head in page if head.lineage_id not in unit.heads)
            for head in page:
                id = head.lineage_id
                if id in unit.removed or not (id in unit.heads or id in trees):  # It may have been purged just now.
                    continue
                copy = unit.heads.get(id) or unit.copy_of(trees[id])
                if self._wanted.matches(self._own.get(id, copy.root)):
                    self._copies[id] = copy
                    matching.append(head)
                    if len(matching) == self._limit:
                        return matching
        return matching
