"""Paths into a tree, written as JSON Pointers for programs and as Python for people."""

import json
import re
from collections.abc import Iterable

from wakeline.errors import Invalid

Segment = str | int
Path = tuple[Segment, ...]

_POINTER = re.compile(r"(?:/(?:[^~]++|~[01])*+)?")  # Possessive, or matching takes memory for each character.
_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")


def pointer(path: Iterable[Segment]) -> str:
    """`("stops", 2)` as `/stops/2`."""
    return "".join("/" + str(segment).replace("~", "~0").replace("/", "~1") for segment in path)


def parse_pointer(text: str) -> tuple[str, ...]:
    """The segments of a JSON Pointer."""
    if not _POINTER.fullmatch(text):
        raise Invalid(f"{text[:100]!r} is not a JSON Pointer: write it like /stops/0/city, with ~0 for ~ and ~1 for /")
    return tuple(part.replace("~1", "/").replace("~0", "~") for part in text.split("/")[1:])


def as_index(segment: Segment) -> int | None:
    """The position that a segment names, if it can name one."""
    return int(segment) if _INDEX.fullmatch(str(segment)) else None


def spelled(start: str, path: Iterable[Segment]) -> str:
    """`("stops", 2, "nights")` after `Trip` as `Trip.stops[2].nights`."""
    steps = (f".{s}" if isinstance(s, str) and s.isidentifier() else f"[{json.dumps(s)}]" for s in path)
    return start + "".join(steps)
