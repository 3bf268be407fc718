"""A delta spells a text as runs of other texts, with new text between the runs."""

from collections.abc import Mapping

Delta = list[str | tuple[str, int, int]]
"""The parts of a text, in order. Each part is new text, or the name of a source with a start and an end in it."""
_PROBE = 48
"""The length of the pieces that are looked up in the sources, which is also the shortest run."""
_MOST_PROBES = 500
"""The look-ups after which the rest of a text counts as new, so that a text unlike its sources takes little time."""


def delta_of(text: str, sources: Mapping[str, str]) -> Delta:
    """Return a delta that spells `text` from the named `sources`. It is short if the text is a small edit of them."""
    delta: Delta = []
    reached = dict.fromkeys(sources, 0)
    done = at = 0
    step = _PROBE
    for _ in range(_MOST_PROBES):
        if at + _PROBE > len(text):
            break
        found = _find(text[at : at + _PROBE], sources, reached)
        if found is None:  # The steps grow through new text. A run is followed backwards, so its start is not missed.
            at += step
            step += step // 4
            continue
        name, start = found
        source = sources[name]
        back = _shared_length(text[done:at][::-1], 0, source[max(0, start - (at - done)) : start][::-1], 0)
        length = _shared_length(text, at, source, start)
        delta += [text[done : at - back], (name, start - back, start + length)]
        reached[name] = start + length
        done = at = at + length
        step = _PROBE
    return list(filter(None, [*delta, text[done:]]))


def _find(piece: str, sources: Mapping[str, str], reached: Mapping[str, int]) -> tuple[str, int] | None:
    """Return a source that has a piece, and the piece's position. The search begins where the last run ended."""
    for name, source in sources.items():
        for begin in dict.fromkeys([reached[name], 0]):
            start = source.find(piece, begin)
            if start >= 0:
                return name, start
    return None


def _shared_length(ours: str, our_start: int, theirs: str, their_start: int) -> int:
    """Return for how many characters two texts agree, from a position in each."""
    length = 0
    for size in (4096, 64, 1):
        while piece := ours[our_start + length : our_start + length + size]:
            if not theirs.startswith(piece, their_start + length):
                break
            length += len(piece)
    return length


def sources_of(delta: Delta) -> set[str]:
    """Return the names of the sources that a delta needs."""
    return {part[0] for part in delta if not isinstance(part, str)}


def text_of(delta: Delta, sources: Mapping[str, str]) -> str:
    """Return the text that a delta spells."""
    return "".join(part if isinstance(part, str) else sources[part[0]][part[1] : part[2]] for part in delta)
