"""The baselines of an object's fields, which are kept on that object so that its copies have them too.

A field without a note has not been touched since the object was validated or loaded, and so is settled.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel

from wakeline.entities.conversion.rules import rules_of
from wakeline.entities.conversion.values import Mark, entities_below, fields_in, frozen_copy, is_entity, parts_in
from wakeline.entities.values.entity import Entity, identity_of
from wakeline.entities.values.node import Node
from wakeline.entities.values.pydantic_internals import fields_set_of, replace_fields_set

_KEY = "__wakeline_notes__"


@dataclass(frozen=True)
class Notes:
    """What is known about the fields of one object. Notes are replaced and never changed, so copies can share them."""

    baselines: Mapping[str, Any] = field(default_factory=dict)
    foreign: bool = False
    """Whether another process converted the object's new values, so that they still have to be checked."""
    unread: Mapping[str, list[tuple[Any, frozenset[Any]]]] = field(default_factory=dict)
    """For each container that code has used, its converted small items that are not recorded as read yet."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Notes, ({name: each for name, each in self.baselines.items() if each is not Mark.STORED},)


NO_NOTES = Notes()


class _NotedSet(set[str]):
    """A model's `model_fields_set` that carries the notes. Pydantic copies and pickles it, and never dumps it."""

    notes = NO_NOTES

    def __repr__(self) -> str:
        return repr(set(self))


def notes_of(model: Any) -> Notes:
    """Return the notes of a model or dataclass."""
    notes: Notes
    if BaseModel in type(model).__mro__:
        notes = getattr(fields_set_of(model), "notes", NO_NOTES)
    else:
        notes = getattr(model, "__dict__", {}).get(_KEY, NO_NOTES)
    return notes


def set_notes(model: Any, notes: Notes) -> None:
    """Replace the notes of a model or dataclass. An object that has no `__dict__` takes no notes."""
    if notes is notes_of(model):
        return
    if isinstance(model, BaseModel):
        noted = _NotedSet(fields_set_of(model))
        noted.notes = notes
        replace_fields_set(model, noted)
    elif notes is NO_NOTES:
        del vars(model)[_KEY]
    elif hasattr(model, "__dict__"):
        vars(model)[_KEY] = notes


def add_notes(model: Any, baselines: Mapping[str, Any]) -> None:
    """Set the baselines of some fields."""
    notes = notes_of(model)
    set_notes(model, Notes({**notes.baselines, **baselines}, notes.foreign, notes.unread))


def mark_settled(model: Any, names: Iterable[str] | None = None) -> None:
    """Note that some fields of a model, or else all of them, hold converted values now."""
    values = fields_in(model) or {}
    converted = rules_of(type(model)).converted_fields.intersection(values if names is None else names)
    if names is None:
        mark_children_settled(model, values)
    if converted:
        add_notes(model, {name: frozen_copy(values[name]) for name in converted})


def note_seen(cls: type, child: Entity, values: Mapping[str, Any]) -> None:
    """Note on a child entity that the model validators of a class above it have converted these values of it."""
    add_notes(child, {f"{cls.__qualname__}.{name}": frozen_copy(value) for name, value in values.items()})


def seen_by(cls: type, child: Entity) -> dict[str, Any]:
    """Return the values that `note_seen` has noted."""
    noted = ((key.rpartition("."), value) for key, value in notes_of(child).baselines.items())
    return {name: value for (owner, _, name), value in noted if owner == cls.__qualname__}


def mark_children_settled(model: Any, value: Any) -> None:
    """Note that a model's validators have converted the child entities in a value, as those are now."""
    if rules_of(type(model)).has_whole_model_code:
        for child in entities_below(value):
            note_seen(type(model), child, fields_in(child) or {})


def stored_version(model: Any) -> Node | None:
    """Return the version that an entity was loaded from, or that the entity which it is a clone of was loaded from."""
    if Entity not in type(model).__mro__:
        return None
    identity = identity_of(model)
    node = identity.source
    while node and not node.origin:
        node = node.source
    return identity.node or (node and node.origin)


def copy_notes(original: Any, copy: Any) -> None:
    """Give each object in a copied value the notes of its original."""
    fields = fields_in(original)
    if fields is not None:
        set_notes(copy, notes_of(original))
        copied = fields_in(copy) or {}
        parts = [(part, copied.get(name)) for name, part in fields.items()]
    elif isinstance(original, set | frozenset):
        by_origin = {
            source.lineage_id: each for each in copy if is_entity(each) and (source := identity_of(each).source)
        }
        parts = [(each, by_origin.get(each.lineage_id)) for each in original if is_entity(each)]
    else:
        parts = [(part, other) for (_, part), (_, other) in zip(parts_in(original), parts_in(copy), strict=False)]
    for part, other in parts:
        if type(part) is type(other) and type(part) not in (str, int, float):
            copy_notes(part, other)
