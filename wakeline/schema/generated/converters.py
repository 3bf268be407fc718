"""How each kind of value crosses GraphQL: its types, the way out from its stored form, and the way in to JSON."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import GenericAlias
from typing import Any, Optional
from uuid import UUID

from pydantic import SecretBytes, SecretStr
from pydantic_core import to_jsonable_python
from strawberry import ID

from wakeline.entities.codec.codec import Decoder
from wakeline.entities.codec.render import render
from wakeline.entities.codec.validation import short_repr
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import Value, fields_of
from wakeline.entities.values.paths import Segment
from wakeline.errors import Invalid
from wakeline.schema.generated import scalars
from wakeline.schema.lineages import StoredModel, Version
from wakeline.schema.names import field_name
from wakeline.schema.scalars import JSON, SafeInt

EQUALITY = "eq", "one_of"
COMPARISONS = *EQUALITY, "gt", "gte", "lt", "lte"


def list_of(kind: Any) -> Any:
    """The type of a list."""
    return GenericAlias(list, (kind,))


def optional(kind: Any) -> Any:
    """A type that also admits null."""
    return Optional[kind]  # noqa: UP045


@dataclass(frozen=True)
class InputPath:
    """A place in an argument. Its paths in the input and in the data differ, and errors arrive with the second."""

    in_input: tuple[str, ...]
    in_data: tuple[str, ...]
    seen: dict[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)

    def step(self, in_data: Segment | None, *in_input: Segment) -> "InputPath":
        """A place inside this one."""
        data = self.in_data if in_data is None else (*self.in_data, str(in_data))
        self.seen[data] = (*self.in_input, *map(str, in_input))
        return InputPath(self.seen[data], data, self.seen)

    def input_path(self, path: Sequence[str]) -> list[str]:
        """Where the value at a path of the data was given, or should have been."""
        length = next((at for at in range(len(path), 0, -1) if tuple(path[:at]) in self.seen), 0)
        if length == 0:
            return [*path[:1], *map(field_name, path[1:2]), *path[2:]]
        rest = path[length:]
        return [
            *self.seen[tuple(path[:length])],
            *(field_name(s) if s.isidentifier() else s for s in rest[:1]),
            *rest[1:],
        ]


class Converter:
    """One kind of value. Null never reaches `show` or `read`."""

    output: Any
    holds_models = False

    def input(self, updating: bool) -> Any:
        """Its type in the input of a create or an update."""
        return self.output

    def to_graphql(self, value: Value, version: Version) -> Any:
        """A stored value inside a version, as a resolver returns it."""
        return render(value, version.reader.catalog)

    def from_graphql(self, given: Any, path: InputPath) -> Any:
        """What a client gave, as JSON with a `Given` for each model."""
        return given


@dataclass(eq=False)
class ScalarConverter(Converter):
    """A scalar or an enum."""

    name: str
    output: Any
    operators: tuple[str, ...] = ()
    serialise: Callable[[Any], Any] | None = None
    """From the Python value. Without it, the value is shown as JSON."""
    parse: Callable[[Any], Any] | None = None

    def to_graphql(self, value: Value, version: Version) -> Any:
        if self.serialise:
            return self.serialise(Decoder(version.reader.catalog).value(value))
        return super().to_graphql(value, version)

    def from_graphql(self, given: Any, path: InputPath) -> Any:
        return self.parse(given) if self.parse else given


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise Invalid(f"A GraphQL Float cannot be {value}. Read this value from _version {{ data }}")
    return value


def _moment(value: datetime | str) -> datetime:
    return datetime.fromisoformat(value) if isinstance(value, str) else value


ANY_JSON = ScalarConverter("JSON", JSON)
BIG_INT = ScalarConverter("BigInt", scalars.BigInt, COMPARISONS, int)
OPAQUE_TEXT = ScalarConverter("Text", str, EQUALITY)
"""A URL, a path or the like, which is stored as text but does not compare as text."""
_SECRET = ScalarConverter("Secret", str)
SCALAR_CONVERTERS: dict[type, ScalarConverter] = {
    bool: ScalarConverter("Boolean", bool, EQUALITY),
    int: ScalarConverter("SafeInt", SafeInt, COMPARISONS, int),
    float: ScalarConverter("Float", float, COMPARISONS, _finite, float),
    str: ScalarConverter("String", str, (*COMPARISONS, "contains")),
    Decimal: ScalarConverter("Decimal", scalars.DecimalText, COMPARISONS),
    datetime: ScalarConverter("DateTime", datetime, COMPARISONS, _moment, to_jsonable_python),
    date: ScalarConverter("Date", scalars.Date, COMPARISONS),
    time: ScalarConverter("Time", scalars.Time, EQUALITY),
    timedelta: ScalarConverter("Duration", scalars.Duration, COMPARISONS),
    UUID: ScalarConverter("UUID", scalars.Uuid, EQUALITY),
    bytes: ScalarConverter("Base64", scalars.Base64),
    SecretStr: _SECRET,
    SecretBytes: _SECRET,
}
LINEAGE_ID = ScalarConverter("ID", ID, EQUALITY)


class NullableConverter(Converter):
    """Another shape, or None."""

    def __init__(self, inner: Converter) -> None:
        self.inner, self.output, self.holds_models = inner, optional(inner.output), inner.holds_models

    def input(self, updating: bool) -> Any:
        return optional(self.inner.input(updating))

    def to_graphql(self, value: Value, version: Version) -> Any:
        return to_graphql(self.inner, value, version)

    def from_graphql(self, given: Any, path: InputPath) -> Any:
        return from_graphql(self.inner, given, path)


def to_graphql(converter: Converter, value: Value, version: Version) -> Any:
    """A stored value or None, as a resolver returns it."""
    return None if value is None else converter.to_graphql(value, version)


def from_graphql(converter: Converter, given: Any, path: InputPath) -> Any:
    """What a client gave or null, as JSON."""
    return None if given is None else converter.from_graphql(given, path)


class RootModelConverter(Converter):
    """A root model, which looks like what it wraps."""

    def __init__(self, inner: Converter) -> None:
        self.inner, self.output, self.holds_models = inner, inner.output, inner.holds_models

    def input(self, updating: bool) -> Any:
        return self.inner.input(updating)

    def to_graphql(self, value: Value, version: Version) -> Any:
        return to_graphql(self.inner, fields_of(value)["root"], version)

    def from_graphql(self, given: Any, path: InputPath) -> Any:
        return self.inner.from_graphql(given, path)


class ListConverter(Converter):
    """A list, a set, or a tuple whose items are of one type."""

    def __init__(self, item: Converter) -> None:
        self.item, self.output, self.holds_models = item, list_of(item.output), item.holds_models

    def input(self, updating: bool) -> Any:
        return list_of(self.item.input(updating))

    def to_graphql(self, value: Value, version: Version) -> Any:
        return [to_graphql(self.item, item, version) for _, item in entries(value)]

    def from_graphql(self, given: Any, path: InputPath) -> Any:
        return [from_graphql(self.item, item, path.step(at, at)) for at, item in enumerate(given)]


class RefConverter(Converter):
    """A `Ref`: an id on the way in, and on the way out the entity as it is now."""

    def __init__(self, output: Any, targets: tuple[type, ...]) -> None:
        self.output, self._targets = optional(output), targets

    def input(self, updating: bool) -> Any:
        return ID

    async def to_graphql(self, value: Value, version: Version) -> StoredModel | None:
        status = await version.reader.lineage_statuses.load((version.branch_id, render(value), None))
        if status is None or status.node is None:
            return None
        held = StoredModel.entity(Version.at_head(version.reader, version.branch_id, status.node))
        return held if held.cls and issubclass(held.cls, self._targets) else None


@dataclass(frozen=True)
class StoredTuple:
    """The values of an object that stands for a tuple or for an entry of a dict."""

    values: Sequence[Value]
    version: Version


@dataclass(eq=False)
class TupleConverter(Converter):
    """A tuple whose items differ in type, as an object with a field for each."""

    output: Any
    input_type: Callable[[bool], Any]
    items: Mapping[str, Converter]

    def __post_init__(self) -> None:
        self.holds_models = any(item.holds_models for item in self.items.values())

    def input(self, updating: bool) -> Any:
        return self.input_type(updating)

    def to_graphql(self, value: Value, version: Version) -> Any:
        return StoredTuple(value[1], version)

    def from_graphql(self, given: Any, path: InputPath) -> Any:
        return [
            from_graphql(item, given.get(name), path.step(at, name))
            for at, (name, item) in enumerate(self.items.items())
        ]


class DictConverter(Converter):
    """A dict of models, as a list of keys with their values."""

    holds_models = True

    def __init__(self, entry: TupleConverter) -> None:
        self._entry, self.output = entry, list_of(entry.output)

    def input(self, updating: bool) -> Any:
        return list_of(self._entry.input(updating))

    def to_graphql(self, value: Value, version: Version) -> Any:
        return [StoredTuple(pair, version) for pair in entries(value)]

    def from_graphql(self, given: Any, path: InputPath) -> Any:
        data = {}
        for at, entry in enumerate(given):
            if (key := entry["key"]) in data:
                raise Invalid(f"Two entries have the key {short_repr(key)}. Keep one", [*path.in_input, at, "key"])
            data[key] = from_graphql(self._entry.items["value"], entry.get("value"), path.step(key, at, "value"))
        return data
