"""The stored record of a write that came with an idempotency key, and the form in which requests are compared."""

import json
from dataclasses import dataclass
from typing import Any

from wakeline.records.record import Record
from wakeline.records.text import well_formed


@dataclass(frozen=True, slots=True, kw_only=True)
class Receipt(Record):
    """A record that an idempotency key was used for a write of entities. Its id is derived from the key."""

    digest: str
    """A salted hash of the request. A purge empties it, and the key then matches no request."""
    commit_id: str | None
    """The commit that the request made, or None if it changed nothing."""
    root_ids: list[str]
    """The roots that the request was about."""


def canonical_json(arguments: Any) -> bytes:
    """Return a request's arguments in a form that depends neither on the order of keys nor on 1 being spelled 1.0."""
    plain = _with_whole_numbers(well_formed(arguments))
    return json.dumps(plain, sort_keys=True, default=str).encode()  # Typed input can hold a datetime.


def _with_whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value
