"""The lossless encoding of scalars, which are values that contain no other values.

`None`, strings and 64-bit integers are encoded as themselves. Any other scalar becomes `[tag, payload]`, so `==` on
encoded values tells 1, 1.0 and True apart, and finds NaN equal to itself. The tags are part of the stored format.
"""

import base64
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from wakeline.entities.values.entity import Ref
from wakeline.entities.values.node import CONTAINERS, Children, Value, fields_of, tag_of

MASK = "**********"
SECRETS = frozenset({"secret", "secret_bytes"})


@dataclass(frozen=True, slots=True)
class Scalar:
    """The functions that encode the values of one scalar class, decode them, and show them as JSON."""

    tag: str
    cls: type
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]
    show: Callable[[Any], Any] = to_jsonable_python


def _base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


def _show_float(value: float) -> float | str:
    """Return a float for JSON, which has no numbers for NaN and the infinities, so those become strings."""
    if math.isfinite(value):
        return value
    if math.isnan(value):
        return "NaN"
    return "Infinity" if value > 0 else "-Infinity"


def _show_int(value: int) -> int | str:
    # Python refuses to print more than 4,300 digits, and so do the JSON libraries.
    if value.bit_length() < 14_000:
        return value
    return format(Decimal(value), "f")


def _encode_clock(value: datetime | time) -> str | list[Any]:
    """Encode a datetime or time as ISO text, adding the zone's name and the fold where ISO text would lose them."""
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    if zone or value.fold:
        return [value.isoformat(), zone, value.fold]
    return value.isoformat()


def _clock_decoder(cls: type[datetime] | type[time]) -> Callable[[Any], Any]:
    """Return the function that reverses `_encode_clock` for `datetime` or for `time`."""

    def decode(encoded: Any) -> Any:
        if isinstance(encoded, str):
            return cls.fromisoformat(encoded)
        text, zone, fold = encoded
        value = cls.fromisoformat(text)
        if zone:
            value = value.replace(tzinfo=ZoneInfo(zone))
        return value.replace(fold=fold)

    return decode


_SCALARS = [
    Scalar("bool", bool, int, bool, bool),
    Scalar("int", int, hex, lambda text: int(text, 16), _show_int),
    Scalar("float", float, float.__repr__, float, _show_float),
    Scalar("decimal", Decimal, str, Decimal, str),
    Scalar("bytes", bytes, _base64, base64.b64decode, _base64),
    Scalar("datetime", datetime, _encode_clock, _clock_decoder(datetime)),
    Scalar("date", date, date.isoformat, date.fromisoformat),
    Scalar("time", time, _encode_clock, _clock_decoder(time)),
    Scalar("timedelta", timedelta, lambda v: [v.days, v.seconds, v.microseconds], lambda parts: timedelta(*parts)),
    Scalar("uuid", UUID, str, UUID, str),
    Scalar("ref", Ref, lambda ref: ref.lineage_id, Ref, lambda ref: ref.lineage_id),
    Scalar("secret", SecretStr, SecretStr.get_secret_value, SecretStr, lambda _: MASK),
    Scalar(
        "secret_bytes",
        SecretBytes,
        lambda secret: _base64(secret.get_secret_value()),
        lambda text: SecretBytes(base64.b64decode(text)),
        lambda _: MASK,
    ),
]
BY_CLASS = {scalar.cls: scalar for scalar in _SCALARS}
BY_TAG = {scalar.tag: scalar for scalar in _SCALARS}


def scalar_of(cls: type) -> Scalar | None:
    """Return the scalar encoding of a class or of its nearest base class. Return None if neither has an encoding."""
    for base in cls.__mro__:
        if base in BY_CLASS:
            return BY_CLASS[base]
    return None


def secrets_in(value: Value) -> Iterator[Value]:
    """Yield the encoded secrets in an encoded value, but no empty one, and none of its child entities."""
    tag = tag_of(value)
    if tag in SECRETS and value[1]:
        yield value
    elif tag in CONTAINERS:
        groups = [fields_of(value).values()] if tag == "model" else value[1:]
        for items in groups:
            if type(items) is not Children:
                for item in items:
                    if type(item) is list:
                        yield from secrets_in(item)
