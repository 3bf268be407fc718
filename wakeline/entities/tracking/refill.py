"""Putting converted values into the containers and plain models that user code may still hold."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from wakeline.entities.conversion.notes import NO_NOTES, set_notes
from wakeline.entities.conversion.values import fields_in, is_entity, item_baselines, parts_in, same
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.pydantic_internals import model_values


def shared_parts(entities: Iterable[Entity]) -> set[int]:
    """Return the `id` of each value that stands in more than one place in these entities."""
    pending = [value for each in entities for value in model_values(each).values()]
    for value in pending:  # The loop appends to `pending`.
        pending += [part for _, part in parts_in(value)]
    return {address for address, count in Counter(map(id, pending)).items() if count > 1}


def refilled(held: Any, new: Any, shared: set[int]) -> Any:
    """Return `held` with the contents of `new`, or else `new`, if `held` cannot change or is `shared`."""
    cls = type(held)
    if cls is not type(new) or id(held) in shared or is_entity(held):
        return new
    if cls in (list, deque, tuple):
        pairs = zip(item_baselines(new, held), new, strict=True)
        items = [
            refilled(old, item, shared) if len(held) == len(new) or same(old, item) else item for old, item in pairs
        ]
        if cls is tuple:
            return tuple(items)
        held.clear()
        held.extend(items)
    elif cls in (dict, set):
        if cls is dict:
            new = {key: refilled(held.get(key), item, shared) for key, item in new.items()}
        held.clear()
        held.update(new)
    elif fields_in(held) is not None and cls.__hash__ is None and hasattr(held, "__dict__"):  # It is not frozen.
        set_notes(held, NO_NOTES)
        vars(held).update({name: refilled(vars(held).get(name), part, shared) for name, part in vars(new).items()})
        if isinstance(held, BaseModel):
            held.__pydantic_extra__ = refilled(held.model_extra, new.model_extra, shared)
    else:
        return new
    return held
