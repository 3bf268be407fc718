"""This module resolves references such as `@order1.total` to the values that they name."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Decoder
from wakeline.entities.conversion.outputs import note_outputs, small_outputs
from wakeline.entities.conversion.rules import Place, rules_of
from wakeline.entities.merge.blame import Source
from wakeline.entities.references import Found, Reference, follow
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.locations import entry
from wakeline.entities.values.node import Node, tag_of
from wakeline.entities.values.paths import pointer
from wakeline.errors import Invalid, NotFound
from wakeline.registry.edit.checkout import Checkout
from wakeline.registry.edit.unit_of_work import UnitOfWork


class Handle(NamedTuple):
    """The target of a handle: a lineage, and the id of its version that the model last saw."""

    lineage_id: str
    seen: str | None = None


async def resolve(unit: UnitOfWork, reference: Reference, handles: Mapping[str, Handle]) -> tuple[Checkout, Found]:
    """Return the checkout that holds a reference's target, and the encoded value that the reference names.

    Raise `NotFound` if the entity does not exist, and `Invalid` if it no longer fits its class.
    """
    handle = handles.get(reference.start)
    found = await unit.by_id(handle.lineage_id if handle else reference.start)
    if found is None:
        reason = "it was deleted" if handle else "no entity or version has this id"
        raise NotFound(f"@{reference.start} names nothing: {reason}")
    checkout, start = found
    if start.problem:
        raise Invalid(start.problem)
    seen = None
    if handle and handle.seen and handle.seen != start.ecs_id and reference.path:
        seen = (await unit.view.loader.load(unit.view.tenant, [handle.seen])).get(handle.seen)
    return checkout, follow(reference, start, checkout.node, unit.view.visibility, seen)


async def resolve_value(unit: UnitOfWork, reference: Reference, handles: Mapping[str, Handle]) -> Any:
    """Return the Python value that a reference names, and note its source in the unit of work for blame.

    Any entities in the value are the unit of work's own copies, so edits to them are committed.
    """
    checkout, found = await resolve(unit, reference, handles)

    class CheckoutDecoder(Decoder):
        """A decoder that returns the checkout's object for each entity, and builds no new one."""

        def entity(self, node: Node, root: Entity | None = None) -> Entity:
            if not checkout.holds(node.lineage_id):
                raise NotFound(f"{reference} holds a {node.type} that was removed since you last saw it")
            return checkout.object(node.lineage_id)

    source = Source(found.holder.ecs_id, pointer(found.path))
    value = found.as_declared(unit.view.visibility)
    value = unit.sources.hand_out(reference, value, source, CheckoutDecoder(unit.view.catalog))
    place = _place_of(found, unit.view.catalog)
    note_outputs(value, place)
    unit.small_values.add_given(small_outputs(value, place))
    return value


def _place_of(found: Found, catalog: Catalog) -> Place:
    """Return the place in its class where a referenced value is stored, which says what has converted the value."""
    place = rules_of(catalog.entity_type(found.holder.type)).top
    value: Any = found.holder.data
    for segment in found.path:
        if type(value) is list and tag_of(value) == "model":  # It may be a subclass of the declared class.
            place = rules_of(catalog.named(value[1])).top
        place = place.part(segment)
        value = entry(value, segment)
    return place
