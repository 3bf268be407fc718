"""The `where` and `orderBy` inputs of an app's lists.

A client can filter and sort only by fields that it can read exactly as they are stored.
"""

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
    "eq": "The field equals this value. Null matches a field that has no value.",
    "one_of": "The field equals one of these values.",
    "gt": "The field is greater than this value.",
    "gte": "The field is at least this value.",
    "lt": "The field is less than this value.",
    "lte": "The field is at most this value.",
    "contains": "The field contains this value.",
}
_DIRECTIONS = {"ASC": "Null first, then from least to greatest.", "DESC": "The reverse of ASC."}
Filterable = ModelConverter | ChoiceConverter


def _compared_as(converter: Converter) -> Converter:
    """Return the converter by which a field is compared: null is ignored, and a `Ref` is compared as its id."""
    if isinstance(converter, NullableConverter):
        converter = converter.inner
    return LINEAGE_ID if isinstance(converter, RefConverter) else converter


def _models(converter: Filterable) -> list[ModelConverter]:
    return [converter] if isinstance(converter, ModelConverter) else list(converter.models.values())


def _filterable_fields(converter: Filterable) -> Iterator[tuple[str, ScalarConverter | ListConverter | Filterable]]:
    """Yield the comparable fields that all of a converter's classes have with one type and show as stored."""
    models = _models(converter)
    for name, declared in models[0].converters.items():
        if any(model.output_types.get(name) != declared.output for model in models):
            continue
        if any(model.fields[name].dumped_as is not None for model in models):
            continue
        compared = _compared_as(declared)
        if isinstance(compared, ScalarConverter) and compared.operators:
            yield name, compared
        elif isinstance(compared, ListConverter):
            item = _compared_as(compared.item)
            if isinstance(item, ScalarConverter) and item.operators:
                yield name, compared
        elif isinstance(compared, ModelConverter | ChoiceConverter):
            plain_models = all(is_named(model.cls) and not model.is_entity for model in _models(compared))
            if plain_models:
                yield name, compared


def _operand(converter: ScalarConverter | ListConverter) -> tuple[ScalarConverter, tuple[str, ...]]:
    """Return the converter of the value that a field is compared with, and the operators that the field allows."""
    if isinstance(converter, ScalarConverter):
        return converter, converter.operators
    item = _compared_as(converter.item)
    assert isinstance(item, ScalarConverter)
    return item, ("contains",)


class FilterTypes:
    """A factory that makes each filter and order input type of one schema once."""

    def __init__(self, builder: TypeBuilder) -> None:
        self._builder = builder
        self._direction = builder.enum(builder.claim("SortDirection"), "Which way to sort.", _DIRECTIONS)
        self._made: dict[tuple[Converter, str], Any] = {}

    def filter_type(self, converter: Filterable) -> Any:
        """Return the input type for conditions on a model's fields."""
        key = converter, "Filter"
        if key in self._made:
            return self._made[key]
        name = _base_name(converter)
        made = self._made[key] = self._builder.input(f"{name}Filter", f"Conditions on {name}. All must hold.")
        for field, part in _filterable_fields(converter):
            if isinstance(part, ScalarConverter | ListConverter):
                kind = self._operators_type(part)
            else:
                kind = self.filter_type(part)
            description = f"Conditions on {field_name(field)}."
            add_field(made, field_name(field), plain_field(field, optional(kind), description))
        return made

    def _operators_type(self, converter: ScalarConverter | ListConverter) -> Any:
        """Return the input type for conditions on one scalar or list of scalars, such as `StringFilter`."""
        scalar, operators = _operand(converter)
        suffix = "ListFilter" if isinstance(converter, ListConverter) else "Filter"
        key = scalar, suffix
        if key in self._made:
            return self._made[key]
        made = self._made[key] = self._builder.input(scalar.name + suffix, "Conditions on a value. All must hold.")
        for operator in operators:
            kind = list_of(scalar.output) if operator == "one_of" else scalar.output
            add_field(made, field_name(operator), plain_field(operator, optional(kind), _OPERATORS[operator]))
        return made

    def order_type(self, converter: Filterable) -> Any:
        """Return the input type that names one of a model's values to sort by."""
        key = converter, "Order"
        if key in self._made:
            return self._made[key]
        name = _base_name(converter)
        made = self._made[key] = self._builder.input(f"{name}Order", f"One value of {name} to sort by.", one_of=True)
        for field, part in _filterable_fields(converter):
            if isinstance(part, ListConverter) or part in (LINEAGE_ID, OPAQUE_TEXT):
                continue
            kind = self._direction if isinstance(part, ScalarConverter) else self.order_type(part)
            add_field(made, field_name(field), plain_field(field, optional(kind), f"Sort by {field_name(field)}."))
        return made


def _base_name(converter: Filterable) -> str:
    """Return the name that a filter type is named after: the base class for a class family, or else the union."""
    base, *others = _models(converter)
    return base.name if all(base.cls in other.cls.__mro__ for other in others) else converter.name


def conditions(converter: Filterable, given: Mapping[str, Any] | None, within: str = "") -> dict[str, Any]:
    """Convert a `where` argument into a filter for the registry. A null operand is ignored, except for `eq`.

    `within` is the dotted path to a nested model, ending in a dot.
    """
    found: dict[str, Any] = {}
    if not given:
        return found
    for name, part in _filterable_fields(converter):
        wanted = given.get(field_name(name)) or {}
        if not isinstance(part, ScalarConverter | ListConverter):
            found |= conditions(part, wanted, f"{within}{name}.")
            continue
        scalar, operators = _operand(part)
        for operator in operators:
            key = field_name(operator)
            if key in wanted and (operator == "eq" or wanted[key] is not None):
                operand = ListConverter(scalar) if operator == "one_of" else scalar
                found.setdefault(within + name, {})[operator] = from_graphql(operand, wanted[key], InputPath((), ()))
    return found


def order(converter: Filterable, given: Mapping[str, Any] | None, within: tuple[str, ...] = ()) -> Order | None:
    """Convert an `orderBy` argument into an order for the registry. `within` is the path to a nested model."""
    if not given:
        return None
    for name, part in _filterable_fields(converter):
        wanted = given.get(field_name(name))
        if isinstance(wanted, Enum):
            return Order((*within, name), descending=bool(wanted.value))
        if wanted and isinstance(part, ModelConverter | ChoiceConverter):
            return order(part, wanted, (*within, name))
    return None
