"""Reading type annotations, to learn which types are allowed at each position in a value.

The *alternatives* of an annotation are the members of its union, such as `[int, NoneType]` for `int | None`. Code that
walks a value calls `inside` at each step, and passes the alternatives along under the name `options`.
"""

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
from wakeline.entities.values.pydantic_internals import field_infos

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
_WRAPPERS = (Annotated, typing.Required, typing.NotRequired)


def alternatives(*annotations: Any) -> list[Any]:
    """Return the members of these annotations' unions as one flat list.

    `Annotated`, `Required`, type aliases, `NewType` and type variables are replaced by the types that they wrap.
    """
    found: list[Any] = []
    for annotation in annotations:
        origin = get_origin(annotation)
        if origin in _WRAPPERS:
            found += alternatives(get_args(annotation)[0])
        elif origin in (Union, types.UnionType):
            found += alternatives(*get_args(annotation))
        elif is_typealiastype(origin or annotation):
            found += alternatives(_with_alias_arguments(annotation, (origin or annotation).__value__))
        elif is_newtype(annotation):
            found += alternatives(annotation.__supertype__)
        elif isinstance(annotation, TypeVar):
            found += alternatives(annotation.__bound__ or Any)
        elif annotation is None:
            found.append(type(None))
        else:
            found.append(annotation)
    return found


def _with_alias_arguments(alias: Any, value: Any) -> Any:
    """Substitute a generic alias's arguments into its value: `Pair[int]` turns `tuple[T, T]` into `tuple[int, int]`."""
    given = dict(zip((get_origin(alias) or alias).__type_params__, get_args(alias), strict=False))
    if isinstance(value, TypeVar):
        return given.get(value, value)
    if given and (parameters := getattr(value, "__parameters__", ())):
        with suppress(TypeError):
            return value[tuple(given.get(parameter, parameter) for parameter in parameters)]
    return value


def stands_for(annotation: Any) -> Any:
    """Return the type behind an alias, a `NewType` or a bound type variable. Return any other annotation unchanged."""
    alias = get_origin(annotation) or annotation
    if is_typealiastype(alias):
        return _with_alias_arguments(annotation, _resolved_value(alias))
    if is_newtype(annotation):
        return annotation.__supertype__
    if isinstance(annotation, TypeVar):
        return annotation.__bound__ or annotation
    return annotation


def _resolved_value(alias: Any) -> Any:
    """Return the value of a type alias, with quoted names resolved where possible, since Pydantic resolves them too."""
    value = alias.__value__
    local_names = {item.__name__: item for item in (alias, *alias.__type_params__)}
    # `get_type_hints` is the public way to resolve quoted names, and it needs an object that has annotations.
    annotated = types.SimpleNamespace(__annotations__={"value": value})
    with suppress(NameError, TypeError, KeyError):
        module_names = vars(sys.modules[str(alias.__module__)])
        value = typing.get_type_hints(annotated, module_names, local_names, include_extras=True)["value"]
    return value


def parts_of(annotation: Any, within: tuple[Any, ...] = ()) -> Iterator[Any]:
    """Yield an annotation and, at any depth, its type arguments and `Annotated` metadata.

    Aliases are followed, and `within` holds the aliases being followed. The fields of classes are not entered.
    """
    yield annotation
    if (meant := stands_for(annotation)) is annotation:
        for argument in get_args(annotation):
            yield from parts_of(argument, within)
    elif annotation not in within:
        yield from parts_of(meant, (*within, annotation))


def with_self(annotation: Any, cls: type) -> Any:
    """Return an annotation with every `Self` in it replaced by `cls`."""
    if annotation is typing.Self:
        return cls
    origin, given = get_origin(annotation), get_args(annotation)
    arguments = tuple(with_self(argument, cls) for argument in given)
    if all(map(is_, arguments, given)):
        return annotation
    generic: Any = Union if origin is types.UnionType else origin
    if len(arguments) == 1:  # Forms such as `Required[...]` refuse a tuple.
        return generic[arguments[0]]
    return generic[arguments]


def class_of(annotation: Any) -> type | None:
    """Return the class of one union member, such as `list` for `list[int]`. `Any`, `object` and literals give None."""
    cls = get_origin(annotation) or annotation
    if isinstance(cls, type) and cls not in (Any, object):
        return cls
    return None


def subclasses_among(options: Iterable[Any], base: type) -> list[Any]:
    """Return the classes of those union members that are `base` or a subclass of `base`."""
    return [cls for cls in map(class_of, options) if cls and issubclass(cls, base)]


def per_class(function: F) -> F:
    """Cache a function whose argument is a class. Unlike `functools.cache`, this keeps the signature for mypy."""
    return cast(F, cache(function))


@per_class
def adapter_of(cls: type[T]) -> TypeAdapter[T]:
    """Return the cached `TypeAdapter` with which Pydantic validates and serialises a class."""
    return TypeAdapter(cls)


@per_class
def declared_fields(cls: type) -> dict[str, Any] | None:
    """Return the field annotations of a model, dataclass, named tuple or typed dict, and None for any other class."""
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
    """Return a class's field annotations with their `Annotated` metadata. A class without fields gives `{}`."""
    if issubclass(cls, BaseModel):
        return {name: field.rebuild_annotation() for name, field in cls.model_fields.items()}
    names = declared_fields(cls)
    if not names:
        return {}
    hints = typing.get_type_hints(cls, include_extras=True)
    return {name: hints[name] for name in names}


def field_named(cls: type, name: Segment) -> str | None:
    """Return the name of the field that has this name or alias, or None if the class has no such field."""
    if name in (declared_fields(cls) or ()):
        return str(name)
    for alias, field in aliases_of(cls):
        if alias == name:
            return field
    return None


def aliases_of(cls: type) -> Iterator[tuple[Segment, str]]:
    """Yield `(alias, field name)` for each validation alias of a class. An `AliasPath` counts by its first key."""
    for name, field in field_infos(cls).items():
        choices: list[Any] = getattr(field.validation_alias, "choices", [field.validation_alias])
        for alias in choices:
            if alias is not None:
                yield getattr(alias, "path", [alias])[0], name


def inside(options: Iterable[Any], segment: Segment) -> list[Any]:
    """Return the types allowed at one field, key or position of a value whose own type is one of `options`.

    For example, `inside([list[int | None]], 0)` is `[int, NoneType]`.
    """
    return alternatives(*annotations_at(options, segment, declared_fields))


def annotations_at(
    options: Iterable[Any], segment: Segment, read_fields: Callable[[type], Mapping[str, Any] | None]
) -> list[Any]:
    """Return the annotations, as written, for one field, key or position of a value whose type is one of `options`.

    `read_fields` is `annotated_fields` to keep the metadata of a class's fields, or the faster `declared_fields`.
    """
    found: list[Any] = []
    for option in options:
        cls = class_of(option)
        arguments = get_args(option)
        if cls is None:
            found.append(Any)
        elif issubclass(cls, RootModel):
            found += annotations_at(alternatives(cls.model_fields["root"].annotation), segment, read_fields)
        elif declared_fields(cls) is not None:
            fields = read_fields(cls) or {}
            if issubclass(cls, tuple) and isinstance(segment, int):
                found += list(fields.values())[segment : segment + 1]
            elif name := field_named(cls, segment):
                found.append(fields[name])
        elif issubclass(cls, tuple) and arguments and arguments[-1] is not Ellipsis:
            if isinstance(segment, int):
                found += arguments[segment : segment + 1]
        elif issubclass(cls, Mapping):
            found.append(arguments[1] if len(arguments) == 2 else Any)
        elif issubclass(cls, Iterable) and not issubclass(cls, str | bytes):
            found.append(arguments[0] if arguments else Any)
    return found


def classes_in(annotation: Any, seen: list[Any] | None = None) -> Iterator[type]:
    """Yield every class that an annotation mentions, without looking into the fields of those classes."""
    if seen is None:
        seen = []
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
    """Return the classes that these annotations mention, and the classes in their fields at any depth.

    The fields of entity classes are searched only with `into_entities`.
    """
    found = [cls for annotation in annotations for cls in classes_in(annotation)]
    for cls in found:  # The loop appends to `found`.
        if issubclass(cls, Entity) and not into_entities:
            continue
        fields = declared_fields(cls) or {}
        found += [inner for annotation in fields.values() for inner in classes_in(annotation) if inner not in found]
    return found
