"""What a tool returned: new roots to store, and JSON to show."""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json as dump_json

from wakeline.entities.codec import Encoder, Misfit
from wakeline.entities.drafts import Drafter
from wakeline.entities.entity import Entity, identity_of
from wakeline.entities.node import Forest, Node, Value, slots
from wakeline.entities.render import to_json
from wakeline.entities.validation import misfit_of
from wakeline.records.executions import Output
from wakeline.records.text import require_size, well_formed
from wakeline.registry.stamping import by_lineage
from wakeline.registry.unit import Entities, Workspace
from wakeline.tools.tool import Tool


class Result:
    """A tool's return value, validated against its annotation. Raises `Invalid`."""

    def __init__(self, tool: Tool[..., Any], value: Any) -> None:
        self._tool = tool
        try:
            self._value = tool.contract.result.validate_python(value)
        except ValidationError as error:
            raise misfit_of(error, value).within(f"The result of {tool.name}") from None
        self._entities: list[Entity] = []
        self._encoded(self._collect)

    def _collect(self, entity: Entity) -> Node:
        self._entities.append(entity)
        return Node(type(entity).__name__, entity.lineage_id, {})

    def _encoded(self, child: Callable[[Entity], Node]) -> Value:
        try:
            return Encoder(self._tool.results, child).value(self._value)
        except Misfit as misfit:
            raise misfit.within(f"The result of {self._tool.name}") from None

    def adopt(self, space: Workspace) -> None:
        """Make roots of the returned entities that are in no tree, and count an edited copy as an edit."""
        if not self._entities:
            return
        drafter = Drafter(space.view.catalog, validate=False)
        for root in (
            *space.root_objects(),
            *space.removed.values(),
            *(e.root for e in space.history.values() if e.objects),
        ):
            drafter.node(root)
        placed = drafter.objects()
        inner = {
            node.lineage_id for each in self._entities for child in drafter.node(each).children for node in child.walk()
        }
        for entity in self._entities:
            if originals := placed.get(entity.lineage_id):
                if (
                    all(each is not entity for each in originals)
                    and drafter.node(entity) is not identity_of(entity).node
                ):
                    originals[0].__dict__.update(entity.__dict__)
            elif entity.lineage_id not in inner:
                Entities(space).add(entity)

    def shown(self, drafter: Drafter, stored: Forest) -> tuple[Any, tuple[Output, ...]]:
        """The result as JSON, with the entities in it as they are among these roots."""
        nodes = by_lineage(stored) if self._entities else {}

        def child(entity: Entity) -> Node:
            self._tool.results.name_of(type(entity))
            return nodes.get(entity.lineage_id) or drafter.node(entity)

        encoded = self._encoded(child)
        data = well_formed(to_json(encoded, self._tool.results))
        require_size(f"The result of {self._tool.name}", len(dump_json(data)))
        found = [((), encoded)] if type(encoded) is Node else slots(encoded)
        return data, tuple(Output(n.lineage_id, n.origin.ecs_id, n.type, path) for path, n in found if n.origin)
