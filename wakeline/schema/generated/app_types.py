"""The shape of every annotation in an app's classes."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from enum import Enum, Flag
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter
from strawberry.annotation import StrawberryAnnotation
from strawberry.types.union import StrawberryUnion

from wakeline.entities.classes.annotations import alternatives, class_of, declared_fields
from wakeline.entities.classes.catalog import Catalog, is_named, plan_of, stored_name
from wakeline.entities.classes.markers import marks
from wakeline.entities.values.entity import BigInt, Entity, Ref
from wakeline.errors import DefinitionError
from wakeline.schema import lineages
from wakeline.schema.generated import converters
from wakeline.schema.generated.converters import (
    ANY_JSON,
    EQUALITY,
    SCALAR_CONVERTERS,
    Converter,
    NullableConverter,
    ScalarConverter,
)
from wakeline.schema.generated.model_converters import (
    AnyModelConverter,
    ChoiceConverter,
    ModelConverter,
    class_description,
    tuple_converter,
)
from wakeline.schema.generated.model_fields import ModelField
from wakeline.schema.generated.type_builder import TypeBuilder, add_field, add_placeholder, definition_of, plain_field
from wakeline.schema.names import capitalised, field_name, graphql_name

_DEEPEST = 8
"""Containers within one annotation. Only an alias that holds itself goes past it."""


class AppTypes:
    """The output types of a catalog's entities and of all that they hold. Input types are made when asked for."""

    def __init__(self, catalog: Catalog, builder: TypeBuilder, clashes: Callable[[str, type], bool]) -> None:
        self._builder, self._classes = builder, catalog.classes()
        self._names = self._named(clashes)
        self._models: dict[type, ModelConverter] = {}
        self._families: dict[type, ChoiceConverter] = {}
        self._enums: dict[type, ScalarConverter] = {}
        self._declared: dict[tuple[type, str, str], Converter] = {}
        self._unfilled: list[ModelConverter] = []
        self.entities = [self.model(cls) for cls in catalog.entity_types().values()]
        for model in self.entities:
            self.family(model.cls)
        for model in self._unfilled:  # It grows as fields mention further classes.
            model.fill(self._member)
        for family in self._families.values():
            _fill_interface(family)

    @property
    def objects(self) -> list[type]:
        """Every model's type, including those that only an interface leads to."""
        return [model.output for model in self._models.values()]

    def _named(self, clashes: Callable[[str, type], bool]) -> dict[type, str]:
        """Classes choose first, so that no derived name takes one of theirs."""
        classes: dict[str, type] = {}
        for cls in self._classes:
            name = graphql_name(re.sub(r"[^\w]+(\w?)", lambda match: match[1].upper(), stored_name(cls)))
            name += "Entity" if clashes(name, cls) else ""
            if (other := classes.setdefault(name, cls)) is not cls:
                both = f"{other.__qualname__} and {cls.__qualname__}"
                raise DefinitionError(f"{both} would both be the GraphQL type {name}. Rename one of them")
        return {cls: self._builder.claim(name) for name, cls in classes.items()}

    def _name(self, cls: type) -> str:
        return self._names.get(cls) or self._builder.claim(graphql_name(cls.__name__))

    def model(self, cls: type) -> ModelConverter:
        """The shape of exactly this class."""
        if cls not in self._models:
            self._models[cls] = ModelConverter(self._builder, cls, self._name(cls))
            self._unfilled.append(self._models[cls])
        return self._models[cls]

    def _kin(self, *bases: type) -> list[ModelConverter]:
        heirs = (cls for base in bases if is_named(base) for cls in self._classes if base in cls.__mro__)
        return [*map(self.model, dict.fromkeys([*bases, *heirs]))]

    def family(self, cls: type) -> ModelConverter | ChoiceConverter:
        """The shape of a class, which is an interface if it has subclasses."""
        base, *heirs = self._kin(cls)
        if heirs and cls not in self._families:
            name = self._builder.claim(f"Any{base.name}")
            text = f"{base.name} or one of its subclasses."
            output = self._builder.output(
                name, text, base=lineages.Entity if base.is_entity else object, interface=True
            )
            self._families[cls] = ChoiceConverter(self._builder, name, output, [base, *heirs])
        return self._families.get(cls, base)

    def _member(self, member: ModelField) -> Converter:
        """Subclasses share the shape of a field that they inherit, and so the types that are named after it."""
        key = member.owner, member.name, repr(member.annotation)
        if key not in self._declared:
            owner = self._names.get(member.owner) or graphql_name(member.owner.__name__)
            name = owner + capitalised(field_name(member.name))
            self._declared[key] = self._shape(member.annotation, name, marks(member.annotation, BigInt), 0)
        return self._declared[key]

    def _shape(self, annotation: Any, name: str, big: bool, depth: int) -> Converter:
        options = alternatives(annotation)
        literals = [value for option in options if get_origin(option) is Literal for value in get_args(option)]
        others = [option for option in options if get_origin(option) is not Literal and option is not type(None)]
        values = [value for value in literals if value is not None]
        converter: Converter
        if depth > _DEEPEST or not (values or others) or None in map(class_of, others):
            return NullableConverter(ANY_JSON)
        if values and not others:
            converter = self._literal(values, name)
        elif len(others) == 1 and all(type(value) is others[0] for value in values):
            converter = self._single(others[0], name, big, depth + 1)
        else:
            converter = ANY_JSON if values else self._union(others, name)
        return NullableConverter(converter) if type(None) in options or None in literals else converter

    def _single(self, option: Any, name: str, big: bool, depth: int) -> Converter:
        cls, arguments = class_of(option), get_args(option)
        assert cls is not None
        if cls is Ref:
            return self._link([option])
        if issubclass(cls, Enum):
            return self._enum(cls)
        if cls is Entity:
            return AnyModelConverter(lineages.Entity)
        if issubclass(cls, RootModel):
            root = cls.model_fields["root"].rebuild_annotation()
            if any(_reshapes(each) for each in self._classes if cls in each.__mro__):
                return NullableConverter(ANY_JSON)
            return converters.RootModelConverter(self._shape(root, name, big or marks(root, BigInt), depth))
        if _is_model(cls):
            return self.family(cls)
        if leaf := next((SCALAR_CONVERTERS[base] for base in cls.__mro__ if base in SCALAR_CONVERTERS), None):
            return converters.BIG_INT if big and leaf is SCALAR_CONVERTERS[int] else leaf
        if issubclass(cls, Mapping):
            value = self._shape(arguments[1], name, big, depth) if len(arguments) == 2 else ANY_JSON
            entry = {"key": (SCALAR_CONVERTERS[str], "The key, as text."), "value": (value, "The value.")}
            if not value.holds_models:
                return ANY_JSON
            return converters.DictConverter(
                tuple_converter(self._builder, f"{name}Entry", "One entry of a dict.", entry)
            )
        if cls is tuple and Ellipsis not in arguments and any(each != arguments[0] for each in arguments):
            items = {
                f"item{at}": (self._shape(each, f"{name}Item{at}", big, depth), f"The item at position {at}.")
                for at, each in enumerate(arguments)
            }
            return tuple_converter(self._builder, name, "A tuple.", items)
        if issubclass(cls, Iterable) and (arguments or cls in (list, tuple, set, frozenset)):
            return converters.ListConverter(self._shape(arguments[0] if arguments else Any, name, big, depth))
        return _foreign(cls)

    def _union(self, options: Sequence[Any], name: str) -> Converter:
        classes = [cls for cls in map(class_of, options) if cls]
        if set(classes) == {Ref}:
            return self._link(options)
        if not all(_is_model(cls) and is_named(cls) for cls in classes):
            return ANY_JSON  # A GraphQL union holds only objects.
        name, models = self._builder.claim(name), self._kin(*classes)
        text = f"One of {', '.join(model.name for model in models)}."
        union = StrawberryUnion(name, tuple(StrawberryAnnotation(model.output) for model in models), text)
        return ChoiceConverter(self._builder, name, union, models)

    def _link(self, options: Sequence[Any]) -> Converter:
        named = alternatives(*(target for option in options for target in get_args(option) or [Entity]))
        targets = tuple(cls if cls in self._names and issubclass(cls, Entity) else Entity for cls in named)
        one = len(targets) == 1 and targets[0] is not Entity
        return converters.RefConverter(self.family(targets[0]).output if one else lineages.Entity, targets)

    def _enum(self, cls: type[Enum]) -> ScalarConverter:
        if issubclass(cls, Flag):  # Its members combine.
            return ScalarConverter("Flag", SCALAR_CONVERTERS[int].output)
        if cls not in self._enums and len(cls):
            labels = {member.name: f"`{cls.__name__}.{member.name}`." for member in cls}
            self._enums[cls] = self._listed(self._name(cls), class_description(cls), labels, list(cls), cls)
        return self._enums.get(cls, ANY_JSON)

    def _literal(self, values: Sequence[Any], name: str) -> ScalarConverter:
        values, (kind, *others) = list(dict.fromkeys(values)), {type(value) for value in values}
        if others:
            return ANY_JSON
        if issubclass(kind, Enum):
            return self._enum(kind)
        # With an enum for each discriminator, a query could not select that field on two members of a union.
        if kind is not str or len(values) == 1:
            return SCALAR_CONVERTERS.get(kind, ANY_JSON)
        labels = {value: f'The text "{value}".' for value in values}
        return self._listed(self._builder.claim(name), "One of a fixed set of texts.", labels, values, str)

    def _listed(
        self, name: str, about: str, labels: Mapping[str, str], values: list[Any], cls: type
    ) -> ScalarConverter:
        output = self._builder.enum(name, about, labels)
        members = dict(zip(values, output, strict=True))
        return ScalarConverter(
            name, output, EQUALITY, lambda value: members[cls(value)], lambda member: values[member.value]
        )


def _is_model(cls: type) -> bool:
    return cls not in (Entity, BaseModel) and not issubclass(cls, RootModel) and declared_fields(cls) is not None


def _reshapes(cls: Any) -> bool:
    return bool(cls.__pydantic_decorators__.model_serializers or plan_of(cls).serialised)


def _foreign(cls: type) -> ScalarConverter:
    """The shape of a class that only Pydantic knows, such as a URL or `AwareDatetime`."""
    with suppress(PydanticUserError):
        schema = TypeAdapter(cls).json_schema(mode="serialization")
        if schema.get("type") == "string":
            known = {"date-time": SCALAR_CONVERTERS[datetime], "date": SCALAR_CONVERTERS[date]}
            return known.get(schema.get("format", ""), converters.OPAQUE_TEXT)
    return ANY_JSON


def _fill_interface(family: ChoiceConverter) -> None:
    """It has the fields that all of its classes show in the same way."""
    base, *heirs = models = list(family.models.values())
    shared = [name for name, kind in base.shown.items() if all(heir.shown.get(name) == kind for heir in heirs)]
    for name in shared:
        add_field(family.output, field_name(name), plain_field(name, base.shown[name], base.members[name].description))
    for model in models:
        definition_of(model.output).interfaces.append(definition_of(family.output))
        if not (shared or base.is_entity):
            add_placeholder(model.output)
