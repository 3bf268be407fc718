"""Rendering encoded values as JSON for clients and language models.

Secrets are masked. A value that a class's serialiser or `exclude` hides stays hidden, even if it is asked for by path.
"""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, RootModel

from wakeline.entities.classes.catalog import Catalog, special_fields
from wakeline.entities.codec.codec import Decoder
from wakeline.entities.values.locations import NodeLocation, entries, entry, key_text
from wakeline.entities.values.node import (
    ABSENT,
    COLLECTIONS,
    CONTAINERS,
    SETS,
    Fields,
    Node,
    Value,
    children_of,
    fields_of,
    only_nodes,
    tag_of,
)
from wakeline.entities.values.paths import Segment
from wakeline.entities.values.pydantic_internals import has_model_serialiser
from wakeline.entities.values.scalars import BY_TAG, MASK

logger = logging.getLogger("wakeline")
_classes_logged: set[type] = set()


def render(value: Value, catalog: Catalog | None = None) -> Any:
    """Return an encoded value as JSON, with secrets masked.

    With a catalog, the classes' serialisers and computed fields apply, as in `model_dump`. If a serialiser or computed
    field raises an exception, its field is left out.
    """
    if type(value) is Node:
        if value.problem:  # The data no longer fits the class, so the class's serialisers cannot run.
            catalog = None
        return _render_model(value, value.type, value.data, catalog)
    if type(value) is not list:
        return None if value is ABSENT else value
    tag = value[0]
    if scalar := BY_TAG.get(tag):
        return scalar.show(scalar.decode(value[1]))
    if tag in COLLECTIONS:
        return [render(item, catalog) for item in value[1]]
    if tag == "dict":
        return {key_text(key): render(item, catalog) for key, item in zip(value[1], value[2], strict=True)}
    if tag == "enum":
        return render(value[2])
    return _render_model(value, value[1], value[2], catalog)


def render_at(node: Node, path: Sequence[Segment], value: Value, catalog: Catalog | None) -> Any:
    """Render a value as if it stood at `path` in an entity, showing no more than the entity's own JSON would show.

    `render` alone would miss the serialiser or `exclude` of a field that contains the value. If that field is left out,
    the result is the mask. A part of a field that a serialiser changes is masked too, because nothing says what the
    serialiser did to that part.
    """
    if catalog is None or value is ABSENT:
        return render(value, catalog)
    current: Value = node
    # The outermost serialised field on the path since the last entity, and the model that has that field.
    model: Value = None
    field = ""
    is_whole_field = False
    for at, segment in enumerate(path):
        if type(current) is Node and model is not None:
            if _hidden_children([current], model, field, catalog):
                return MASK
            model = None  # The serialiser shows this entity unchanged, so it has no effect further down.
        if model is None and _is_serialised(current, segment, catalog):
            model = current
            field = str(segment)
            is_whole_field = at + 1 == len(path)
        current = entry(current, segment)
    if model is None:
        return render(value, catalog)
    if is_whole_field:
        return _render_field(_with_field(model, field, value), field, catalog)
    if type(value) is Node:
        is_visible = not _hidden_children([value], model, field, catalog)
    else:
        is_visible = _is_shown_unchanged(model, field, catalog) and current == value
    return render(value, catalog) if is_visible else MASK


def _is_shown_unchanged(model: Value, field: str, catalog: Catalog) -> bool:
    """Return whether a field's JSON is the same with its model's serialisers as without them."""
    value = entry(model, field)
    shown = _render_field(model, field, catalog)
    plain = render(value, catalog)
    if tag_of(value) in SETS and isinstance(shown, list):  # Pydantic dumps a set in any order.
        return sorted(map(repr, shown)) == sorted(map(repr, plain))
    return bool(shown == plain)


class HiddenEntities:
    """The set of child entities that a serialiser or `exclude` leaves out of their root's JSON, or changes in it.

    Ask with `location in hidden`. Everything below a hidden entity is hidden too. Answers are cached for each parent.
    """

    def __init__(self, catalog: Catalog | None) -> None:
        self.catalog = catalog
        self._by_parent: dict[int, tuple[Node, set[Node]]] = {}

    def __contains__(self, location: NodeLocation) -> bool:
        parent = location.parent
        return parent is not None and (location.node in self._children(parent.node) or parent in self)

    def _children(self, parent: Node) -> set[Node]:
        """Return the direct children that a parent's JSON hides."""
        # The key is the `id`, because two versions of a lineage are equal but may hide different children.
        # The entry keeps the parent alive, so that its `id` cannot be reused.
        if id(parent) not in self._by_parent:
            hidden = set(_hidden_in(parent, self.catalog)) if self.catalog else set()
            self._by_parent[id(parent)] = parent, hidden
        return self._by_parent[id(parent)][1]


def _hidden_in(value: Value, catalog: Catalog) -> Iterator[Node]:
    """Yield the children of a node or encoded container that a serialiser or `exclude` in that value hides."""
    if tag_of(value) in CONTAINERS - {"model"} and only_nodes(value[-1]):
        return
    container = value.data if type(value) is Node else value
    for segment, item in entries(container):
        if _is_serialised(value, segment, catalog):
            yield from _hidden_children(children_of(item), value, str(segment), catalog)
        elif type(item) is list:
            yield from _hidden_in(item, catalog)


def _hidden_children(children: Sequence[Node], model: Value, field: str, catalog: Catalog) -> Sequence[Node]:
    """Return those of `children` whose own JSON does not appear unchanged anywhere in the JSON of a model's field."""
    if not children:
        return children
    shown = _render_field(model, field, catalog)
    if shown == MASK:
        return children
    shown_parts = {json.dumps(part, sort_keys=True) for part in _json_parts(shown)}
    hidden = []
    for child in children:
        dump = _dump(child, catalog.named(child.type) or Node, catalog)
        if dump is ABSENT or json.dumps(dump, sort_keys=True) not in shown_parts:
            hidden.append(child)
    return hidden


def _json_parts(data: Any) -> Iterator[Any]:
    """Yield a JSON value and every value nested in it."""
    yield data
    if isinstance(data, dict):
        data = list(data.values())
    if isinstance(data, list):
        for item in data:
            yield from _json_parts(item)


def _class_of(value: Value, catalog: Catalog) -> Any:
    """Return the app's class for a node or an encoded model, and None for any other value."""
    if type(value) is Node:
        return catalog.named(value.type)
    if tag_of(value) == "model":
        return catalog.named(value[1])
    return None


def _is_serialised(value: Value, field: Segment, catalog: Catalog) -> bool:
    """Return whether a value is a Pydantic model in which a serialiser or `exclude` can affect this field."""
    cls = _class_of(value, catalog)
    if cls is None or BaseModel not in cls.__mro__:
        return False
    return has_model_serialiser(cls) or field in special_fields(cls).serialised


def _with_field(model: Value, field: str, value: Value) -> Value:
    """Return a copy of a node or encoded model with one field replaced."""
    if type(model) is Node:
        return replace(model, data=model.data | {field: value})
    return [*model[:2], fields_of(model) | {field: value}]


def _render_field(model: Value, field: str, catalog: Catalog) -> Any:
    """Return one field as it appears in its model's JSON, or the mask if the JSON leaves the field out."""
    cls = _class_of(model, catalog)
    if getattr(cls.model_fields.get(field), "exclude", False) and not has_model_serialiser(cls):
        return MASK  # Known without rendering the rest, which may be a large tree.
    shown = render(model, catalog)
    if RootModel in cls.__mro__:
        return shown
    if isinstance(shown, dict):
        return shown.get(field, MASK)
    return MASK


def _render_model(value: Value, name: str, fields: Fields, catalog: Catalog | None) -> Any:
    """Return a node or encoded model as JSON. Pydantic is called only for the fields that need a serialiser."""
    data = {field: item if type(item) is str else render(item, catalog) for field, item in fields.items()}
    if catalog is None or (cls := catalog.named(name)) is None:
        return data
    if BaseModel not in cls.__mro__:
        if issubclass(cls, tuple):
            return list(data.values())
        return data
    serialised = special_fields(cls).serialised
    if has_model_serialiser(cls) or (serialised and RootModel in cls.__mro__):
        dumped = _dump(value, cls, catalog)
        if dumped is ABSENT and cls.model_computed_fields:
            dumped = _dump(value, cls, catalog, exclude=set(cls.model_computed_fields))
        # If the serialiser failed, no field is shown, because it might have masked any of them.
        return {} if dumped is ABSENT else dumped
    if serialised:
        dumped = _dump_fields(value, cls, catalog, serialised)
        return {field: item for field, item in data.items() if field not in serialised or field in dumped} | dumped
    if RootModel in cls.__mro__:
        return data["root"]
    return data


def _dump_fields(value: Value, cls: type, catalog: Catalog, fields: frozenset[str]) -> Any:
    """Return Pydantic's JSON for some fields of a model, without the fields whose serialisers raise an exception."""
    dumped = _dump(value, cls, catalog, include=set(fields))
    if dumped is not ABSENT:
        return dumped
    dumped = {}
    for field in sorted(fields):
        single = _dump(value, cls, catalog, include={field})
        if single is not ABSENT:
            dumped.update(single)
    return dumped


def _dump(value: Value, cls: type, catalog: Catalog, **fields: set[str]) -> Any:
    """Decode a model and return its `model_dump`, or return `ABSENT` if the class's own code raises an exception.

    The exception is only logged, because stored data must stay readable so that someone can repair it.
    """
    try:
        return Decoder(catalog).value(value).model_dump(mode="json", by_alias=False, **fields)
    except Exception:
        if cls not in _classes_logged:
            _classes_logged.add(cls)
            logger.exception(
                "A computed field or serialiser of %s raised. What it would show is left out. This is logged once",
                cls.__name__,
            )
        return ABSENT
