"""Checks and conversions that make text and JSON from outside fit to be stored in a thread's log."""

import json
import math
from typing import Any

from wakeline.entities.codec.render import render
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.values.node import Value
from wakeline.entities.values.paths import python_path
from wakeline.errors import Invalid, LimitExceeded
from wakeline.limits import limits, require_within

_MAX_INTEGER_BITS = 14_000
"""The most bits that a stored integer may have. The JSON parser reads no integer of more than 4,300 digits."""


def require_size(what: str, size: int, *field: str) -> None:
    """Raise `LimitExceeded` if a message or result of `size` bytes is over `--max-value-bytes`. `what` names it."""
    require_within("max_value_bytes", size, f"{what} takes {{}} bytes", "Send less at once", *field)


def require_text(text: str, field: str) -> None:
    """Raise `Invalid` unless a client's text can be stored and sent to a model."""
    if not isinstance(text, str):
        raise Invalid(f"The {field} must be text, not a {type(text).__name__}", [field])
    try:
        require_size(f"The {field}", len(text.encode()), field)
    except UnicodeEncodeError as error:
        raise Invalid(
            f"The {field} has half of a surrogate pair at {error.start}. Send valid Unicode", [field]
        ) from None


def well_formed(value: Any, depth: int = 0) -> Any:
    """Return JSON data in a form that any parser reads back. Raise `LimitExceeded` if it is nested too deeply.

    A lone surrogate becomes the replacement character, and NaN and the infinities become strings.
    """
    if isinstance(value, str):
        if value.isascii():
            return value
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, float) and not math.isfinite(value):
        if math.isnan(value):
            return "NaN"
        return "Infinity" if value > 0 else "-Infinity"
    if not isinstance(value, dict | list | tuple):
        return value
    if depth > 2 * limits().max_nesting:
        raise LimitExceeded(f"This JSON is nested more than {depth - 1} deep (twice --max-nesting). Flatten it")
    if isinstance(value, dict):
        return {well_formed(key): well_formed(item, depth + 1) for key, item in value.items()}
    return [well_formed(item, depth + 1) for item in value]


def is_well_formed(text: str) -> bool:
    """Return whether a text can be stored as it is, which is so unless it holds a surrogate."""
    return text.isascii() or well_formed(text) == text


def render_for_log(value: Value, visibility: Visibility) -> Any:
    """Return an encoded value as well-formed JSON. An entity may hold NaN or a lone surrogate, and a log may not."""
    return well_formed(render(value, visibility))


def cut_for_model(text: str) -> str:
    """Return a text well formed, and cut to the `--max-model-bytes` that a model is shown, with a note if it is cut."""
    return cut_to(text, limits().max_model_bytes)


def cut_to(text: str, size: int) -> str:
    """Return a text well formed, and cut to `size` bytes, with a note if it is cut."""
    text = str(well_formed(text))
    kept, note = cut_point(text, size)
    return text[:kept] + note


def cut_point(text: str, size: int) -> tuple[int | None, str]:
    """Return how many characters of a text fit in `size` bytes beside a note, and that note. None means all fit."""
    data = text.encode()
    if len(data) <= size:
        return None, ""
    note = f"\n[Cut: the whole takes {len(data):,} bytes.]"
    return len(data[: max(size - len(note), 0)].decode(errors="ignore")), note


def plain_json(value: Any, what: str) -> Any:
    """Return a copy of a value that JSON can hold, with tuples as lists. Raise `Invalid` for any other value.

    `what` is the value's name in the error message.
    """

    def copied(item: Any, path: tuple[str | int, ...]) -> Any:
        if len(path) > limits().max_nesting:
            raise LimitExceeded(f"{what} is nested more than {len(path) - 1} deep (--max-nesting). Flatten it")
        if isinstance(item, dict) and all(isinstance(key, str) and is_well_formed(key) for key in item):
            return {key: copied(part, (*path, key)) for key, part in item.items()}
        if isinstance(item, list | tuple):
            return [copied(part, (*path, at)) for at, part in enumerate(item)]
        is_too_long = isinstance(item, int) and item.bit_length() > _MAX_INTEGER_BITS
        if isinstance(item, str | int | float | None) and well_formed(item) == item and not is_too_long:
            return item
        kind = "a dict whose keys are not all text" if isinstance(item, dict) else f"this {type(item).__name__}"
        raise Invalid(f"{python_path(what, path)} is stored as JSON, which cannot hold {kind}. Convert it first")

    return copied(value, ())


def plain_copy(value: Any) -> Any:
    """Copy the plain lists, dicts and sets in a value, at any depth. Every other object is shared with the original."""
    if type(value) is dict:
        return {key: plain_copy(item) for key, item in value.items()}
    if type(value) in (list, set):
        return type(value)(map(plain_copy, value))
    return value


def compact(data: Any) -> str:
    """Return data as JSON text without spaces or ASCII escapes, which costs a model the fewest tokens."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"))
