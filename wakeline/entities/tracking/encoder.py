"""Live entities as nodes: what a unit of work would store."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from operator import is_
from typing import Any, cast

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Decoder, Encoder, FieldError, too_deep
from wakeline.entities.codec.validation import always, revalidated
from wakeline.entities.tracking.snapshot import Snapshot
from wakeline.entities.values.entity import Entity, Identity, T, identity_of, model_values, new_id, with_identity
from wakeline.entities.values.locations import NodeLocation, places
from wakeline.entities.values.node import Children, Fields, Forest, Node, Value, children_of
from wakeline.entities.values.paths import Path
from wakeline.entities.values.sharing import lineage_of, nodes_of
from wakeline.limits import limits


class TreeEncoder:
    """Encodes live entities. One that has not changed gives the very node that it was loaded from.

    If it `skips`, it passes over the objects that their root's snapshot vouches for, which are then not drafted.
    """

    def __init__(self, catalog: Catalog, *, validate: bool = True, skips: bool = False) -> None:
        self._validate, self.skips = validate, skips
        self._encoder = Encoder(catalog, self._node)
        self._watched: tuple[Entity, Snapshot] | None = None
        self.skipped: dict[str, Entity] = {}
        """The objects that snapshots vouched for, by lineage."""
        self._skipped_count = 0
        self._open: dict[int, list[Entity]] = {}
        self._drafted: dict[int, tuple[Entity, Node]] = {}
        self.seen_as: dict[int, Fields] = {}
        """The fields of each changed object, by its `id`, before validation converted any."""
        self.held: dict[int, list[Entity]] = {}
        """The entities directly inside each object, by its `id`."""

    def node(self, entity: Entity) -> Node:
        """The node of an entity. Raises `Invalid`."""
        try:
            if self.skips and id(entity) not in self._drafted and (snapshot := identity_of(entity).snapshot):
                snapshot.check()
                self._skipped_count += len(snapshot.objects)
                self.skipped |= snapshot.objects
                self._watched, self._encoder.known = (entity, snapshot), snapshot.nodes
            return self._node(entity)
        except FieldError as field_error:
            raise field_error.within(type(entity).__name__) from None
        except RecursionError:
            raise too_deep().within(type(entity).__name__) from None
        finally:
            self._watched, self._encoder.known = None, {}

    def met_twins(self) -> bool:
        """Whether two of the objects that were drafted or skipped have one lineage."""
        return self._skipped_count > len(self.skipped) or any(
            len(group) > 1 or self.skipped.get(lineage_id, group[0]) is not group[0]
            for lineage_id, group in self.objects().items()
        )

    def clear(self) -> None:
        """Let go of every object now, and not whenever the garbage collector comes by."""
        self._drafted, self.held, self.seen_as, self.skipped = {}, {}, {}, {}

    def objects(self) -> dict[str, list[Entity]]:
        """The objects that were drafted, by lineage."""
        found = defaultdict(list)
        for entity, node in self._drafted.values():
            found[node.lineage_id].append(entity)
        return found

    def _node(self, entity: Entity) -> Node:
        address = id(entity)
        if self._open:
            next(reversed(self._open.values())).append(entity)
        if address in self._drafted:
            return self._drafted[address][1]
        if address in self._open:
            raise FieldError(f"this {type(entity).__name__} holds itself. Link to it with a Ref field instead")
        if len(self._open) >= limits().max_nesting:
            raise too_deep()
        self._open[address] = []
        try:
            node = self._draft(entity, identity_of(entity))
        finally:
            self.held[address] = self._open.pop(address)
        self._drafted[address] = entity, node
        return node

    def _draft(self, entity: Entity, identity: Identity) -> Node:
        name = self._encoder.name_of(type(entity))
        data = self._encoder.fields(model_values(entity))
        base = identity.node
        children = children_of(data)
        if base and base.holds(data, children):
            if self._watched and identity.root is self._watched[0] and not identity.copied:
                self._watched[1].watch([(entity, base)])
            return base
        self.seen_as[id(entity)] = data
        if self._validate and (settled := self._settled(entity, data)) is not data:
            data, children = settled, children_of(settled)
        if base:  # Data that no longer fitted its class has been replaced by data that does.
            draft = base.edited(data, children)
            return replace(draft, problem=None) if base.problem else draft
        return Node(name, identity.lineage_id, data, children, identity.ecs_id, None, identity.fresh, identity.source)

    def _settled(self, entity: Entity, data: Fields) -> Fields:
        """Validated fields. What a validator converts is kept only if a second run leaves it alone.

        Every commit validates, so one that hashes or increments would otherwise be applied again and again.
        """
        once = revalidated(entity)
        given, values = model_values(entity), model_values(once)
        kept = {
            name: data[name]
            for name in data.keys() & values.keys()
            if _same_children(data[name], given[name], values[name])
        }
        converted = self._encoder.fields(values | dict.fromkeys(kept)) | kept
        if converted == data:
            return data
        again = self._encoder.fields(model_values(revalidated(once, always)))
        return {name: value if value == again.get(name) else data.get(name, value) for name, value in converted.items()}


def _same_children(encoded: Value, given: Any, validated: Any) -> bool:
    """Whether validation has left a long list or dict of entities as it was, so that it needs no second encoding."""
    if type(encoded) is not list or type(encoded[-1]) is not Children or type(given) is not type(validated):
        return False
    if type(given) not in (list, tuple, dict) or given is validated or len(given) != len(validated):
        return False
    return all(map(is_, given, validated)) and (
        type(given) is not dict or all(map(is_, given.values(), validated.values()))
    )


def cloned(node: Node) -> Node:
    """The same data under new lineages, each with its original as its source."""
    copy = node.mapped(cloned)
    return Node(node.type, new_id(), copy.data, copy.children, new_id(), fresh=True, source=node)


def with_one_parent(roots: Iterable[Node], before: Forest) -> list[Node]:
    """The trees with clones wherever a lineage stands for a second time. The place that it had before keeps it."""
    roots = list(roots)
    lineages = [*map(lineage_of, nodes_of(roots))]
    if len(set(lineages)) == len(lineages):
        return roots
    earlier = places(before.values())
    keepers: dict[str, tuple[int, Path]] = {}

    def keep(number: int, place: NodeLocation) -> None:
        """Give a place its lineage, and likewise all below it that have stayed where they were."""
        keepers[place.node.lineage_id] = number, place.path
        pairs = [(child, earlier.get(child.node.lineage_id)) for child in place.children()]
        stayed = [(child, was) for child, was in pairs if was and was.location == child.location]
        stayed.sort(key=lambda pair: (not pair[0].node.is_version(pair[1].node), pair[0].step != pair[1].step))
        for child, _ in stayed:
            if child.node.lineage_id not in keepers:
                keep(number, child)

    def rebuild(number: int, place: NodeLocation) -> Node:
        if place.node.lineage_id not in keepers:
            keep(number, place)
        if keepers[place.node.lineage_id] != (number, place.path):
            return cloned(place.node)
        children = iter(place.children())
        return place.node.mapped(lambda _: rebuild(number, next(children)))

    for number, root in enumerate(roots):
        if root.lineage_id in before and root.lineage_id not in keepers:
            keep(number, NodeLocation(root))
    return [rebuild(number, NodeLocation(root)) for number, root in enumerate(roots)]


class _Cloner(Decoder):
    def loaded(self, entity: Entity, identity: Identity) -> None:
        with_identity(entity, Identity(new_id(), new_id(), fresh=True, source=identity.node))


def clone(value: T) -> T:
    """New objects with the same data, and a new lineage for each entity among them."""
    catalog = Catalog(open=True)
    encoded = Encoder(catalog, TreeEncoder(catalog, validate=False).node).value(value)
    return cast(T, _Cloner(catalog).value(encoded))
