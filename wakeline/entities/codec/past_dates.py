"""Accepting a stored `FutureDate` or `FutureDatetime` that has passed, so that time alone cannot make data invalid."""

from collections.abc import Callable, Iterator
from typing import Any

from wakeline.entities.values.entity import Entity, identity_of
from wakeline.entities.values.node import canonical
from wakeline.entities.values.scalars import scalar_of

PAST_DATE_ERRORS = frozenset({"date_future", "datetime_future"})
"""The types of the errors that Pydantic reports for a date that should be in the future."""

AllowPastDate = Callable[[Any], bool]
"""A function that gets a date which should be in the future but has passed, and returns whether to accept it."""


def allow_any_date(_: Any) -> bool:
    """Accept every date that has passed. This suits data that is stored already, or was validated just before."""
    return True


def allow_dates_stored_in(entity: Entity) -> AllowPastDate:
    """Return a function that accepts only the dates in the version that an entity was loaded or cloned from."""
    dates: set[str] = set()

    def is_stored(value: Any) -> bool:
        identity = identity_of(entity)
        node = identity.node or identity.source
        if node and not dates:  # Collected on first use, since most validations meet no date that has passed.
            dates.update(_dates_in(node.data))
        scalar = scalar_of(type(value))
        return scalar is not None and canonical([scalar.tag, scalar.encode(value)]) in dates

    return is_stored


def _dates_in(value: Any) -> Iterator[str]:
    """Yield the canonical text of each date and datetime in an encoded value, leaving out child entities."""
    if isinstance(value, dict):
        for item in value.values():
            yield from _dates_in(item)
    elif isinstance(value, list):
        if len(value) == 2 and value[0] in ("date", "datetime"):
            yield canonical(value)
        for item in value:
            yield from _dates_in(item)


def without_future_rule(schema: Any) -> Any:
    """Return a copy of a Pydantic core schema in which no date or datetime has to be in the future."""
    if type(schema) is list:
        return [without_future_rule(item) for item in schema]
    if type(schema) is not dict:
        return schema
    if schema.get("type") in ("date", "datetime") and schema.get("now_op") == "future":
        return {key: item for key, item in schema.items() if key != "now_op"}
    # A default is the user's data, even if it looks like a schema.
    return {key: item if key == "default" else without_future_rule(item) for key, item in schema.items()}
