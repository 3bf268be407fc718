"""Errors about one value inside an entity, with the path that leads to the value."""

import json
import re
from collections.abc import Container, Iterable, Mapping
from functools import reduce
from typing import Any

from pydantic import BaseModel, SecretStr, ValidationError
from pydantic_core import ErrorDetails

from wakeline.entities.classes.annotations import alternatives
from wakeline.entities.classes.secret_fields import holds_secrets, options_within
from wakeline.entities.conversion.values import holds_entity
from wakeline.entities.values.paths import Segment, python_path, quoted
from wakeline.entities.values.scalars import MASK
from wakeline.errors import Invalid, LimitExceeded
from wakeline.limits import limits

_PLAIN_WORDS = {"int": "an integer", "float": "a number", "string": "a string", "bool": "true or false"}


class FieldError(Exception):
    """An error about one value inside a larger value, which `within` turns into an `Invalid` for the caller.

    Each container adds its segment to the path as the error passes through it, so valid data pays nothing for paths.
    """

    def __init__(self, reason: str, path: Iterable[Segment] = (), kind: type[Invalid] = Invalid) -> None:
        self.reason = reason
        self.path = list(path)
        self.kind = kind

    def at(self, segment: Segment) -> "FieldError":
        """Put a field name, key or position in front of this error's path, and return the error."""
        self.path.insert(0, segment)
        return self

    def within(self, start: str) -> Invalid:
        """Return the public error to raise. Its message spells the path from `start`, a class or parameter name."""
        return self.kind(f"{python_path(start, self.path[:40])}: {self.reason}", self.path)


def too_deep() -> FieldError:
    """Return the field error for a value that is nested deeper than `--max-nesting` allows."""
    return FieldError(
        f"nested more than {limits().max_nesting} deep (--max-nesting), or holds itself. Flatten it", kind=LimitExceeded
    )


def field_error_of(error: ValidationError, data: Any, annotation: Any = Any, hidden: Container[int] = ()) -> FieldError:
    """Convert Pydantic's error about `data` to a field error for the first invalid value, naming up to four more.

    `annotation` is the type that the data was validated as. No value that it declares as a secret is quoted.
    Positions in a list do not count the items whose `id` is in `hidden`.
    """
    faults: dict[tuple[Segment, ...], list[str]] = {}
    for detail in error.errors(include_url=False)[:50]:
        path = _error_path(detail, data, hidden)
        reasons = faults.setdefault(path, [])
        reason = _reason(detail, secret=holds_secrets(*reduce(options_within, path, alternatives(annotation))))
        if reason not in reasons:
            reasons.append(reason)
    (path, reasons), *others = faults.items()
    more = "".join(f"; {python_path('', where).lstrip('.')}: {why[0]}" for where, why in others[:4])
    return FieldError(", or ".join(reasons[:3]) + more, path)


def _error_path(detail: ErrorDetails, data: Any, hidden: Container[int]) -> tuple[Segment, ...]:
    """Return the path in `data` of a Pydantic error, without the labels that Pydantic adds for union members."""
    path: list[Segment] = []
    for position, segment in enumerate(detail["loc"], 1):
        if _has_segment(data, segment):
            if isinstance(data, list) and isinstance(segment, int):
                path.append(sum(id(item) not in hidden for item in data[:segment]) if hidden else segment)
            else:
                path.append(segment)
            data = data[segment]
        elif detail["type"].startswith("missing") and position == len(detail["loc"]):
            path.append(segment)
    return tuple(path)


def _has_segment(data: Any, segment: Segment) -> bool:
    if isinstance(data, list | tuple):
        return isinstance(segment, int) and segment < len(data)
    return isinstance(data, Mapping) and segment in data


def _reason(detail: ErrorDetails, *, secret: bool) -> str:
    """Reword one Pydantic error to follow a field's path, as in `expected an integer, got "two"`."""
    kind = detail["type"]
    message = detail["msg"]
    if kind.startswith("missing"):
        return "is required"
    if kind in ("value_error", "assertion_error"):
        given = detail["input"]
        if isinstance(given, SecretStr):
            given = given.get_secret_value()
        if secret and isinstance(given, str) and given:  # A validator's own message may quote the value.
            message = re.sub(rf"(?<!\w){re.escape(given)}(?!\w)", MASK, message)
        return re.sub(r"^(Value error|Assertion failed), ", "", message)
    subject, _, fault = kind.partition("_")
    if subject in _PLAIN_WORDS and fault in ("type", "parsing", "from_float"):
        message = f"expected {_PLAIN_WORDS[subject]}"
    elif kind == "model_type":
        message = f"expected an object with the fields of {detail['ctx']['class_name']}"
    elif kind in ("too_long", "too_short") and holds_entity(detail["input"]):
        message = message.partition(" after validation")[0]  # The count may include other users' children.
    message = re.sub(r"^Input should be ", "expected ", message)
    if not message[:2].isupper():  # An acronym such as "URL" keeps its capitals.
        message = message[0].lower() + message[1:]
    if secret:
        return message
    return f"{message}, got {short_repr(detail['input'])}"


def short_repr(value: Any) -> str:
    """Describe a value briefly for an error message. A container's contents are left out, as they may be secret."""
    if isinstance(value, str):
        text = quoted(value[:61])
        return text if len(text) <= 62 else text[:58] + '..."'
    if value is None or isinstance(value, bool | float) or (isinstance(value, int) and abs(value) < 10**40):
        return json.dumps(value)
    if isinstance(value, Mapping):
        return "an object"
    if isinstance(value, BaseModel):
        return f"a {type(value).__name__} object"
    return f"a {type(value).__name__}"
