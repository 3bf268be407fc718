"""The regions of a three-way merge of sequences: the stretches that neither, one or both sides edited."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wakeline.entities.merge.line_diff import Edit


class Region(NamedTuple):
    """One stretch of the base, and the stretch that stands for it on each side."""

    base: slice
    ours: slice
    theirs: slice


def regions(length: int, ours: Sequence[Edit], theirs: Sequence[Edit]) -> Iterator[Region]:
    """Cut a base of `length` items into regions, in order, given the edits of both sides.

    As in git, edits share a region unless an item that neither side edited lies between them.
    """
    edits = sorted([(edit, side) for side, found in enumerate((ours, theirs)) for edit in found])
    shifts = [0, 0]

    def positions(at: int) -> tuple[int, int, int]:
        return at, at + shifts[0], at + shifts[1]

    done = (0, 0, 0)
    taken = 0
    while taken < len(edits):
        end = edits[taken][0].old_start
        start = positions(end)
        yield Region(*map(slice, done, start))
        while taken < len(edits) and edits[taken][0].old_start <= end:
            edit, side = edits[taken]
            end = max(end, edit.old_end)
            shifts[side] = edit.new_end - edit.old_end
            taken += 1
        done = positions(end)
        yield Region(*map(slice, start, done))
    yield Region(*map(slice, done, positions(length)))
