"""The schema's own scalars."""

from typing import Any, NewType

import strawberry

from wakeline.errors import Invalid

JSON = NewType("JSON", object)
SafeInt = NewType("SafeInt", int)


def _safe(value: Any) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int:
        raise Invalid("A SafeInt is a whole number")
    if abs(value) > 2**53:
        raise Invalid("This number is past 2^53, where JSON clients round. Declare the field Annotated[int, BigInt]")
    return value


def _same(value: Any) -> Any:
    return value


SCALARS: dict[object, Any] = {
    JSON: strawberry.scalar(name="JSON", description="Any JSON value.", serialize=_same, parse_value=_same),
    SafeInt: strawberry.scalar(
        name="SafeInt", description="A whole JSON number of up to 53 bits.", serialize=_safe, parse_value=_safe
    ),
}
