"""The context values that are data: how a turn copies them, and how an edited value is stored in the thread log.

Data is built from plain containers, Pydantic models, dataclasses and scalars. Any other object, such as a database
client, is shared and never looked into. So is a model that holds such an object.
"""

import sys
from collections.abc import Iterator
from enum import Enum
from pathlib import PurePath
from typing import Any, NoReturn

from pydantic import AnyUrl, SecretBytes, SecretStr

from wakeline.agents.define.component import AgentComponent
from wakeline.agents.define.nested import is_model, parts_in, put_parts, with_parts
from wakeline.entities.classes.annotations import classes_within
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Decoder, Encoder
from wakeline.entities.values.entity import Entity, Ref
from wakeline.entities.values.scalars import scalar_of
from wakeline.errors import Invalid
from wakeline.limits import limits
from wakeline.records.text import compact, require_size, well_formed

_CONTAINERS = (dict, list, set, tuple)
_SIMPLE = (str, int, float, bool, type(None))
_SECRETS = (SecretStr, SecretBytes)


def _is_data(value: Any, depth: int = 0) -> bool:
    """Return whether a value is data all the way down."""
    if isinstance(value, (*_SIMPLE, *_SECRETS, Enum, Ref, AnyUrl, PurePath)) or scalar_of(type(value)):
        return True
    if depth > limits().max_nesting or isinstance(value, Entity | AgentComponent):
        return False
    if not (type(value) in (*_CONTAINERS, frozenset) or is_model(value)):
        return False
    parts = [*parts_in(value).values(), *(getattr(value, "__pydantic_private__", None) or {}).values()]
    return all(_is_data(part, depth + 1) for part in parts)


def is_editable(value: Any) -> bool:
    """Return whether a value is a plain container, or a model that holds only data."""
    return type(value) in _CONTAINERS or (is_model(value) and _is_data(value))


def private_copy(value: Any) -> Any:
    """Copy the data in a value, at any depth. Every other object is shared with the original."""
    if type(value) in _SIMPLE or not is_editable(value):
        return value
    return with_parts(value, {key: private_copy(part) for key, part in parts_in(value).items()})


def _walk(value: Any) -> Iterator[Any]:
    """Yield a value and all the data inside it."""
    yield value
    if is_editable(value):
        for part in parts_in(value).values():
            yield from _walk(part)


def _full_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


class _ByFullName(Catalog):
    """A catalog that names a class with its module. It finds the classes that a value mentions, and loaded classes."""

    def __init__(self, value: Any) -> None:
        super().__init__(open=True)
        self._value = value

    def name_of(self, cls: type) -> str:
        return _full_name(cls)

    def named(self, name: str) -> Any:
        module, _, qualified_name = name.partition(":")
        found: Any = sys.modules.get(module)  # A stored name never causes an import.
        for attribute in qualified_name.split("."):
            found = getattr(found, attribute, None)
        if isinstance(found, type):
            return found
        mentioned = classes_within(*{type(part) for part in _walk(self._value)})
        return {_full_name(cls): cls for cls in mentioned}[name]


def _refuse_entity(entity: Entity) -> NoReturn:
    raise Invalid("An entity is not stored in a thread's log")


def encode_value(value: Any) -> Any:
    """Return a value as tagged JSON, or None if it holds a secret, is too large, or would not come back the same."""
    try:
        if any(isinstance(part, _SECRETS) for part in _walk(value)):
            return None
        encoded = well_formed(Encoder(_ByFullName(value), _refuse_entity).value(value))
        require_size("The value", len(compact(encoded).encode()))
        if same_data(decode_value(encoded, value), value):
            return encoded
    except Exception:  # Decoding runs the code of the app's classes, which may raise anything.
        return None
    return None


def decode_value(encoded: Any, earlier: Any) -> Any:
    """Build a value from its tagged JSON. `earlier` is the value before the edit, whose classes may be needed."""
    return Decoder(_ByFullName(earlier)).value(encoded)


def same_data(ours: Any, theirs: Any) -> bool:
    """Return whether two values hold the same data, even in a dataclass that compares by identity."""
    try:
        if ours is theirs or ours == theirs:
            return True
    except (ValueError, TypeError):  # An array has no single answer.
        return False
    if type(ours) is not type(theirs) or type(ours) is set or not is_editable(ours):
        return False
    if getattr(ours, "__pydantic_private__", None) != getattr(theirs, "__pydantic_private__", None):
        return False
    our_parts, their_parts = parts_in(ours), parts_in(theirs)
    return our_parts.keys() == their_parts.keys() and all(same_data(our_parts[k], their_parts[k]) for k in our_parts)


def update_in_place(held: Any, fresh: Any, reused: set[int]) -> Any:
    """Return a value equal to `fresh` that reuses the containers and models of `held`, which code may still hold."""
    if type(held) is not type(fresh) or id(held) in reused or not is_editable(held):
        return fresh
    reused.add(id(held))
    old_parts = parts_in(held)
    if type(held) is set:
        held.clear()
        held.update(fresh)
        return held
    parts = {key: update_in_place(old_parts.get(key), part, reused) for key, part in parts_in(fresh).items()}
    if type(held) is tuple:
        return tuple(parts.values())
    if type(held) is list:
        held[:] = parts.values()
    elif type(held) is dict:
        held.clear()
        held.update(parts)
    else:
        put_parts(held, parts)
    return held
