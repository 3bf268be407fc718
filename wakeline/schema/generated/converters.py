"""Converters for each kind of value: its GraphQL types, stored form to output, and input to JSON."""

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
from wakeline.entities.codec.declared import shown_fields
from wakeline.entities.codec.field_errors import short_repr
from wakeline.entities.codec.render import render, render_plain
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import Value
from wakeline.entities.values.paths import Segment
from wakeline.errors import Invalid
from wakeline.schema.generated import scalars
from wakeline.schema.lineages import StoredModel, Version
from wakeline.schema.names import field_name
from wakeline.schema.scalars import JSON, Date, DecimalText, SafeInt

EQUALITY = "eq", "one_of"
COMPARISONS = *EQUALITY, "gt", "gte", "lt", "lte"


def list_of(kind: Any) -> Any:
    """Return the annotation for a list of `kind`."""
    return GenericAlias(list, (kind,))


def optional(kind: Any) -> Any:
    """Return the annotation for `kind` or null."""
    return Optional[kind]  # noqa: UP045


@dataclass(frozen=True)
class InputPath:
    """A location in a mutation's argument, as a path into the GraphQL input and as a path into the entity's data.

    The two differ in field names, dict entries and `@oneOf` wrappers. A validation error has the data's path, and the
    client needs the input's path.
    """

    in_input: tuple[str, ...]
    in_data: tuple[str, ...]
    seen: dict[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)
    """The input path for each data path so far. All locations in one argument share this dict."""

    def step(self, in_data: Segment | None, *in_input: Segment) -> "InputPath":
        """Return a location inside this location. `in_data` is None for a level that only the input has."""
        data = self.in_data if in_data is None else (*self.in_data, str(in_data))
        self.seen[data] = (*self.in_input, *map(str, in_input))
        return InputPath(self.seen[data], data, self.seen)

    def input_path(self, data_path: Sequence[str]) -> list[str]:
        """Return the path in the input at which the value at `data_path` was given, or should have been given."""
        for length in range(len(data_path), 0, -1):
            prefix = tuple(data_path[:length])
            if prefix in self.seen:
                rest = list(data_path[length:])
                if rest and rest[0].isidentifier():
                    rest[0] = field_name(rest[0])
                return [*self.seen[prefix], *rest]
        # The client gave nothing along this path, which is the argument's name, a field, and any further segments.
        return [*data_path[:1], *map(field_name, data_path[1:2]), *data_path[2:]]


class Converter:
    """The GraphQL types of one kind of value, with the conversions in both directions.

    The methods never get null. For a value that may be null, call this module's functions of the same names.
    """

    output: Any
    """The value's type in answers."""
    holds_models = False
    may_be_hidden = False
    """Whether the value can be an entity with owners, which is null in a field for every other reader."""

    def input(self, updating: bool) -> Any:
        """Return the value's type in the input of a create mutation, or of an update mutation if `updating`."""
        return self.output

    def to_graphql(self, value: Value, version: Version) -> Any:
        """Convert a stored value inside `version` into the result of a resolver."""
        return render(value, version.reader.visibility)

    def from_graphql(self, given: Any, path: InputPath) -> Any:
        """Convert a client's input into JSON, with a `TypedInput` in place of each model."""
        return given


@dataclass(eq=False)
class ScalarConverter(Converter):
    """A converter for a scalar or an enum."""

    name: str
    output: Any
    operators: tuple[str, ...] = ()
    serialise: Callable[[Any], Any] | None = None
    """Converts the decoded Python value for output. Without this function, the value is shown as JSON."""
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


def _as_datetime(value: datetime | str) -> datetime:
    return datetime.fromisoformat(value) if isinstance(value, str) else value


ANY_JSON = ScalarConverter("JSON", JSON)
BIG_INT = ScalarConverter("BigInt", scalars.BigInt, COMPARISONS, int)
OPAQUE_TEXT = ScalarConverter("Text", str, EQUALITY)
"""The converter for a URL, a path or the like, which is stored as text but has no order as text."""
_SECRET = ScalarConverter("Secret", str)
SCALAR_CONVERTERS: dict[type, ScalarConverter] = {
    bool: ScalarConverter("Boolean", bool, EQUALITY),
    int: ScalarConverter("SafeInt", SafeInt, COMPARISONS, int),
    float: ScalarConverter("Float", float, COMPARISONS, _finite, float),
    str: ScalarConverter("String", str, (*COMPARISONS, "contains")),
    Decimal: ScalarConverter("Decimal", DecimalText, COMPARISONS),
    datetime: ScalarConverter("DateTime", datetime, COMPARISONS, _as_datetime, to_jsonable_python),
    date: ScalarConverter("Date", Date, COMPARISONS),
    time: ScalarConverter("Time", scalars.Time, EQUALITY),
    timedelta: ScalarConverter("Duration", scalars.Duration, COMPARISONS),
    UUID: ScalarConverter("UUID", scalars.Uuid, EQUALITY),
    bytes: ScalarConverter("Base64", scalars.Base64),
    SecretStr: _SECRET,
    SecretBytes: _SECRET,
}
LINEAGE_ID = ScalarConverter("ID", ID, EQUALITY)


class NullableConverter(Converter):
    """A converter that adds null to another converter's types."""

    def __init__(self, inner: Converter) -> None:
        self.inner = inner
        self.output = optional(inner.output)
        self.holds_models = inner.holds_models

    def input(self, updating: bool) -> Any:
        return optional(self.inner.input(updating))

    def to_graphql(self, value: Value, version: Version) -> Any:
        return to_graphql(self.inner, value, version)

    def from_graphql(self, given: Any, path: InputPath) -> Any:
        return from_graphql(self.inner, given, path)


def to_graphql(converter: Converter, value: Value, version: Version) -> Any:
    """Convert a stored value, which may be None, into the result of a resolver."""
    return None if value is None else converter.to_graphql(value, version)


def from_graphql(converter: Converter, given: Any, path: InputPath) -> Any:
    """Convert a client's input, which may be null, into JSON."""
    return None if given is None else converter.from_graphql(given, path)


class RootModelConverter(Converter):
    """A converter that shows a Pydantic `RootModel` as the value that it wraps."""

    def __init__(self, inner: Converter) -> None:
        self.inner = inner
        self.output = inner.output
        self.may_be_hidden = inner.may_be_hidden
        self.holds_models = inner.holds_models

    def input(self, updating: bool) -> Any:
        return self.inner.input(updating)

    def to_graphql(self, value: Value, version: Version) -> Any:
        fields = shown_fields(value, version.reader.catalog.named(value[1]), version.reader.visibility)
        return to_graphql(self.inner, fields["root"], version)

    def from_graphql(self, given: Any, path: InputPath) -> Any:
        return self.inner.from_graphql(given, path)


class ListConverter(Converter):
    """A converter for a list, a set, or a tuple whose items have one type."""

    def __init__(self, item: Converter) -> None:
        self.item = item
        self.output = list_of(item.output)
        self.holds_models = item.holds_models

    def input(self, updating: bool) -> Any:
        return list_of(self.item.input(updating))

    def to_graphql(self, value: Value, version: Version) -> Any:
        return [to_graphql(self.item, item, version) for _, item in entries(value)]

    def from_graphql(self, given: Any, path: InputPath) -> Any:
        return [from_graphql(self.item, item, path.step(at, at)) for at, item in enumerate(given)]


class RefConverter(Converter):
    """A converter for a `Ref`. The input is an id, and the output is the target entity as it is now."""

    def __init__(self, output: Any, targets: tuple[type, ...]) -> None:
        self.output = optional(output)
        self._targets = targets

    def input(self, updating: bool) -> Any:
        return ID

    async def to_graphql(self, value: Value, version: Version) -> StoredModel | None:
        status = await version.reader.lineage_statuses.load((version.branch_id, render_plain(value), None))
        if status is None or status.node is None:
            return None
        target = StoredModel.entity(Version.at_head(version.reader, version.branch_id, status.node))
        return target if target.cls and issubclass(target.cls, self._targets) else None


@dataclass(frozen=True)
class StoredTuple:
    """The stored items of a tuple, or the key and value of a dict entry, as the parent of a GraphQL object."""

    values: Sequence[Value]
    version: Version


@dataclass(eq=False)
class TupleConverter(Converter):
    """A converter that shows a tuple whose items differ in type as an object with a field for each item."""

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
    """A converter that shows a dict of models as a list of entries, each with a key and a value."""

    holds_models = True

    def __init__(self, entry: TupleConverter) -> None:
        self._entry = entry
        self.output = list_of(entry.output)

    def input(self, updating: bool) -> Any:
        return list_of(self._entry.input(updating))

    def to_graphql(self, value: Value, version: Version) -> Any:
        return [StoredTuple(pair, version) for pair in entries(value)]

    def from_graphql(self, given: Any, path: InputPath) -> Any:
        data = {}
        for at, entry in enumerate(given):
            key = entry["key"]
            if key in data:
                raise Invalid(f"Two entries have the key {short_repr(key)}. Keep one", [*path.in_input, at, "key"])
            data[key] = from_graphql(self._entry.items["value"], entry.get("value"), path.step(key, at, "value"))
        return data
