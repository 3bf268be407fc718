"""The `where` and `orderBy` inputs of lists. Only what a client can read as it is stored can be searched by."""

from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

from wakeline.entities.classes.catalog import is_named
from wakeline.registry.read.pages import Order
from wakeline.schema.generated.converters import (
    LINEAGE_ID,
    OPAQUE_TEXT,
    Items,
    Leaf,
    Link,
    Nullable,
    Shape,
    Spot,
    list_of,
    optional,
    read,
)
from wakeline.schema.generated.model_converters import Choice, Model
from wakeline.schema.generated.type_builder import Definitions, add, plain_field
from wakeline.schema.names import field_name

_OPERATORS = {
    "eq": "Equal to this. Null finds those that have no value.",
    "one_of": "Equal to one of these.",
    "gt": "Greater than this.",
    "gte": "At least this.",
    "lt": "Less than this.",
    "lte": "At most this.",
    "contains": "Has this in it.",
}
_DIRECTIONS = {"ASC": "Null first, then from least to greatest.", "DESC": "The reverse of ASC."}
Searched = Model | Choice


def _bare(shape: Shape) -> Shape:
    shape = shape.inner if isinstance(shape, Nullable) else shape
    return LINEAGE_ID if isinstance(shape, Link) else shape


def _models(shape: Searched) -> list[Model]:
    return [shape] if isinstance(shape, Model) else list(shape.models.values())


def _parts(shape: Searched) -> Iterator[tuple[str, Leaf | Items | Searched]]:
    """The fields that every one of its classes has with one type, and shows as they are stored."""
    first, *_ = models = _models(shape)
    for name, declared in first.shapes.items():
        if any(m.shown.get(name) != declared.output or m.members[name].dumped_as is not None for m in models):
            continue
        match _bare(declared):
            case Leaf() as leaf if leaf.operators:
                yield name, leaf
            case Items() as items if isinstance(item := _bare(items.item), Leaf) and item.operators:
                yield name, items
            case Model() | Choice() as inner if all(is_named(m.cls) and not m.is_entity for m in _models(inner)):
                yield name, inner


def _operand(shape: Leaf | Items) -> tuple[Leaf, tuple[str, ...]]:
    leaf = shape if isinstance(shape, Leaf) else _bare(shape.item)
    assert isinstance(leaf, Leaf)
    return leaf, leaf.operators if leaf is shape else ("contains",)


class Searching:
    """The filter and order types of one schema."""

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._direction = definitions.enum(definitions.claim("SortDirection"), "Which way to sort.", _DIRECTIONS)
        self._made: dict[tuple[Shape, str], Any] = {}

    def filter_type(self, shape: Searched) -> Any:
        """The input type of conditions on a model."""
        if (key := (shape, "Filter")) not in self._made:
            name = _own_name(shape)
            made = self._made[key] = self._definitions.input(f"{name}Filter", f"Conditions on {name}. All must hold.")
            for field, part in _parts(shape):
                kind = self._operators(part) if isinstance(part, Leaf | Items) else self.filter_type(part)
                add(made, field_name(field), plain_field(field, optional(kind), f"Conditions on {field_name(field)}."))
        return self._made[key]

    def _operators(self, shape: Leaf | Items) -> Any:
        leaf, operators = _operand(shape)
        if (key := (leaf, "Filter" if leaf is shape else "ListFilter")) not in self._made:
            made = self._made[key] = self._definitions.input(
                leaf.name + key[1], "Conditions on a value. All must hold."
            )
            for op in operators:
                kind = list_of(leaf.output) if op == "one_of" else leaf.output
                add(made, field_name(op), plain_field(op, optional(kind), _OPERATORS[op]))
        return self._made[key]

    def order_type(self, shape: Searched) -> Any:
        """The input type that names one of a model's values to sort by."""
        if (key := (shape, "Order")) not in self._made:
            name = _own_name(shape)
            made = self._definitions.input(f"{name}Order", f"One value of {name} to sort by.", one_of=True)
            self._made[key] = made
            for field, part in _parts(shape):
                if not isinstance(part, Items) and part not in (LINEAGE_ID, OPAQUE_TEXT):
                    kind = self._direction if isinstance(part, Leaf) else self.order_type(part)
                    add(made, field_name(field), plain_field(field, optional(kind), f"By {field_name(field)}."))
        return self._made[key]


def _own_name(shape: Searched) -> str:
    base, *others = _models(shape)
    return base.name if all(base.cls in other.cls.__mro__ for other in others) else shape.name


def conditions(shape: Searched, given: Mapping[str, Any] | None, within: str = "") -> dict[str, Any]:
    """A `where` argument as a filter of the registry. Apart from `eq`, a condition that is null is left out."""
    found: dict[str, Any] = {}
    for name, part in _parts(shape) if given else ():
        wanted = (given or {}).get(field_name(name)) or {}
        if not isinstance(part, Leaf | Items):
            found |= conditions(part, wanted, f"{within}{name}.")
            continue
        leaf, operators = _operand(part)
        for op in operators:
            if (key := field_name(op)) in wanted and (op == "eq" or wanted[key] is not None):
                operand = read(Items(leaf) if op == "one_of" else leaf, wanted[key], Spot((), ()))
                found.setdefault(within + name, {})[op] = operand
    return found


def order(shape: Searched, given: Mapping[str, Any] | None, within: tuple[str, ...] = ()) -> Order | None:
    """An `orderBy` argument as an order of the registry."""
    for name, part in _parts(shape) if given else ():
        wanted = (given or {}).get(field_name(name))
        if isinstance(wanted, Enum):
            return Order((*within, name), descending=bool(wanted.value))
        if wanted and isinstance(part, Model | Choice):
            return order(part, wanted, (*within, name))
    return None
