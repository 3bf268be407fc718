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
from wakeline.schema import held
from wakeline.schema.decorators import description_of
from wakeline.schema.generated.converters import BIG_INT, LEAVES, Parts, Positions, Shape, Spot, optional, read, show
from wakeline.schema.generated.model_fields import Member, members_of
from wakeline.schema.generated.type_builder import Definitions, add, definition_of, plain_field, resolved_field
from wakeline.schema.held import Held
from wakeline.schema.lineages import Version
from wakeline.schema.names import field_name, uncapitalised
from wakeline.schema.scalars import JSON

_LINEAGE_ID = "The child that this stands for, which then keeps its history. In a list, one without it is new."


def described(cls: type) -> str:
    """A class's docstring, or something in its place."""
    text = description_of(cls)
    return text if text and not text.startswith(f"{cls.__name__}(") else f"The app's class `{cls.__name__}`."


def _suffix(updating: bool) -> str:
    return "UpdateInput" if updating else "Input"


class AnyModel(Shape):
    """A model of whichever class was stored."""

    holds_models = True

    def __init__(self, output: Any) -> None:
        self.output = output

    def input(self, updating: bool) -> Any:
        return JSON

    def show(self, value: Value, version: Version) -> Any:
        if type(value) is Node:
            return Held.entity(version.child(value))
        return Held(version, version.reader.catalog.named(value[1]), value)


class Model(AnyModel):
    """Exactly one class. Its type has no fields until `fill` gives it some."""

    def __init__(self, definitions: Definitions, cls: type, name: str) -> None:
        self.cls, self.name, self.is_entity = cls, name, issubclass(cls, Entity)
        super().__init__(definitions.output(name, described(cls), base=held.Entity if self.is_entity else object))
        definition_of(self.output).is_type_of = lambda value, info: value.cls is cls
        self.members = {member.name: member for member in members_of(cls)}
        self.shapes: dict[str, Shape] = {}
        """Of the fields that are stored."""
        self.shown: dict[str, Any] = {}
        """The types of the fields that clients can read."""
        self._definitions = definitions
        self._inputs: dict[bool, Any] = {}
        self._implied = {name: value for name, member in self.members.items() for value in member.constant}

    def fill(self, shape_of: Callable[[Member], Shape]) -> None:
        """Work out its fields."""
        for name, member in self.members.items():
            if member.stored:
                self.shapes[name] = shape_of(member)
            if member.hidden:
                continue
            if member.dumped_as is not None:
                self.shown[name], resolver = _dumped_type(member), _dumped(name)
            else:
                kind, absent = self.shapes[name].output, issubclass(self.cls, dict) and not member.required
                self.shown[name], resolver = optional(kind) if absent else kind, _stored(name, self.shapes[name])
            add(self.output, field_name(name), resolved_field(resolver, self.shown[name], member.description))

    def input(self, updating: bool) -> Any:
        if updating not in self._inputs:
            text = f"Changes to one {self.name}. What is left out stays." if updating else f"A new {self.name}."
            made = self._inputs[updating] = self._definitions.input(self.name + _suffix(updating), text)
            if updating and self.is_entity:
                add(made, "lineageId", plain_field("lineage_id", optional(ID), _LINEAGE_ID))
            for name, shape in self.shapes.items():
                member, kind = self.members[name], shape.input(updating)
                required = member.required and not updating and name not in self._implied
                add(made, field_name(name), plain_field(name, kind if required else optional(kind), member.description))
        return self._inputs[updating]

    def show(self, value: Value, version: Version) -> Any:
        return Held(version, self.cls, value) if issubclass(self.cls, dict) else super().show(value, version)

    def read(self, given: Any, spot: Spot) -> Given:
        fields = {
            name: read(shape, given[key], spot.step(name, key))
            for name, shape in self.shapes.items()
            if (key := field_name(name)) in given
        }
        implied = {name: value for name, value in self._implied.items() if name in self.shapes}
        return Given(self.cls, fields, implied, given.get("lineageId") if self.is_entity else None)


def _stored(name: str, shape: Shape) -> Callable[..., Any]:
    def resolve(parent: Parent[Held]) -> Any:
        return show(shape, parent.fields.get(name), parent.version)

    return resolve


def _dumped(name: str) -> Callable[..., Any]:
    def resolve(parent: Parent[Held]) -> Any:
        return parent.dumped.get(name)

    return resolve


def _dumped_type(member: Member) -> Any:
    """It admits null, as a serialiser may leave the field out or raise."""
    options = [option for option in alternatives(member.dumped_as) if option is not type(None)]
    if options == [int] and marks(member.annotation, BigInt):
        return optional(BIG_INT.output)
    plain = len(options) == 1 and options[0] in (str, int, float, bool, Decimal)
    return optional(LEAVES[options[0]].output if plain else JSON)


class Choice(AnyModel):
    """One of several classes: a union or an interface on the way out, and a `@oneOf` input on the way in."""

    def __init__(self, definitions: Definitions, name: str, output: Any, models: Sequence[Model]) -> None:
        super().__init__(output)
        keys = Definitions([])
        self.name, self.models = name, {keys.claim(uncapitalised(model.name)): model for model in models}
        self._definitions = definitions
        self._inputs: dict[bool, Any] = {}

    def input(self, updating: bool) -> Any:
        if updating not in self._inputs:
            made = self._definitions.input(self.name + _suffix(updating), "Give exactly one of these.", one_of=True)
            self._inputs[updating] = made
            for key, model in self.models.items():
                add(made, key, plain_field(key, optional(model.input(updating)), described(model.cls)))
        return self._inputs[updating]

    def read(self, given: Any, spot: Spot) -> Given:
        ((key, fields),) = given.items()
        return self.models[key].read(fields, spot.step(None, key))


def positions(definitions: Definitions, name: str, about: str, items: Mapping[str, tuple[Shape, str]]) -> Positions:
    """An object whose fields, each with a description, stand for the items of a tuple."""
    name = definitions.claim(name)
    output = definitions.output(name, about)
    for at, (key, (shape, text)) in enumerate(items.items()):
        add(output, key, resolved_field(_item(at, shape), shape.output, text))
    made: dict[bool, Any] = {}

    def input_type(updating: bool) -> Any:
        if updating not in made:
            made[updating] = definitions.input(name + _suffix(updating), about)
            for key, (shape, text) in items.items():
                add(made[updating], key, plain_field(key, shape.input(updating), text))
        return made[updating]

    return Positions(output, input_type, {key: shape for key, (shape, _) in items.items()})


def _item(at: int, shape: Shape) -> Callable[..., Any]:
    def resolve(parent: Parent[Parts]) -> Any:
        return show(shape, parent.values[at], parent.version)

    return resolve
