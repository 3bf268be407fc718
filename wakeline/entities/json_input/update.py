"""Applying an imported record to a stored entity, which keeps every field that the record leaves out.

An object updates the stored model in the same way, at any depth. A list or a dict names all of its items.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from wakeline.entities.classes.annotations import class_of, declared_fields, field_named, inside
from wakeline.entities.classes.catalog import special_fields
from wakeline.entities.codec.aliases import by_name, has_ambiguous_names
from wakeline.entities.codec.field_errors import FieldError, too_deep
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.json_input.build import from_matched
from wakeline.entities.json_input.matching import MatchedJson, StoredValue
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import ABSENT, Node
from wakeline.entities.values.paths import Segment
from wakeline.entities.values.pydantic_internals import field_infos

DEFAULT: Any = object()
"""The value of an empty cell that sets its field to the default, or removes its item. Only `Cells` may hold it."""


class Cells(dict[Segment, Any]):
    """The parts of a value that have columns in a table, by field, key or position. The other parts stay as stored."""

    alone: Any = ABSENT
    """What the cells give where nothing is stored, if that is not an object of their values: None or `DEFAULT`."""


def as_whole(data: Any) -> Any:
    """Return a record as plain JSON that stands alone, with no stored entity behind it."""
    if type(data) is not Cells:
        return data
    if data.alone is not ABSENT:
        return data.alone
    values = {segment: as_whole(part) for segment, part in data.items()}
    values = {segment: value for segment, value in values.items() if value is not DEFAULT}
    if _has_positions(data):
        return [values[position] for position in sorted(values)]
    return values


def from_update(cls: type[Entity], data: Any, visibility: Visibility, node: Node) -> Entity:
    """Return the stored entity `node` with a record's fields set. Raise `Invalid` if the result is not valid."""
    try:
        matched = _updated(MatchedJson(data, StoredValue.of(node, visibility)), [cls])
    except FieldError as field_error:
        raise field_error.within(cls.__name__) from None
    except RecursionError:
        raise too_deep().within(cls.__name__) from None
    return from_matched(cls, matched, visibility.catalog, node)


def _has_positions(cells: Cells) -> bool:
    return bool(cells) and all(type(segment) is int for segment in cells)


def _updated(matched: MatchedJson, options: list[Any]) -> MatchedJson:
    """Return matched JSON with the stored values that it leaves out filled in. `options` are the allowed types."""
    data = matched.data
    stored = matched.stored and matched.stored.content
    if stored is None or not isinstance(data, dict | list):
        matched.data = as_whole(data)
    elif type(data) is not Cells and matched.unchanged():
        pass
    elif isinstance(data, list):
        matched.opened = _whole_list(matched, stored, options)
    elif type(data) is Cells and _has_positions(data):
        return _some_items(matched, stored, options)
    elif _updates_fields(data, stored, options):
        matched.opened = _some_fields(matched, stored, options)
    elif type(data) is dict and stored.cls is None:  # A dict names all its keys, and each value is an update.
        matched.opened = {key: _updated(matched.part(key, item), inside(options, key)) for key, item in data.items()}
    else:
        matched.data = as_whole(data)
    return matched


def _updates_fields(data: dict[Any, Any], stored: StoredValue, options: list[Any]) -> bool:
    """Return whether an object sets some fields of the stored value, and is not a value of another kind."""
    classes = [class_of(option) for option in options if option is not type(None)]
    if stored.cls is None:
        is_typed_dict = len(classes) == 1 and classes[0] is not None and declared_fields(classes[0]) is not None
        return isinstance(stored.shown, dict) and (type(data) is Cells or is_typed_dict)
    if len(classes) == 1 and classes[0] is not None and issubclass(stored.cls, classes[0]):
        return True
    # In a union, another member is meant if the object has a foreign field or another discriminator.
    fields = declared_fields(stored.cls) or {}
    for key, value in data.items():
        name = field_named(stored.cls, key)
        if name is None:
            if not (isinstance(stored.shown, dict) and key in stored.shown) and value not in (None, DEFAULT):
                return False
        elif get_origin(fields[name]) is Literal:
            choices = [getattr(each, "value", each) for each in get_args(fields[name])]
            if value is not DEFAULT and value not in choices:
                return False
    return True


def _some_fields(matched: MatchedJson, stored: StoredValue, options: list[Any]) -> dict[str, MatchedJson]:
    """Return the stored entries of an object, with the given entries in their place."""
    cls = stored.cls
    data = matched.data
    if cls:
        options = [cls]
    if cls and type(data) is dict and has_ambiguous_names(cls):
        data = by_name(data, [cls])
    shown = stored.shown
    if not isinstance(shown, dict):
        shown = {name: old.shown for name, old in stored.fields.items()}
    parts = {name: MatchedJson(value, stored.fields.get(name)) for name, value in shown.items()}
    for key, value in data.items():
        name = _name_for(cls, str(key))
        if name in data:  # The record has both the name and its alias, so validation decides.
            name = str(key)
        is_empty = type(data) is Cells and value in (None, DEFAULT)
        if is_empty and cls and name not in stored.fields and not field_named(cls, name):
            continue  # This column is for another member of a union.
        part = _updated(matched.part(name, value), inside(options, name))
        if part.data is not DEFAULT:
            parts[name] = part
        elif part.stored and part.stored.hidden and (field := field_infos(cls).get(name)) and not field.is_required():
            parts[name] = MatchedJson(field.get_default(call_default_factory=True))  # Left out, it would be kept.
        else:
            parts.pop(name, None)
    return parts


def _name_for(cls: type | None, key: str) -> str:
    """Return the field that a key is the name or alias of. A key that only starts an `AliasPath` stays as it is."""
    name = cls and field_named(cls, key)
    if not cls or not name or name == key:
        return key
    alias = field_infos(cls)[name].validation_alias
    paths = [getattr(choice, "path", [choice]) for choice in getattr(alias, "choices", [alias])]
    return name if [key] in paths else key


def _some_items(matched: MatchedJson, stored: StoredValue, options: list[Any]) -> MatchedJson:
    """Return a stored list in which the positions that have columns are updated, added or removed."""
    if stored.items is None:
        raise FieldError("this list is not shown as it is stored. Give all of it as JSON, or use --replace")
    if not stored.items:
        return MatchedJson(as_whole(matched.data), matched.stored)
    parts = {position: MatchedJson(old.shown, old) for position, old in enumerate(stored.items)}
    for position, value in matched.data.items():
        old = parts[position].stored if position in parts else None
        parts[position] = _updated(MatchedJson(value, old), inside(options, position))
    matched.opened = [part for _, part in sorted(parts.items()) if part.data is not DEFAULT]
    return matched


def _whole_list(matched: MatchedJson, stored: StoredValue, options: list[Any]) -> list[MatchedJson] | None:
    """Return the items of a list, each as an update of the stored model that it surely is, or None if none is.

    A position proves nothing, since the list may have been sorted or cut. An item is known by its key, or else by
    values that only one stored item has.
    """
    models = _Models(old for old in stored.items or () if old.cls and isinstance(old.shown, dict))
    claims: dict[StoredValue, list[int]] = defaultdict(list)
    for position, item in enumerate(matched.data):
        if type(item) is dict and (old := models.meant_by(item)):
            claims[old].append(position)
    known = {positions[0]: old for old, positions in claims.items() if len(positions) == 1}
    if not known:
        return None
    parts = matched.parts()
    assert isinstance(parts, list)
    taken = set(known.values())
    for position, part in enumerate(parts):
        if position in known:
            parts[position] = _updated(MatchedJson(part.data, known[position]), inside(options, position))
        elif part.stored in taken:
            parts[position] = MatchedJson(part.data, None, part.candidates)
    return parts


class _Models:
    """The models in a stored list, which can be looked up by the values of any of their fields."""

    def __init__(self, models: Iterable[StoredValue]) -> None:
        self._by_class: dict[type, list[StoredValue]] = defaultdict(list)
        for model in models:
            self._by_class[model.cls].append(model)
        self._indexes: dict[tuple[type, tuple[str, ...]], dict[str, list[StoredValue]]] = {}

    def meant_by(self, item: dict[str, Any]) -> StoredValue | None:
        """Return the only model with an item's key, or else with all its values, or else with its required values."""
        found = []
        for cls in self._by_class:
            values = {_name_for(cls, key): value for key, value in item.items()}
            key = special_fields(cls).key if issubclass(cls, BaseModel) else None
            if key in values:
                found += self._having(cls, {key: values[key]})
            elif not self._by_class[cls][0].shown.keys() <= values.keys():  # A whole item needs nothing filled in.
                required = {name for name, field in field_infos(cls).items() if field.is_required()}
                alike = self._having(cls, values)
                found += alike or self._having(cls, {name: values[name] for name in required & values.keys()})
        return found[0] if len(found) == 1 else None

    def _having(self, cls: type, values: dict[str, Any]) -> list[StoredValue]:
        """Return up to two models of a class whose JSON has these values."""
        names = tuple(sorted(values))
        if not names:
            return []
        if (cls, names) not in self._indexes:
            index = self._indexes[cls, names] = defaultdict(list)
            for model in self._by_class[cls]:
                index[_text_of(model.shown, names)].append(model)
        return self._indexes[cls, names].get(_text_of(values, names), [])[:2]


def _text_of(values: dict[str, Any], names: tuple[str, ...]) -> str:
    return json.dumps([values.get(name, ABSENT) for name in names], sort_keys=True, default=repr)
