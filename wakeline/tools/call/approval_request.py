"""Builds the request that asks a person to approve a call, so that the call which later runs is the one they saw."""

from collections.abc import Mapping, Sequence
from typing import Any

import pydantic_core

from wakeline.entities.codec.codec import Encoder
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.codec.render import render_plain
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.merge.diff import Change, ChangeKind
from wakeline.entities.references import UUID, Reference, parse_reference
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.values.entity import Entity, identity_of
from wakeline.entities.values.node import COLLECTIONS, Node, Value, children_of, map_children
from wakeline.limits import limits
from wakeline.records.approvals import ApprovalRequest
from wakeline.records.text import render_for_log
from wakeline.registry.edit.references import Handle, resolve
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.tools.call.arguments import BoundArguments
from wakeline.tools.define.tool import Tool


async def request_for(
    tool: Tool[..., Any], arguments: Any, bound: BoundArguments, unit: UnitOfWork, handles: Mapping[str, Handle]
) -> ApprovalRequest:
    """Return the request to approve a call whose arguments are bound and whose tool has not run.

    The request holds the arguments twice: as the approver sees them, and pinned. Pinned arguments use ids in place of
    keys and handles, so they name the same entities and values whenever they are resolved.
    """

    async def pin(given: Any, resolved: Any) -> Any:
        if isinstance(resolved, Entity):
            if any(each.objects.get(resolved.lineage_id) is resolved for each in unit.history.values()):
                return f"@{resolved.ecs_id}"  # The call named an earlier version.
            return f"@{resolved.lineage_id}"
        if isinstance(given, str) and (reference := parse_reference(given, handles)):
            checkout, found = await resolve(unit, reference, handles)
            # A collection of current entities goes on naming their heads. Any other value is pinned to its version.
            is_current = all(each is not checkout for each in unit.history.values())
            if is_current and children_of(found.value) and _holds_only_entities(found.value):
                return render_plain(map_children(found.value, lambda child: f"@{child.lineage_id}"))
            return str(Reference(found.holder.ecs_id, found.path))
        if type(given) is list:
            return [await pin(*pair) for pair in zip(given, resolved, strict=True)]
        if type(given) is dict:
            return {key: await pin(given[key], resolved[key]) for key in given}
        return given

    pinned = await pin(arguments, bound.resolved)
    return ApprovalRequest(
        shown_arguments(bound, unit.view.visibility), pinned, secret_parameters=tuple(tool._secret_parameters)
    )


def renewed_arguments(given: Any, pinned: Any) -> Any:
    """Return the arguments with which a call asks again: the same entities, and today's value of each reference."""
    if type(given) is list and type(pinned) is list:
        return list(map(renewed_arguments, given, pinned))
    if type(given) is dict and type(pinned) is dict:
        return {key: renewed_arguments(given.get(key, value), value) for key, value in pinned.items()}
    if isinstance(pinned, str) and UUID.fullmatch(pinned.removeprefix("@")):
        return pinned
    return given


def shown_arguments(bound: BoundArguments, visibility: Visibility) -> dict[str, Any]:
    """Return a call's arguments as JSON for an approver to read, with secrets masked.

    An entity is shown with its data. A stored entity that is too large to show appears as a reference to its version.
    """
    visibility = visibility.with_any_class()
    catalog = visibility.catalog

    def node_of(entity: Entity) -> Node:
        catalog.name_of(type(entity))  # This adds the class to the catalog, where `render` looks for it.
        return identity_of(entity).node or TreeEncoder(catalog, validate=False).node(entity)

    def reference_if_large(node: Node) -> Any:
        size = len(pydantic_core.to_json(render_for_log(node, visibility)))
        if size > limits().max_model_bytes and node.stamp:
            return f"@{node.ecs_id}"
        return node

    try:
        encoded = map_children(Encoder(catalog, node_of).fields(bound.values), reference_if_large)
    except FieldError as field_error:
        raise field_error.within("arguments") from None
    visibility = visibility.granting(node.lineage_id for node in children_of(encoded))  # The caller has read these.
    return {name: render_for_log(value, visibility) for name, value in encoded.items()}


def _holds_only_entities(value: Value) -> bool:
    """Return whether an encoded value is an entity, or consists of collections and text-keyed dicts of entities."""
    if type(value) is not list:
        return type(value) is Node
    if value[0] == "dict":
        return all(type(key) is str for key in value[1]) and all(map(_holds_only_entities, value[2]))
    return value[0] in COLLECTIONS and all(map(_holds_only_entities, value[1]))


def same_changes(ours: Sequence[Change], theirs: Sequence[Change]) -> bool:
    """Return whether two runs of a tool made the same diff.

    An added entity is compared by its type and not by its lineage, since each run gives it a new lineage.
    """

    def comparable(change: Change) -> tuple[Any, ...]:
        subject = change.type if change.kind is ChangeKind.ADDED else change.lineage_id
        return change.kind, subject, change.path, change.from_path, pydantic_core.to_json([change.before, change.after])

    return list(map(comparable, ours)) == list(map(comparable, theirs))
