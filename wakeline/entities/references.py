"""Strings that stand for stored values, such as `@trip.stops[0].city`."""

import json
import re
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

from wakeline.entities.values.locations import entries, entry
from wakeline.entities.values.node import ABSENT, COLLECTIONS, Node, Value, tag_of
from wakeline.entities.values.paths import Path, Segment, as_index, spelled
from wakeline.entities.values.sharing import node_in
from wakeline.errors import NotFound

HANDLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_STEP = re.compile(r"""\.([\w-]+)|\[(-?[0-9]{1,18})\]|\[("(?:[^"\\]++|\\.)*+")\]|\['([^'\\]*)'\]""")


@dataclass(frozen=True, slots=True)
class Reference:
    """A handle or an id, and a path from there."""

    start: str
    path: Path = ()

    def __str__(self) -> str:
        return spelled(f"@{self.start}", self.path)


def parse_reference(text: str, handles: Container[str]) -> Reference | None:
    """The reference that the whole of a string spells, if it starts with an id or one of these handles."""
    if not text.startswith("@"):
        return None
    if match := UUID.match(text, 1):
        start = match[0].lower()
    elif (match := HANDLE.match(text, 1)) and match[0] in handles:
        start = match[0]
    else:
        return None
    path: list[Segment] = []
    position = match.end()
    while step := _STEP.match(text, position):
        name, index, quoted, single_quoted = step.groups()
        try:
            path.append(int(index) if index else json.loads(quoted) if quoted else name or single_quoted)
        except ValueError:
            return None
        position = step.end()
    return Reference(start, tuple(path)) if position == len(text) else None


def unescaped(text: str, handles: Container[str]) -> str:
    """A string that is no reference as its writer meant it: `@@trip` is the text `@trip` if `trip` is a handle."""
    escapes = text.startswith("@@") and parse_reference("@" + text.lstrip("@"), handles)
    return text[1:] if escapes else text


class Found(NamedTuple):
    """A value, with the innermost entity that holds or is it, and its path in that entity."""

    value: Value
    holder: Node
    path: Path = ()

    def step(self, segment: Segment) -> "Found | None":
        """What this value holds at a segment."""
        value = entry(self.value, segment)
        if value is ABSENT:
            return None
        return Found(value, value) if type(value) is Node else Found(value, self.holder, (*self.path, segment))


def follow(reference: Reference, start: Node, root: Node, seen: Node | None = None) -> Found:
    """Walk a reference's path from an entity in the tree of `root`. Raises `NotFound`.

    An index means the position in `seen`, the version of that entity which the writer of the reference was shown.
    """
    now = Found(start, start)
    then = Found(seen, seen) if seen else None
    for count, segment in enumerate(reference.path):
        walked = spelled(f"@{reference.start}", reference.path[:count])
        # A plain value has no lineage to follow, so the path stays in `seen` until it reaches an entity.
        positional = then is not None and (then is now or tag_of(then.value) in COLLECTIONS)
        then = then and then.step(_from_end(then.value, segment))
        if positional and then:
            if type(then.value) is not Node:
                now = then
                continue
            if (node := node_in(root, then.value.lineage_id)) is None:
                raise NotFound(f"{spelled(walked, [segment])} is no longer there: it was removed since you last saw it")
            now = Found(node, node)
        elif following := now.step(_from_end(now.value, segment)):
            now = following
            then = then if then and type(then.value) is type(now.value) and then.holder == now.holder else None
        else:
            raise NotFound(f"{spelled(walked, [segment])} names nothing: {walked} {_contents(now.value)}")
    return now


def _from_end(value: Value, segment: Segment) -> Segment:
    if isinstance(segment, int) and segment < 0 and tag_of(value) in COLLECTIONS:
        return segment + len(value[1]) if as_index(segment + len(value[1])) is not None else segment
    return segment


def _contents(value: Value) -> str:
    value = value.data if type(value) is Node else value
    tag, names = tag_of(value), [str(segment) for segment, _ in entries(value)]
    if tag in COLLECTIONS:
        return f"has {len(names)} items, counted from 0"
    if tag not in ("model", "dict"):
        return "is a single value"
    listed = ", ".join(names[:40]) + (", …" if len(names) > 40 else "")
    return f"has the {'fields' if tag == 'model' else 'keys'} {listed}" if names else "is empty"
