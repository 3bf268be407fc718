"""Strawberry types that start empty and get their fields later, so that they can refer to each other."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any

import strawberry
from strawberry.types.base import StrawberryObjectDefinition
from strawberry.types.field import StrawberryField
from strawberry.utils.str_converters import to_camel_case

from wakeline.errors import DefinitionError
from wakeline.schema.names import graphql_name


def definition_of(cls: Any) -> StrawberryObjectDefinition:
    """What Strawberry knows of an object, interface or input type."""
    definition: StrawberryObjectDefinition = cls.__strawberry_definition__
    return definition


def add_field(cls: Any, name: str, field: StrawberryField) -> None:
    """Give a type a field. Raises `DefinitionError` if it has one of this name."""
    definition = definition_of(cls)
    if any((each.graphql_name or to_camel_case(each.python_name)) == name for each in definition.fields):
        raise DefinitionError(
            f"The GraphQL type {definition.name} would have two fields called {name}. "
            "Rename one of the fields or classes that they are named after"
        )
    field.graphql_name, field.origin = name, cls
    definition.fields.append(field)


def plain_field(attribute: str, kind: Any, description: str) -> StrawberryField:
    """A field of an input type, or one that reads an attribute."""
    field: StrawberryField = strawberry.field(description=description, graphql_type=kind)
    field.python_name = attribute
    return field


def resolved_field(resolver: Callable[..., Any], kind: Any, description: str) -> StrawberryField:
    """A field with a resolver."""
    field: StrawberryField = strawberry.field(resolver, description=description, graphql_type=kind)
    return field


def add_placeholder(cls: Any) -> None:
    """Give a type a field that means nothing."""
    definition, kind, text = definition_of(cls), bool | None, "Has no meaning. A type needs at least one field."
    if all(field.graphql_name != "_" for field in definition.fields):
        add_field(
            cls, "_", plain_field("_", kind, text) if definition.is_input else resolved_field(lambda: None, kind, text)
        )


class TypeBuilder:
    """The new types of one schema. A name that is taken gets underscores at its end until it is free."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self._made: list[type] = []

    def claim(self, name: str) -> str:
        """A name that no other type has."""
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def output(self, name: str, description: str, *, base: type = object, interface: bool = False) -> Any:
        """An object type or an interface under a name that has been claimed."""
        decorate = strawberry.interface if interface else strawberry.type
        self._made.append(decorate(type(name, (base,), {}), name=name, description=description))
        return self._made[-1]

    def input(self, name: str, description: str, *, one_of: bool = False) -> Any:
        """An input type whose values reach resolvers as dicts of what the client gave, by GraphQL name."""
        name = self.claim(name)
        self._made.append(strawberry.input(type(name, (), {}), name=name, description=description, one_of=one_of))
        definition_of(self._made[-1]).from_input = lambda cls, value, context: value
        return self._made[-1]

    def enum(self, name: str, description: str, values: Mapping[str, str]) -> Any:
        """An enum under a name that has been claimed, from descriptions by name. Its members count from 0."""
        numbered: Any = Enum(name, {f"V{at}": at for at in range(len(values))})  # type: ignore[misc]
        cls: Any = strawberry.enum(numbered, name=name, description=description)
        names = TypeBuilder(["true", "false", "null"])
        for value, (key, text) in zip(cls.__strawberry_definition__.values, values.items(), strict=True):
            value.name, value.description = names.claim(graphql_name(key)), text
        return cls

    def finish(self) -> None:
        """Fill the types that stayed empty, which GraphQL does not allow."""
        for cls in self._made:
            if not definition_of(cls).fields:
                add_placeholder(cls)
