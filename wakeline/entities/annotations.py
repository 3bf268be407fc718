"""What a type annotation allows at each place in a value."""

import dataclasses
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import typing_extensions
from pydantic import BaseModel, RootModel, TypeAdapter
from typing_inspection.typing_objects import is_newtype, is_typealiastype

from wakeline.entities.entity import Ref
from wakeline.entities.paths import Segment

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
_WRAPPERS = (Annotated, typing.Required, typing.NotRequired)


def alternatives(*annotations: Any) -> list[Any]:
    """The members of these annotations' unions, with `Annotated`, aliases and the like taken off."""
    found: list[Any] = []
    for annotation in annotations:
        origin = get_origin(annotation)
        if origin in _WRAPPERS:
            found += alternatives(get_args(annotation)[0])
        elif origin in (Union, types.UnionType):
            found += alternatives(*get_args(annotation))
        elif is_typealiastype(origin or annotation):
            found += alternatives((origin or annotation).__value__)
        elif is_newtype(annotation):
            found += alternatives(annotation.__supertype__)
        elif isinstance(annotation, TypeVar):
            found += alternatives(annotation.__bound__ or Any)
        else:
            found.append(type(None) if annotation is None else annotation)
    return found


def class_of(annotation: Any) -> type | None:
    """The class that one alternative stands for, such as `list` for `list[int]`. None for `Any` and literals."""
    cls = get_origin(annotation) or annotation
    return cls if isinstance(cls, type) and cls not in (Any, object) else None


def subclasses_among(options: Iterable[Any], base: type) -> list[Any]:
    """The alternatives that are this class or inherit from it."""
    return [cls for cls in map(class_of, options) if cls and issubclass(cls, base)]


def per_class(function: F) -> F:
    """`functools.cache` for a function of a class, keeping its signature."""
    return cast(F, cache(function))


@per_class
def adapter_of(cls: type[T]) -> TypeAdapter[T]:
    """Pydantic's validator and serialiser for a class."""
    return TypeAdapter(cls)


@per_class
def declared_fields(cls: type) -> dict[str, Any] | None:
    """The field annotations of a model, dataclass, named tuple or typed dict. None for any other class."""
    if issubclass(cls, BaseModel):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    if cls is Ref:
        return None
    if dataclasses.is_dataclass(cls):
        hints = typing.get_type_hints(cls)
        return {field.name: hints[field.name] for field in dataclasses.fields(cls)}
    if typing_extensions.is_typeddict(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return typing.get_type_hints(cls)
    return None


def field_named(cls: type, name: Segment) -> str | None:
    """The field of a class that goes by this name or alias."""
    if name in (declared_fields(cls) or ()):
        return str(name)
    fields = cls.model_fields if issubclass(cls, BaseModel) else {}
    for field_name, field in fields.items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
        if name in [getattr(alias, "path", [alias])[0] for alias in aliases]:
            return field_name
    return None


def inside(options: Iterable[Any], segment: Segment) -> list[Any]:
    """The alternatives for what a value of these alternatives holds at a key or position."""
    found: list[Any] = []
    for option in options:
        cls, arguments = class_of(option), get_args(option)
        if cls is None:
            found.append(Any)
        elif issubclass(cls, RootModel):
            found += inside(alternatives(cls.model_fields["root"].annotation), segment)
        elif (fields := declared_fields(cls)) is not None:
            if issubclass(cls, tuple) and isinstance(segment, int):
                found += list(fields.values())[segment : segment + 1]
            elif name := field_named(cls, segment):
                found.append(fields[name])
        elif issubclass(cls, tuple) and arguments and arguments[-1] is not Ellipsis:
            found += arguments[segment : segment + 1] if isinstance(segment, int) else ()
        elif issubclass(cls, Mapping):
            found.append(arguments[1] if len(arguments) == 2 else Any)
        elif issubclass(cls, Iterable) and not issubclass(cls, str | bytes):
            found.append(arguments[0] if arguments else Any)
    return alternatives(*found)


def classes_in(annotation: Any, seen: set[Any] | None = None) -> Iterator[type]:
    """Every class that an annotation mentions, without going into their fields."""
    seen = set() if seen is None else seen
    for option in alternatives(annotation):
        if id(option) in seen:  # A recursive alias.
            continue
        seen.add(id(option))
        if get_origin(option) is Literal:
            yield from map(type, get_args(option))
        elif cls := class_of(option):
            yield cls
            for argument in get_args(option):
                yield from classes_in(argument, seen)
