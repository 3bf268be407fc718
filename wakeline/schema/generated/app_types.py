"""Choosing a converter, and so a GraphQL type, for every annotation in an app's classes."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from enum import Enum, Flag
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter
from strawberry.annotation import StrawberryAnnotation
from strawberry.types.union import StrawberryUnion

from wakeline.entities.classes.annotations import alternatives, class_of, declared_fields
from wakeline.entities.classes.catalog import Catalog, is_named, special_fields, stored_name
from wakeline.entities.classes.markers import has_marker
from wakeline.entities.values.entity import BigInt, Entity, Ref
from wakeline.entities.values.pydantic_internals import (
    has_model_serialiser,
)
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
    has_owners,
    tuple_converter,
)
from wakeline.schema.generated.model_fields import ModelField
from wakeline.schema.generated.type_builder import TypeBuilder, add_field, add_placeholder, definition_of, plain_field
from wakeline.schema.names import capitalised, field_name, graphql_name

_MAX_DEPTH = 8
"""How deeply containers may nest in one annotation. The limit ends the walk over a recursive type alias."""


class AppTypes:
    """The converters of a catalog's entity classes and of every class that their fields mention.

    Output types are made at once, and input types when they are first asked for. `clashes` says whether a class
    cannot have a name because the core schema uses that name.
    """

    def __init__(self, catalog: Catalog, builder: TypeBuilder, clashes: Callable[[str, type], bool]) -> None:
        self._builder = builder
        self._classes = catalog.classes()
        self._names = self._claim_class_names(clashes)
        self._models: dict[type, ModelConverter] = {}
        self._families: dict[type, ChoiceConverter] = {}
        self._enums: dict[type, ScalarConverter] = {}
        self._field_converters: dict[tuple[type, str, str], Converter] = {}
        self._unfilled: list[ModelConverter] = []
        self.entities = [self.model(cls) for cls in catalog.entity_types().values()]
        for model in self.entities:
            self.family(model.cls)
        for model in self._unfilled:  # The list grows as fields mention further classes.
            model.fill(self._for_field)
        for family in self._families.values():
            _fill_interface(family)

    @property
    def objects(self) -> list[type]:
        """Return the object type of every model, including the types that only an interface leads to."""
        return [model.output for model in self._models.values()]

    def _claim_class_names(self, clashes: Callable[[str, type], bool]) -> dict[type, str]:
        """Give each class its GraphQL name, before a derived name such as `OrderInput` can take that name."""
        classes: dict[str, type] = {}
        short_names = {cls: cls.__name__ if issubclass(cls, Enum) else stored_name(cls) for cls in self._classes}
        uses = Counter(short_names.values())
        for cls, short_name in short_names.items():
            # Only where it needs to does a nested enum take the name of its class too, as in `OrderStatus`.
            text = short_name if uses[short_name] == 1 else stored_name(cls)
            name = graphql_name(re.sub(r"[^\w]+(\w?)", lambda match: match[1].upper(), text))
            if clashes(name, cls):
                name += "Entity"
            other = classes.setdefault(name, cls)
            if other is not cls:
                both = f"{other.__qualname__} and {cls.__qualname__}"
                raise DefinitionError(f"{both} would both be the GraphQL type {name}. Rename one of them")
        return {cls: self._builder.claim(name) for name, cls in classes.items()}

    def _name(self, cls: type) -> str:
        return self._names.get(cls) or self._builder.claim(graphql_name(cls.__name__))

    def model(self, cls: type) -> ModelConverter:
        """Return the converter for exactly this class, without its subclasses."""
        if cls not in self._models:
            self._models[cls] = ModelConverter(self._builder, cls, self._name(cls))
            self._unfilled.append(self._models[cls])
        return self._models[cls]

    def _with_subclasses(self, *bases: type) -> list[ModelConverter]:
        """Return the converters for these classes, followed by the converters for their subclasses."""
        subclasses = [cls for base in bases if is_named(base) for cls in self._classes if base in cls.__mro__]
        return [self.model(cls) for cls in dict.fromkeys([*bases, *subclasses])]

    def family(self, cls: type) -> ModelConverter | ChoiceConverter:
        """Return the converter for a class together with its subclasses. With subclasses, the type is an interface."""
        base, *subclasses = self._with_subclasses(cls)
        if subclasses and cls not in self._families:
            name = self._builder.claim(f"Any{base.name}")
            description = f"{base.name} or one of its subclasses."
            parent = lineages.Entity if base.is_entity else object
            output = self._builder.output(name, description, base=parent, interface=True)
            self._families[cls] = ChoiceConverter(self._builder, name, output, [base, *subclasses])
        return self._families.get(cls, base)

    def _for_field(self, field: ModelField) -> Converter:
        """Return a field's converter. Subclasses that inherit the field share the converter and its named types."""
        key = field.owner, field.name, repr(field.annotation)
        if key not in self._field_converters:
            owner = self._names.get(field.owner) or graphql_name(field.owner.__name__)
            name = owner + capitalised(field_name(field.name))
            big = has_marker(field.annotation, BigInt)
            self._field_converters[key] = self._for_annotation(field.annotation, name, big, 0)
        return self._field_converters[key]

    def _for_annotation(self, annotation: Any, name: str, big: bool, depth: int) -> Converter:
        """Return the converter for any annotation.

        `name` is given to a type that has no name of its own, such as a union. `big` makes integers `BigInt`.
        """
        options = alternatives(annotation)
        literals = [value for option in options if get_origin(option) is Literal for value in get_args(option)]
        others = [option for option in options if get_origin(option) is not Literal and option is not type(None)]
        values = [value for value in literals if value is not None]
        if depth > _MAX_DEPTH or not (values or others) or None in map(class_of, others):
            return NullableConverter(ANY_JSON)
        converter: Converter
        if values and not others:
            converter = self._for_literal(values, name)
        elif len(others) == 1 and all(type(value) is others[0] for value in values):
            converter = self._for_single_type(others[0], name, big, depth + 1)
        elif values:
            converter = ANY_JSON
        else:
            converter = self._for_union(others, name)
        if type(None) in options or None in literals:
            return NullableConverter(converter)
        return converter

    def _for_single_type(self, option: Any, name: str, big: bool, depth: int) -> Converter:
        """Return the converter for an annotation that is neither a union nor a `Literal`."""
        cls = class_of(option)
        assert cls is not None
        if cls is Ref:
            return self._for_refs([option])
        if issubclass(cls, Enum):
            return self._for_enum(cls)
        if cls is Entity:
            return AnyModelConverter(lineages.Entity, may_be_hidden=any(map(has_owners, self._classes)))
        if issubclass(cls, RootModel):
            root = cls.model_fields["root"].rebuild_annotation()
            if any(_has_serialisers(each) for each in self._classes if cls in each.__mro__):
                return NullableConverter(ANY_JSON)
            return converters.RootModelConverter(
                self._for_annotation(root, name, big or has_marker(root, BigInt), depth)
            )
        if _is_model(cls):
            return self.family(cls)
        for base in cls.__mro__:
            if base is int and big:
                return converters.BIG_INT
            if base in SCALAR_CONVERTERS:
                return SCALAR_CONVERTERS[base]
        arguments = get_args(option)
        if issubclass(cls, Mapping):
            return self._for_dict(arguments, name, big, depth)
        if cls is tuple and Ellipsis not in arguments and any(each != arguments[0] for each in arguments):
            items = {
                f"item{at}": (self._for_annotation(each, f"{name}Item{at}", big, depth), f"The item at position {at}.")
                for at, each in enumerate(arguments)
            }
            return tuple_converter(self._builder, name, "A tuple.", items)
        if issubclass(cls, Iterable) and (arguments or cls in (list, tuple, set, frozenset)):
            item = arguments[0] if arguments else Any
            return converters.ListConverter(self._for_annotation(item, name, big, depth))
        return _for_foreign_class(cls)

    def _for_dict(self, arguments: Sequence[Any], name: str, big: bool, depth: int) -> Converter:
        """Return a dict's converter: a list of typed entries if the values hold models, and otherwise plain JSON."""
        if len(arguments) != 2:
            return ANY_JSON
        value = self._for_annotation(arguments[1], name, big, depth)
        if not value.holds_models:
            return ANY_JSON
        fields = {"key": (SCALAR_CONVERTERS[str], "The key, as text."), "value": (value, "The value.")}
        entry = tuple_converter(self._builder, f"{name}Entry", "One entry of a dict.", fields, is_entry=True)
        return converters.DictConverter(entry)

    def _for_union(self, options: Sequence[Any], name: str) -> Converter:
        classes = [cls for cls in map(class_of, options) if cls]
        if set(classes) == {Ref}:
            return self._for_refs(options)
        if not all(_is_model(cls) and is_named(cls) for cls in classes):
            return ANY_JSON  # A GraphQL union holds only objects.
        name = self._builder.claim(name)
        models = self._with_subclasses(*classes)
        description = f"One of {', '.join(model.name for model in models)}."
        union = StrawberryUnion(name, tuple(StrawberryAnnotation(model.output) for model in models), description)
        return ChoiceConverter(self._builder, name, union, models)

    def _for_refs(self, options: Sequence[Any]) -> Converter:
        """Return the converter for a `Ref` or a union of them. Only a single known target keeps its own type."""
        named = alternatives(*(target for option in options for target in get_args(option) or [Entity]))
        targets = tuple(cls if cls in self._names and issubclass(cls, Entity) else Entity for cls in named)
        if len(targets) == 1 and targets[0] is not Entity:
            return converters.RefConverter(self.family(targets[0]).output, targets)
        return converters.RefConverter(lineages.Entity, targets)

    def _for_enum(self, cls: type[Enum]) -> ScalarConverter:
        if issubclass(cls, Flag):  # Flags can be combined, which a GraphQL enum cannot express.
            return ScalarConverter("Flag", SCALAR_CONVERTERS[int].output)
        if cls not in self._enums and len(cls):
            labels = {member.name: f"`{cls.__name__}.{member.name}`." for member in cls}
            self._enums[cls] = self._new_enum(self._name(cls), class_description(cls), labels, list(cls), cls)
        return self._enums.get(cls, ANY_JSON)

    def _for_literal(self, values: Sequence[Any], name: str) -> ScalarConverter:
        kind, *other_kinds = {type(value) for value in values}
        values = list(dict.fromkeys(values))
        if other_kinds:
            return ANY_JSON
        if issubclass(kind, Enum):
            return self._for_enum(kind)
        # With an enum for each discriminator, a query could not select that field on two members of a union.
        if kind is not str or len(values) == 1:
            return SCALAR_CONVERTERS.get(kind, ANY_JSON)
        labels = {value: f'The text "{value}".' for value in values}
        return self._new_enum(self._builder.claim(name), "One of a fixed set of texts.", labels, values, str)

    def _new_enum(
        self, name: str, description: str, labels: Mapping[str, str], values: list[Any], cls: type
    ) -> ScalarConverter:
        """Make a GraphQL enum for Python `values` of type `cls`. `labels` has each member's name and description."""
        output = self._builder.enum(name, description, labels)
        members = dict(zip(values, output, strict=True))
        return ScalarConverter(
            name,
            output,
            EQUALITY,
            serialise=lambda value: members[cls(value)],
            parse=lambda member: values[member.value],
        )


def _is_model(cls: type) -> bool:
    return cls not in (Entity, BaseModel) and not issubclass(cls, RootModel) and declared_fields(cls) is not None


def _has_serialisers(cls: Any) -> bool:
    return has_model_serialiser(cls) or bool(special_fields(cls).serialised)


def _for_foreign_class(cls: type) -> ScalarConverter:
    """Return the converter for a class that only Pydantic knows, such as a URL or `AwareDatetime`."""
    with suppress(PydanticUserError):
        schema = TypeAdapter(cls).json_schema(mode="serialization")
        if schema.get("type") == "string":
            known = {"date-time": SCALAR_CONVERTERS[datetime], "date": SCALAR_CONVERTERS[date]}
            return known.get(schema.get("format", ""), converters.OPAQUE_TEXT)
    return ANY_JSON


def _fill_interface(family: ChoiceConverter) -> None:
    """Give a class family's interface the fields that all the classes show with the same type, and link them to it."""
    models = list(family.models.values())
    base, *subclasses = models
    shared = [
        name
        for name, kind in base.output_types.items()
        if all(subclass.output_types.get(name) == kind for subclass in subclasses)
    ]
    for name in shared:
        field = plain_field(name, base.output_types[name], base.fields[name].description)
        add_field(family.output, field_name(name), field)
    for model in models:
        definition_of(model.output).interfaces.append(definition_of(family.output))
        if not (shared or base.is_entity):  # The empty interface gets a placeholder, which its types must have too.
            add_placeholder(model.output)
