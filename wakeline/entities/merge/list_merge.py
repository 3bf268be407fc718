"""The merge of one list or tuple that both sides changed: first into regions, and then item by item."""

from collections import Counter
from collections.abc import Hashable
from functools import cached_property
from typing import Protocol

from wakeline.entities.merge.agreement import Agreement, EqualChange, Place, is_number
from wakeline.entities.merge.insertions import EqualInsertions, equal_insertions
from wakeline.entities.merge.list_regions import list_regions, only_strings
from wakeline.entities.merge.lists import ListEdits, keyed_items, list_edits, matched_parts, merge_order
from wakeline.entities.merge.regions import Region
from wakeline.entities.values.locations import NodeLocation
from wakeline.entities.values.node import ABSENT, Value, fingerprint
from wakeline.entities.values.paths import Path


class Merger(Protocol):
    """The merge of whole trees, to which a list hands its items and its conflicts."""

    ours_win: bool
    agreement: Agreement | None

    def merge_value(self, base: Value, ours: Value, theirs: Value, owner: NodeLocation, path: Path) -> Value: ...

    def settle_conflict(self, base: Value, ours: Value, theirs: Value, owner: NodeLocation, path: Path) -> Value: ...

    def add_conflict(
        self, reason: str, base: Value, ours: Value, theirs: Value, owner: NodeLocation, path: Path
    ) -> None: ...


class ListMerge:
    """The merge of the list at `path` in the entity at `owner`."""

    def __init__(
        self, merger: Merger, base: Value, ours: Value, theirs: Value, owner: NodeLocation, path: Path
    ) -> None:
        self.merger, self.agreement = merger, merger.agreement
        self.base, self.ours, self.theirs = base, ours, theirs
        self.owner, self.path = owner, path
        self.place = Place.at(owner.node.lineage_id, (*path, 0))
        self.equal_edits_agree = self.agreement is not None and only_strings(base, ours, theirs)
        self.reasons: set[str] = set()
        """The reasons of the conflicts that were recorded over the list as a whole."""

    def merged(self) -> Value:
        """Return the merged list, with the winner's items wherever the sides conflict."""
        if self.agreement and self.agreement.skipped == self.place:
            return self.ours
        regions = list_regions(self.base, self.ours, self.theirs, equal_edits_agree=self.equal_edits_agree)
        if regions is None:
            whole = slice(0, None)
            return [self.base[0], self.merge_items(Region(whole, whole, whole))]
        merged = [item for region in regions for item in self.merge_region(region)]
        if self.loses_or_doubles(merged):
            self.add_list_conflict("was changed on both sides")
            return self.ours if self.merger.ours_win else self.theirs
        return [self.base[0], merged]

    def loses_or_doubles(self, merged: list[Value]) -> bool:
        """Return whether an item that every version has once is not in `merged` once.

        That happens if the loser moved the item into or out of a region that is in conflict.
        """
        versions = (self.base[1], self.ours[1], self.theirs[1], merged)
        base, ours, theirs, result = (Counter(map(fingerprint, items)) for items in versions)
        return any(count == ours[key] == theirs[key] == 1 != result[key] for key, count in base.items())

    def items(self, region: Region) -> tuple[list[Value], list[Value], list[Value]]:
        """Return the items of a region in the base, on our side and on theirs."""
        return self.base[1][region.base], self.ours[1][region.ours], self.theirs[1][region.theirs]

    def merge_region(self, region: Region) -> list[Value]:
        """Return the merged items of one region of a list without entities."""
        base, ours, theirs = self.items(region)
        if ours == base:
            return theirs
        if theirs == base:
            return ours
        if self.agreement and self.equal_edits_agree:
            if ours == theirs:
                return self.merge_equal_strings(region, self.agreement)
            shorter, longer = sorted((ours, theirs), key=len)
            if base and len(shorter) >= len(base) and _only_adds(shorter, longer, base):
                return longer
        return self.merge_items(region)

    def merge_equal_strings(self, region: Region, agreement: Agreement) -> list[Value]:
        """Return the strings that both sides wrote in a region. If they only removed strings, that must be allowed."""
        base, both, _ = self.items(region)
        if not both:
            for at, item in enumerate(base, region.base.start):
                if not agreement.allows(EqualChange(self.place, item, removed=True, among_lines=True)):
                    self.merger.settle_conflict(item, ABSENT, ABSENT, self.owner, (*self.path, at))
        return both

    def merge_items(self, region: Region) -> list[Value]:
        """Return the merged items of a region, following each item through both sides' edits."""
        base, ours, theirs = self.items(region)
        tag = self.base[0]
        our_edits, their_edits = list_edits([tag, base], [tag, ours]), list_edits([tag, base], [tag, theirs])
        base_parts = keyed_items(base, range(len(base)), "base", region.base.start)
        our_parts = keyed_items(ours, our_edits.sources, "ours", region.ours.start)
        their_parts = keyed_items(theirs, their_edits.sources, "theirs", region.theirs.start)
        uncertain = self.uncertain_items(region, our_edits, their_edits)
        inserted: EqualInsertions | None = EqualInsertions(set(), their_parts, list(base_parts))
        if self.agreement:
            inserted = equal_insertions(base_parts, our_parts, their_parts, self.separators)
        located = uncertain <= our_edits.located & their_edits.located
        if inserted is None or not located or _swap_amounts_alike(base, ours, theirs, our_edits, their_edits):
            # Settling these items one by one could lose or double an item, so the whole region is in conflict.
            self.add_list_conflict("was changed on both sides")
            return ours if self.merger.ours_win else theirs

        their_parts = inserted.their_parts
        order, clash = merge_order(
            inserted.base_order, list(our_parts), list(their_parts), ours_win=self.merger.ours_win
        )
        if clash:
            self.add_list_conflict("was reordered in two ways")
        merged = []
        for key, segment, parts in matched_parts(order, base_parts, our_parts, their_parts):
            path = (*self.path, segment)
            _, our_item, their_item = parts
            if key in uncertain:
                item = self.merger.settle_conflict(*parts, self.owner, path)
            elif self.equal_edits_agree and our_item == their_item and our_item is not ABSENT:
                item = our_item
            elif key in inserted.keys:
                self.merger.add_conflict("was added on both sides", *parts, self.owner, path)
                item = our_item
            else:
                item = self.merger.merge_value(*parts, self.owner, path)
            if item is not ABSENT:
                merged.append(item)
        return merged

    def uncertain_items(self, region: Region, our_edits: ListEdits, their_edits: ListEdits) -> set[int]:
        """Return the positions of a region's base items that both sides may have changed in ways that cannot combine.

        Two edits to an item combine only if each side is known to have kept the item itself. With an agreement, an
        item that met the same fate on both sides is left to the rules for equal changes.
        """
        uncertain = (our_edits.touched & their_edits.touched) - (our_edits.recognised & their_edits.recognised)
        if self.agreement is None:
            return uncertain
        base, ours, theirs = self.items(region)
        removed = {fingerprint(base[at]) for at in uncertain.difference(our_edits.sources, their_edits.sources)}
        our_items = dict(zip(our_edits.sources, ours, strict=True))
        their_items = dict(zip(their_edits.sources, theirs, strict=True))
        in_place = our_edits.same_layout and their_edits.same_layout
        traceable = uncertain if in_place or ours == theirs else our_edits.located & their_edits.located
        equal = {at for at in traceable if our_items.get(at, ABSENT) == their_items.get(at, ABSENT)}
        return {at for at in uncertain - equal if fingerprint(base[at]) not in removed}

    @cached_property
    def separators(self) -> set[Hashable]:
        """The strings that different insertions may well have in common: blank ones, and those that the base has."""
        if not self.equal_edits_agree:
            return set()
        return {*self.base[1], *(item for item in (*self.ours[1], *self.theirs[1]) if not item.strip())}

    def add_list_conflict(self, reason: str) -> None:
        """Record a conflict that shows the whole list, once for each reason."""
        if reason not in self.reasons:
            self.reasons.add(reason)
            self.merger.add_conflict(reason, self.base, self.ours, self.theirs, self.owner, self.path)


def _swap_amounts_alike(
    base: list[Value], ours: list[Value], theirs: list[Value], our_edits: ListEdits, their_edits: ListEdits
) -> bool:
    """Return whether both sides seem to have moved an amount alike: [5, 4] also becomes [4, 5] by a transfer of 1.

    The numbers may be inside the items, and either side may have appended further items.
    """
    length = len(base)
    beyond = (*our_edits.sources[length:], *their_edits.sources[length:])
    if min(len(ours), len(theirs)) < length or any(source is not None for source in beyond):
        return False
    moved = (at for at, source in enumerate(our_edits.sources) if source not in (at, None))
    return any(base[at] != ours[at] == theirs[at] and _same_but_for_numbers(base[at], ours[at]) for at in moved)


def _same_but_for_numbers(one: Value, other: Value) -> bool:
    """Return whether two encoded values would be equal if all their numbers were."""
    if is_number(one) and is_number(other):
        return True
    if type(one) is type(other) is list:
        return len(one) == len(other) and all(map(_same_but_for_numbers, one, other))
    if type(one) is type(other) is dict:
        return one.keys() == other.keys() and all(_same_but_for_numbers(one[name], other[name]) for name in one)
    return bool(one == other)


def _only_adds(shorter: list[str], longer: list[str], base: list[str]) -> bool:
    """Return whether `longer` is `shorter` with new strings before or after it, none of which `base` has."""
    extra = len(longer) - len(shorter)
    if longer[: len(shorter)] == shorter:
        return set(base).isdisjoint(longer[len(shorter) :])
    return longer[extra:] == shorter and set(base).isdisjoint(longer[:extra])
