"""Turns a tool's return value into the call's result: JSON to show, and new or edited entities to commit."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import pydantic_core
from pydantic import ValidationError

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.classes.owned_parts import owned_type_around
from wakeline.entities.codec.codec import Encoder
from wakeline.entities.codec.declared import Declared
from wakeline.entities.codec.field_errors import FieldError, field_error_of
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.conversion.notes import notes_of, set_notes
from wakeline.entities.conversion.schemas import validate_input
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.values.entity import Entity, identity_of
from wakeline.entities.values.locations import child_paths
from wakeline.entities.values.node import ABSENT, Forest, Node, Value, children_of, map_children
from wakeline.entities.values.sharing import by_lineage, unshared
from wakeline.errors import Invalid
from wakeline.records.executions import Outcome, Output
from wakeline.records.text import cut_for_model, render_for_log, require_size
from wakeline.registry.edit.entities import Entities
from wakeline.registry.edit.prepare import Prepared
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.tools.call.iterators import items_of
from wakeline.tools.define.tool import Noted, Tool


class _ResultEncoder(Encoder):
    """An encoder that saves the items of each iterator that it reads, since a result is encoded more than once."""

    def __init__(
        self, catalog: Catalog, child: Callable[[Entity], Node], iterator_items: dict[Iterator[Any], list[Any]]
    ) -> None:
        super().__init__(catalog, child)
        self._iterator_items = iterator_items

    def _other(self, value: Any, depth: int) -> Value:
        if not isinstance(value, Iterator):
            return super()._other(value, depth)
        if value not in self._iterator_items:
            self._iterator_items[value] = items_of(value)
        return self.value(self._iterator_items[value], depth)


class Result:
    """A tool's return value. The constructor raises `Invalid` if the value does not fit the return annotation."""

    def __init__(self, tool: Tool[..., Any], value: Any, catalog: Catalog) -> None:
        self._tool = tool
        self.note: str | None = None
        if isinstance(value, Noted):
            self.note = cut_for_model(value.note) or None
            value = value.result
        try:
            if tool._contract.result_rules.has_any_whole_model_code:  # Pydantic would run it on the entity itself.
                self._value = validate_input(tool._contract.result_rules, value)
            else:
                self._value = tool._contract.result.validate_python(value)
        except ValidationError as error:
            raise field_error_of(error, value, tool._contract.signature.returns).within(
                f"The result of {tool.name}"
            ) from None
        self._entities: list[Entity] = []
        """The outermost entities in the return value."""
        self._iterator_items: dict[Iterator[Any], list[Any]] = {}
        self._as_loaded: set[int] = set()
        """The `id()` of each returned copy that shows an entity as it was before the tool's edits."""
        self._encode(self._collect, catalog.open_copy)

    def _collect(self, entity: Entity) -> Node:
        """Note an entity that the encoder met in the return value, and return an empty node in its place."""
        self._entities.append(entity)
        return Node(type(entity).__name__, entity.lineage_id, {})

    def _encode(self, child: Callable[[Entity], Node], catalog: Catalog) -> Value:
        """Encode the return value, calling `child` to get the node of each entity in it."""
        try:
            return _ResultEncoder(catalog, child, self._iterator_items).value(self._value)
        except FieldError as field_error:
            raise field_error.within(f"The result of {self._tool.name}") from None

    def adopt_entities(self, unit: UnitOfWork) -> None:
        """Bring the returned entities into the unit of work, so that they are committed with the tool's edits.

        An entity that belongs to no tree becomes a new root. An edited copy of a loaded entity counts as an edit to it.
        """
        if not self._entities or self._all_in_loaded_trees(unit):
            return
        tree_encoder = TreeEncoder(unit.view.catalog, validate=False)
        earlier_roots = [checkout.root for checkout in unit.history.values() if checkout.objects]
        for root in (*unit.root_objects(), *unit.removed.values(), *earlier_roots):
            tree_encoder.node(root)
        in_trees = tree_encoder.objects()
        nested: set[str] = set()  # The lineages that are inside a returned entity.
        for entity in self._entities:
            for child in tree_encoder.node(entity).children:
                nested.update(node.lineage_id for node in child.walk())
        for entity in self._entities:
            if originals := in_trees.get(entity.lineage_id):
                self._apply_edits_of_copy(entity, originals, tree_encoder)
            elif entity.lineage_id not in nested and self._may_be_root(entity, unit.view.catalog):
                Entities(unit)._adopt(entity)
        tree_encoder.clear()

    def _may_be_root(self, entity: Entity, catalog: Catalog) -> bool:
        """Return whether a returned entity that belongs to no tree may be stored as a root.

        A part of an owned type may not, because every user could read it as a root. Return False if the tool removed
        such a part from its parent, and raise `Invalid` if the part is new.
        """
        owned_type = owned_type_around(type(entity), catalog)
        if owned_type and identity_of(entity).node is None:
            raise Invalid(
                f"{self._tool.name} returns a new {type(entity).__name__}, which is otherwise a part of an owned "
                f"{owned_type}. Stored as a root, it would be open to every user. Put it in a parent or return its "
                "model_dump(), or else pass it to entities.add()"
            )
        return owned_type is None

    def _all_in_loaded_trees(self, unit: UnitOfWork) -> bool:
        """Return whether each returned entity is an object in a tree that the unit of work loaded, and not a copy.

        This is the usual case, and the check is fast because it skips the unchanged parts of the trees.
        """
        tree_encoder = TreeEncoder(unit.view.catalog, validate=False, skips=True)
        checkouts = [checkout for checkout in unit.heads.values() if checkout.objects]
        changes = unshared([each.node for each in checkouts], [tree_encoder.node(each.root) for each in checkouts])
        removed = changes.old.keys() - changes.new.keys()
        encoded = tree_encoder.objects()
        skipped = tree_encoder.skipped
        tree_encoder.clear()

        def is_in_tree(entity: Entity) -> bool:
            if objects := encoded.get(entity.lineage_id):
                return all(each is entity for each in objects)
            return skipped.get(entity.lineage_id) is entity

        return all(entity.lineage_id not in removed and is_in_tree(entity) for entity in self._entities)

    def _apply_edits_of_copy(self, copy: Entity, originals: list[Entity], tree_encoder: TreeEncoder) -> None:
        """If a returned entity is an edited copy, write its fields to the original object in the unit of work.

        Raise `Invalid` if the tool also edited the original, or another returned copy, in a different way.
        """
        original = originals[0]
        copy_node = tree_encoder.node(copy)
        original_node = tree_encoder.node(original)
        if any(each is copy for each in originals):
            return
        returned_nodes = [tree_encoder.node(each) for each in self._entities if each.lineage_id == copy.lineage_id]
        if copy_node is identity_of(copy).node:  # The copy was not edited.
            if original_node is not copy_node:
                self._as_loaded.add(id(copy))
            return
        original_text = _data_as_text(original_node)
        if _data_as_text(copy_node) == original_text:
            return
        original_was_edited = original_node is not identity_of(original).node
        if original_was_edited or len(set(map(_data_as_text, returned_nodes)) - {original_text}) > 1:
            raise Invalid(
                f"{self._tool.name} returns an edited copy of a {copy_node.type}, which counts as an edit, and has "
                "edited it in another way too. Edit only one, or return entity.clone() or entity.model_dump()"
            )
        original.__dict__.update(copy.__dict__)
        set_notes(original, notes_of(copy))

    def to_json(self, prepared: Prepared, roots: Forest) -> tuple[Any, tuple[Output, ...]]:
        """Return the result as JSON, and an `Output` that locates each stored or soon stored entity in that JSON.

        An entity that is in `roots`, which need not be committed yet, is shown with the data that it has there. One
        that the caller may not see is left out, as it is in its parent's JSON.
        """
        tree_encoder, unit = prepared.tree_encoder, prepared.unit
        visibility = unit.view.visibility.with_any_class()
        catalog = visibility.catalog
        nodes = by_lineage(roots) if self._entities else {}
        as_loaded_nodes = {id(tree_encoder.node(each)) for each in self._entities if id(each) in self._as_loaded}

        def node_of(entity: Entity) -> Node:
            catalog.name_of(type(entity))  # This adds the class to the catalog, where `render` looks for it.
            if id(entity) in self._as_loaded:
                return tree_encoder.node(entity)
            return nodes.get(entity.lineage_id) or tree_encoder.node(entity)

        encoded = Declared.of(
            self._encode(node_of, catalog), visibility, self._tool._contract.signature.returns
        ).shown()
        if self._entities:
            if hidden := unit.hidden_lineages() | visibility.hidden_lineages(roots.values()):
                encoded = map_children(encoded, lambda node: ABSENT if node.lineage_id in hidden else node)
            visibility = visibility.granting(node.lineage_id for node in children_of(encoded))
        data = render_for_log(encoded, visibility)
        require_size(f"The result of {self._tool.name}", len(pydantic_core.to_json(data)))
        found = [((), encoded)] if type(encoded) is Node else child_paths(encoded)
        outputs = []
        for path, node in found:
            if node.origin or node.lineage_id in nodes:
                version = node.origin or node
                as_loaded = id(node) in as_loaded_nodes
                outputs.append(Output(node.lineage_id, version.ecs_id, node.type, path, as_loaded=as_loaded))
        return data, tuple(outputs)


def _data_as_text(node: Node) -> str:
    """Return a node's data, including its children's, as text by which two nodes can be compared."""
    return json.dumps(node.data, default=lambda child: [child.lineage_id, child.data])


def replace_outputs(result: Any, outputs: tuple[Output, ...], change: Callable[[Output, Any], Any]) -> Any:
    """Return a copy of a JSON result in which each output entity's JSON is replaced by `change(output, json)`."""
    if not outputs:
        return result
    box = [deepcopy(result)]  # In a list, even a result that is itself an entity can be replaced by its path.
    for output in outputs:
        path = (0, *output.path)
        container: Any = box
        with suppress(LookupError, TypeError):  # A user's serialiser gave the result another shape.
            for segment in path[:-1]:
                container = container[segment]
            container[path[-1]] = change(output, container[path[-1]])
    return box[0]


def as_committed(outcome: Outcome, stored: Forest, visibility: Visibility) -> Outcome:
    """Update an outcome that was built before its commit, so that it shows its entities as they were `stored`."""
    nodes = by_lineage(stored) if outcome.outputs else {}
    committed = tuple(each for each in outcome.outputs if each.lineage_id in nodes and not each.as_loaded)

    def stored_json(output: Output, _: Any) -> Any:
        return render_for_log(nodes[output.lineage_id], visibility)

    outputs = []
    for output in outcome.outputs:
        if output in committed:
            outputs.append(replace(output, ecs_id=nodes[output.lineage_id].ecs_id))
        else:
            outputs.append(output)
    return replace(outcome, result=replace_outputs(outcome.result, committed, stored_json), outputs=tuple(outputs))
