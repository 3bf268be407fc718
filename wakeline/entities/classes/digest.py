"""Writing a class's fields and rules as text, from which `catalog.shape_of` computes the class's digest.

The text does not depend on how an annotation is spelled, or on the version of Python or Pydantic. Digests are stored,
so a change to the text makes Wakeline validate all stored data again as it is read.
"""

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
from wakeline.entities.values.pydantic_internals import field_validators, model_validators

_SETTINGS = (
    *("allow_inf_nan", "extra", "use_enum_values"),
    *("str_max_length", "str_min_length", "str_strip_whitespace", "str_to_lower", "str_to_upper"),
)
"""The parts of a model's config that decide which values it can hold."""


def class_text(cls: type) -> str:
    """Describe a class's fields, config and validators as text. Other classes and functions appear only by name."""
    parts = [f"{name}: {_text(annotation)}" for name, annotation in annotated_fields(cls).items()]
    if issubclass(cls, Enum):
        parts += [f"{member.name} = {_text(member.value)}" for member in cls]
    if issubclass(cls, BaseModel):
        config: Mapping[str, Any] = cls.model_config
        parts += [f"{name} = {config[name]}" for name in _SETTINGS if name in config]
        parts += [f"{name}{sorted(fields)}" for name, fields in field_validators(cls).items()]
        parts += model_validators(cls).keys()
    return f"{_text(cls)}({'; '.join(parts)})"


def _text(item: Any, within: tuple[Any, ...] = ()) -> str:
    """Describe an annotation or a value as text, with the members of a union sorted so that their order is ignored."""
    return " | ".join(sorted(set(_members(item, within))))


def _members(item: Any, within: tuple[Any, ...]) -> Iterator[str]:
    """Yield a text for each member of a union or `Literal`. `within` holds the aliases that are being expanded."""
    origin = get_origin(item)
    arguments = get_args(item)
    meant = stands_for(item)
    if meant is not item:
        if item in within:
            yield f"recursion {within[::-1].index(item)}"
        else:
            yield from _members(meant, (*within, item))
    elif origin in (Union, types.UnionType, Literal):
        for argument in arguments:
            yield from _members(argument, within)
    elif origin is Annotated:
        if rules := _rules(arguments[1:]):
            yield " & ".join(_text(part, within) for part in (arguments[0], *rules))
        else:
            yield from _members(arguments[0], within)
    elif origin and arguments:
        yield f"{_text(origin)}[{', '.join(_text(argument, within) for argument in arguments)}]"
    else:
        yield _leaf_text(origin or item)


def _rules(metadata: tuple[Any, ...]) -> list[Any]:
    """Return `Annotated` metadata with each `Field(...)` replaced by its constraints, which drops descriptions."""
    rules = []
    for item in metadata:
        if isinstance(item, FieldInfo):
            rules += item.metadata
        else:
            rules.append(item)
    return rules


def _leaf_text(item: Any) -> str:
    """Describe a class, function, constraint or literal value as text that is the same in every process."""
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
        texts = list(map(_text, item))
        if isinstance(item, Set):
            texts.sort()
        return f"({', '.join(texts)})"
    if dataclasses.is_dataclass(item):  # Defaults are left out, since a library's next release may add settings.
        values = [(field, getattr(item, field.name, None)) for field in dataclasses.fields(item)]
        chosen = {field.name: value for field, value in values if value is not field.default}
    elif type(item).__module__.startswith("pydantic."):
        chosen = getattr(item, "__dict__", {})
    elif _has_default_repr(item):
        chosen = {}
    else:
        return re.sub(r" at 0x\w+", "", repr(item))
    settings = [f"{name}={_setting_text(value)}" for name, value in sorted(chosen.items())]
    kind = "" if type(item).__name__.startswith("_") else type(item).__name__
    if settings:
        return f"{kind}({', '.join(settings)})"
    return kind


def _setting_text(value: Any) -> str:
    """Describe one setting of a constraint. A complex object appears only by its class, as it may contain itself."""
    if _has_default_repr(value) or dataclasses.is_dataclass(value):
        return type(value).__name__
    return _text(value)


def _has_default_repr(value: Any) -> bool:
    return all("__repr__" not in vars(cls) for cls in type(value).__mro__[:-1])
