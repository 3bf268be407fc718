"""References: strings such as `@trip.stops[0].city` that stand for stored values."""

import json
import re
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

from wakeline.entities.codec.declared import Declared
from wakeline.entities.codec.render import HiddenEntities
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.values.locations import entries, entry
from wakeline.entities.values.node import ABSENT, COLLECTIONS, Node, Value, tag_of
from wakeline.entities.values.paths import Path, Segment, as_index, python_path
from wakeline.entities.values.sharing import node_in
from wakeline.errors import NotFound

HANDLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_STEP = re.compile(r"""\.([\w-]+)|\[(-?[0-9]{1,18})\]|\[("(?:[^"\\]++|\\.)*+")\]|\['([^'\\]*)'\]""")


@dataclass(frozen=True, slots=True)
class Reference:
    """A parsed `@` reference: the handle or id of an entity, and a path from that entity to a value."""

    start: str
    path: Path = ()

    def __str__(self) -> str:
        return python_path(f"@{self.start}", self.path)


def parse_reference(text: str, handles: Container[str]) -> Reference | None:
    """Parse a whole string as an `@` reference. Return None unless it is one, and starts at an id or a known handle."""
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
        try:
            path.append(_segment_of(step))
        except ValueError:
            return None
        position = step.end()
    if position < len(text):
        return None
    return Reference(start, tuple(path))


def _segment_of(step: re.Match[str]) -> Segment:
    """Return the path segment that one step of a reference spells. Raise `ValueError` for a bad escape in quotes."""
    name, index, double_quoted, single_quoted = step.groups()
    if index:
        return int(index)
    if double_quoted:
        return str(json.loads(double_quoted))
    return name or single_quoted


def unescaped(text: str, handles: Container[str]) -> str:
    """Remove the `@` that escapes a reference: `@@trip` means the text `@trip` if `trip` is a handle."""
    escapes = text.startswith("@@") and parse_reference("@" + text.lstrip("@"), handles)
    return text[1:] if escapes else text


class Found(NamedTuple):
    """The value that a reference leads to, with the innermost entity that holds or is the value, and the path in it."""

    value: Value
    holder: Node
    path: Path = ()

    def step(self, segment: Segment) -> "Found | None":
        """Return the part of this value at a path segment, or None if there is no such part."""
        value = entry(self.value, segment)
        if value is ABSENT:
            return None
        if type(value) is Node:
            return Found(value, value)
        return Found(value, self.holder, (*self.path, segment))

    def as_declared(self, visibility: Visibility) -> Value:
        """Return the value with each plain model in it cut down to the class that is declared at its position."""
        declared = Declared.of(self.holder, visibility)
        for segment in self.path:
            declared = declared.part(segment) or Declared.of(entry(declared.stored, segment), visibility)
        return declared.shown()


class HiddenField(NotFound):
    """Raised when a reference leads to a field that its entity's JSON leaves out, or into such a field."""


def follow(reference: Reference, start: Node, root: Node, visibility: Visibility, seen: Node | None = None) -> Found:
    """Return the value at a reference's path from `start`, an entity in the tree of `root`. Raise `NotFound` if none.

    `seen` is the version of `start` that the writer of the reference was shown. An index means the position in that
    version, so it names the same item after the list has changed. Other users' entities are not counted.
    """
    start, root = visibility.pruned(start), visibility.pruned(root)
    seen = seen and visibility.pruned(seen)
    hidden = HiddenEntities(visibility)
    # The path is walked in both versions at once. `shown` becomes None where the two no longer correspond.
    current = Found(start, start)
    shown = Found(seen, seen) if seen else None
    for count, segment in enumerate(reference.path):
        walked = python_path(f"@{reference.start}", reference.path[:count])
        follows_shown = shown is not None and (shown is current or tag_of(shown.value) in COLLECTIONS)
        if hidden.left_out_after(current.holder, (*current.path, segment)):
            raise HiddenField(f"{python_path(walked, [segment])} is a hidden field, which a reference cannot read")
        if shown:
            shown = shown.step(_from_start(shown.value, segment))
        if follows_shown and shown:
            if type(shown.value) is not Node:
                # A plain value has no lineage to follow, so the walk stays in `seen` until it reaches an entity.
                current = shown
                continue
            node = node_in(root, shown.value.lineage_id)
            if node is None:
                raise NotFound(
                    f"{python_path(walked, [segment])} is no longer there: it was removed since you last saw it"
                )
            current = Found(node, node)
        elif following := current.step(_from_start(current.value, segment)):
            current = following
            if shown and (type(shown.value) is not type(current.value) or shown.holder != current.holder):
                shown = None
        else:
            parts = _describe_parts(current, hidden)
            raise NotFound(f"{python_path(walked, [segment])} names nothing: {walked} {parts}")
    return current


def _from_start(value: Value, segment: Segment) -> Segment:
    """Turn a negative index into a collection into the position from its start. Return any other segment as it is."""
    if isinstance(segment, int) and segment < 0 and tag_of(value) in COLLECTIONS:
        position = segment + len(value[1])
        if as_index(position) is not None:
            return position
    return segment


def _describe_parts(found: Found, hidden: HiddenEntities) -> str:
    """Say which parts a value has, to end the error message for a path that names none of them."""
    value = found.value.data if type(found.value) is Node else found.value
    tag = tag_of(value)
    names = [str(segment) for segment, _ in entries(value)]
    if tag == "model":
        names = [name for name in names if not hidden.left_out_after(found.holder, (*found.path, name))]
    if tag in COLLECTIONS:
        return f"has {len(names)} items, counted from 0"
    if tag not in ("model", "dict"):
        return "is a single value"
    if not names:
        return "is empty"
    listed = ", ".join(names[:40])
    if len(names) > 40:
        listed += ", …"
    noun = "fields" if tag == "model" else "keys"
    return f"has the {noun} {listed}"
