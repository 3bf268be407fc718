"""Turning a tree of entity objects into the nodes that a commit would store."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from operator import is_
from typing import Any

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.baselines import Baseline, stored_baselines
from wakeline.entities.codec.codec import Encoder
from wakeline.entities.codec.exactness import refuse_inexact
from wakeline.entities.codec.field_errors import FieldError, too_deep
from wakeline.entities.codec.past_dates import allow_dates_stored_in
from wakeline.entities.codec.repeated_keys import refuse_repeated_keys
from wakeline.entities.codec.validation import Validation
from wakeline.entities.conversion.children import put_value
from wakeline.entities.conversion.notes import mark_settled, notes_of, stored_version
from wakeline.entities.conversion.rules import rules_of
from wakeline.entities.conversion.runs import Origin
from wakeline.entities.conversion.values import entities_below, parts_in, same
from wakeline.entities.tracking.frozen import refuse_frozen_edits
from wakeline.entities.tracking.snapshot import Snapshot, snapshot_of
from wakeline.entities.values.entity import Entity, Identity, identity_of, new_id, with_identity
from wakeline.entities.values.locations import NodeLocation, locations_by_lineage
from wakeline.entities.values.node import Children, Fields, Forest, Node, Value, children_of
from wakeline.entities.values.paths import Path
from wakeline.entities.values.pydantic_internals import model_values
from wakeline.entities.values.sharing import lineage_of, nodes_of
from wakeline.limits import limits


class TreeEncoder:
    """A converter from entity objects to nodes. An unchanged entity gives the same node that it was loaded from.

    With `validate`, each changed entity is validated. With `skips`, the objects that their root's snapshot shows to be
    unchanged are not encoded at all. Each object's node is remembered, so use a new encoder after further edits.
    """

    def __init__(self, catalog: Catalog, *, validate: bool = True, skips: bool = False) -> None:
        self._validate = validate
        self.skips = skips
        self._catalog = catalog
        self._encoder = Encoder(catalog, self._node)
        self._root_and_snapshot: tuple[Entity, Snapshot] | None = None
        """The root that is being encoded, if its snapshot is in use."""
        self.skipped: dict[str, Entity] = {}
        """The objects that were skipped because a snapshot showed them to be unchanged, by lineage id."""
        self._skipped_count = 0
        self._in_progress: dict[int, list[Entity]] = {}
        """The children found so far in each object that is being encoded, by the object's `id`, outermost first."""
        self._encoded: dict[int, tuple[Entity, Node]] = {}
        self.unvalidated_fields: dict[int, Fields] = {}
        """The encoded fields of each changed object before validation converted any of them, by the object's `id`."""
        self._converted: dict[int, Entity] = {}
        """The validated copy of each object that validation has changed, by the `id` of the object."""
        self._originals: dict[int, Entity] = {}
        """The objects of those copies, by the `id` of the copy."""
        self.child_objects: dict[int, list[Entity]] = {}
        """The direct children of each encoded object, except for skipped children, by the parent object's `id`."""

    def node(self, entity: Entity) -> Node:
        """Return the node for an entity as it is now. Raise `Invalid` if the entity cannot be stored."""
        try:
            if self.skips and id(entity) not in self._encoded and (snapshot := snapshot_of(entity)):
                snapshot.check()
                self._skipped_count += len(snapshot.objects)
                self.skipped |= snapshot.objects
                self._root_and_snapshot = entity, snapshot
                self._encoder.known = snapshot.nodes
            return self._node(entity)
        except FieldError as field_error:
            raise field_error.within(type(entity).__name__) from None
        except RecursionError:
            raise too_deep().within(type(entity).__name__) from None
        finally:
            self._root_and_snapshot = None
            self._encoder.known = {}

    def converted(self, entity: Entity) -> Entity:
        """Return an entity as validation leaves it: itself, or else a copy that may hold copies of its children."""
        self.node(entity)
        return self._converted.get(id(entity), entity)

    @property
    def has_converted(self) -> bool:
        """Whether validation has changed any of the objects that were encoded."""
        return bool(self._converted)

    def original_of(self, entity: Entity) -> Entity:
        """Return the object that a converted copy stands for. Any other object stands for itself."""
        return self._originals.get(id(entity), entity)

    def has_duplicate_lineages(self) -> bool:
        """Return whether two different objects among those encoded or skipped have the same lineage."""
        if self._skipped_count > len(self.skipped):
            return True
        for lineage_id, objects in self.objects().items():
            if len(objects) > 1 or self.skipped.get(lineage_id, objects[0]) is not objects[0]:
                return True
        return False

    def clear(self) -> None:
        """Drop the references to all entity objects now, instead of waiting for the garbage collector."""
        self._encoded = {}
        self._converted = {}
        self._originals = {}
        self.child_objects = {}
        self.unvalidated_fields = {}
        self.skipped = {}

    def objects(self) -> dict[str, list[Entity]]:
        """Return the objects that were encoded, grouped by lineage id. Skipped objects are not included."""
        found = defaultdict(list)
        for entity, node in self._encoded.values():
            found[node.lineage_id].append(entity)
        return found

    def _node(self, entity: Entity) -> Node:
        """Return an object's node, encoding each object only once. Raise `FieldError` for a cycle or a deep tree."""
        if self._originals:
            entity = self.original_of(entity)
        address = id(entity)
        if self._in_progress:
            siblings = next(reversed(self._in_progress.values()))  # The last entry belongs to the parent.
            siblings.append(entity)
        if address in self._encoded:
            return self._encoded[address][1]
        if address in self._in_progress:
            raise FieldError(f"this {type(entity).__name__} holds itself. Link to it with a Ref field instead")
        if len(self._in_progress) >= limits().max_nesting:
            raise too_deep()
        self._in_progress[address] = []
        try:
            node = self._draft(entity, identity_of(entity))
        finally:
            self.child_objects[address] = self._in_progress.pop(address)
        self._encoded[address] = entity, node
        return node

    def _draft(self, entity: Entity, identity: Identity, *, is_repeat: bool = False) -> Node:
        """Encode one object. Return the version that it was loaded from if nothing changed, or else a new node."""
        name = self._encoder.name_of(type(entity))
        inexact_before = self._encoder.inexact
        data = self._encoder.fields(model_values(entity))
        if self._validate and self._encoder.inexact > inexact_before:
            refuse_inexact(entity)
        children = children_of(data)
        base = identity.node
        if base and base.holds(data, children):
            if self._root_and_snapshot and not identity.copied:
                root, snapshot = self._root_and_snapshot
                if identity.root is root:  # The next commit can skip this object.
                    snapshot.watch([(entity, base)])
            return base
        self.unvalidated_fields[id(entity)] = data
        if self._validate:
            edited_children: list[Entity] = []
            validated = self._validated_fields(entity, data, children, None if is_repeat else edited_children)
            if edited_children:  # A model validator has edited them since they were encoded.
                self._forget(entity)
                return self._draft(entity, identity, is_repeat=True)
            if base and not base.problem:
                refuse_frozen_edits(type(entity), base.data, data, validated)
            if self._encoder.has_typed_keys:
                refuse_repeated_keys(validated, base.data if base else {})
            if validated is not data:
                data = validated
                children = children_of(validated)
        if base is None:
            return Node(
                name, identity.lineage_id, data, children, identity.ecs_id, fresh=identity.fresh, source=identity.source
            )
        edited = base.edited(data, children)
        if base.problem:  # The stored data no longer fitted its class, but the object's data does.
            return replace(edited, problem=None)
        return edited

    def _forget(self, entity: Entity) -> None:
        """Drop what is known of the object that is being encoded and of the objects below it."""
        self._in_progress[id(entity)].clear()
        for each in entities_below(entity):
            self._encoded.pop(id(each), None)
            self.unvalidated_fields.pop(id(each), None)
            self._originals.pop(id(self._converted.pop(id(each), None)), None)
        if self._root_and_snapshot:
            self._root_and_snapshot[1].check()

    def _validated_fields(
        self, entity: Entity, data: Fields, children: tuple[Node, ...], edited_children: list[Entity] | None
    ) -> Fields:
        """Validate an entity and return the encoded fields to store, which are `data` itself if nothing changed."""
        has_converted_child = not self._converted.keys().isdisjoint(map(id, self._in_progress[id(entity)]))
        converted = self._converted if has_converted_child else {}
        baseline, children_changed = _stored_state(entity, data, children, self._catalog)
        validation = Validation(
            Origin.WORKER if notes_of(entity).foreign else Origin.PYTHON,
            allow_dates_stored_in(entity),
            converted_children=converted,
            originals=self._originals,
            edited_children=edited_children,
            catalog=self._catalog,
            children_changed=children_changed,
        )
        validated = validation.revalidated(entity, baseline)
        given = model_values(entity)
        values = model_values(validated)
        if edited_children:  # What is derived from the children's new input cannot be derived from them again.
            for name in [
                name for name, value in values.items() if not (parts_in(value) or same(value, given.get(name)))
            ]:
                put_value(entity, name, values[name])
                mark_settled(entity, [name])
            return data
        reused = {
            name: data[name]
            for name in data.keys() & values.keys()
            if _same_children(data[name], given[name], values[name], converted)
        }
        # None holds each reused field's position in the dict, and costs nothing to encode.
        fields = self._encoder.fields(values | dict.fromkeys(reused)) | reused
        if fields == data:
            fields = data
        if fields is not data or has_converted_child:
            self._converted[id(entity)] = with_identity(validated, identity_of(entity))
            self._originals[id(validated)] = entity
        return fields


def _stored_state(entity: Entity, data: Fields, children: tuple[Node, ...], catalog: Catalog) -> tuple[Baseline, bool]:
    """Return an entity's baseline, and whether its children may have changed. `data` and `children` encode it."""
    rules = rules_of(type(entity))
    baseline = Baseline()
    children_changed = True
    if rules.needs_guards and (stored := stored_version(entity)):
        if rules.converted_fields:
            baseline = Baseline(stored_baselines(entity, stored, catalog, data), is_stored=True)
        if rules.has_whole_model_code and len(children) == len(stored.children):
            children_changed = not stored.holds(stored.data, children)
    return baseline, children_changed


def _same_children(encoded: Value, given: Any, validated: Any, converted: Mapping[int, Entity]) -> bool:
    """Return whether validation left a long list or dict of entities unchanged, so its encoding can be reused."""
    if type(encoded) is not list or type(encoded[-1]) is not Children or type(given) is not type(validated):
        return False
    if type(given) not in (list, tuple, dict) or given is validated or len(given) != len(validated):
        return False
    if type(given) is dict:
        if not all(map(is_, given, validated)):
            return False
        given, validated = given.values(), validated.values()
    if converted:
        given = map(converted.get, map(id, given), given)
    return all(map(is_, given, validated))


def cloned(node: Node) -> Node:
    """Return a copy of a tree of nodes in which each node has a new lineage, and has its original as its source."""
    copy = node.mapped(cloned)
    return Node(node.type, new_id(), copy.data, copy.children, new_id(), fresh=True, source=node)


def with_one_parent(roots: Iterable[Node], before: Forest) -> list[Node]:
    """Return the trees with each lineage in only one location. Every other occurrence is replaced by a clone.

    The occurrence that is still where the lineage was in `before` keeps the lineage. Failing that, the first does.
    """
    roots = list(roots)
    lineages = list(map(lineage_of, nodes_of(roots)))
    if len(set(lineages)) == len(lineages):
        return roots
    old_locations = locations_by_lineage(before.values())
    keepers: dict[str, tuple[int, Path]] = {}  # For each lineage, the root's index and the path that keep it.

    def keep(root_index: int, location: NodeLocation) -> None:
        """Let the node at this location keep its lineage, along with the nodes below it that have not moved."""
        keepers[location.node.lineage_id] = root_index, location.path
        pairs = [(child, old_locations.get(child.node.lineage_id)) for child in location.children()]
        stayed = [(child, old) for child, old in pairs if old and old.container_key == child.container_key]
        # If a lineage occurs twice in one list, prefer an unedited node, and then the node at the old position.
        stayed.sort(key=lambda pair: (not pair[0].node.is_version(pair[1].node), pair[0].step != pair[1].step))
        for child, _ in stayed:
            if child.node.lineage_id not in keepers:
                keep(root_index, child)

    def rebuild(root_index: int, location: NodeLocation) -> Node:
        if location.node.lineage_id not in keepers:
            keep(root_index, location)
        if keepers[location.node.lineage_id] != (root_index, location.path):
            return cloned(location.node)
        children = iter(location.children())  # `mapped` visits the children in this same order.
        return location.node.mapped(lambda _: rebuild(root_index, next(children)))

    for root_index, root in enumerate(roots):
        if root.lineage_id in before and root.lineage_id not in keepers:
            keep(root_index, NodeLocation(root))
    return [rebuild(root_index, NodeLocation(root)) for root_index, root in enumerate(roots)]
