"""The scalars that only the fields of an app's classes use.

Most accept any string here and leave the checking to Pydantic, so that a mistake is reported in the mutation's payload.
"""

import re
from decimal import Decimal
from typing import Any, NewType

import strawberry

from wakeline.errors import Invalid
from wakeline.schema.scalars import text_scalar

Base64 = NewType("Base64", str)
BigInt = NewType("BigInt", int)
Duration = NewType("Duration", str)
Time = NewType("Time", str)
Uuid = NewType("Uuid", str)


def _digits(value: int) -> str:
    return format(Decimal(value), "f")  # `str` refuses more than 4,300 digits.


def _parse_big_int(value: Any) -> int:
    if type(value) is int or (isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,4000}", value)):
        return int(value)
    raise Invalid('A BigInt is a string of up to 4,000 digits, like "9007199254740993"')


FIELD_SCALARS: dict[object, Any] = {
    Base64: text_scalar("Base64", "Bytes in base64."),
    BigInt: strawberry.scalar(
        name="BigInt", description="An integer of any size, as a string.", serialize=_digits, parse_value=_parse_big_int
    ),
    Duration: text_scalar("Duration", 'A length of time in ISO 8601, like "P1DT2H".'),
    Time: text_scalar("Time", 'A time of day, like "09:30:00".'),
    Uuid: text_scalar("UUID", "A UUID with its hyphens."),
}
