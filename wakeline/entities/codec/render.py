"""Rendering encoded values as JSON for clients and language models.

Secrets are masked, and other users' entities are left out. A value that a class's serialiser, `exclude` or annotation
hides stays hidden, even if it is asked for by path.
"""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, RootModel

from wakeline.entities.classes.annotations import adapter_of
from wakeline.entities.classes.catalog import Catalog, special_fields
from wakeline.entities.codec.codec import Decoder
from wakeline.entities.codec.declared import BaseFields, Declared, shown_fields
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.values.locations import NodeLocation, entries, entry
from wakeline.entities.values.node import (
    ABSENT,
    COLLECTIONS,
    CONTAINERS,
    SETS,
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
_NO_CLASSES = Visibility.of_code(Catalog())


def render(value: Value, visibility: Visibility) -> Any:
    """Return a node or encoded value as the JSON that a reader is shown.

    The classes' serialisers and computed fields apply, as in `model_dump`. If one raises an exception, its field is
    left out.
    """
    return _render(visibility.pruned(value), visibility)


def render_plain(value: Value) -> Any:
    """Return an encoded value that holds no model and no entity as JSON, with secrets masked."""
    return _render(value, _NO_CLASSES)


def _render(value: Value, visibility: Visibility, *, fits: bool = True) -> Any:
    """Render a pruned value. In data that no longer `fits` its class, the class's serialisers cannot run."""
    if type(value) is Node:
        return _render_model(value, visibility, fits=not value.problem)
    if type(value) is not list:
        return None if value is ABSENT else value
    tag = value[0]
    if scalar := BY_TAG.get(tag):
        return scalar.show(scalar.decode(value[1]))
    if tag in COLLECTIONS:
        return [_render(item, visibility, fits=fits) for item in value[1]]
    if tag == "dict":
        return {key: _render(item, visibility, fits=fits) for key, item in entries(value)}
    if tag == "enum":
        return render_plain(value[2])
    return _render_model(value, visibility, fits=fits)


def render_at(node: Node, path: Sequence[Segment], value: Value, visibility: Visibility) -> Any:
    """Render a value as if it stood at `path` in a pruned entity, showing no more than the entity's JSON would show.

    `render` alone would miss the annotation, serialiser or `exclude` of a field that contains the value. If that field
    is left out, the result is the mask. A part of a field that a serialiser changes is masked too, because nothing says
    what the serialiser did to that part.
    """
    if value is ABSENT or (path and visibility.hides(value)):
        return None
    current = Declared.of(node, visibility)
    # The outermost serialised field on the path since the last entity, and the model that has that field.
    model: Value = None
    field = ""
    is_whole_field = False
    for at, segment in enumerate(path):
        if type(current.stored) is Node and model is not None:
            if _hidden_children([current.stored], model, field, visibility):
                return MASK
            model = None  # The serialiser shows this entity unchanged, so it has no effect further down.
        if model is None and _is_serialised(current, segment):
            model = current.value
            field = str(segment)
            is_whole_field = at + 1 == len(path)
        part = current.part(segment, value if at + 1 == len(path) else ABSENT)
        if part is None:
            return MASK
        current = part
    if model is not None:
        if is_whole_field:
            shown = _render_field(_with_field(model, field, value), field, visibility)
            return MASK if shown is ABSENT else shown
        if type(value) is Node:
            is_visible = not _hidden_children([value], model, field, visibility)
        else:
            is_visible = _is_shown_unchanged(model, field, visibility) and _value_at(node, path) == value
        if not is_visible:
            return MASK
    if not path:
        return render(value, visibility)
    return _render(visibility.pruned(current.shown()), visibility, fits=current.fits)


def _value_at(value: Value, path: Sequence[Segment]) -> Value:
    for segment in path:
        value = entry(value, segment)
    return value


def _is_shown_unchanged(model: Value, field: str, visibility: Visibility) -> bool:
    """Return whether a field's JSON is the same with its model's serialisers as without them."""
    value = shown_fields(model, _class_of(model, visibility.catalog), visibility).get(field, ABSENT)
    shown = _render_field(model, field, visibility)
    plain = render(value, visibility)
    if tag_of(value) in SETS and isinstance(shown, list):  # Pydantic dumps a set in any order.
        return sorted(map(repr, shown)) == sorted(map(repr, plain))
    return bool(shown == plain)


class HiddenEntities:
    """The set of child entities that their root's JSON leaves out for a reader, or that a serialiser changes in it.

    Ask with `location in hidden`. Everything below a hidden entity is hidden too. Answers are cached for each parent.
    """

    def __init__(self, visibility: Visibility) -> None:
        self.visibility = visibility
        self._by_parent: dict[int, tuple[Node, set[Node]]] = {}
        self._omitted: dict[tuple[int, Segment], tuple[Value, bool]] = {}

    def __contains__(self, location: NodeLocation) -> bool:
        parent = location.parent
        if parent is None:
            return False
        return self.visibility.hides(location.node) or location.node in self._children(parent.node) or parent in self

    def left_out_after(self, node: Node, path: Sequence[Segment]) -> int | None:
        """Return the length of the start of a path that leads to a field which an entity's JSON leaves out, or None.

        The rest of such a path must have no effect on any answer, since even the keys inside that field are hidden.
        """
        current = Declared.of(node, self.visibility)
        for length, segment in enumerate(path, 1):
            part = current.part(segment)
            if part is not None and part.stored is ABSENT:
                return None
            if part is None or self._is_omitted(current, segment):
                return length
            current = part
        return None

    def _is_omitted(self, model: Declared, field: Segment) -> bool:
        """Return whether `exclude_if` or a serialiser leaves a field out of its model's JSON."""
        if not _is_serialised(model, field):
            return False
        key = id(model.stored), field
        if key not in self._omitted:
            self._omitted[key] = model.stored, _render_field(model.value, str(field), self.visibility) is ABSENT
        return self._omitted[key][1]

    def _children(self, parent: Node) -> set[Node]:
        """Return the direct children that a parent's class hides."""
        # The key is the `id`, because two versions of a lineage are equal but may hide different children.
        # The entry keeps the parent alive, so that its `id` cannot be reused.
        if id(parent) not in self._by_parent:
            self._by_parent[id(parent)] = parent, set(_hidden_in(Declared.of(parent, self.visibility)))
        return self._by_parent[id(parent)][1]


def _hidden_in(declared: Declared) -> Iterator[Node]:
    """Yield the children of a node or encoded container that an annotation, serialiser or `exclude` in it hides."""
    value = declared.stored
    if tag_of(value) in CONTAINERS - {"model"} and only_nodes(value[-1]):
        return
    for segment, item in entries(value.data if type(value) is Node else value):
        children = children_of(item)
        if not children:
            continue
        part = declared.part(segment, item)
        if part is None:
            yield from children
        elif _is_serialised(declared, segment):
            yield from _hidden_children(children, declared.value, str(segment), declared.visibility)
        elif type(item) is list:
            yield from _hidden_in(part)


def _hidden_children(children: Sequence[Node], model: Value, field: str, visibility: Visibility) -> Sequence[Node]:
    """Return those of `children` whose own JSON does not appear unchanged anywhere in the JSON of a model's field."""
    shown = _render_field(model, field, visibility)
    if shown is ABSENT:
        return children
    shown_parts = {json.dumps(part, sort_keys=True) for part in _json_parts(shown)}
    catalog = visibility.catalog
    hidden = []
    for child in children:
        dump = _dump(visibility.pruned(child), catalog.named(child.type) or Node, catalog)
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


def _is_serialised(declared: Declared, field: Segment) -> bool:
    """Return whether a value is a Pydantic model in which a serialiser or `exclude` can affect this field."""
    cls = declared.cls
    if cls is None or not declared.fits or BaseModel not in cls.__mro__:
        return False
    return has_model_serialiser(cls) or field in special_fields(cls).serialised


def _with_field(model: Value, field: str, value: Value) -> Value:
    """Return a copy of a node or encoded model with one field replaced."""
    if type(model) is Node:
        return replace(model, data=model.data | {field: value})
    return [*model[:2], fields_of(model) | {field: value}]


def _render_field(model: Value, field: str, visibility: Visibility) -> Any:
    """Return one field as it appears in its model's JSON, or `ABSENT` if the JSON leaves the field out."""
    shown = render(model, visibility)
    if RootModel in _class_of(model, visibility.catalog).__mro__:
        return shown
    if isinstance(shown, dict):
        return shown.get(field, ABSENT)
    return ABSENT


def _render_model(value: Value, visibility: Visibility, *, fits: bool) -> Any:
    """Return a node or encoded model as JSON. Pydantic is called only for the fields that need a serialiser."""
    catalog = visibility.catalog
    cls = _class_of(value, catalog)
    fields = shown_fields(value, cls, visibility) if fits or type(value) is Node else value[2]
    data = {name: item if type(item) is str else _render(item, visibility, fits=fits) for name, item in fields.items()}
    if cls is None or not fits:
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


def _dump(value: Value, cls: Any, catalog: Catalog, **fields: Any) -> Any:
    """Decode a model and return its `model_dump`, or return `ABSENT` if the class's own code raises an exception.

    The exception is only logged, because stored data must stay readable so that someone can repair it.
    """
    try:
        if type(value) is list and isinstance(value[2], BaseFields):
            fields["exclude"] = {*fields.get("exclude", ()), *(cls.model_fields.keys() - value[2].keys())}
            model = Decoder(catalog).value(value[2].whole)
            return adapter_of(cls).dump_python(model, mode="json", by_alias=False, warnings=False, **fields)
        # A warning would quote the value at fault, such as the None that stands for another user's entity.
        return Decoder(catalog).value(value).model_dump(mode="json", by_alias=False, warnings=False, **fields)
    except Exception:
        if cls not in _classes_logged:
            _classes_logged.add(cls)
            logger.exception(
                "A computed field or serialiser of %s raised. What it would show is left out. This is logged once",
                cls.__name__,
            )
        return ABSENT
