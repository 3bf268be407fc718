"""The rules for merging lists: which items each side edited, and in which order the merged items stand.

Only an entity has an identity. An edited plain value looks the same as a new value in its position, and two equal
values cannot be told apart. A diff may guess, but a merge that guesses puts an edit on the wrong item. So `list_edits`
also reports how certain each match is.

`matched_parts` and `merge_order` serve dicts, sets and models as well as lists.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from wakeline.entities.merge.agreement import is_number
from wakeline.entities.merge.align import align, longest_rising, part_keys, same_kind
from wakeline.entities.merge.text import has_lines
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import ABSENT, CONTAINERS, SEQUENCES, Node, Value, children_of, fingerprint, tag_of
from wakeline.entities.values.paths import Segment

Parts = dict[Hashable, tuple[Segment, Value]]
"""The parts of a container, each with its path segment, under keys that match across the sides of a merge."""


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
    same_layout: bool
    """Whether the list has its old length, with every plain item in its old position."""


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

    recognised = _still_themselves(before, after, modified) if same_layout else set()
    recognised |= _identified_by_children(before, after, {at: targets[at] for at in modified})
    if not written or (len(written) == len(changed) == len(modified) == 1):
        located = changed
    else:
        located = recognised | {at for at in changed if same_layout and tag_of(before[at]) not in CONTAINERS}
    if in_place:
        return ListEdits(sources, changed, located, recognised, same_layout)

    # [100, 100] becomes [90, 100, 100] by an insertion, but also by an edit and an append. So a number or a repeated
    # value that shifted beside a written item may have been edited, and so may every value that equals a suspect.
    fingerprints = {at: fingerprint(before[at]) for at in plain}
    counts = Counter(fingerprints.values())
    suspects = {fingerprints[at] for at in changed}
    for at in plain:
        if at in changed or targets[at] == at:
            continue
        ambiguous = counts[fingerprints[at]] > 1 or is_number(before[at]) or tag_of(before[at]) == "bool"
        if ambiguous and (at in written or targets[at] - 1 in written):
            suspects.add(fingerprints[at])
    touched = {at for at in plain if fingerprints[at] in suspects}
    return ListEdits(sources, touched, located, recognised, same_layout)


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


def _still_themselves(before: Sequence[Value], after: Sequence[Value], modified: set[int]) -> set[int]:
    """Return the positions of the items, modified in place, that only grew or had a part of a text edited."""
    holders = Counter(line for at in modified for line in _lines_in(before[at]))
    telling = {line for line, count in holders.items() if count == 1}
    return {at for at in modified if _is_kept(before[at], after[at], telling)}


def _lines_in(value: Value) -> set[str]:
    """Return the lines, other than blank ones, of all the texts of several lines in a value."""
    if has_lines(value):
        return {line for line in value.split("\n") if line.strip()}
    return {line for _, item in entries(value) for line in _lines_in(item)}


def _is_kept(old: Value, new: Value, telling: set[str]) -> bool:
    """Return whether every part of the value `old` is still in `new`, under the same key or at the same position.

    A text is still there if half of its lines are, and one of those is `telling`: no other modified item had it.
    """
    if old == new:
        return True
    if has_lines(old) and has_lines(new):
        lines = _lines_in(old)
        kept = lines & _lines_in(new)
        return 2 * len(kept) >= len(lines) and not kept.isdisjoint(telling)
    if not same_kind(old, new):
        return False
    if tag_of(old) in SEQUENCES:
        return bool(old[1] == new[1][: len(old[1])])
    new_parts = keyed_parts(new)
    old_parts = keyed_parts(old).items()
    return all(key in new_parts and _is_kept(item, new_parts[key][1], telling) for key, (_, item) in old_parts)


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


def keyed_parts(value: Value) -> Parts:
    """Return the parts of a set, dict or model."""
    return dict(zip(part_keys(value), entries(value), strict=True))


def keyed_items(items: Sequence[Value], sources: Sequence[int | None], side: str, start: int) -> Parts:
    """Return the parts of a stretch of a list that begins at `start`. `sources` has the base position of each item.

    An entity is its own key, and a plain value is keyed by its base position. The key of a new value includes the name
    `side`, so it never matches an item of another side.
    """
    parts: Parts = {}
    for at, (item, source) in enumerate(zip(items, sources, strict=True), start):
        if type(item) is Node:
            parts[item] = at, item
        elif source is None:
            parts[side, at] = at, item
        else:
            parts[source] = at, item
    return parts


def matched_parts(
    order: list[Hashable], base: Parts, ours: Parts, theirs: Parts
) -> Iterator[tuple[Hashable, Segment, tuple[Value, Value, Value]]]:
    """Yield each key with its path segment and its three values: in `order`, and then those that both sides removed."""
    absent = ("", ABSENT)
    removed_by_both = [key for key in base if key not in ours and key not in theirs]
    for key in order + removed_by_both:
        segment, _ = ours.get(key) or base.get(key) or theirs[key]
        yield key, segment, (base.get(key, absent)[1], ours.get(key, absent)[1], theirs.get(key, absent)[1])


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
