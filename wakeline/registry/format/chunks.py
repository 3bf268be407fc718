"""A node's data as stored bytes, and back.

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
_CHILD_CUT, _CHUNK_CUT = b'0"]', b"0,"
_MANY = 32
_ID_BYTES = 25
_SHORT = 1024
_LONGEST_CHUNK = 4 * 2**20
CHILD_BYTES = 46


def to_bytes(value: Any) -> bytes:
    """JSON in which any string survives, and each child stands as its version's id."""
    return _json(value).encode(errors="surrogatepass")


_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=lambda child: (True, child.ecs_id)).encode


def _json_of_many(value: Value) -> str:
    """The same text as `_json`, without a call for each child in a long list."""
    if type(value) is dict:
        return "{" + ",".join([f"{_json(name)}:{_json_of_many(item)}" for name, item in value.items()]) + "}"
    if tag_of(value) == "model":
        return f"{_json(value[:-1])[:-1]},{_json_of_many(value[-1])}]"
    if tag_of(value) in CONTAINERS and only_nodes(value[-1]):
        children = '"],[true,"'.join(map(attrgetter("ecs_id"), value[-1]))
        return f'{_json(value[:-1])[:-1]},[[true,"{children}"]]]'
    return _json(value)


def from_bytes(data: bytes) -> Any:
    """The JSON in stored bytes."""
    return json.loads(data.decode(errors="surrogatepass"))


def pack(node: Node, stored_chunks: Mapping[bytes, str]) -> Packed:
    """A node's data for storing, using again whichever of these chunks it can."""
    if len(node.children) <= _MANY:
        data = to_bytes(node.data)
        return Packed(data, 0, {}, len(data))
    data = _json_of_many(node.data).encode(errors="surrogatepass")
    size, depth, chunks = len(data), 0, dict[bytes, str]()
    while len(data) > _SHORT:
        pieces = _pieces(data, _CHUNK_CUT, _ID_BYTES) if depth else _pieces(data, _CHILD_CUT, CHILD_BYTES)
        ids = [stored_chunks.get(piece) or chunks.get(piece) or secrets.token_hex(12) for piece in pieces]
        chunks.update(zip(pieces, ids, strict=True))
        data, depth = ",".join([*ids, ""]).encode(), depth + 1
    return Packed(data, depth, chunks, size)


def successor(id: str, fresh: str) -> str:
    """A fresh id that is made to end as the one that it replaces does, so that no cut moves."""
    return fresh[:-1] + id[-1]


def repack(packed: Packed, swaps: Iterable[tuple[Node, Node]]) -> Packed | None:
    """The same data with other versions of a few children, touching only their chunks. None if it needs packing."""
    data, chunks = packed.data, dict(packed.chunks)
    for before, after in swaps:
        old, new = to_bytes(before), to_bytes(after)
        if old == new:  # A chunk with the same content is not written again, so it cannot take a new id.
            return None
        for level in range(packed.depth):
            # Above the first level, only a list of chunks can hold it, and those end in a comma.
            piece = next((each for each in chunks if (not level or each[-1:] == b",") and old in each), None)
            if piece is None:
                return None
            old_id = chunks.pop(piece)
            chunks[piece.replace(old, new)] = new_id = successor(old_id, secrets.token_hex(12))
            old, new = f"{old_id},".encode(), f"{new_id},".encode()
        data = data.replace(old, new)
    return Packed(data, packed.depth, chunks, packed.size)


def _pieces(data: bytes, cut: bytes, item_bytes: int) -> list[bytes]:
    pieces, start, usual = [], 0, _MANY * item_bytes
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
    """The ids in a list of chunks."""
    return data.decode().split(",")[:-1]


def child_ids(data: bytes) -> list[str]:
    """The versions of the children in whole data, in order."""
    return [*map(bytes.decode, _CHILD.findall(data))]


def unpack(data: bytes, children: tuple[Node, ...]) -> Fields:
    """The fields in whole data, given the nodes for its `child_ids`."""
    # The parser asks for each constant as it comes, which puts the children in place without a second walk.
    following = iter(children)
    text = (_CHILD.sub(b"NaN", data) if children else data).decode(errors="surrogatepass")
    fields: Fields = json.loads(text, parse_constant=partial(next, following) if children else None)
    return fields
