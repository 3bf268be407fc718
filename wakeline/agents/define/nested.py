"""Walking and rebuilding the app's own Python values: containers, Pydantic models and dataclasses."""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel, RootModel

from wakeline.entities.codec.codec import put_fields
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.paths import Path
from wakeline.entities.values.pydantic_internals import model_values


def is_model(value: object) -> bool:
    """Return whether a value is an instance of a Pydantic model or of a dataclass."""
    return isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def parts_in(value: Any) -> dict[Any, Any]:
    """Return the values that stand directly in a container or a model, by position, key or name."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | set | frozenset | deque):
        return dict(enumerate(value))
    if isinstance(value, BaseModel):
        return model_values(value)
    if is_model(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {}


def put_parts(model: Any, parts: dict[str, Any]) -> None:
    """Set some fields of a model or dataclass, even if it is frozen."""
    if isinstance(model, BaseModel):
        put_fields(model, dict(parts))
    else:
        for name, part in parts.items():
            object.__setattr__(model, name, part)


def with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    """Return a new container or model of the same class as `value`, which holds these parts."""
    if isinstance(value, dict):
        other = copy.copy(value)
        other.update(parts)
        return other
    if is_model(value):
        other = copy.copy(value)
        put_parts(other, parts)
        return other
    if hasattr(value, "_make"):  # A named tuple.
        return value._make(parts.values())
    return type(value)(parts.values())


def entities_within(value: Any, path: Path = ()) -> Iterator[tuple[Path, Entity]]:
    """Yield each outermost entity in a value, with the path to it in the value's JSON."""
    if isinstance(value, Entity):
        yield path, value
    elif isinstance(value, RootModel):
        yield from entities_within(value.root, path)
    else:
        for key, part in parts_in(value).items():
            segment = str(getattr(key, "value", key)) if isinstance(value, dict) else key
            yield from entities_within(part, (*path, segment))


def map_entities(value: Any, change: Callable[[Entity], Entity]) -> Any:
    """Return a value with each outermost entity replaced by `change(entity)`, in the order of `entities_within`."""
    if isinstance(value, Entity):
        return change(value)
    parts = parts_in(value)
    mapped = {key: map_entities(part, change) for key, part in parts.items()}
    if all(mapped[key] is part for key, part in parts.items()):
        return value
    return with_parts(value, mapped)
