"""A class's fields and rules as text, the same however they are spelled and under any Python or Pydantic."""

import dataclasses
import re
import types
from collections.abc import Iterator, Mapping, Set
from enum import Enum
from typing import Annotated, Any, ForwardRef, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from wakeline.entities.classes.annotations import annotated_fields, stands_for
from wakeline.entities.values.entity import Entity

_SETTINGS = (
    *("allow_inf_nan", "extra", "use_enum_values"),
    *("str_max_length", "str_min_length", "str_strip_whitespace", "str_to_lower", "str_to_upper"),
)
"""The parts of a model's config that decide which values it can hold."""


def outline(cls: type) -> str:
    """What a class declares, with other classes and with functions standing as their names."""
    parts = [f"{name}: {_text(annotation)}" for name, annotation in annotated_fields(cls).items()]
    if issubclass(cls, Enum):
        parts += [f"{member.name} = {_text(member.value)}" for member in cls]
    if issubclass(cls, BaseModel):
        config: Mapping[str, Any] = cls.model_config
        parts += [f"{name} = {config[name]}" for name in _SETTINGS if name in config]
        decorators = cls.__pydantic_decorators__
        parts += [f"{name}{sorted(each.info.fields)}" for name, each in decorators.field_validators.items()]
        parts += decorators.model_validators
    return f"{_text(cls)}({'; '.join(parts)})"


def _text(item: Any, within: tuple[Any, ...] = ()) -> str:
    return " | ".join(sorted(set(_members(item, within))))


def _members(item: Any, within: tuple[Any, ...]) -> Iterator[str]:
    origin, arguments = get_origin(item), get_args(item)
    if (meant := stands_for(item)) is not item:
        yield from [f"recursion {within[::-1].index(item)}"] if item in within else _members(meant, (*within, item))
    elif origin in (Union, types.UnionType, Literal):
        for argument in arguments:
            yield from _members(argument, within)
    elif origin is Annotated:
        rules = [rule for each in arguments[1:] for rule in (each.metadata if isinstance(each, FieldInfo) else [each])]
        if rules:
            yield " & ".join(_text(each, within) for each in (arguments[0], *rules))
        else:
            yield from _members(arguments[0], within)
    elif origin and arguments:
        yield f"{_text(origin)}[{', '.join(_text(each, within) for each in arguments)}]"
    else:
        yield _plain(origin or item)


def _plain(item: Any) -> str:
    if item is None or item is type(None):
        return "None"
    if isinstance(item, type) and issubclass(item, Entity):
        return item.__entity_name__
    if isinstance(item, Enum):
        return f"{type(item).__name__}.{item.name}"
    if isinstance(item, ForwardRef):
        return repr(item.__forward_arg__)
    if isinstance(name := getattr(item, "__name__", None), str):
        return name
    if isinstance(item, list | tuple | Set):
        texts = [*map(_text, item)]
        return f"({', '.join(sorted(texts) if isinstance(item, Set) else texts)})"
    if dataclasses.is_dataclass(item):  # Only what was set, since a library may add settings.
        values = [(field, getattr(item, field.name, None)) for field in dataclasses.fields(item)]
        chosen = {field.name: value for field, value in values if value is not field.default}
    elif type(item).__module__.startswith("pydantic."):
        chosen = getattr(item, "__dict__", {})
    elif _is_opaque(item):
        chosen = {}
    else:
        return re.sub(r" at 0x\w+", "", repr(item))
    # Any object may be in here, even one that holds itself, so only the simple ones are spelled out.
    settings = [f"{name}={_setting(value)}" for name, value in sorted(chosen.items())]
    kind = "" if type(item).__name__.startswith("_") else type(item).__name__
    return f"{kind}({', '.join(settings)})" if settings else kind


def _setting(value: Any) -> str:
    return type(value).__name__ if _is_opaque(value) or dataclasses.is_dataclass(value) else _text(value)


def _is_opaque(value: Any) -> bool:
    return all("__repr__" not in vars(cls) for cls in type(value).__mro__[:-1])
