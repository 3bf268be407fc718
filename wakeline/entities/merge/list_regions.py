"""This module decides whether a list merges as the lines of a text do, and cuts such a list into regions.

`lists.py` follows each item by its value, which cannot work where values repeat. A diff of lines goes by the
neighbours instead. It leaves `lists.py` only the regions that both sides edited.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import groupby, pairwise
from operator import eq

from wakeline.entities.merge.line_diff import Edit, edits
from wakeline.entities.merge.regions import Region, regions
from wakeline.entities.values.node import Value, children_of, fingerprint, tag_of

Keys = Sequence[Hashable]


def only_strings(*lists: Value) -> bool:
    """Return whether every item of these encoded lists is a string."""
    return all(type(item) is str for value in lists for item in value[1])


def list_regions(base: Value, ours: Value, theirs: Value, *, equal_edits_agree: bool) -> list[Region] | None:
    """Return the regions of three versions of a list, or None if the list must be merged item by item."""
    versions = (base, ours, theirs)
    if any(map(children_of, versions)):
        return None
    before, our_keys, their_keys = keys = [list(map(fingerprint, value[1])) for value in versions]
    same_length = len(before) == len(our_keys) == len(their_keys)
    strings = only_strings(*versions)
    repeats = any(len(set(each)) < len(each) for each in keys)
    if not (strings or repeats) or (same_length and tag_of(base) == "tuple"):
        return None

    our_edits, their_edits = edits(before, our_keys), edits(before, their_keys)
    ours_in_place = _edits_in_place(before, our_keys, our_edits)
    theirs_in_place = _edits_in_place(before, their_keys, their_edits)
    if not strings or (ours_in_place and theirs_in_place):
        our_edits, their_edits = ours_in_place or our_edits, theirs_in_place or their_edits

    counts = Counter(before)
    sides = [(our_keys, our_edits), (their_keys, their_edits)]
    for (after, own), (other_after, other) in (sides, sides[::-1]):
        agreed = {_content(edit, other_after) for edit in other} if equal_edits_agree else set()
        written = {key for edit in own if _content(edit, after) not in agreed for key in _content(edit, after)[2]}
        removed_by_both = _positions(own) & _positions(other)
        if any(counts[before[at]] == 1 and before[at] in written for at in removed_by_both):
            return None  # One side moved an item that the other touched, and a diff of lines knows no moves.
        if same_length and any(counts[before[at]] > 1 for at in _shifted(own) & _positions(other)):
            return None  # [1, 0, 0, 0] may have become [0, 0, 0, 2] in place, with no zero shifting.
    return list(regions(len(before), our_edits, their_edits))


def _edits_in_place(before: Keys, after: Keys, found: list[Edit]) -> list[Edit] | None:
    """Return edits that replace items in their positions and append, or None if the edits `found` keep more items."""
    same = list(map(eq, before, after))
    if len(after) < len(before) or sum(same) < len(before) - len(_positions(found)):
        return None
    same += [False] * (len(after) - len(before))
    in_place = []
    start = 0
    for is_same, run in groupby(same):
        end = start + len(list(run))
        if not is_same:
            in_place.append(Edit(start, min(end, len(before)), start, end))
        start = end
    return in_place


def _content(edit: Edit, after: Keys) -> tuple[int, int, tuple[Hashable, ...]]:
    """Return the stretch of the base that an edit replaces, and the items that it writes there."""
    return edit.old_start, edit.old_end, tuple(after[edit.new_start : edit.new_end])


def _positions(found: list[Edit]) -> set[int]:
    """Return the base positions of the items that these edits replace or remove."""
    return {at for edit in found for at in range(edit.old_start, edit.old_end)}


def _shifted(found: list[Edit]) -> set[int]:
    """Return the base positions of the items between these edits that end up in another position."""
    shifted: set[int] = set()
    for edit, following in pairwise(found):
        if edit.old_end != edit.new_end:
            shifted.update(range(edit.old_end, following.old_start))
    return shifted
