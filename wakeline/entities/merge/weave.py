"""The order of a container's parts after two sides have added, removed and moved some."""

from collections.abc import Hashable, Sequence

from wakeline.entities.merge.align import longest_rising, part_keys
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import SEQUENCES, Node, Value, tag_of
from wakeline.entities.values.paths import Segment


def keyed_parts(value: Value, sources: Sequence[int | None], side: str) -> dict[Hashable, tuple[Segment, Value]]:
    """The parts of a container, under keys that are the same on every side for the same part.

    For a list, `sources` has the position of each item in the base.
    """
    if tag_of(value) not in SEQUENCES:
        return dict(zip(part_keys(value), entries(value), strict=True))
    keys = [
        item if type(item) is Node else (side, at) if source is None else source
        for at, (item, source) in enumerate(zip(value[1], sources, strict=True))
    ]
    return dict(zip(keys, enumerate(value[1]), strict=True))


def weave(
    base: Sequence[Hashable], ours: Sequence[Hashable], theirs: Sequence[Hashable], *, ours_win: bool
) -> tuple[list[Hashable], bool]:
    """One order for the parts of both sides, and whether they moved one part to two places."""
    position = {key: at for at, key in enumerate(base)}

    def unmoved(keys: Sequence[Hashable]) -> set[Hashable]:
        return {keys[at] for at in longest_rising([position.get(key) for key in keys])}

    still_ours, still_theirs = unmoved(ours), unmoved(theirs)
    shared = position.keys() & set(ours) & set(theirs)
    if [key for key in ours if key in shared] == [key for key in theirs if key in shared]:
        still_ours = still_theirs = shared
    contested = shared - still_ours - still_theirs
    leaving = shared - still_theirs - (contested if ours_win else set())
    frame = [key for key in ours if key not in leaving]
    framed = set(frame)
    # What they added or moved goes before the next part that stayed put, so that appends follow ours.
    before: dict[Hashable, list[Hashable]] = {}
    run: list[Hashable] = []
    for key in theirs:
        if key not in framed:
            run.append(key)
        elif key in still_ours and key in still_theirs:
            before[key], run = run, []
    return [each for key in frame for each in (*before.get(key, ()), key)] + run, bool(contested)
