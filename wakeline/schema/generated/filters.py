"""The `where` and `orderBy` inputs of lists. Only what a client can read as it is stored can be searched by."""

from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

from wakeline.entities.classes.catalog import is_named
from wakeline.registry.read.pages import Order
from wakeline.schema.generated.converters import (
    LINEAGE_ID,
    OPAQUE_TEXT,
    Converter,
    InputPath,
    ListConverter,
    NullableConverter,
    RefConverter,
    ScalarConverter,
    from_graphql,
    list_of,
    optional,
)
from wakeline.schema.generated.model_converters import ChoiceConverter, ModelConverter
from wakeline.schema.generated.type_builder import TypeBuilder, add_field, plain_field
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
Filterable = ModelConverter | ChoiceConverter


def _bare(converter: Converter) -> Converter:
    converter = converter.inner if isinstance(converter, NullableConverter) else converter
    return LINEAGE_ID if isinstance(converter, RefConverter) else converter


def _models(converter: Filterable) -> list[ModelConverter]:
    return [converter] if isinstance(converter, ModelConverter) else list(converter.models.values())


def _parts(converter: Filterable) -> Iterator[tuple[str, ScalarConverter | ListConverter | Filterable]]:
    """The fields that every one of its classes has with one type, and shows as they are stored."""
    first, *_ = models = _models(converter)
    for name, declared in first.converters.items():
        if any(m.shown.get(name) != declared.output or m.members[name].dumped_as is not None for m in models):
            continue
        match _bare(declared):
            case ScalarConverter() as leaf if leaf.operators:
                yield name, leaf
            case ListConverter() as items if isinstance(item := _bare(items.item), ScalarConverter) and item.operators:
                yield name, items
            case ModelConverter() | ChoiceConverter() as inner if all(
                is_named(m.cls) and not m.is_entity for m in _models(inner)
            ):
                yield name, inner


def _operand(converter: ScalarConverter | ListConverter) -> tuple[ScalarConverter, tuple[str, ...]]:
    leaf = converter if isinstance(converter, ScalarConverter) else _bare(converter.item)
    assert isinstance(leaf, ScalarConverter)
    return leaf, leaf.operators if leaf is converter else ("contains",)


class FilterTypes:
    """The filter and order types of one schema."""

    def __init__(self, builder: TypeBuilder) -> None:
        self._builder = builder
        self._direction = builder.enum(builder.claim("SortDirection"), "Which way to sort.", _DIRECTIONS)
        self._made: dict[tuple[Converter, str], Any] = {}

    def filter_type(self, converter: Filterable) -> Any:
        """The input type of conditions on a model."""
        if (key := (converter, "Filter")) not in self._made:
            name = _own_name(converter)
            made = self._made[key] = self._builder.input(f"{name}Filter", f"Conditions on {name}. All must hold.")
            for field, part in _parts(converter):
                kind = (
                    self._operators(part)
                    if isinstance(part, ScalarConverter | ListConverter)
                    else self.filter_type(part)
                )
                add_field(
                    made, field_name(field), plain_field(field, optional(kind), f"Conditions on {field_name(field)}.")
                )
        return self._made[key]

    def _operators(self, converter: ScalarConverter | ListConverter) -> Any:
        leaf, operators = _operand(converter)
        if (key := (leaf, "Filter" if leaf is converter else "ListFilter")) not in self._made:
            made = self._made[key] = self._builder.input(leaf.name + key[1], "Conditions on a value. All must hold.")
            for op in operators:
                kind = list_of(leaf.output) if op == "one_of" else leaf.output
                add_field(made, field_name(op), plain_field(op, optional(kind), _OPERATORS[op]))
        return self._made[key]

    def order_type(self, converter: Filterable) -> Any:
        """The input type that names one of a model's values to sort by."""
        if (key := (converter, "Order")) not in self._made:
            name = _own_name(converter)
            made = self._builder.input(f"{name}Order", f"One value of {name} to sort by.", one_of=True)
            self._made[key] = made
            for field, part in _parts(converter):
                if not isinstance(part, ListConverter) and part not in (LINEAGE_ID, OPAQUE_TEXT):
                    kind = self._direction if isinstance(part, ScalarConverter) else self.order_type(part)
                    add_field(made, field_name(field), plain_field(field, optional(kind), f"By {field_name(field)}."))
        return self._made[key]


def _own_name(converter: Filterable) -> str:
    base, *others = _models(converter)
    return base.name if all(base.cls in other.cls.__mro__ for other in others) else converter.name


def conditions(converter: Filterable, given: Mapping[str, Any] | None, within: str = "") -> dict[str, Any]:
    """A `where` argument as a filter of the registry. Apart from `eq`, a condition that is null is left out."""
    found: dict[str, Any] = {}
    for name, part in _parts(converter) if given else ():
        wanted = (given or {}).get(field_name(name)) or {}
        if not isinstance(part, ScalarConverter | ListConverter):
            found |= conditions(part, wanted, f"{within}{name}.")
            continue
        leaf, operators = _operand(part)
        for op in operators:
            if (key := field_name(op)) in wanted and (op == "eq" or wanted[key] is not None):
                operand = from_graphql(ListConverter(leaf) if op == "one_of" else leaf, wanted[key], InputPath((), ()))
                found.setdefault(within + name, {})[op] = operand
    return found


def order(converter: Filterable, given: Mapping[str, Any] | None, within: tuple[str, ...] = ()) -> Order | None:
    """An `orderBy` argument as an order of the registry."""
    for name, part in _parts(converter) if given else ():
        wanted = (given or {}).get(field_name(name))
        if isinstance(wanted, Enum):
            return Order((*within, name), descending=bool(wanted.value))
        if wanted and isinstance(part, ModelConverter | ChoiceConverter):
            return order(part, wanted, (*within, name))
    return None
