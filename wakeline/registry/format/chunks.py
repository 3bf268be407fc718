"""This module converts a node's data to stored bytes and back.

A child is written as `[true,"<ecs id>"]`, which no encoded value can spell. Long data is cut into chunks, and a version
writes only the chunks that its predecessor lacks. The list of chunk ids is cut up in the same way until it is short.

Blame marks can be long too. A version in chunks keeps only their start, which names the latest commit and so changes
every time. The other marks follow the data in the chunks, after a line break, which compact JSON never holds.
"""

import json
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from wakeline.entities.values.node import CONTAINERS, Fields, Level, Node, Packed, Value, only_nodes, tag_of
from wakeline.registry.format.cuts import Grain, cut

_CHILD = re.compile(rb'\[true,"([0-9a-f-]{36})"\]')
_VALUES = Grain(768, b'[true,"')
_CHUNK_IDS = Grain(340, b",")
_MANY = 32
"""A node with more children than this is stored in chunks."""
_LONG = 3072
"""A node whose data and blame marks take more bytes than this is stored in chunks."""
_SHORT = 512
"""A list of chunk ids of up to this many bytes is not cut any further."""
MARKS_KEPT = 384
"""The bytes of its blame marks that a version in chunks holds itself."""
CHILD_BYTES = 46
"""The bytes that one child takes in its parent's data, with its comma."""


def to_bytes(value: Any) -> bytes:
    """Encode a value as JSON bytes, writing each child node as its version id. Lone surrogates in strings survive."""
    return _json(value).encode(errors="surrogatepass")


_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=lambda child: (True, child.ecs_id)).encode


def _json_of_many(value: Value) -> str:
    """Return the same text as `_json`, but without a Python call for each child in a long list."""
    if type(value) is dict:
        return "{" + ",".join([f"{_json(name)}:{_json_of_many(item)}" for name, item in value.items()]) + "}"
    if tag_of(value) == "model":
        return f"{_json(value[:-1])[:-1]},{_json_of_many(value[-1])}]"
    if tag_of(value) in CONTAINERS and only_nodes(value[-1]):
        children = '"],[true,"'.join(map(attrgetter("ecs_id"), value[-1]))
        return f'{_json(value[:-1])[:-1]},[[true,"{children}"]]]'
    return _json(value)


def from_bytes(data: bytes) -> Any:
    """Parse the JSON that `to_bytes` wrote. Child ids are not turned into nodes."""
    return json.loads(data.decode(errors="surrogatepass"))


def pack(node: Node, marks: bytes, earlier: Packed | None) -> Packed:
    """Encode a node's data for storing, in chunks if it is long. Chunks of `earlier` are used again where they fit."""
    if len(node.children) > _MANY:
        data = _json_of_many(node.data).encode(errors="surrogatepass")
    else:
        data = to_bytes(node.data)
        if len(data) + len(marks) <= _LONG:
            return Packed(data, len(data))
    size = len(data)
    more_marks = marks[MARKS_KEPT:]
    if more_marks:
        data += b"\n" + more_marks
    earlier_levels = iter(earlier.levels if earlier else ())
    levels: list[Level] = []
    while not levels or len(data) > _SHORT:
        before = next(earlier_levels, Level([], []))
        pieces = cut(data, before.pieces, _CHUNK_IDS if levels else _VALUES)
        known = dict(zip(before.pieces, before.ids, strict=True))
        ids = [known.get(piece) or known.setdefault(piece, _new_chunk_id()) for piece in pieces]
        levels.append(Level(ids, pieces))
        data = ",".join([*ids, ""]).encode()
    return Packed(data, size, tuple(levels), more_marks)


def repack(packed: Packed, marks: bytes, swaps: Iterable[tuple[Node, Node]]) -> Packed | None:
    """Return packed data with a few children swapped for other versions, rewriting only the chunks that name them.

    Each swap is an old and a new node. Return None if this shortcut does not apply, and the caller must use `pack`.
    """
    if packed.upgraded or marks[MARKS_KEPT:] != packed.more_marks:
        return None
    data = packed.data
    levels = tuple(Level(list(ids), list(pieces)) for ids, pieces in packed.levels)
    for before, after in swaps:
        old, new = to_bytes(before), to_bytes(after)
        for ids, pieces in levels:
            at = next((at for at, piece in enumerate(pieces) if old in piece), None)
            if at is None:
                return None
            pieces[at] = pieces[at].replace(old, new)
            old = ids[at].encode()
            ids[at] = _new_chunk_id()
            new = ids[at].encode()
        data = data.replace(old, new)
    return packed._replace(data=data, levels=levels)


def _new_chunk_id() -> str:
    return secrets.token_urlsafe(12)


def new_chunks(packed: Packed, earlier: Packed | None) -> Iterator[tuple[str, bytes]]:
    """Yield the id and the content of each chunk that `packed` needs and `earlier` does not have."""
    earlier_levels = iter(earlier.levels if earlier else ())
    for ids, pieces in packed.levels:
        stored = set(next(earlier_levels, Level([], [])).ids)
        yield from {id: piece for id, piece in zip(ids, pieces, strict=True) if id not in stored}.items()


def joined(top: bytes, levels: tuple[Level, ...], *, upgraded: bool) -> tuple[bytes, Packed]:
    """Return the data that a version's chunks hold, and its packed form. `top` is the version's list of chunk ids."""
    data, _, more_marks = b"".join(levels[0].pieces).partition(b"\n")
    return data, Packed(top, len(data), levels, more_marks, upgraded)


def has_long_values(node: Node) -> bool:
    """Return whether a stored tree has values in chunks. To be quick, this passes over nodes with many children."""
    if node.stamp is None or node.stamp.size <= _LONG or len(node.children) > _MANY:
        return False
    return bool(node.stamp.packed) or any(map(has_long_values, node.children))


def data_in(levels: Sequence[Level]) -> bytes:
    """Return the data that a version's chunks hold, without any blame marks."""
    return b"".join(levels[0].pieces).partition(b"\n")[0]


def chunk_ids(data: bytes) -> list[str]:
    """Split a stored list of chunk ids into those ids."""
    return data.decode().split(",")[:-1]


def child_ids(data: bytes) -> list[str]:
    """Return the version ids of the children that a node's data names, in order. Join any chunks first."""
    return list(map(bytes.decode, _CHILD.findall(data)))


def replace_children(data: bytes, template: bytes) -> bytes:
    """Return data with each child replaced by a regular expression's template, whose group 1 is the version id."""
    return _CHILD.sub(template, data)


def unpack(data: bytes, children: tuple[Node, ...]) -> Fields:
    """Parse a node's joined data into fields. `children` are the nodes for `child_ids(data)`, in that order."""
    next_child = None
    if children:
        # The parser calls back for each NaN as it comes, which puts the children in place without a second walk.
        data = _CHILD.sub(b"NaN", data)
        next_child = partial(next, iter(children))
    fields: Fields = json.loads(data.decode(errors="surrogatepass"), parse_constant=next_child)
    return fields
