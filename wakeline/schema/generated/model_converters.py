"""The object and input types of an app's models, and of choices between them."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from strawberry import ID, Parent

from wakeline.entities.classes.annotations import alternatives
from wakeline.entities.classes.markers import marks
from wakeline.entities.json_input.partial import Given
from wakeline.entities.values.entity import BigInt, Entity
from wakeline.entities.values.node import Node, Value
from wakeline.schema import lineages
from wakeline.schema.decorators import description_of
from wakeline.schema.generated.converters import (
    BIG_INT,
    SCALAR_CONVERTERS,
    Converter,
    InputPath,
    StoredTuple,
    TupleConverter,
    from_graphql,
    optional,
    to_graphql,
)
from wakeline.schema.generated.model_fields import ModelField, model_fields_of
from wakeline.schema.generated.type_builder import TypeBuilder, add_field, definition_of, plain_field, resolved_field
from wakeline.schema.lineages import StoredModel, Version
from wakeline.schema.names import field_name, uncapitalised
from wakeline.schema.scalars import JSON

_LINEAGE_ID = "The child that this stands for, which then keeps its history. In a list, one without it is new."


def class_description(cls: type) -> str:
    """A class's docstring, or something in its place."""
    text = description_of(cls)
    return text if text and not text.startswith(f"{cls.__name__}(") else f"The app's class `{cls.__name__}`."


def _suffix(updating: bool) -> str:
    return "UpdateInput" if updating else "Input"


class AnyModelConverter(Converter):
    """A model of whichever class was stored."""

    holds_models = True

    def __init__(self, output: Any) -> None:
        self.output = output

    def input(self, updating: bool) -> Any:
        return JSON

    def to_graphql(self, value: Value, version: Version) -> Any:
        if type(value) is Node:
            return StoredModel.entity(version.child(value))
        return StoredModel(version, version.reader.catalog.named(value[1]), value)


class ModelConverter(AnyModelConverter):
    """Exactly one class. Its type has no fields until `fill` gives it some."""

    def __init__(self, builder: TypeBuilder, cls: type, name: str) -> None:
        self.cls, self.name, self.is_entity = cls, name, issubclass(cls, Entity)
        super().__init__(
            builder.output(name, class_description(cls), base=lineages.Entity if self.is_entity else object)
        )
        definition_of(self.output).is_type_of = lambda value, info: value.cls is cls
        self.members = {member.name: member for member in model_fields_of(cls)}
        self.converters: dict[str, Converter] = {}
        """Of the fields that are stored."""
        self.shown: dict[str, Any] = {}
        """The types of the fields that clients can read."""
        self._builder = builder
        self._inputs: dict[bool, Any] = {}
        self._implied = {name: value for name, member in self.members.items() for value in member.constant}

    def fill(self, shape_of: Callable[[ModelField], Converter]) -> None:
        """Work out its fields."""
        for name, member in self.members.items():
            if member.stored:
                self.converters[name] = shape_of(member)
            if member.hidden:
                continue
            if member.dumped_as is not None:
                self.shown[name], resolver = _dumped_type(member), _dumped(name)
            else:
                kind, absent = self.converters[name].output, issubclass(self.cls, dict) and not member.required
                self.shown[name], resolver = optional(kind) if absent else kind, _stored(name, self.converters[name])
            add_field(self.output, field_name(name), resolved_field(resolver, self.shown[name], member.description))

    def input(self, updating: bool) -> Any:
        if updating not in self._inputs:
            text = f"Changes to one {self.name}. What is left out stays." if updating else f"A new {self.name}."
            made = self._inputs[updating] = self._builder.input(self.name + _suffix(updating), text)
            if updating and self.is_entity:
                add_field(made, "lineageId", plain_field("lineage_id", optional(ID), _LINEAGE_ID))
            for name, converter in self.converters.items():
                member, kind = self.members[name], converter.input(updating)
                required = member.required and not updating and name not in self._implied
                add_field(
                    made, field_name(name), plain_field(name, kind if required else optional(kind), member.description)
                )
        return self._inputs[updating]

    def to_graphql(self, value: Value, version: Version) -> Any:
        return (
            StoredModel(version, self.cls, value) if issubclass(self.cls, dict) else super().to_graphql(value, version)
        )

    def from_graphql(self, given: Any, path: InputPath) -> Given:
        fields = {
            name: from_graphql(converter, given[key], path.step(name, key))
            for name, converter in self.converters.items()
            if (key := field_name(name)) in given
        }
        implied = {name: value for name, value in self._implied.items() if name in self.converters}
        return Given(self.cls, fields, implied, given.get("lineageId") if self.is_entity else None)


def _stored(name: str, converter: Converter) -> Callable[..., Any]:
    def resolve(parent: Parent[StoredModel]) -> Any:
        return to_graphql(converter, parent.fields.get(name), parent.version)

    return resolve


def _dumped(name: str) -> Callable[..., Any]:
    def resolve(parent: Parent[StoredModel]) -> Any:
        return parent.dumped.get(name)

    return resolve


def _dumped_type(member: ModelField) -> Any:
    """It admits null, as a serialiser may leave the field out or raise."""
    options = [option for option in alternatives(member.dumped_as) if option is not type(None)]
    if options == [int] and marks(member.annotation, BigInt):
        return optional(BIG_INT.output)
    plain = len(options) == 1 and options[0] in (str, int, float, bool, Decimal)
    return optional(SCALAR_CONVERTERS[options[0]].output if plain else JSON)


class ChoiceConverter(AnyModelConverter):
    """One of several classes: a union or an interface on the way out, and a `@oneOf` input on the way in."""

    def __init__(self, builder: TypeBuilder, name: str, output: Any, models: Sequence[ModelConverter]) -> None:
        super().__init__(output)
        keys = TypeBuilder([])
        self.name, self.models = name, {keys.claim(uncapitalised(model.name)): model for model in models}
        self._builder = builder
        self._inputs: dict[bool, Any] = {}

    def input(self, updating: bool) -> Any:
        if updating not in self._inputs:
            made = self._builder.input(self.name + _suffix(updating), "Give exactly one of these.", one_of=True)
            self._inputs[updating] = made
            for key, model in self.models.items():
                add_field(made, key, plain_field(key, optional(model.input(updating)), class_description(model.cls)))
        return self._inputs[updating]

    def from_graphql(self, given: Any, path: InputPath) -> Given:
        ((key, fields),) = given.items()
        return self.models[key].from_graphql(fields, path.step(None, key))


def tuple_converter(
    builder: TypeBuilder, name: str, about: str, items: Mapping[str, tuple[Converter, str]]
) -> TupleConverter:
    """An object whose fields, each with a description, stand for the items of a tuple."""
    name = builder.claim(name)
    output = builder.output(name, about)
    for at, (key, (converter, text)) in enumerate(items.items()):
        add_field(output, key, resolved_field(_item(at, converter), converter.output, text))
    made: dict[bool, Any] = {}

    def input_type(updating: bool) -> Any:
        if updating not in made:
            made[updating] = builder.input(name + _suffix(updating), about)
            for key, (converter, text) in items.items():
                add_field(made[updating], key, plain_field(key, converter.input(updating), text))
        return made[updating]

    return TupleConverter(output, input_type, {key: converter for key, (converter, _) in items.items()})


def _item(at: int, converter: Converter) -> Callable[..., Any]:
    def resolve(parent: Parent[StoredTuple]) -> Any:
        return to_graphql(converter, parent.values[at], parent.version)

    return resolve
