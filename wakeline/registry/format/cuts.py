"""This module decides where stored bytes are cut into pieces, so that an edit leaves most pieces as they were.

The pieces of the earlier version are looked up in the new bytes, and only the gaps between them are cut afresh. A
rolling hash would need no earlier version, but it finds no cuts in text that repeats itself, and an edit can move many
of its cuts. Here a small edit replaces one piece or two, whatever the bytes are.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_LONGEST_KEPT = 2048
"""Longer pieces, which format 1 has, are cut again so that the next edit is small."""
_LONGEST_ID = 46
_PROBES = (4, 2, 6, 3, 5, 1, 7, 0)
"""The eighths of a run of pieces at which to look for one that survived, starting in the middle."""


class Grain(NamedTuple):
    """The way in which one level of chunks is cut."""

    size: int
    """The usual length of a piece. Edits may shrink a piece to a third of it, or grow the piece by a third."""
    id_start: bytes
    """The bytes that come before an id. No cut divides an id, so that it can be replaced within one piece."""


def cut(data: bytes, earlier: Sequence[bytes], grain: Grain) -> list[bytes]:
    """Return pieces that add up to `data`, among them the `earlier` pieces that are still there in the same order."""
    candidates = [piece for piece in earlier if len(piece) <= _LONGEST_KEPT]
    shortest = grain.size // 3
    pieces: list[bytes] = []
    done = 0
    for start, piece in [*_survivors(data, 0, len(data), candidates), (len(data), b"")]:
        if 0 < start - done < shortest:  # A short gap joins a neighbour, or many edits would leave only crumbs.
            if pieces:
                done -= len(pieces.pop())
            elif piece:
                continue
        if done < start:
            pieces += _even_pieces(data[done:start], grain)
        if piece:
            pieces.append(piece)
        done = start + len(piece)
    return pieces


def _survivors(data: bytes, start: int, end: int, pieces: Sequence[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield, in order, each piece that is found in `data[start:end]`, with its position. No two of them overlap."""
    first, last = 0, len(pieces)
    while first < last and data.startswith(pieces[first], start, end):
        yield start, pieces[first]
        start += len(pieces[first])
        first += 1
    at_end = []
    while first < last and data.endswith(pieces[last - 1], start, end):
        last -= 1
        end -= len(pieces[last])
        at_end.append((end, pieces[last]))
    between = pieces[first:last]
    if anchor := _anchor(data, start, end, between):
        index, position = anchor
        yield from _survivors(data, start, position, between[:index])
        yield from _survivors(data, position, end, between[index:])
    yield from reversed(at_end)


def _anchor(data: bytes, start: int, end: int, pieces: Sequence[bytes]) -> tuple[int, int] | None:
    """Return the index of a piece that is in `data[start:end]` and its position, or None if a few tries find none."""
    if not pieces:
        return None
    shrunk = max(0, sum(map(len, pieces)) - (end - start))
    for index in dict.fromkeys(len(pieces) * eighth // 8 for eighth in _PROBES):
        # Data that repeats itself has the piece in many places, so the search begins near the piece's old place.
        near = start + max(0, sum(map(len, pieces[:index])) - shrunk - _LONGEST_ID)
        for begin in (near, start):
            position = data.find(pieces[index], begin, end)
            if position >= 0:
                return index, position
    return None


def _even_pieces(data: bytes, grain: Grain) -> list[bytes]:
    """Cut data into pieces of about the same length."""
    if len(data) <= grain.size * 4 // 3:
        return [data]
    count = math.ceil(len(data) / grain.size)
    pieces = []
    start = 0
    for number in range(1, count):
        end = len(data) * number // count
        id_start = data.rfind(grain.id_start, max(start + 1, end - _LONGEST_ID), end + len(grain.id_start))
        if id_start >= 0:
            end = id_start
        pieces.append(data[start:end])
        start = end
    return [*pieces, data[start:]]
