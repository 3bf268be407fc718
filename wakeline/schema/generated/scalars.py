"""The scalars that only the fields of an app's classes use.

Most accept any string here and leave the checking to Pydantic, so that a mistake is reported in the mutation's payload.
"""

import re
from decimal import Decimal
from typing import Any, NewType

import strawberry

from wakeline.errors import Invalid

Base64 = NewType("Base64", str)
BigInt = NewType("BigInt", int)
Date = NewType("Date", str)
DecimalText = NewType("DecimalText", str)
Duration = NewType("Duration", str)
Time = NewType("Time", str)
Uuid = NewType("Uuid", str)


def _digits(value: int) -> str:
    return format(Decimal(value), "f")  # `str` refuses more than 4,300 digits.


def _parse_big_int(value: Any) -> int:
    if type(value) is int or (isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,4000}", value)):
        return int(value)
    raise Invalid('A BigInt is a string of up to 4,000 digits, like "9007199254740993"')


def _text_scalar(name: str, description: str) -> Any:
    def parse(value: Any) -> str:
        if not isinstance(value, str):
            raise Invalid(f"Give a {name} as a string. {description}")
        return value

    return strawberry.scalar(name=name, description=description, serialize=str, parse_value=parse)


FIELD_SCALARS: dict[object, Any] = {
    Base64: _text_scalar("Base64", "Bytes in base64."),
    BigInt: strawberry.scalar(
        name="BigInt", description="An integer of any size, as a string.", serialize=_digits, parse_value=_parse_big_int
    ),
    Date: _text_scalar("Date", 'A day, like "2030-12-31".'),
    DecimalText: _text_scalar("Decimal", 'An exact number, like "19.90".'),
    Duration: _text_scalar("Duration", 'A length of time in ISO 8601, like "P1DT2H".'),
    Time: _text_scalar("Time", 'A time of day, like "09:30:00".'),
    Uuid: _text_scalar("UUID", "A UUID with its hyphens."),
}
