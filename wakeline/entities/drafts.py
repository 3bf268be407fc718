"""Live entities as nodes: what a unit of work would store."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from wakeline.entities.catalog import Catalog
from wakeline.entities.codec import Decoder, Encoder, Misfit, too_deep
from wakeline.entities.entity import Entity, Identity, T, identity_of, model_values, new_id, with_identity
from wakeline.entities.node import Fields, Forest, Node, Place, children_of, places
from wakeline.entities.paths import Path
from wakeline.entities.validation import revalidated
from wakeline.limits import limits


class Drafter:
    """Encodes live entities. One that has not changed gives the very node that it was loaded from."""

    def __init__(self, catalog: Catalog, *, validate: bool = True) -> None:
        self._validate = validate
        self._encoder = Encoder(catalog, self._node)
        self._open: dict[int, list[Entity]] = {}
        self._drafted: dict[int, tuple[Entity, Node]] = {}
        self.seen_as: dict[int, Fields] = {}
        """The fields of each changed object, by its `id`, before validation converted any."""
        self.held: dict[int, list[Entity]] = {}
        """The entities directly inside each object, by its `id`."""

    def node(self, entity: Entity) -> Node:
        """The node of an entity. Raises `Invalid`."""
        try:
            return self._node(entity)
        except Misfit as misfit:
            raise misfit.within(type(entity).__name__) from None
        except RecursionError:
            raise too_deep().within(type(entity).__name__) from None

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
            raise Misfit(f"this {type(entity).__name__} holds itself. Link to it with a Ref field instead")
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
        if base and base.holds(data, children_of(data) if base.children else ()):
            return base
        self.seen_as[id(entity)] = data
        if self._validate:
            data = self._settled(entity, data)
        if base:  # Data that no longer fitted its class has been replaced by data that does.
            return replace(base.edited(data), problem=None) if base.problem else base.edited(data)
        lineage_id, children = identity.lineage_id, children_of(data)
        return Node(name, lineage_id, data, children, identity.ecs_id, None, identity.fresh, identity.source)

    def _settled(self, entity: Entity, data: Fields) -> Fields:
        """Validated fields. What a validator converts is kept only if a second run leaves it alone.

        Every commit validates, so one that hashes or increments would otherwise be applied again and again.
        """
        once = revalidated(entity)
        converted = self._encoder.fields(model_values(once))
        if converted == data:
            return data
        again = self._encoder.fields(model_values(revalidated(once)))
        return {name: value if value == again.get(name) else data.get(name, value) for name, value in converted.items()}


def cloned(node: Node) -> Node:
    """The same data under new lineages, each with its original as its source."""
    copy = node.mapped(cloned)
    return Node(node.type, new_id(), copy.data, copy.children, new_id(), fresh=True, source=node)


def with_one_parent(roots: Iterable[Node], before: Forest) -> list[Node]:
    """The trees with clones wherever a lineage stands for a second time. The place that it had before keeps it."""
    roots = list(roots)
    lineages = [node.lineage_id for root in roots for node in root.walk()]
    if len(set(lineages)) == len(lineages):
        return roots
    earlier = places(before.values())
    keepers: dict[str, tuple[int, Path]] = {}

    def keep(number: int, place: Place) -> None:
        """Give a place its lineage, and likewise all below it that have stayed where they were."""
        keepers[place.node.lineage_id] = number, place.path
        pairs = [(child, earlier.get(child.node.lineage_id)) for child in place.children()]
        stayed = [(child, was) for child, was in pairs if was and was.location == child.location]
        stayed.sort(key=lambda pair: (not pair[0].node.is_version(pair[1].node), pair[0].step != pair[1].step))
        for child, _ in stayed:
            if child.node.lineage_id not in keepers:
                keep(number, child)

    def rebuild(number: int, place: Place) -> Node:
        if place.node.lineage_id not in keepers:
            keep(number, place)
        if keepers[place.node.lineage_id] != (number, place.path):
            return cloned(place.node)
        children = iter(place.children())
        return place.node.mapped(lambda _: rebuild(number, next(children)))

    for number, root in enumerate(roots):
        if root.lineage_id in before and root.lineage_id not in keepers:
            keep(number, Place(root))
    return [rebuild(number, Place(root)) for number, root in enumerate(roots)]


class _Cloner(Decoder):
    def loaded(self, entity: Entity, identity: Identity) -> None:
        with_identity(entity, Identity(new_id(), new_id(), fresh=True, source=identity.node))


def clone(value: T) -> T:
    """New objects with the same data, and a new lineage for each entity among them."""
    catalog = Catalog(open=True)
    encoded = Encoder(catalog, Drafter(catalog, validate=False).node).value(value)
    return cast(T, _Cloner(catalog).value(encoded))
