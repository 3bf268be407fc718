"""Strawberry's decorators, wrapped so that docstrings become the schema's descriptions."""

import inspect
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar, dataclass_transform

import strawberry

T = TypeVar("T")


def description_of(thing: object) -> str:
    """Return the docstring of a class or function, with each paragraph joined into one line."""
    return "\n\n".join(" ".join(part.split()) for part in inspect.cleandoc(thing.__doc__ or "").split("\n\n"))


def plain(description: str, **options: Any) -> Any:
    """Declare a GraphQL field that has no resolver."""
    return strawberry.field(description=description, **options)


@dataclass_transform(kw_only_default=True)
def object_type(cls: type[T]) -> type[T]:
    """Make a class a GraphQL object type, described by its docstring."""
    return strawberry.type(cls, description=description_of(cls))


@dataclass_transform(kw_only_default=True)
def interface(cls: type[T]) -> type[T]:
    """Make a class a GraphQL interface, described by its docstring."""
    return strawberry.interface(cls, description=description_of(cls))


@dataclass_transform(kw_only_default=True)
def input_type(cls: type[T]) -> type[T]:
    """Make a class a GraphQL input type, described by its docstring."""
    return strawberry.input(cls, description=description_of(cls))


def field(resolver: Callable[..., Any]) -> Any:
    """Make a resolver a GraphQL field, described by its docstring."""
    return strawberry.field(resolver, description=description_of(resolver))


def subscription(resolver: Callable[..., Any]) -> Any:
    """Make a resolver a GraphQL subscription, described by its docstring."""
    return strawberry.subscription(resolver, description=description_of(resolver))


def enums(*classes: type[Enum]) -> None:
    """Register Python enums as GraphQL enums, described by their docstrings."""
    for cls in classes:
        strawberry.enum(cls, description=description_of(cls))
