"""Strawberry's decorators, taking descriptions from docstrings."""

import inspect
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar, dataclass_transform

import strawberry

T = TypeVar("T")


def description_of(thing: object) -> str:
    """A docstring with each paragraph on one line."""
    return "\n\n".join(" ".join(part.split()) for part in inspect.cleandoc(thing.__doc__ or "").split("\n\n"))


def plain(description: str, **options: Any) -> Any:
    """A field without a resolver."""
    return strawberry.field(description=description, **options)


@dataclass_transform(kw_only_default=True)
def object_type(cls: type[T]) -> type[T]:
    """An object type."""
    return strawberry.type(cls, description=description_of(cls))


@dataclass_transform(kw_only_default=True)
def interface(cls: type[T]) -> type[T]:
    """An interface."""
    return strawberry.interface(cls, description=description_of(cls))


@dataclass_transform(kw_only_default=True)
def input_type(cls: type[T]) -> type[T]:
    """An input type."""
    return strawberry.input(cls, description=description_of(cls))


def field(resolver: Callable[..., Any]) -> Any:
    """A field with a resolver."""
    return strawberry.field(resolver, description=description_of(resolver))


def subscription(resolver: Callable[..., Any]) -> Any:
    """A subscription."""
    return strawberry.subscription(resolver, description=description_of(resolver))


def enums(*classes: type[Enum]) -> None:
    """Serve these enums as they are."""
    for cls in classes:
        strawberry.enum(cls, description=description_of(cls))
