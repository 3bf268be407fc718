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
from wakeline.schema.held import Held
from wakeline.schema.lineages import Version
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
class Spot:
    """A place in an argument. Its paths in the input and in the data differ, and errors arrive with the second."""

    in_input: tuple[str, ...]
    in_data: tuple[str, ...]
    seen: dict[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)

    def step(self, in_data: Segment | None, *in_input: Segment) -> "Spot":
        """A place inside this one."""
        data = self.in_data if in_data is None else (*self.in_data, str(in_data))
        self.seen[data] = (*self.in_input, *map(str, in_input))
        return Spot(self.seen[data], data, self.seen)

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


class Shape:
    """One kind of value. Null never reaches `show` or `read`."""

    output: Any
    holds_models = False

    def input(self, updating: bool) -> Any:
        """Its type in the input of a create or an update."""
        return self.output

    def show(self, value: Value, version: Version) -> Any:
        """A stored value inside a version, as a resolver returns it."""
        return render(value, version.reader.catalog)

    def read(self, given: Any, spot: Spot) -> Any:
        """What a client gave, as JSON with a `Given` for each model."""
        return given


@dataclass(eq=False)
class Leaf(Shape):
    """A scalar or an enum."""

    name: str
    output: Any
    operators: tuple[str, ...] = ()
    outward: Callable[[Any], Any] | None = None
    """From the Python value. Without it, the value is shown as JSON."""
    inward: Callable[[Any], Any] | None = None

    def show(self, value: Value, version: Version) -> Any:
        if self.outward:
            return self.outward(Decoder(version.reader.catalog).value(value))
        return super().show(value, version)

    def read(self, given: Any, spot: Spot) -> Any:
        return self.inward(given) if self.inward else given


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise Invalid(f"A GraphQL Float cannot be {value}. Read this value from _version {{ data }}")
    return value


def _moment(value: datetime | str) -> datetime:
    return datetime.fromisoformat(value) if isinstance(value, str) else value


ANYTHING = Leaf("JSON", JSON)
BIG_INT = Leaf("BigInt", scalars.BigInt, COMPARISONS, int)
OPAQUE_TEXT = Leaf("Text", str, EQUALITY)
"""A URL, a path or the like, which is stored as text but does not compare as text."""
_SECRET = Leaf("Secret", str)
LEAVES: dict[type, Leaf] = {
    bool: Leaf("Boolean", bool, EQUALITY),
    int: Leaf("SafeInt", SafeInt, COMPARISONS, int),
    float: Leaf("Float", float, COMPARISONS, _finite, float),
    str: Leaf("String", str, (*COMPARISONS, "contains")),
    Decimal: Leaf("Decimal", scalars.DecimalText, COMPARISONS),
    datetime: Leaf("DateTime", datetime, COMPARISONS, _moment, to_jsonable_python),
    date: Leaf("Date", scalars.Date, COMPARISONS),
    time: Leaf("Time", scalars.Time, EQUALITY),
    timedelta: Leaf("Duration", scalars.Duration, COMPARISONS),
    UUID: Leaf("UUID", scalars.Uuid, EQUALITY),
    bytes: Leaf("Base64", scalars.Base64),
    SecretStr: _SECRET,
    SecretBytes: _SECRET,
}
LINEAGE_ID = Leaf("ID", ID, EQUALITY)


class Nullable(Shape):
    """Another shape, or None."""

    def __init__(self, inner: Shape) -> None:
        self.inner, self.output, self.holds_models = inner, optional(inner.output), inner.holds_models

    def input(self, updating: bool) -> Any:
        return optional(self.inner.input(updating))

    def show(self, value: Value, version: Version) -> Any:
        return show(self.inner, value, version)

    def read(self, given: Any, spot: Spot) -> Any:
        return read(self.inner, given, spot)


def show(shape: Shape, value: Value, version: Version) -> Any:
    """A stored value or None, as a resolver returns it."""
    return None if value is None else shape.show(value, version)


def read(shape: Shape, given: Any, spot: Spot) -> Any:
    """What a client gave or null, as JSON."""
    return None if given is None else shape.read(given, spot)


class Rooted(Shape):
    """A root model, which looks like what it wraps."""

    def __init__(self, inner: Shape) -> None:
        self.inner, self.output, self.holds_models = inner, inner.output, inner.holds_models

    def input(self, updating: bool) -> Any:
        return self.inner.input(updating)

    def show(self, value: Value, version: Version) -> Any:
        return show(self.inner, fields_of(value)["root"], version)

    def read(self, given: Any, spot: Spot) -> Any:
        return self.inner.read(given, spot)


class Items(Shape):
    """A list, a set, or a tuple whose items are of one type."""

    def __init__(self, item: Shape) -> None:
        self.item, self.output, self.holds_models = item, list_of(item.output), item.holds_models

    def input(self, updating: bool) -> Any:
        return list_of(self.item.input(updating))

    def show(self, value: Value, version: Version) -> Any:
        return [show(self.item, item, version) for _, item in entries(value)]

    def read(self, given: Any, spot: Spot) -> Any:
        return [read(self.item, item, spot.step(at, at)) for at, item in enumerate(given)]


class Link(Shape):
    """A `Ref`: an id on the way in, and on the way out the entity as it is now."""

    def __init__(self, output: Any, targets: tuple[type, ...]) -> None:
        self.output, self._targets = optional(output), targets

    def input(self, updating: bool) -> Any:
        return ID

    async def show(self, value: Value, version: Version) -> Held | None:
        standing = await version.reader.lineage_statuses.load((version.branch_id, render(value), None))
        if standing is None or standing.node is None:
            return None
        held = Held.entity(Version.at_head(version.reader, version.branch_id, standing.node))
        return held if held.cls and issubclass(held.cls, self._targets) else None


@dataclass(frozen=True)
class Parts:
    """The values of an object that stands for a tuple or for an entry of a dict."""

    values: Sequence[Value]
    version: Version


@dataclass(eq=False)
class Positions(Shape):
    """A tuple whose items differ in type, as an object with a field for each."""

    output: Any
    input_type: Callable[[bool], Any]
    items: Mapping[str, Shape]

    def __post_init__(self) -> None:
        self.holds_models = any(item.holds_models for item in self.items.values())

    def input(self, updating: bool) -> Any:
        return self.input_type(updating)

    def show(self, value: Value, version: Version) -> Any:
        return Parts(value[1], version)

    def read(self, given: Any, spot: Spot) -> Any:
        return [read(item, given.get(name), spot.step(at, name)) for at, (name, item) in enumerate(self.items.items())]


class Entries(Shape):
    """A dict of models, as a list of keys with their values."""

    holds_models = True

    def __init__(self, entry: Positions) -> None:
        self._entry, self.output = entry, list_of(entry.output)

    def input(self, updating: bool) -> Any:
        return list_of(self._entry.input(updating))

    def show(self, value: Value, version: Version) -> Any:
        return [Parts(pair, version) for pair in entries(value)]

    def read(self, given: Any, spot: Spot) -> Any:
        data = {}
        for at, entry in enumerate(given):
            if (key := entry["key"]) in data:
                raise Invalid(f"Two entries have the key {short_repr(key)}. Keep one", [*spot.in_input, at, "key"])
            data[key] = read(self._entry.items["value"], entry.get("value"), spot.step(key, at, "value"))
        return data
