"""Converters for an app's models and for choices between models, which own the generated object and input types."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from strawberry import ID, Parent

from wakeline.entities.classes.annotations import alternatives
from wakeline.entities.classes.catalog import special_fields
from wakeline.entities.classes.markers import has_marker
from wakeline.entities.json_input.partial import TypedInput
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

_LINEAGE_ID = "The id of the child to update, which keeps its history. A list item without an id is a new child."


def class_description(cls: type) -> str:
    """Return a class's docstring, or a stand-in if the class has none or only a generated signature."""
    text = description_of(cls)
    if not text or text.startswith(f"{cls.__name__}("):
        return f"The app's class `{cls.__name__}`."
    return text


def has_owners(cls: type) -> bool:
    """Return whether a class is an entity with an `Owner` field."""
    return issubclass(cls, Entity) and bool(special_fields(cls).owners)


def _suffix(updating: bool) -> str:
    return "UpdateInput" if updating else "Input"


class AnyModelConverter(Converter):
    """A converter that outputs a model as whichever class was stored, and takes plain JSON as input."""

    holds_models = True

    def __init__(self, output: Any, *, may_be_hidden: bool) -> None:
        self.output = output
        self.may_be_hidden = may_be_hidden

    def input(self, updating: bool) -> Any:
        return JSON

    def to_graphql(self, value: Value, version: Version) -> Any:
        if type(value) is Node:
            return StoredModel.entity(version.child(value))
        return StoredModel(version, version.reader.catalog.named(value[1]), value)


class ModelConverter(AnyModelConverter):
    """A converter for exactly one class. The object type has no fields until `fill` is called."""

    def __init__(self, builder: TypeBuilder, cls: type, name: str) -> None:
        self.cls = cls
        self.name = name
        self.is_entity = issubclass(cls, Entity)
        base = lineages.Entity if self.is_entity else object
        super().__init__(builder.output(name, class_description(cls), base=base), may_be_hidden=has_owners(cls))
        definition_of(self.output).is_type_of = lambda value, info: value.cls is cls
        self.fields = {field.name: field for field in model_fields_of(cls)}
        self.converters: dict[str, Converter] = {}
        """The converter of each stored field."""
        self.output_types: dict[str, Any] = {}
        """The GraphQL type of each field that clients can read."""
        self._builder = builder
        self._inputs: dict[bool, Any] = {}
        self._implied = {name: value for name, field in self.fields.items() for value in field.constant}
        """The fields that have only one possible value, which a client need not give."""

    def fill(self, converter_for: Callable[[ModelField], Converter]) -> None:
        """Find a converter for each stored field, and add each readable field to the object type."""
        for name, field in self.fields.items():
            if field.stored:
                self.converters[name] = converter_for(field)
            if field.hidden:
                continue
            if field.dumped_as is not None:
                kind = _dumped_type(field)
                resolver = _dumped_resolver(name)
            else:
                kind = self.converters[name].output
                may_lack_key = issubclass(self.cls, dict) and not field.required
                if may_lack_key or self.converters[name].may_be_hidden:
                    kind = optional(kind)
                resolver = _stored_resolver(name, self.converters[name])
            self.output_types[name] = kind
            add_field(self.output, field_name(name), resolved_field(resolver, kind, field.description))

    def input(self, updating: bool) -> Any:
        if updating in self._inputs:
            return self._inputs[updating]
        description = f"A new {self.name}."
        if updating:
            description = f"Changes to one {self.name}. A field that is left out keeps its value."
        input_type = self._builder.input(self.name + _suffix(updating), description)
        self._inputs[updating] = input_type  # Before the fields are added, because a field may lead back here.
        if updating and self.is_entity:
            add_field(input_type, "lineageId", plain_field("lineage_id", optional(ID), _LINEAGE_ID))
        for name, converter in self.converters.items():
            field = self.fields[name]
            kind = converter.input(updating)
            if updating or not field.required or name in self._implied:
                kind = optional(kind)
            add_field(input_type, field_name(name), plain_field(name, kind, field.description))
        return input_type

    def to_graphql(self, value: Value, version: Version) -> Any:
        if issubclass(self.cls, dict):  # A typed dict is stored without the name of its class.
            return StoredModel(version, self.cls, value)
        return super().to_graphql(value, version)

    def from_graphql(self, given: Any, path: InputPath) -> TypedInput:
        fields = {}
        for name, converter in self.converters.items():
            key = field_name(name)
            if key in given:
                fields[name] = from_graphql(converter, given[key], path.step(name, key))
        implied = {name: value for name, value in self._implied.items() if name in self.converters}
        return TypedInput(self.cls, fields, implied, given.get("lineageId") if self.is_entity else None)


def _stored_resolver(name: str, converter: Converter) -> Callable[..., Any]:
    def resolve(parent: Parent[StoredModel]) -> Any:
        return to_graphql(converter, parent.fields.get(name), parent.version)

    return resolve


def _dumped_resolver(name: str) -> Callable[..., Any]:
    def resolve(parent: Parent[StoredModel]) -> Any:
        return parent.dumped.get(name)

    return resolve


def _dumped_type(field: ModelField) -> Any:
    """Return the GraphQL type of a serialised field. It is nullable, as a serialiser may omit the field or raise."""
    options = [option for option in alternatives(field.dumped_as) if option is not type(None)]
    if options == [int] and has_marker(field.annotation, BigInt):
        return optional(BIG_INT.output)
    if len(options) == 1 and options[0] in (str, int, float, bool, Decimal):
        return optional(SCALAR_CONVERTERS[options[0]].output)
    return optional(JSON)


class ChoiceConverter(AnyModelConverter):
    """A converter for one of several classes. The output is a union or an interface, and the input is `@oneOf`."""

    def __init__(self, builder: TypeBuilder, name: str, output: Any, models: Sequence[ModelConverter]) -> None:
        super().__init__(output, may_be_hidden=any(model.may_be_hidden for model in models))
        keys = TypeBuilder([])
        self.name = name
        self.models = {keys.claim(uncapitalised(model.name)): model for model in models}
        self._builder = builder
        self._inputs: dict[bool, Any] = {}

    def input(self, updating: bool) -> Any:
        if updating not in self._inputs:
            made = self._builder.input(self.name + _suffix(updating), "Give exactly one of these fields.", one_of=True)
            self._inputs[updating] = made
            for key, model in self.models.items():
                add_field(made, key, plain_field(key, optional(model.input(updating)), class_description(model.cls)))
        return self._inputs[updating]

    def from_graphql(self, given: Any, path: InputPath) -> TypedInput:
        ((key, fields),) = given.items()
        return self.models[key].from_graphql(fields, path.step(None, key))


def tuple_converter(
    builder: TypeBuilder,
    name: str,
    description: str,
    items: Mapping[str, tuple[Converter, str]],
    *,
    is_entry: bool = False,
) -> TupleConverter:
    """Make the converter for a tuple that is shown as an object.

    `items` maps the name of each field, in the tuple's order, to the field's converter and description. A dict's entry
    is left out if its value is hidden, whereas a tuple's item becomes null.
    """
    name = builder.claim(name)
    output = builder.output(name, description)
    for at, (key, (converter, text)) in enumerate(items.items()):
        kind = optional(converter.output) if converter.may_be_hidden and not is_entry else converter.output
        add_field(output, key, resolved_field(_item_resolver(at, converter), kind, text))
    inputs: dict[bool, Any] = {}

    def input_type(updating: bool) -> Any:
        if updating not in inputs:
            inputs[updating] = builder.input(name + _suffix(updating), description)
            for key, (converter, text) in items.items():
                add_field(inputs[updating], key, plain_field(key, converter.input(updating), text))
        return inputs[updating]

    return TupleConverter(output, input_type, {key: converter for key, (converter, _) in items.items()})


def _item_resolver(at: int, converter: Converter) -> Callable[..., Any]:
    def resolve(parent: Parent[StoredTuple]) -> Any:
        return to_graphql(converter, parent.values[at], parent.version)

    return resolve
