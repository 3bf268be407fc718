"""Paths into a tree, written as JSON Pointers for programs and as Python for people."""

import json
import re
from collections.abc import Iterable

from jsonpointer import JsonPointer, JsonPointerException

from wakeline.errors import Invalid

Segment = str | int
Path = tuple[Segment, ...]

_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")


def pointer(path: Iterable[Segment]) -> str:
    """Write a path as a JSON Pointer: `("stops", 2)` becomes `/stops/2`."""
    # `JsonPointer.from_parts` takes four times as long.
    return "".join("/" + str(segment).replace("~", "~0").replace("/", "~1") for segment in path)


def parse_pointer(text: str) -> tuple[str, ...]:
    """Split a JSON Pointer into its unescaped segments. Raise `Invalid` if the text is not a pointer."""
    try:
        return tuple(JsonPointer(text).parts)
    except JsonPointerException:
        raise Invalid(
            f"{text[:100]!r} is not a JSON Pointer: write it like /stops/0/city, with ~0 for ~ and ~1 for /"
        ) from None


def as_index(segment: Segment) -> int | None:
    """Return a path segment as a list index, or None unless it is up to 18 digits with no leading zero."""
    return int(segment) if _INDEX.fullmatch(str(segment)) else None


def quoted(value: str | int) -> str:
    """Write a user's text as JSON for a message. Only invisible characters are escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in text)


def python_path(start: str, path: Iterable[Segment]) -> str:
    """Write a path as Python for a message: `"Trip"` and `("stops", 2, "nights")` become `Trip.stops[2].nights`."""
    text = start
    for segment in path:
        if isinstance(segment, str) and segment.isidentifier():
            text += f".{segment}"
        else:
            text += f"[{quoted(segment)}]"
    return text
