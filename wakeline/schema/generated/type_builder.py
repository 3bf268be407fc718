"""Building Strawberry types that start empty and get their fields later, so that the types can refer to each other."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any

import strawberry
from strawberry.types.base import StrawberryObjectDefinition
from strawberry.types.field import StrawberryField
from strawberry.utils.str_converters import to_camel_case

from wakeline.errors import DefinitionError
from wakeline.schema.generated.enum_names import member_names


def definition_of(cls: Any) -> StrawberryObjectDefinition:
    """Return Strawberry's definition of an object, interface or input type."""
    definition: StrawberryObjectDefinition = cls.__strawberry_definition__
    return definition


def add_field(cls: Any, name: str, field: StrawberryField) -> None:
    """Add a field to a type. Raise `DefinitionError` if the type already has a field with this name."""
    definition = definition_of(cls)
    if any((each.graphql_name or to_camel_case(each.python_name)) == name for each in definition.fields):
        raise DefinitionError(
            f"The GraphQL type {definition.name} would have two fields called {name}. "
            "Rename one of the fields or classes that they are named after"
        )
    field.graphql_name = name
    field.origin = cls
    definition.fields.append(field)


def plain_field(attribute: str, kind: Any, description: str) -> StrawberryField:
    """Make a field of an input type, or an output field that reads an attribute of its parent."""
    field: StrawberryField = strawberry.field(description=description, graphql_type=kind)
    field.python_name = attribute
    return field


def resolved_field(resolver: Callable[..., Any], kind: Any, description: str) -> StrawberryField:
    """Make an output field with a resolver."""
    field: StrawberryField = strawberry.field(resolver, description=description, graphql_type=kind)
    return field


def add_placeholder(cls: Any) -> None:
    """Give a type the meaningless field `_`, because GraphQL does not allow a type without fields."""
    definition = definition_of(cls)
    if any(field.graphql_name == "_" for field in definition.fields):
        return
    description = "A placeholder with no meaning. A type needs at least one field."
    if definition.is_input:
        add_field(cls, "_", plain_field("_", bool | None, description))
    else:
        add_field(cls, "_", resolved_field(lambda: None, bool | None, description))


class TypeBuilder:
    """A factory that makes the generated types of one schema and keeps their names unique."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self._made: list[type] = []

    def claim(self, name: str) -> str:
        """Reserve and return a name, adding underscores at its end until no other type has that name."""
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def output(self, name: str, description: str, *, base: type = object, interface: bool = False) -> Any:
        """Make an object type or an interface. The caller must have claimed the name."""
        decorate = strawberry.interface if interface else strawberry.type
        self._made.append(decorate(type(name, (base,), {}), name=name, description=description))
        return self._made[-1]

    def input(self, name: str, description: str, *, one_of: bool = False) -> Any:
        """Claim a name and make an input type. Resolvers get a dict of the given fields by their GraphQL names."""
        name = self.claim(name)
        self._made.append(strawberry.input(type(name, (), {}), name=name, description=description, one_of=one_of))
        definition_of(self._made[-1]).from_input = lambda cls, value, context: value
        return self._made[-1]

    def enum(self, name: str, description: str, values: Mapping[str, str]) -> Any:
        """Make an enum from a mapping of member names to descriptions. The caller must have claimed the name.

        The Python values of the members count from 0.
        """
        numbered: Any = Enum(name, {f"V{at}": at for at in range(len(values))})  # type: ignore[misc]
        cls: Any = strawberry.enum(numbered, name=name, description=description)
        names = member_names(values)
        for value, (key, text) in zip(cls.__strawberry_definition__.values, values.items(), strict=True):
            value.name, value.description = names[key], text
        return cls

    def finish(self) -> None:
        """Give a placeholder field to each type that stayed empty, which GraphQL does not allow."""
        for cls in self._made:
            if not definition_of(cls).fields:
                add_placeholder(cls)
