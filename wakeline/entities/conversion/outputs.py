"""Recognising a settled value that was copied to another place, so that the same validator does not convert it again.

An equal value proves nothing, so a value is known by its identity, for as long as anything else refers to it.
"""

import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import partial
from types import ModuleType
from typing import Any

from pydantic import SecretBytes, SecretStr

from wakeline.entities.conversion.checks import closed_over
from wakeline.entities.conversion.rules import KEYS, InField, Place
from wakeline.entities.conversion.runs import current_run
from wakeline.entities.conversion.small_values import small_values
from wakeline.entities.conversion.values import COLLECTIONS, fields_in, is_entity, parts_in

_COUNT_OF_ONE = sum(map(sys.getrefcount, [object()]))
_FIRST_SWEEP = 256
_BYTES_BETWEEN_SWEEPS = 16 * 2**20


class _Outputs:
    """A table of scalars with the validators that each has been through. Python has no weak references to scalars."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # Tools run in threads.
        self._values: dict[int, Any] = {}
        self.converters: dict[int, frozenset[Any]] = {}
        self._sweep_at = _FIRST_SWEEP
        self._added_bytes = 0

    def add(self, value: Any, converters: Iterable[Any]) -> None:
        with self._lock:
            if id(value) not in self._values:
                self._added_bytes += sys.getsizeof(value)
            self._values[id(value)] = value
            self.converters[id(value)] = self.converters.get(id(value), frozenset()).union(converters)
            if len(self._values) >= self._sweep_at or self._added_bytes >= _BYTES_BETWEEN_SWEEPS:
                self._sweep()

    def _sweep(self) -> None:
        """Drop the scalars that nothing else refers to."""
        counts = list(map(sys.getrefcount, self._values.values()))
        for address, count in zip(list(self._values), counts, strict=True):
            if count <= _COUNT_OF_ONE:
                del self.converters[address], self._values[address]
        self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._values))
        self._added_bytes = 0


_OUTPUTS = _Outputs()


def is_shared(value: Any) -> bool:
    """Return whether Python may give this very object to code that makes an equal value by itself."""
    if value is None or isinstance(value, bool | Enum):
        return True
    if type(value) is int:
        return value + 1 - 1 is value
    if isinstance(value, str | bytes):
        return len(value) < 2
    return type(value) in (tuple, frozenset) and not value


def _bare(value: Any) -> Any:
    """Return the text inside a secret, which outlives its wrappers, or else the value itself."""
    if isinstance(value, SecretStr | SecretBytes):
        return value.get_secret_value()
    return value


def note_output(value: Any, converters: Iterable[Any]) -> None:
    """Record that a scalar has been through these validators."""
    _OUTPUTS.add(_bare(value), converters)


def note_outputs(value: Any, place: Place) -> None:
    """Record the scalars in a settled value that stands in `place`."""
    for scalar, converters in _scalars(value, place, frozenset()):
        if not is_shared(_bare(scalar)):
            note_output(scalar, converters)


def small_outputs(value: Any, place: Place) -> list[tuple[Any, frozenset[Any]]]:
    """Return the scalars that `note_outputs` cannot record, each with its validators."""
    found = _scalars(value, place, frozenset())
    return [(scalar, converters) for scalar, converters in found if scalar is not None and is_shared(_bare(scalar))]


def _scalars(
    value: Any, place: Place, outer: frozenset[Any], defaults: tuple[Any, ...] = ()
) -> Iterator[tuple[Any, frozenset[Any]]]:
    """Yield each scalar in a value with its validators, which include those of the containers around it."""
    if is_entity(value) or not (outer or place.converts):
        return
    converters = outer | place.converters
    defaults += tuple(scalars_in(place.defaults))  # No validator has seen them, and equal literals are one object.
    if isinstance(value, Mapping):
        for key in value:
            yield from _scalars(key, place.part(KEYS), frozenset(), defaults)
    elif fields_in(value) is not None:
        if hasattr(value, "__dict__"):  # The model takes notes of its own.
            return
    elif not isinstance(value, COLLECTIONS):
        if converters and not any(_bare(value) is _bare(each) for each in defaults):
            yield value, converters | place.steps
        return
    for segment, part in parts_in(value):
        if is_entity(part) and type(value) is list:
            return
        yield from _scalars(part, place.part(segment), converters, defaults)


def scalars_in(value: Any) -> Iterator[Any]:
    """Yield the scalars in a value, with the keys of its dicts, leaving out entities."""
    if isinstance(value, Mapping):
        yield from scalars_in(list(value))
    elif not (is_entity(value) or isinstance(value, COLLECTIONS) or fields_in(value) is not None):
        yield value
    for _, part in parts_in(value):
        if is_entity(part) and type(value) is list:  # A long list of children is not worth searching.
            return
        yield from scalars_in(part)


def converters_of(value: Any) -> frozenset[Any]:
    """Return the validators that this very scalar is known to have been through."""
    if is_shared(_bare(value)):
        return small_values().steps_of(value) if current_run().may_have_copies else frozenset()
    return _OUTPUTS.converters.get(id(_bare(value)), frozenset())


def portable_name(converter: Any) -> Any:
    """Return a name for a step that is the same in a worker process. Validators from one factory differ in it."""
    if isinstance(converter, str | InField):
        return converter
    function = getattr(converter, "func", converter)
    settings = closed_over(function)
    if isinstance(converter, partial):
        settings += [*converter.args, *converter.keywords.values()]
    owner = getattr(function, "__self__", function)
    if not isinstance(owner, type | ModuleType):
        settings += getattr(owner, "__dict__", {}).values()
    return " ".join(map(_name_of, [function, *settings]))


def _name_of(value: Any) -> str:
    if isinstance(value, str | bytes | int | float):
        return repr(value)
    line = getattr(getattr(value, "__code__", None), "co_firstlineno", 0)
    return f"{getattr(value, '__qualname__', type(value).__qualname__)}:{line}"


def is_ambiguous(value: Any, converter: Any) -> bool:
    """Return whether a small value may have come out of a validator, and may as well be new input."""
    if not (is_shared(_bare(value)) and current_run().may_have_copies) or is_output(value, converter):
        return False
    return any(small_values().may_be_copy(value, each) for each in (converter, portable_name(converter)))


def is_output(value: Any, converter: Any) -> bool:
    """Return whether this very value came out of a validator."""
    converters = converters_of(value)
    return bool(converters) and not converters.isdisjoint((converter, portable_name(converter)))
