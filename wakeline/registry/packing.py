"""A node's data as stored bytes, and back.

A child is written as `[true,"<ecs id>"]`, which no encoded value can spell. Data with many children is cut into
chunks after each child whose id ends in 0. Ids are random, so the cuts stay where they are when a list is edited, and
a version writes only the chunk around the edit. The list of chunk ids is cut up in the same way until it is short.
"""

import json
import re
import secrets
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from wakeline.entities.node import Fields, Node

_CHILD = re.compile(rb'\[true,"([0-9a-f-]{36})"\]')
_CHILD_CUT = re.compile(rb'\[true,"[0-9a-f-]{35}0"\]')
_CHUNK_CUT = re.compile(rb"0,")
_SHORT = 1024
_LONGEST_CHUNK = 4 * 2**20
CHILD_BYTES = 46


class Packed(NamedTuple):
    """What a version document holds, with every chunk that it needs, as ids by content."""

    data: bytes
    depth: int
    chunks: dict[bytes, str]
    size: int


def to_bytes(value: Any) -> bytes:
    """JSON in which any string survives, and each child stands as its version's id."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=lambda child: (True, child.ecs_id))
    return text.encode(errors="surrogatepass")


def from_bytes(data: bytes) -> Any:
    """The JSON in stored bytes."""
    return json.loads(data.decode(errors="surrogatepass"))


def pack(node: Node, stored_chunks: Mapping[bytes, str]) -> Packed:
    """A node's data for storing, using again whichever of these chunks it can."""
    data = to_bytes(node.data)
    size, depth, chunks = len(data), 0, {}
    cut = _CHILD_CUT if len(node.children) > 32 else None
    while cut and len(data) > _SHORT:
        pieces = list(_pieces(data, cut))
        for piece in pieces:
            if piece not in chunks:
                chunks[piece] = stored_chunks.get(piece) or secrets.token_hex(12)
        data, depth, cut = "".join(chunks[piece] + "," for piece in pieces).encode(), depth + 1, _CHUNK_CUT
    return Packed(data, depth, chunks, size)


def _pieces(data: bytes, cut: re.Pattern[bytes]) -> Iterator[bytes]:
    start = 0
    for end in (*(match.end() for match in cut.finditer(data)), len(data)):
        yield from (data[at : min(at + _LONGEST_CHUNK, end)] for at in range(start, end, _LONGEST_CHUNK))
        start = end


def chunk_ids(data: bytes) -> list[str]:
    """The ids in a list of chunks."""
    return data.decode().split(",")[:-1]


def child_ids(data: bytes) -> list[str]:
    """The versions of the children in whole data, in order."""
    return [id.decode() for id in _CHILD.findall(data)]


def unpack(data: bytes, children: tuple[Node, ...]) -> Fields:
    """The fields in whole data, given the nodes for its `child_ids`."""
    # The parser asks for each constant as it comes, which puts the children in place without a second walk.
    following = iter(children)
    text = (_CHILD.sub(b"NaN", data) if children else data).decode(errors="surrogatepass")
    fields: Fields = json.loads(text, parse_constant=(lambda _: next(following)) if children else None)
    return fields
