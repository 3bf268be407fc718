"""Text and JSON from outside, made fit for a log."""

import json
import math
from typing import Any

from wakeline.entities.values.paths import spelled
from wakeline.errors import Invalid, LimitExceeded
from wakeline.limits import limits, require_within

_MOST_BITS = 14_000
"""Of an integer. The JSON parser reads none of more than 4,300 digits."""


def require_size(what: str, size: int, *field: str) -> None:
    """Raise `LimitExceeded` if a message or result is larger than one may be."""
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
    """JSON that any parser reads back: no lone surrogates, no NaN, no endless nesting. Raises `LimitExceeded`."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if not isinstance(value, dict | list | tuple):
        return value
    if depth > 2 * limits().max_nesting:
        raise LimitExceeded(f"This JSON is nested more than {depth - 1} deep (twice --max-nesting). Flatten it")
    if isinstance(value, dict):
        return {well_formed(key): well_formed(item, depth + 1) for key, item in value.items()}
    return [well_formed(item, depth + 1) for item in value]


def cut_for_model(text: str) -> str:
    """As much of a text as a model is shown."""
    data = text.encode(errors="replace")
    if len(data) <= (most := limits().max_model_bytes):
        return text
    note = f"\n[Cut: the whole takes {len(data):,} bytes.]"
    return data[: most - len(note)].decode(errors="ignore") + note


def plain_json(value: Any, what: str) -> Any:
    """A copy of a value that comes back from JSON as it is. Raises `Invalid` for any other."""

    def copied(item: Any, path: tuple[str | int, ...]) -> Any:
        if len(path) > limits().max_nesting:
            raise LimitExceeded(f"{what} is nested more than {len(path) - 1} deep (--max-nesting). Flatten it")
        if isinstance(item, dict) and all(isinstance(key, str) and well_formed(key) == key for key in item):
            return {key: copied(each, (*path, key)) for key, each in item.items()}
        if isinstance(item, list | tuple):
            return [copied(each, (*path, at)) for at, each in enumerate(item)]
        is_too_long = isinstance(item, int) and item.bit_length() > _MOST_BITS
        if isinstance(item, str | int | float | None) and well_formed(item) == item and not is_too_long:
            return item
        kind = "a dict whose keys are not all text" if isinstance(item, dict) else f"this {type(item).__name__}"
        raise Invalid(f"{spelled(what, path)} is stored as JSON, which cannot hold {kind}. Convert it first")

    return copied(value, ())


def plain_copy(value: Any) -> Any:
    """A value whose plain lists, dicts and sets are copies, at any depth. Any other object in it is shared."""
    if type(value) is dict:
        return {key: plain_copy(item) for key, item in value.items()}
    return type(value)(map(plain_copy, value)) if type(value) in (list, set) else value


def compact(data: Any) -> str:
    """JSON in few tokens."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"))
