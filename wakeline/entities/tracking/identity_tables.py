"""Objects beside what each held, compared by identity: `==` would take `True` for 1. The comparisons run in C."""

import gc
import sys
import weakref
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, compress, repeat
from operator import attrgetter, countOf, is_, is_not, ne
from typing import Any

from wakeline.entities.values.node import mismatches

_BLOCK = 256
_flat = chain.from_iterable
_dict_of = attrgetter("__dict__")
_ONCE = sum(map(sys.getrefcount, [object()]))
"""What `getrefcount` says of an object to which there is one reference."""


def _references(objects: Collection[Any]) -> int:
    return sum(map(sys.getrefcount, objects)) - _ONCE * len(objects)


class Containers:
    """Lists, tuples, sets and dicts."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._held: dict[int, Any] = {}
        self._dicts: dict[int, Any] = {}
        """The copies of the dicts among them."""

    def __len__(self) -> int:
        return len(self._objects)

    def __contains__(self, address: int) -> bool:
        return address in self._objects

    def add(self, container: Any) -> None:
        """Note what a container holds now."""
        address = id(container)
        self._objects[address] = container
        if type(container) is dict:
            self._held[address] = self._dicts[address] = container.copy()
        else:
            self._held[address] = [*container] if container else ()

    def remove(self, address: int) -> None:
        """Let go of the container with this `id`."""
        del self._objects[address], self._held[address]
        self._dicts.pop(address, None)

    def changed(self) -> Iterator[int]:
        """The `id` of each that holds something else now."""
        yield from _differing(self._objects, self._objects.values(), self._held.values())
        now = map(self._objects.__getitem__, self._dicts)
        yield from _differing(self._dicts, [*map(dict.values, now)], [*map(dict.values, self._dicts.values())])

    def references(self) -> int:
        """How many references there are to these objects, beside this table's own to each."""
        return _references(self._objects.values())


def _differing(addresses: Iterable[int], now: Collection[Any], held: Collection[Any]) -> list[int]:
    resized = list(compress(addresses, map(ne, map(len, now), map(len, held))))
    if not resized and all(map(is_, _flat(filter(None, now)), _flat(filter(None, held)))):
        return []
    return resized + list(compress(addresses, map(any, map(map, repeat(is_not), now, held))))


class Models:
    """Instances of one class, whose `__dict__` has just these names. Their values lie in one list, row after row."""

    def __init__(self, cls: type, names: list[str]) -> None:
        self._cls, self.names = cls, names
        self._models: list[Any] = []
        self._cells: list[Any] = []
        self._rows: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._models)

    def __contains__(self, address: int) -> bool:
        return address in self._rows

    def add(self, model: Any) -> None:
        """Note what a model holds now."""
        self._rows[id(model)] = len(self._models)
        self._models.append(model)
        self._cells += model.__dict__.values()

    def remove(self, address: int) -> None:
        """Let go of the model with this `id`. The last one takes its row."""
        row, last, width = self._rows.pop(address), self._models.pop(), len(self.names)
        end = len(self._models) * width
        if id(last) != address:
            self._models[row], self._rows[id(last)] = last, row
            self._cells[row * width : (row + 1) * width] = self._cells[end:]
        del self._cells[end:]

    def changed(self) -> Iterator[int]:
        """The `id` of each that has another class, other attributes or other values now."""
        width, held = len(self.names), iter(self._cells)
        # Each block is gone through several times, while it is still in the processor's cache.
        for start in range(0, len(self._models), _BLOCK):
            models = self._models[start : start + _BLOCK]
            dicts = list(map(_dict_of, models))
            if countOf(map(type, models), self._cls) < len(models):
                yield from (id(model) for model in models if type(model) is not self._cls)
            if list(_flat(dicts)) != self.names * len(dicts):
                for at in [at for at, values in enumerate(dicts) if list(values) != self.names]:
                    yield id(models[at])
                    dicts[at] = dict.fromkeys(self.names)
            # For a dict with text keys this gives the values, in a third of the time that asking each dict takes.
            if len(cells := gc.get_referents(*dicts)) != width * len(dicts):
                cells = list(_flat(map(dict.values, dicts)))
            yield from (id(models[cell // width]) for cell in mismatches(cells, held))

    def references(self) -> int:
        """How many references there are to these objects, beside this table's own, and to their `__dict__`s."""
        to_dicts = sum(map(sys.getrefcount, map(_dict_of, self._models))) - _ONCE * len(self._models)
        return _references(self._models) + to_dicts + sum(map(weakref.getweakrefcount, self._models))
