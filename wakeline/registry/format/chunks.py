"""This module converts a node's data to stored bytes and back.

A child is written as `[true,"<ecs id>"]`, which no encoded value can spell. Data with many children is cut into
chunks after each child whose id ends in 0. Ids are random, so the cuts stay where they are when a list is edited, and
a version writes only the chunk around the edit. The list of chunk ids is cut up in the same way until it is short.
"""

import json
import re
import secrets
from collections.abc import Iterable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any

from wakeline.entities.values.node import CONTAINERS, Fields, Node, Packed, Value, only_nodes, tag_of

_CHILD = re.compile(rb'\[true,"([0-9a-f-]{36})"\]')
_CHILD_CUT = b'0"]'
_CHUNK_CUT = b"0,"
_MANY = 32
"""A node with more children than this is stored in chunks."""
_ID_BYTES = 25
"""The length of a chunk id with its comma."""
_SHORT = 1024
"""Data of up to this many bytes is not cut any further."""
_LONGEST_CHUNK = 4 * 2**20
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


def pack(node: Node, stored_chunks: Mapping[bytes, str]) -> Packed:
    """Encode a node's data for storing, in chunks if the node has many children.

    `stored_chunks` maps the content of existing chunks to their ids. A chunk with the same content keeps that id.
    """
    if len(node.children) <= _MANY:
        data = to_bytes(node.data)
        return Packed(data, 0, {}, len(data))
    data = _json_of_many(node.data).encode(errors="surrogatepass")
    size = len(data)
    depth = 0
    chunks: dict[bytes, str] = {}
    while len(data) > _SHORT:
        pieces = _pieces(data, _CHUNK_CUT, _ID_BYTES) if depth else _pieces(data, _CHILD_CUT, CHILD_BYTES)
        ids = [stored_chunks.get(piece) or chunks.get(piece) or secrets.token_hex(12) for piece in pieces]
        chunks.update(zip(pieces, ids, strict=True))
        data = ",".join([*ids, ""]).encode()
        depth += 1
    return Packed(data, depth, chunks, size)


def successor(id: str, fresh: str) -> str:
    """Return `fresh` with the last character of the `id` that it replaces, so that no cut between chunks moves."""
    return fresh[:-1] + id[-1]


def repack(packed: Packed, swaps: Iterable[tuple[Node, Node]]) -> Packed | None:
    """Return packed data with a few children swapped for other versions, rewriting only the chunks that name them.

    Each swap is an old and a new node. Return None if this shortcut does not apply, and the caller must use `pack`.
    """
    data = packed.data
    chunks = dict(packed.chunks)
    for before, after in swaps:
        old, new = to_bytes(before), to_bytes(after)
        if old == new:  # A chunk with the same content is not written again, so it cannot take a new id.
            return None
        for level in range(packed.depth):
            piece = _chunk_with(old, chunks, level)
            if piece is None:
                return None
            old_id = chunks.pop(piece)
            chunks[piece.replace(old, new)] = new_id = successor(old_id, secrets.token_hex(12))
            old, new = f"{old_id},".encode(), f"{new_id},".encode()
        data = data.replace(old, new)
    return Packed(data, packed.depth, chunks, packed.size)


def _chunk_with(id_text: bytes, chunks: Iterable[bytes], level: int) -> bytes | None:
    """Return the content of the chunk that names a child (at level 0) or another chunk (at higher levels)."""
    for chunk in chunks:
        # Only a list of chunk ids can name a chunk, and such a list ends in a comma.
        if (level == 0 or chunk[-1:] == b",") and id_text in chunk:
            return chunk
    return None


def _pieces(data: bytes, cut: bytes, item_bytes: int) -> list[bytes]:
    """Split data after each occurrence of `cut`. `item_bytes` is the length of one id in the data."""
    pieces = []
    start = 0
    usual = _MANY * item_bytes
    while start < len(data):
        # Text that looks like a cut does no harm, as long as it cannot make the pieces as short as their ids.
        end = data.find(cut, start + 2 * item_bytes)
        end = len(data) if end < 0 else end + len(cut)
        if end - start <= usual:
            pieces.append(data[start:end])
        else:  # A run of ids that happens to be long is divided. A far longer one holds values, which stay whole.
            step = usual if end - start < 8 * usual else _LONGEST_CHUNK
            pieces += [data[max(at - step, start) : at] for at in range(end, start, -step)][::-1]
        start = end
    return pieces


def chunk_ids(data: bytes) -> list[str]:
    """Split a stored list of chunk ids into those ids."""
    return data.decode().split(",")[:-1]


def child_ids(data: bytes) -> list[str]:
    """Return the version ids of the children that a node's data names, in order. Join any chunks first."""
    return list(map(bytes.decode, _CHILD.findall(data)))


def unpack(data: bytes, children: tuple[Node, ...]) -> Fields:
    """Parse a node's joined data into fields. `children` are the nodes for `child_ids(data)`, in that order."""
    next_child = None
    if children:
        # The parser calls back for each NaN as it comes, which puts the children in place without a second walk.
        data = _CHILD.sub(b"NaN", data)
        next_child = partial(next, iter(children))
    fields: Fields = json.loads(data.decode(errors="surrogatepass"), parse_constant=next_child)
    return fields
