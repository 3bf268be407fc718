"""Comparing values with their baselines, which are the settled values that stood in their places."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy, deepcopy
from enum import Enum
from operator import is_
from typing import Any, NamedTuple

from pydantic import BaseModel

from wakeline.entities.classes.annotations import declared_fields
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.pydantic_internals import fill_model, model_values
from wakeline.entities.values.scalars import scalar_of

COLLECTIONS = (list, tuple, set, frozenset, deque)
_PLAIN = frozenset({str, int, float, bool, type(None)})


class Mark(Enum):
    """A baseline that is not a value."""

    NONE = "Nothing settled stood in the place, so any value there is new"
    UNKNOWN = "The object is older than its class's hooks, so its value may be settled or new"
    STORED = "The baseline is in the entity's stored version"


class Child(NamedTuple):
    """A child entity in a baseline. The child has baselines of its own, so only its lineage counts."""

    lineage_id: str


def is_entity(value: Any) -> bool:
    """Return whether a value is an entity or stands for one."""
    return type(value) is Child or Entity in type(value).__mro__


def fields_in(value: Any) -> Mapping[str, Any] | None:
    """Return the fields of a model, dataclass or named tuple without taking notes, and None for any other value."""
    cls = type(value)
    if BaseModel in cls.__mro__:
        return model_values(value)
    names = None if isinstance(value, dict) else declared_fields(cls)
    if names is None:
        return None
    held = getattr(value, "__dict__", {})
    return {name: held[name] if name in held else getattr(value, name, None) for name in names}


def parts_in(value: Any) -> Iterable[tuple[Any, Any]]:
    """Return the fields, entries or items of a value with their segments. A scalar or an entity has none."""
    if type(value) is str or is_entity(value):
        return ()
    if isinstance(value, Mapping):
        return value.items()
    if (fields := fields_in(value)) is not None:
        return fields.items()
    if isinstance(value, COLLECTIONS):
        return enumerate(value)
    return ()


def part_of(baseline: Any, name: Any) -> Any:
    """Return the baseline of one field or entry."""
    if baseline is Mark.NONE or is_entity(baseline):
        return Mark.NONE
    fields = baseline if isinstance(baseline, Mapping) else fields_in(baseline)
    return (fields or {}).get(name, Mark.NONE)


def holds_entity(value: Any) -> bool:
    """Return whether a value is an entity, or has one inside."""
    return is_entity(value) or any(holds_entity(part) for _, part in parts_in(value))


def entities_below(value: Any) -> list[Entity]:
    """Return each entity object in a value once, with the entities inside those."""
    found: dict[int, Entity] = {}
    pending = [value]
    for each in pending:  # The loop appends to `pending`.
        if type(each) in _PLAIN or id(each) in found:
            continue
        if Entity in type(each).__mro__:
            found[id(each)] = each
            pending += model_values(each).values()
        else:
            pending += [part for _, part in parts_in(each)]
    return list(found.values())


def frozen_copy(value: Any) -> Any:
    """Return a copy of a value that later edits do not reach, to serve as a baseline."""
    cls = type(value)
    if cls is str or cls is int:
        return value
    if is_entity(value):
        return Child(value.lineage_id)
    if not parts_in(value) and not isinstance(value, Mapping):
        return value
    parts = {segment: frozen_copy(part) for segment, part in parts_in(value)}
    if isinstance(value, Mapping):
        return parts
    if declared_fields(cls) is None:
        return next(kind for kind in COLLECTIONS if isinstance(value, kind))(parts.values())
    if isinstance(value, tuple):
        return cls(**parts)
    model = object.__new__(cls)
    if isinstance(model, BaseModel):
        fill_model(model, parts)
    elif hasattr(model, "__dict__") and not hasattr(cls, "__slots__"):
        vars(model).update(parts)
    else:
        for name, part in parts.items():
            object.__setattr__(model, name, part)
    return model


def detached(values: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return a copy of field values that a validator's edits do not reach. Child entities are shared."""
    return {name: value if type(value) in _PLAIN else _detached(value) for name, value in values.items()}


def _detached(value: Any) -> Any:
    parts = [part for _, part in parts_in(value)]
    if type(value) in (list, dict, set) and all(type(part) is str or is_entity(part) for part in parts):
        return copy(value)
    if not parts:
        return value
    return deepcopy(value, {id(each): each for each in _leaves(value)})


def _leaves(value: Any) -> Iterator[Any]:
    """Yield the entities and scalars in a value."""
    parts = list(parts_in(value))
    if not parts and type(value) not in (list, dict, set):
        yield value
    for _, part in parts:
        yield from _leaves(part)


def fingerprint(value: Any) -> Any:
    """Return a key that two values share only if they would be stored alike. An entity counts by its lineage."""
    cls = type(value)
    if cls is str or cls is int or value is None:
        return value
    if isinstance(value, Enum):  # `use_enum_values` holds a member as its value.
        return fingerprint(value.value)
    if is_entity(value):
        return Child(value.lineage_id)
    if scalar := scalar_of(cls):
        return scalar.tag, str(scalar.encode(value))
    if isinstance(value, Mapping):
        return dict, *((fingerprint(key), fingerprint(item)) for key, item in value.items())
    if (fields := fields_in(value)) is not None:
        return cls, frozenset((name, fingerprint(item)) for name, item in fields.items())
    if isinstance(value, set | frozenset):
        return frozenset(map(fingerprint, value))
    if isinstance(value, COLLECTIONS):
        return list, *map(fingerprint, value)
    if all("__repr__" not in vars(base) for base in cls.__mro__[:-1]):
        return cls, str(getattr(value, "__dict__", id(value)))
    return cls, repr(value)


def same(value: Any, baseline: Any) -> bool:
    """Return whether a value would be stored just as its baseline would."""
    if value is baseline:
        return True
    if baseline is Mark.NONE:
        return False
    if type(value) is list and type(baseline) is list:
        if len(value) != len(baseline):
            return False
        if all(map(is_, value, baseline)):
            return True
    return bool(fingerprint(value) == fingerprint(baseline))


def item_baselines(items: Sequence[Any], baseline: Any) -> list[Any]:
    """Return the baseline of each item: an equal old item, or else the old item in its position. None is used twice.

    Equal items at the two ends are paired first, so that of two equal items the inserted one is the new one.
    """
    if not isinstance(baseline, COLLECTIONS) or is_entity(baseline):
        return [Mark.NONE] * len(items)
    old = list(baseline)
    if len(old) == len(items) and all(map(is_, items, old)):
        return old
    keys = list(map(fingerprint, items))
    old_keys = list(map(fingerprint, old))
    pairs: dict[int, int] = {}
    shorter = min(len(keys), len(old))
    while len(pairs) < shorter and keys[len(pairs)] == old_keys[len(pairs)]:
        pairs[len(pairs)] = len(pairs)
    for back in range(1, shorter - len(pairs) + 1):
        if keys[-back] != old_keys[-back]:
            break
        pairs[len(keys) - back] = len(old) - back
    for at in range(shorter):
        if len(keys) == len(old) and keys[at] == old_keys[at]:
            pairs[at] = at
    free: dict[Hashable, deque[int]] = defaultdict(deque)
    for at in sorted(set(range(len(old))).difference(pairs.values())):
        free[old_keys[at]].append(at)
    for at, key in enumerate(keys):
        if at not in pairs and free.get(key):
            pairs[at] = free[key].popleft()
    left = {at for positions in free.values() for at in positions}
    pairs = {at: at for at in left} | pairs
    return [old[pairs[at]] if at in pairs else Mark.NONE for at in range(len(items))]


def part_baselines(value: Any, baseline: Any) -> list[Any]:
    """Return the baseline of each item of a collection, or of each value of a dict."""
    if isinstance(value, Mapping):
        return [part_of(baseline, key) for key in value]
    is_record = type(value) is tuple and len(set(map(type, value))) > 1  # Each position has a meaning of its own.
    if is_record and type(baseline) is tuple and len(value) == len(baseline):
        return list(baseline)
    return item_baselines(list(value), baseline)
