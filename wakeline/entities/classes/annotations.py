"""What a type annotation allows at each place in a value."""

import dataclasses
import sys
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from operator import is_
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import typing_extensions
from pydantic import BaseModel, RootModel, TypeAdapter
from typing_inspection.typing_objects import is_newtype, is_typealiastype

from wakeline.entities.values.entity import Entity, Ref
from wakeline.entities.values.paths import Segment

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
            found += alternatives(_applied(annotation, (origin or annotation).__value__))
        elif is_newtype(annotation):
            found += alternatives(annotation.__supertype__)
        elif isinstance(annotation, TypeVar):
            found += alternatives(annotation.__bound__ or Any)
        else:
            found.append(type(None) if annotation is None else annotation)
    return found


def _applied(alias: Any, value: Any) -> Any:
    """The value of an alias, with the arguments that it was given in place of its parameters."""
    given = dict(zip((get_origin(alias) or alias).__type_params__, get_args(alias), strict=False))
    if isinstance(value, TypeVar):
        return given.get(value, value)
    if given and (parameters := getattr(value, "__parameters__", ())):
        with suppress(TypeError):
            return value[tuple(given.get(each, each) for each in parameters)]
    return value


def stands_for(annotation: Any) -> Any:
    """What an alias, a `NewType` or a bound type variable means. Anything else stands for itself."""
    alias = get_origin(annotation) or annotation
    if is_typealiastype(alias):
        value, names = alias.__value__, {each.__name__: each for each in (alias, *alias.__type_params__)}
        holder = types.SimpleNamespace(__annotations__={"value": value})
        with suppress(NameError, TypeError, KeyError):  # Pydantic reads what is in quotes, so that counts too.
            value = typing.get_type_hints(holder, vars(sys.modules[str(alias.__module__)]), names, True)["value"]
        return _applied(annotation, value)
    if is_newtype(annotation):
        return annotation.__supertype__
    return annotation.__bound__ or annotation if isinstance(annotation, TypeVar) else annotation


def parts_of(annotation: Any, within: tuple[Any, ...] = ()) -> Iterator[Any]:
    """An annotation and all that it is made of, metadata included, without going into the fields of classes."""
    yield annotation
    if (meant := stands_for(annotation)) is annotation:
        for argument in get_args(annotation):
            yield from parts_of(argument, within)
    elif annotation not in within:
        yield from parts_of(meant, (*within, annotation))


def with_self(annotation: Any, cls: type) -> Any:
    """An annotation with a class wherever it says `Self`."""
    if annotation is typing.Self:
        return cls
    origin, given = get_origin(annotation), get_args(annotation)
    arguments = tuple(with_self(argument, cls) for argument in given)
    if all(map(is_, arguments, given)):
        return annotation
    generic: Any = Union if origin is types.UnionType else origin
    return generic[arguments if len(arguments) > 1 else arguments[0]]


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
        return {name: with_self(field.annotation, cls) for name, field in cls.model_fields.items()}
    if cls is Ref:
        return None
    if dataclasses.is_dataclass(cls):
        hints = typing.get_type_hints(cls)
        return {field.name: with_self(hints[field.name], cls) for field in dataclasses.fields(cls)}
    if typing_extensions.is_typeddict(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return {name: with_self(hint, cls) for name, hint in typing.get_type_hints(cls).items()}
    return None


def annotated_fields(cls: type) -> dict[str, Any]:
    """The same with their `Annotated` metadata, and empty for a class that has no fields."""
    if issubclass(cls, BaseModel):
        return {name: field.rebuild_annotation() for name, field in cls.model_fields.items()}
    names = declared_fields(cls)
    hints = typing.get_type_hints(cls, include_extras=True) if names else {}
    return {name: hints[name] for name in names or ()}


def field_named(cls: type, name: Segment) -> str | None:
    """The field of a class that goes by this name or alias."""
    if name in (declared_fields(cls) or ()):
        return str(name)
    return next((field for alias, field in aliases_of(cls) if alias == name), None)


def aliases_of(cls: type) -> Iterator[tuple[Segment, str]]:
    """Each key under which a class takes a field as input, with the name of that field."""
    for name, field in getattr(cls, "__pydantic_fields__", {}).items():
        for alias in getattr(field.validation_alias, "choices", [field.validation_alias]):
            if alias is not None:
                yield getattr(alias, "path", [alias])[0], name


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


def classes_in(annotation: Any, seen: list[Any] | None = None) -> Iterator[type]:
    """Every class that an annotation mentions, without going into their fields."""
    seen = [] if seen is None else seen
    for option in alternatives(annotation):
        if option in seen:  # A recursive alias.
            continue
        seen.append(option)
        if get_origin(option) is Literal:
            yield from map(type, get_args(option))
        elif cls := class_of(option):
            yield cls
            for argument in get_args(option):
                yield from classes_in(argument, seen)


def classes_within(*annotations: Any, into_entities: bool = False) -> list[type]:
    """The classes that annotations mention, and those in their fields at any depth. An entity's count only if asked."""
    found = [cls for each in annotations for cls in classes_in(each)]
    for cls in found:
        fields = (declared_fields(cls) or {}) if into_entities or not issubclass(cls, Entity) else {}
        found += [each for annotation in fields.values() for each in classes_in(annotation) if each not in found]
    return found
