"""Tables that record the contents of many objects, and later find the objects whose contents have changed.

Contents are compared by identity, because `==` would miss a change from 1 to `True`. The comparisons are written with
`map` and `itertools` so that they run in C. An object's *address* is its `id`.
"""

import sys
import weakref
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, compress, repeat
from operator import attrgetter, countOf, is_, is_not, ne
from typing import Any

from wakeline.entities.values.node import mismatches

_BLOCK_SIZE = 256
_flat = chain.from_iterable
_dict_of = attrgetter("__dict__")
_COUNT_OF_ONE = sum(map(sys.getrefcount, [object()]))
"""The result of `getrefcount` for an object with exactly one reference. The call's own references are included."""


def _references(objects: Collection[Any]) -> int:
    """Return the total number of references to these objects, not counting one reference to each."""
    return sum(map(sys.getrefcount, objects)) - _COUNT_OF_ONE * len(objects)


class ContainerTable:
    """A table of lists, tuples, sets and dicts, each with a shallow copy of the contents that it had when added."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._contents: dict[int, Any] = {}
        self._dicts: dict[int, Any] = {}
        """The entries of `_contents` that are dicts, whose values must be compared as well as their keys."""

    def __len__(self) -> int:
        return len(self._objects)

    def __contains__(self, address: int) -> bool:
        return address in self._objects

    def add(self, container: Any) -> None:
        """Add a container to the table, and record its current contents."""
        address = id(container)
        self._objects[address] = container
        if type(container) is dict:
            self._contents[address] = self._dicts[address] = container.copy()
        else:
            self._contents[address] = list(container) if container else ()

    def remove(self, address: int) -> None:
        """Remove the container with this `id` from the table."""
        del self._objects[address], self._contents[address]
        self._dicts.pop(address, None)

    def changed(self) -> Iterator[int]:
        """Yield the `id` of each container whose contents differ from the recorded contents, possibly repeatedly."""
        yield from _differing(self._objects, self._objects.values(), self._contents.values())
        current_dicts = map(self._objects.__getitem__, self._dicts)
        current_values = list(map(dict.values, current_dicts))
        recorded_values = list(map(dict.values, self._dicts.values()))
        yield from _differing(self._dicts, current_values, recorded_values)

    def references(self) -> int:
        """Count the references to the table's containers, leaving out the table's own reference to each."""
        return _references(self._objects.values())


def _differing(addresses: Iterable[int], current: Collection[Any], recorded: Collection[Any]) -> list[int]:
    """Return the address of each container whose length or items differ from its copy. The arguments run parallel."""
    resized = list(compress(addresses, map(ne, map(len, current), map(len, recorded))))
    # Usually nothing has changed, which one pass over all the items shows.
    if not resized and all(map(is_, _flat(filter(None, current)), _flat(filter(None, recorded)))):
        return []
    # For each pair of containers, this is `any(a is not b for a, b in zip(container, copy))`.
    has_other_items = map(any, map(map, repeat(is_not), current, recorded))
    return resized + list(compress(addresses, has_other_items))


class ModelTable:
    """A table of the instances of one model class, each with the field values that it had when added.

    Each instance's `__dict__` must have exactly the keys in `names`. The values are rows of one flat list.
    """

    def __init__(self, cls: type, names: list[str]) -> None:
        self._cls = cls
        self.names = names
        self._models: list[Any] = []
        self._cells: list[Any] = []
        self._rows: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._models)

    def __contains__(self, address: int) -> bool:
        return address in self._rows

    def add(self, model: Any) -> None:
        """Add a model to the table, and record its current field values."""
        self._rows[id(model)] = len(self._models)
        self._models.append(model)
        self._cells += model.__dict__.values()

    def remove(self, address: int) -> None:
        """Remove the model with this `id` from the table. The last model moves into the freed row."""
        row = self._rows.pop(address)
        last = self._models.pop()
        width = len(self.names)
        end = len(self._models) * width
        if id(last) != address:
            self._models[row] = last
            self._rows[id(last)] = row
            self._cells[row * width : (row + 1) * width] = self._cells[end:]
        del self._cells[end:]

    def changed(self) -> Iterator[int]:
        """Yield the `id` of each model whose class, attribute names or values have changed, possibly repeatedly."""
        width = len(self.names)
        recorded = iter(self._cells)
        # The models are scanned several times. Small blocks keep them in the processor's cache between the scans.
        for start in range(0, len(self._models), _BLOCK_SIZE):
            models = self._models[start : start + _BLOCK_SIZE]
            dicts = list(map(_dict_of, models))
            if countOf(map(type, models), self._cls) < len(models):
                yield from (id(model) for model in models if type(model) is not self._cls)
            if list(_flat(dicts)) != self.names * len(dicts):
                for at, values in enumerate(dicts):
                    if list(values) != self.names:
                        yield id(models[at])
                        dicts[at] = dict.fromkeys(self.names)  # A row of the right width keeps later rows aligned.
            cells = list(_flat(map(dict.values, dicts)))
            yield from (id(models[cell // width]) for cell in mismatches(cells, recorded))

    def references(self) -> int:
        """Count the references to the table's models, including weak ones, and to the models' `__dict__`s.

        The table's own reference to each model, and each model's reference to its `__dict__`, are left out.
        """
        to_dicts = sum(map(sys.getrefcount, map(_dict_of, self._models))) - _COUNT_OF_ONE * len(self._models)
        return _references(self._models) + to_dicts + sum(map(weakref.getweakrefcount, self._models))
