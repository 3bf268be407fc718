"""What a tool returned: new roots to store, and JSON to show."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import pydantic_core
from pydantic import ValidationError

from wakeline.entities.classes.annotations import classes_within
from wakeline.entities.classes.catalog import Catalog, plan_of
from wakeline.entities.codec.codec import Encoder, FieldError
from wakeline.entities.codec.render import render
from wakeline.entities.codec.validation import field_error_of
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.values.entity import Entity, identity_of
from wakeline.entities.values.locations import slots
from wakeline.entities.values.node import Forest, Node, Value
from wakeline.entities.values.sharing import by_lineage, unshared
from wakeline.errors import Invalid
from wakeline.records.executions import Outcome, Output
from wakeline.records.text import require_size, well_formed
from wakeline.registry.edit.unit_of_work import Entities, UnitOfWork
from wakeline.tools.define.narrowing import items_of
from wakeline.tools.define.tool import Tool


class _Encoder(Encoder):
    """Keeps what each iterator gave, since a result is encoded more than once."""

    def __init__(self, catalog: Catalog, child: Callable[[Entity], Node], read: dict[Iterator[Any], list[Any]]) -> None:
        super().__init__(catalog, child)
        self._read = read

    def _other(self, value: Any, depth: int) -> Value:
        if not isinstance(value, Iterator):
            return super()._other(value, depth)
        if value not in self._read:
            self._read[value] = items_of(value)
        return self.value(self._read[value], depth)


class Result:
    """A tool's return value, validated against its annotation. Raises `Invalid`."""

    def __init__(self, tool: Tool[..., Any], value: Any) -> None:
        self._tool = tool
        try:
            self._value = tool._contract.result.validate_python(value)
        except ValidationError as error:
            raise field_error_of(error, value).within(f"The result of {tool.name}") from None
        self._entities: list[Entity] = []
        self._read: dict[Iterator[Any], list[Any]] = {}
        self._as_loaded: set[int] = set()
        """Copies from before the tool's edits, by `id`."""
        self._encoded(self._collect)

    def _collect(self, entity: Entity) -> Node:
        self._entities.append(entity)
        return Node(type(entity).__name__, entity.lineage_id, {})

    def _encoded(self, child: Callable[[Entity], Node]) -> Value:
        try:
            return _Encoder(self._tool._results, child, self._read).value(self._value)
        except FieldError as field_error:
            raise field_error.within(f"The result of {self._tool.name}") from None

    def adopt(self, unit: UnitOfWork) -> None:
        """Make roots of the returned entities that are in no tree, and count an edited copy as an edit."""
        if not self._entities or self._all_in_place(unit):
            return
        tree_encoder = TreeEncoder(unit.view.catalog, validate=False)
        for root in (
            *unit.root_objects(),
            *unit.removed.values(),
            *(e.root for e in unit.history.values() if e.objects),
        ):
            tree_encoder.node(root)
        placed = tree_encoder.objects()
        inner = {
            node.lineage_id
            for each in self._entities
            for child in tree_encoder.node(each).children
            for node in child.walk()
        }
        for entity in self._entities:
            if originals := placed.get(entity.lineage_id):
                self._take_edits(entity, originals, tree_encoder)
            elif entity.lineage_id not in inner and self._may_be_root(entity, unit.view.catalog):
                Entities(unit).add(entity)
        tree_encoder.clear()

    def _may_be_root(self, entity: Entity, catalog: Catalog) -> bool:
        """False for a removed part of someone's root, which as a root of its own everyone could read."""
        if (whole := _owned_type_around(type(entity), catalog)) and identity_of(entity).node is None:
            raise Invalid(
                f"{self._tool.name} returns a new {type(entity).__name__}, which is otherwise a part of an owned "
                f"{whole}. Stored as a root, it would be open to every user. Put it in a parent or return its "
                "model_dump(), or else pass it to entities.add()"
            )
        return whole is None

    def _all_in_place(self, unit: UnitOfWork) -> bool:
        """Whether each returned entity is the very object that stands for its lineage in one of the unit's trees."""
        tree_encoder = TreeEncoder(unit.view.catalog, validate=False, skips=True)
        copies = [each for each in unit.heads.values() if each.objects]
        changes = unshared([each.node for each in copies], [tree_encoder.node(each.root) for each in copies])
        drafted, skipped, gone = tree_encoder.objects(), tree_encoder.skipped, changes.old.keys() - changes.new.keys()
        tree_encoder.clear()

        def stands(entity: Entity) -> bool:
            if objects := drafted.get(entity.lineage_id):
                return all(each is entity for each in objects)
            return skipped.get(entity.lineage_id) is entity

        return all(entity.lineage_id not in gone and stands(entity) for entity in self._entities)

    def _take_edits(self, copy: Entity, originals: list[Entity], tree_encoder: TreeEncoder) -> None:
        draft, original = tree_encoder.node(copy), tree_encoder.node(originals[0])
        if any(each is copy for each in originals):
            return
        twins = [tree_encoder.node(each) for each in self._entities if each.lineage_id == copy.lineage_id]
        unedited = draft is identity_of(copy).node
        if unedited or _text(draft) == _text(original):
            self._as_loaded |= {id(copy)} if unedited and original is not draft else set()
        elif original is not identity_of(originals[0]).node or len({*map(_text, twins)} - {_text(original)}) > 1:
            raise Invalid(
                f"{self._tool.name} returns an edited copy of a {draft.type}, which counts as an edit, and has edited "
                "it in another way too. Edit only one, or return entity.clone() or entity.model_dump()"
            )
        else:
            originals[0].__dict__.update(copy.__dict__)

    def shown(self, tree_encoder: TreeEncoder, roots: Forest) -> tuple[Any, tuple[Output, ...]]:
        """The result as JSON, with the entities in it as they are among these roots, which may be drafts."""
        nodes = by_lineage(roots) if self._entities else {}
        earlier = {id(tree_encoder.node(each)) for each in self._entities if id(each) in self._as_loaded}

        def child(entity: Entity) -> Node:
            self._tool._results.name_of(type(entity))
            stored = None if id(entity) in self._as_loaded else nodes.get(entity.lineage_id)
            return stored or tree_encoder.node(entity)

        encoded = self._tool._narrowed(self._encoded(child))
        data = well_formed(render(encoded, self._tool._results))
        require_size(f"The result of {self._tool.name}", len(pydantic_core.to_json(data)))
        found = [((), encoded)] if type(encoded) is Node else slots(encoded)
        known = [(path, n) for path, n in found if n.origin or n.lineage_id in nodes]
        outputs = (Output(n.lineage_id, (n.origin or n).ecs_id, n.type, at, None, id(n) in earlier) for at, n in known)
        return data, tuple(outputs)


def _owned_type_around(cls: type[Entity], catalog: Catalog) -> str | None:
    """A type with an `Owner` that holds entities of this class, unless the class has an owner or a key of its own."""
    if plan_of(cls).owners or plan_of(cls).key:
        return None
    for name in catalog.owned_types():
        within = classes_within(catalog.entity_type(name), into_entities=True)
        if any(issubclass(cls, each) for each in within[1:] if issubclass(each, Entity) and each is not Entity):
            return name
    return None


def _text(node: Node) -> str:
    return json.dumps(node.data, default=lambda child: [child.lineage_id, child.data])


def with_outputs(result: Any, outputs: tuple[Output, ...], change: Callable[[Output, Any], Any]) -> Any:
    """A copy of a result in which a function has replaced the JSON of each entity."""
    box = [deepcopy(result) if outputs else result]
    for output in outputs:
        holder: Any = box
        *steps, last = 0, *output.path
        with suppress(LookupError, TypeError):  # A serialiser of the user's gave the result another shape.
            for step in steps:
                holder = holder[step]
            holder[last] = change(output, holder[last])
    return box[0]


def as_landed(outcome: Outcome, stored: Forest, catalog: Catalog) -> Outcome:
    """An outcome from before its commit, with the entities in it as they were stored."""
    nodes = by_lineage(stored) if outcome.outputs else {}
    landed = tuple(each for each in outcome.outputs if each.lineage_id in nodes and not each.as_loaded)
    result = with_outputs(outcome.result, landed, lambda o, _: well_formed(render(nodes[o.lineage_id], catalog)))
    outputs = (replace(o, ecs_id=nodes[o.lineage_id].ecs_id) if o in landed else o for o in outcome.outputs)
    return replace(outcome, result=result, outputs=tuple(outputs))
