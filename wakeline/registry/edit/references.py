"""References as the values that they stand for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from wakeline.entities.codec.codec import Decoder
from wakeline.entities.merge.blame import Source
from wakeline.entities.references import Found, Reference, follow
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node, fingerprint
from wakeline.entities.values.paths import pointer
from wakeline.errors import Invalid, NotFound
from wakeline.registry.edit.checkout import Checkout
from wakeline.registry.edit.unit_of_work import UnitOfWork


class Handle(NamedTuple):
    """What a handle names, and the version of it that the model last saw."""

    lineage_id: str
    seen: str | None = None


async def resolve(unit: UnitOfWork, reference: Reference, handles: Mapping[str, Handle]) -> tuple[Checkout, Found]:
    """The encoded value that a reference names, with the tree that it is in. Raises `NotFound`."""
    handle = handles.get(reference.start)
    found = await unit.by_id(handle.lineage_id if handle else reference.start)
    if found is None:
        raise NotFound(
            f"@{reference.start} names nothing: " + ("it was deleted" if handle else "no entity or version has this id")
        )
    checkout, start = found
    if start.problem:
        raise Invalid(start.problem)
    seen = None
    if handle and handle.seen and handle.seen != start.ecs_id and reference.path:
        seen = (await unit.view.loader.load(unit.view.tenant, [handle.seen])).get(handle.seen)
    return checkout, follow(reference, start, checkout.node, seen)


async def resolve_value(unit: UnitOfWork, reference: Reference, handles: Mapping[str, Handle]) -> Any:
    """The Python value of a reference. Entities in it are the unit's own copies, and blame learns its source."""
    checkout, found = await resolve(unit, reference, handles)
    if found.value is not None and type(found.value) is not Node:
        unit.sources.setdefault(fingerprint(found.value), Source(found.holder.ecs_id, pointer(found.path)))

    class InPlace(Decoder):
        def entity(self, node: Node, root: Entity | None = None) -> Entity:
            if not checkout.holds(node.lineage_id):
                raise NotFound(f"{reference} holds a {node.type} that was removed since you last saw it")
            return checkout.object(node.lineage_id)

    return InPlace(unit.view.catalog).value(found.value)
