"""Arguments from Python as the JSON that a model would have given."""

from collections.abc import Mapping
from typing import Any

from wakeline.entities.catalog import Catalog
from wakeline.entities.codec import Encoder, Misfit
from wakeline.entities.entity import Entity
from wakeline.entities.node import Node, map_children
from wakeline.entities.render import to_json
from wakeline.records.text import well_formed
from wakeline.registry.registry import EntityRegistry


async def as_given(arguments: Mapping[str, Any], registry: EntityRegistry) -> Any:
    """JSON arguments, with each entity as a reference to its version. One with unsaved edits is committed first."""
    catalog = Catalog(open=True)
    entities: dict[str, Entity] = {}

    def stand_in(entity: Entity) -> Node:
        entities[str(id(entity))] = entity
        return Node("", str(id(entity)), {})

    try:
        encoded = Encoder(catalog, stand_in).fields(arguments)
    except Misfit as misfit:
        raise misfit.within("arguments") from None
    for entity in entities.values():
        await registry.register(entity)
    referring = map_children(encoded, lambda node: f"@{entities[node.lineage_id].ecs_id}")
    return well_formed({name: to_json(value, catalog) for name, value in referring.items()})
