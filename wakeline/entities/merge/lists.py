"""The rules for merging lists: which items each side edited, and in which order the merged items stand.

Only an entity has an identity. An edited plain value looks the same as a new value in its position, and two equal
values cannot be told apart. A diff may guess, but a merge that guesses puts an edit on the wrong item. So `list_edits`
also reports how certain each match is.

`keyed_parts` and `merge_order` serve dicts, sets and models as well as lists.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from wakeline.entities.merge.align import align, longest_rising, part_keys, same_kind
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import CONTAINERS, SEQUENCES, Node, Value, children_of, fingerprint, tag_of
from wakeline.entities.values.paths import Segment


class ListEdits(NamedTuple):
    """The edits that one side of a merge made to a list.

    The three sets hold positions in the base list. They cover plain values only, since entities are matched by lineage.
    """

    sources: list[int | None]
    """For each item of the edited list, its likeliest position in the base list, or None if the item is new."""
    touched: set[int]
    """The items that this side changed or removed, or may have."""
    located: set[int]
    """The touched items whose fate is certain, because no other item of the edited list could be their replacement."""
    recognised: set[int]
    """The touched items that are known to be the same item still, so that edits inside them can be combined."""


def list_edits(base: Value, edited: Value) -> ListEdits:
    """Work out which items of the list or tuple `base` were changed or removed to make `edited`."""
    before, after = base[1], edited[1]
    sources = _sources(base, edited)
    targets = {source: at for at, source in enumerate(sources) if source is not None}
    plain = [at for at, item in enumerate(before) if type(item) is not Node]
    changed = {at for at in plain if at not in targets or after[targets[at]] != before[at]}
    modified = changed & targets.keys()  # Changed, but not removed.
    written = {  # The positions in `after` of plain values that are new or modified.
        at for at, source in enumerate(sources) if type(after[at]) is not Node and (source is None or source in changed)
    }
    in_place = all(targets.get(at) == at for at in plain)
    same_layout = in_place and len(before) == len(after)

    recognised = {at for at in modified if same_layout and _only_grew(before[at], after[at])}
    recognised |= _identified_by_children(before, after, {at: targets[at] for at in modified})
    if not written or (len(written) == len(changed) == len(modified) == 1):
        located = changed
    else:
        located = recognised | {at for at in changed if same_layout and tag_of(before[at]) not in CONTAINERS}
    if in_place:
        return ListEdits(sources, changed, located, recognised)

    # [100, 100] becomes [90, 100, 100] by an insertion, but also by an edit and an append. So a number or a repeated
    # value that shifted beside a written item may have been edited, and so may every value that equals a suspect.
    fingerprints = {at: fingerprint(before[at]) for at in plain}
    counts = Counter(fingerprints.values())
    suspects = {fingerprints[at] for at in changed}
    for at in plain:
        if at in changed or targets[at] == at:
            continue
        ambiguous = counts[fingerprints[at]] > 1 or _is_number(before[at])
        if ambiguous and (at in written or targets[at] - 1 in written):
            suspects.add(fingerprints[at])
    touched = {at for at in plain if fingerprints[at] in suspects}
    return ListEdits(sources, touched, located, recognised)


def _sources(base: Value, edited: Value) -> list[int | None]:
    """Return the likeliest position in `base` of each item of `edited`, or None for a new item.

    A list that holds no entity and did not shrink is matched by position, if that finds as many unchanged items as
    aligning does. So is such a tuple whenever its length is the same.
    """
    before, after = base[1], edited[1]
    sources = align(before, after).sources
    if len(after) < len(before) or children_of(base) or children_of(edited):
        return sources
    equal_if_aligned = sum(source is not None and before[source] == after[at] for at, source in enumerate(sources))
    equal_in_place = sum(old == new for old, new in zip(before, after, strict=False))
    if equal_in_place >= max(equal_if_aligned, 1) or (tag_of(edited) == "tuple" and len(after) == len(before)):
        appended = len(after) - len(before)
        return [*range(len(before)), *[None] * appended]
    return sources


def _is_number(value: Value) -> bool:
    return type(value) is int or tag_of(value) in ("int", "float", "decimal", "bool")


def _only_grew(old: Value, new: Value) -> bool:
    """Return whether every part of the value `old` is still in `new`, under the same key or at the same position."""
    if old == new:
        return True
    if not same_kind(old, new):
        return False
    if tag_of(old) in SEQUENCES:
        return bool(old[1] == new[1][: len(old[1])])
    new_parts = dict(zip(part_keys(new), entries(new), strict=True))
    old_parts = zip(part_keys(old), entries(old), strict=True)
    return all(key in new_parts and _only_grew(item, new_parts[key][1]) for key, (_, item) in old_parts)


def _identified_by_children(before: Sequence[Value], after: Sequence[Value], targets: dict[int, int]) -> set[int]:
    """Return the base positions of the modified list items that can be identified by the entities inside them.

    An item is identified if some of its entities stayed in it, and none moved between it and another item. `targets`
    maps the position of each modified item in `before` to its position in `after`.
    """
    if not targets:
        return set()
    old_positions = {child: at for at, item in enumerate(before) for child in children_of(item)}
    new_positions = {child: at for at, item in enumerate(after) for child in children_of(item)}
    identified = set()
    for source, target in targets.items():
        went_to = {new_positions[child] for child in children_of(before[source]) if child in new_positions}
        came_from = {old_positions[child] for child in children_of(after[target]) if child in old_positions}
        if went_to == {target} and came_from == {source}:
            identified.add(source)
    return identified


def keyed_parts(value: Value, sources: Sequence[int | None], side: str) -> dict[Hashable, tuple[Segment, Value]]:
    """Return the parts of a container, each with its path segment, under keys that match across the sides of a merge.

    For a list, `sources` has the base position of each item. An entity is its own key, and a plain value is keyed by
    its base position. The key of a new value includes the name `side`, so it never matches an item of another side.
    """
    if tag_of(value) not in SEQUENCES:
        return dict(zip(part_keys(value), entries(value), strict=True))
    parts: dict[Hashable, tuple[Segment, Value]] = {}
    for at, (item, source) in enumerate(zip(value[1], sources, strict=True)):
        if type(item) is Node:
            parts[item] = at, item
        elif source is None:
            parts[side, at] = at, item
        else:
            parts[source] = at, item
    return parts


def merge_order(
    base: Sequence[Hashable], ours: Sequence[Hashable], theirs: Sequence[Hashable], *, ours_win: bool
) -> tuple[list[Hashable], bool]:
    """Return one order for the keys of both sides of a merge, and whether the sides moved a key to two positions.

    Such a key stands where `ours` has it if `ours_win`, and otherwise where `theirs` has it.
    """
    base_positions = {key: at for at, key in enumerate(base)}

    def unmoved(keys: Sequence[Hashable]) -> set[Hashable]:
        return {keys[at] for at in longest_rising([base_positions.get(key) for key in keys])}

    unmoved_ours, unmoved_theirs = unmoved(ours), unmoved(theirs)
    shared = base_positions.keys() & set(ours) & set(theirs)
    if [key for key in ours if key in shared] == [key for key in theirs if key in shared]:
        unmoved_ours = unmoved_theirs = shared  # Both sides have the same order, however they came to it.
    moved_by_both = shared - unmoved_ours - unmoved_theirs
    placed_by_them = shared - unmoved_theirs
    if ours_win:
        placed_by_them -= moved_by_both
    our_order = [key for key in ours if key not in placed_by_them]
    placed_by_us = set(our_order)

    # A key that they added or moved goes before the next key that neither side moved, so their appends follow ours.
    inserted_before: dict[Hashable, list[Hashable]] = {}
    pending: list[Hashable] = []
    for key in theirs:
        if key not in placed_by_us:
            pending.append(key)
        elif key in unmoved_ours and key in unmoved_theirs:
            inserted_before[key] = pending
            pending = []
    order: list[Hashable] = []
    for key in our_order:
        order += inserted_before.get(key, ())
        order.append(key)
    return order + pending, bool(moved_by_both)
