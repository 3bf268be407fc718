"""Encoded values as JSON, for clients and models. Secrets are masked."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, RootModel

from wakeline.entities.classes.catalog import Catalog, plan_of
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
from wakeline.entities.values.scalars import BY_TAG, MASK

logger = logging.getLogger("wakeline")
_logged: set[type] = set()


def render(value: Value, catalog: Catalog | None = None) -> Any:
    """A value as JSON. With a catalog, the classes' own serialisers and computed fields apply as in `model_dump`,
    and a field for which one raises is left out."""
    if type(value) is Node:
        return _model(value, value.type, value.data, None if value.problem else catalog)
    if type(value) is not list:
        return None if value is ABSENT else value
    tag = value[0]
    if scalar := BY_TAG.get(tag):
        return scalar.show(scalar.decode(value[1]))
    if tag in COLLECTIONS:
        return [render(item, catalog) for item in value[1]]
    if tag == "dict":
        return {key_text(key): render(item, catalog) for key, item in zip(value[1], value[2], strict=True)}
    return render(value[2]) if tag == "enum" else _model(value, value[1], value[2], catalog)


def render_at(node: Node, path: Sequence[Segment], value: Value, catalog: Catalog | None) -> Any:
    """A value of a tree as JSON that shows no more of it than its entity's JSON would, if it stood at this path.

    `render` alone would miss the serialiser or `exclude` of a field that the value is in. What that leaves out is
    masked, and so is a part of a field that it changes, since there is no telling what became of the part.
    """
    if catalog is None or value is ABSENT:
        return render(value, catalog)
    held, outermost = node, None
    for at, segment in enumerate(path):
        if type(held) is Node and outermost:
            if _left_out([held], *outermost[:2], catalog):
                return MASK
            outermost = None
        if outermost is None and _is_serialised(held, segment, catalog):
            outermost = held, str(segment), at + 1 == len(path)
        held = entry(held, segment)
    if outermost is None:
        return render(value, catalog)
    model, field, is_whole = outermost
    if is_whole:
        return _field(_with_field(model, field, value), field, catalog)
    if type(value) is Node:
        return MASK if _left_out([value], model, field, catalog) else render(value, catalog)
    whole = entry(model, field)
    shown, plain = _field(model, field, catalog), render(whole, catalog)
    if tag_of(whole) in SETS and isinstance(shown, list):
        shown, plain = sorted(map(repr, shown)), sorted(map(repr, plain))
    return render(value, catalog) if held == value and shown == plain else MASK


class Hidden:
    """The entities that the JSON of a root leaves out or changes. It remembers what it works out about each parent."""

    def __init__(self, catalog: Catalog | None) -> None:
        self.catalog = catalog
        self._by_parent: dict[int, tuple[Node, set[Node]]] = {}

    def __contains__(self, place: NodeLocation) -> bool:
        parent = place.parent
        return parent is not None and (place.node in self._children(parent.node) or parent in self)

    def _children(self, parent: Node) -> set[Node]:
        if id(parent) not in self._by_parent:  # Two versions of a lineage are equal, and may hide different children.
            self._by_parent[id(parent)] = parent, set(_hidden_in(parent, self.catalog) if self.catalog else ())
        return self._by_parent[id(parent)][1]


def _hidden_in(value: Value, catalog: Catalog) -> Iterator[Node]:
    if tag_of(value) in CONTAINERS - {"model"} and only_nodes(value[-1]):
        return
    for segment, item in entries(value.data if type(value) is Node else value):
        if _is_serialised(value, segment, catalog):
            yield from _left_out(children_of(item), value, str(segment), catalog)
        elif type(item) is list:
            yield from _hidden_in(item, catalog)


def _left_out(children: Sequence[Node], model: Value, field: str, catalog: Catalog) -> Sequence[Node]:
    """Those of some children that are nowhere in the JSON of a field as they would be on their own."""
    if not children or (shown := _field(model, field, catalog)) == MASK:
        return children
    parts = {json.dumps(part, sort_keys=True) for part in _parts(shown)}
    dumps = ((child, _dump(child, catalog.named(child.type) or Node, catalog)) for child in children)
    return [child for child, dump in dumps if dump is ABSENT or json.dumps(dump, sort_keys=True) not in parts]


def _parts(data: Any) -> Iterator[Any]:
    yield data
    for item in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from _parts(item)


def _class_of(value: Value, catalog: Catalog) -> Any:
    if type(value) is Node:
        return catalog.named(value.type)
    return catalog.named(value[1]) if tag_of(value) == "model" else None


def _is_serialised(value: Value, field: Segment, catalog: Catalog) -> bool:
    cls = _class_of(value, catalog)
    if cls is None or BaseModel not in cls.__mro__:
        return False
    return bool(cls.__pydantic_decorators__.model_serializers) or field in plan_of(cls).serialised


def _with_field(model: Value, field: str, value: Value) -> Value:
    if type(model) is Node:
        return replace(model, data=model.data | {field: value})
    return [*model[:2], fields_of(model) | {field: value}]


def _field(model: Value, field: str, catalog: Catalog) -> Any:
    cls = _class_of(model, catalog)
    if getattr(cls.model_fields.get(field), "exclude", False) and not cls.__pydantic_decorators__.model_serializers:
        return MASK  # Known without rendering the rest, which may be a large tree.
    shown = render(model, catalog)
    if RootModel in cls.__mro__:
        return shown
    return shown.get(field, MASK) if isinstance(shown, dict) else MASK


def _model(value: Value, name: str, fields: Fields, catalog: Catalog | None) -> Any:
    data = {field: item if type(item) is str else render(item, catalog) for field, item in fields.items()}
    if catalog is None or (cls := catalog.named(name)) is None:
        return data
    if BaseModel not in cls.__mro__:
        return list(data.values()) if issubclass(cls, tuple) else data
    serialised = plan_of(cls).serialised
    if cls.__pydantic_decorators__.model_serializers or (serialised and RootModel in cls.__mro__):
        dumped = _dump(value, cls, catalog)
        if dumped is ABSENT and cls.model_computed_fields:
            dumped = _dump(value, cls, catalog, exclude=set(cls.model_computed_fields))
        return {} if dumped is ABSENT else dumped  # There is no telling which fields the serialiser masks.
    if serialised:
        if (dumped := _dump(value, cls, catalog, include=set(serialised))) is ABSENT:
            singly = (_dump(value, cls, catalog, include={field}) for field in sorted(serialised))
            dumped = {field: item for each in singly if each is not ABSENT for field, item in each.items()}
        return {field: item for field, item in data.items() if field not in serialised or field in dumped} | dumped
    return data["root"] if RootModel in cls.__mro__ else data


def _dump(value: Value, cls: type, catalog: Catalog, **fields: set[str]) -> Any:
    """What Pydantic dumps, or `ABSENT` if the class's own code raises: stored data must stay readable, to be mended."""
    try:
        return Decoder(catalog).value(value).model_dump(mode="json", by_alias=False, **fields)
    except Exception:
        if cls not in _logged:
            _logged.add(cls)
            logger.exception(
                "A computed field or serialiser of %s raised. What it would show is left out. This is logged once",
                cls.__name__,
            )
        return ABSENT
