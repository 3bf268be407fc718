"""Refusing the values that would be loaded as something other than they are.

The encoding is exact for built-in types, enums and models. Any other value, such as a deque or a path, is stored as
JSON and built again from its field's annotation, so the annotation has to say all that the JSON does not.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache
from typing import Any, Union, get_args

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter
from pydantic_core import to_jsonable_python

from wakeline.entities.classes.annotations import alternatives, class_of, declared_fields, inside, per_class
from wakeline.entities.classes.catalog import is_named
from wakeline.entities.codec.codec import values_of
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.scalars import scalar_of

_COLLECTIONS = (list, tuple, set, frozenset)


def refuse_inexact(model: Any) -> None:
    """Raise `FieldError` for a value in a model that would not come back as it is. Child entities are not searched."""
    for name, value in values_of(model).items():
        if not _needs_no_check(type(value)):
            try:
                _check(value, _field_options(type(model)).get(name, [Any]))
            except FieldError as field_error:
                raise field_error.at(name) from None


@per_class
def _needs_no_check(cls: type) -> bool:
    return cls is type(None) or issubclass(cls, str | Enum | Entity) or scalar_of(cls) is not None


@per_class
def _field_options(cls: type[BaseModel]) -> dict[str, list[Any]]:
    return {name: alternatives(annotation) for name, annotation in (declared_fields(cls) or {}).items()}


def _check(value: Any, options: list[Any]) -> None:
    """Check a value that is no scalar, and all that it holds. `options` are the types that its position allows."""
    cls = type(value)
    if is_named(cls):
        refuse_inexact(value)
        return
    if cls is not dict and cls not in _COLLECTIONS:
        _check_settings(value, options)
        _check_class(value, options)
    if isinstance(value, Mapping):
        _check_parts(value.items(), value.values(), options)
        key_options = alternatives(*(key for option in options for key in get_args(option)[:1] or [Any]))
        for key in value:
            if not _needs_no_check(type(key)):
                _check(key, key_options)
    elif isinstance(value, (*_COLLECTIONS, deque)):
        _check_parts(enumerate(value), value, options)


def _check_parts(entries: Iterable[tuple[Any, Any]], parts: Iterable[Any], options: list[Any]) -> None:
    if all(map(_needs_no_check, set(map(type, parts)))):
        return
    for key, part in entries:
        if _needs_no_check(type(part)):
            continue
        segment = key if type(key) is int else str(key)
        try:
            _check(part, [] if is_named(type(part)) else inside(options, segment))
        except FieldError as field_error:
            raise field_error.at(segment) from None


def _check_settings(value: Any, options: list[Any]) -> None:
    """Raise `FieldError` if a value has a setting that its JSON leaves out."""
    if isinstance(value, deque) and value.maxlen is not None:
        raise FieldError("a deque's maxlen cannot be stored. Use one without, and drop old items yourself")
    if isinstance(value, re.Pattern):
        if isinstance(value.pattern, bytes):
            raise FieldError("a pattern of bytes cannot be stored. Use a pattern of text, or store its bytes")
        if not _has_flags_in_text(value):
            raise FieldError('a pattern\'s flags cannot be stored. Write them into the pattern, as in "(?i)tea"')
    if isinstance(value, defaultdict):
        loaded = _loaded({}, options)
        if isinstance(loaded, defaultdict) and loaded.default_factory is not value.default_factory:
            raise FieldError(
                "a defaultdict's own default_factory cannot be stored. Give it a plain dict, and name the factory "
                "in the type of its values, as in Annotated[int, Field(default_factory=...)]"
            )


def _has_flags_in_text(pattern: re.Pattern[Any]) -> bool:
    with suppress(re.error):  # A verbose pattern may not even compile without its flag.
        return re.compile(pattern.pattern).flags == pattern.flags
    return False


def _check_class(value: Any, options: list[Any]) -> None:
    """Raise `FieldError` if the types that a position allows would load a value as another class."""
    name = type(value).__name__
    if Any in options or object in options:
        raise FieldError(f"a {name} would come back as plain JSON. Name {name} in the annotation, or convert the value")
    options = [option for option in options if option is not type(None)]
    if len(options) < 2 or not any(cls and cls.__module__ != "builtins" for cls in _classes_of(value, options)):
        return
    if isinstance(value, Mapping):
        loaded = _loaded({}, options)
    elif isinstance(value, deque):
        loaded = _loaded([], options)
    else:
        loaded = _loaded(to_jsonable_python(value, serialize_unknown=True), options)
    if loaded is not None and type(loaded) is not type(value):
        other = type(loaded).__name__
        raise FieldError(f"a {name} would come back as a {other}. Convert the value, or take {other} out of the union")


def _classes_of(value: Any, options: list[Any]) -> list[type]:
    """Return the classes among `options` that a value is an instance of, leaving out abstract ones."""
    classes = [cls for cls in map(class_of, options) if cls and cls.__module__ != "collections.abc"]
    return [cls for cls in classes if cls in type(value).__mro__]


def _loaded(data: Any, options: list[Any]) -> Any:
    """Return what Pydantic builds from JSON for one of these types, or None if it builds nothing."""
    with suppress(ValueError, TypeError, PydanticUserError):
        return _adapter(tuple(options)).validate_python((data,))[0]
    return None


@cache
def _adapter(options: tuple[Any, ...]) -> TypeAdapter[Any]:
    one_tuple: Any = tuple
    return TypeAdapter(one_tuple[Union[options]], config=ConfigDict(arbitrary_types_allowed=True))  # noqa: UP007
