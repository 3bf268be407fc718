"""What a person is shown of a call, and what keeps it the same call until they have decided."""

from collections.abc import Mapping, Sequence
from typing import Any

import pydantic_core

from wakeline.entities.codec.codec import Encoder, FieldError
from wakeline.entities.codec.render import render
from wakeline.entities.merge.diff import Change, ChangeKind
from wakeline.entities.references import Reference, parse_reference
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.values.entity import Entity, identity_of
from wakeline.entities.values.node import COLLECTIONS, Node, Value, children_of, map_children
from wakeline.limits import limits
from wakeline.records.approvals import ApprovalRequest
from wakeline.records.text import well_formed
from wakeline.registry.edit.references import Handle, resolve
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.tools.call.arguments import Bound
from wakeline.tools.define.tool import Tool


async def request_for(
    tool: Tool[..., Any], arguments: Any, bound: Bound, unit: UnitOfWork, handles: Mapping[str, Handle]
) -> ApprovalRequest:
    """The request to approve a call that has been bound and has not run."""

    async def pinned(given: Any, resolved: Any) -> Any:
        if isinstance(resolved, Entity):
            old = any(each.objects.get(resolved.lineage_id) is resolved for each in unit.history.values())
            return f"@{resolved.ecs_id if old else resolved.lineage_id}"
        if isinstance(given, str) and (reference := parse_reference(given, handles)):
            checkout, found = await resolve(unit, reference, handles)
            # A collection of today's entities goes on naming their heads. Anything else keeps to its version.
            current = all(each is not checkout for each in unit.history.values())
            if current and children_of(found.value) and _only_entities(found.value):
                return render(map_children(found.value, lambda child: f"@{child.lineage_id}"))
            return str(Reference(found.holder.ecs_id, found.path))
        if type(given) is list:
            return [await pinned(*pair) for pair in zip(given, resolved, strict=True)]
        return {key: await pinned(given[key], resolved[key]) for key in given} if type(given) is dict else given

    return ApprovalRequest(shown_arguments(tool, bound), await pinned(arguments, bound.resolved))


def shown_arguments(tool: Tool[..., Any], bound: Bound) -> dict[str, Any]:
    """A call's arguments as JSON, with entities spelled out and secrets masked."""

    def shown(entity: Entity) -> Node:
        tool._results.name_of(type(entity))
        return identity_of(entity).node or TreeEncoder(tool._results, validate=False).node(entity)

    def brief(node: Node) -> Any:
        small = len(pydantic_core.to_json(well_formed(render(node, tool._results)))) <= limits().max_model_bytes
        return node if small or not node.stamp else f"@{node.ecs_id}"

    try:
        encoded = map_children(Encoder(tool._results, shown).fields(bound.values), brief)
    except FieldError as field_error:
        raise field_error.within("arguments") from None
    return {name: well_formed(render(value, tool._results)) for name, value in encoded.items()}


def _only_entities(value: Value) -> bool:
    if type(value) is not list:
        return type(value) is Node
    if value[0] == "dict":
        return all(type(key) is str for key in value[1]) and all(map(_only_entities, value[2]))
    return value[0] in COLLECTIONS and all(map(_only_entities, value[1]))


def same_changes(ours: Sequence[Change], theirs: Sequence[Change]) -> bool:
    """Whether two runs of a tool come to one diff. Each run gives what it adds lineages of its own."""

    def gist(change: Change) -> tuple[Any, ...]:
        subject = change.type if change.kind is ChangeKind.ADDED else change.lineage_id
        return change.kind, subject, change.path, change.from_path, pydantic_core.to_json([change.before, change.after])

    return [*map(gist, ours)] == [*map(gist, theirs)]
