"""Fitting a stored version to today's classes, on read."""

import uuid
from dataclasses import replace
from typing import Any

from wakeline.entities.classes.catalog import Catalog, upgrades_from
from wakeline.entities.codec.codec import Decoder, FieldError
from wakeline.entities.merge.blame import renamed
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.upgrades.fit import UNSTEADY, StoredModel, refitted
from wakeline.entities.values.entity import Entity, Identity, with_identity
from wakeline.entities.values.locations import NodeLocation, entries
from wakeline.entities.values.node import ABSENT, Node, Value
from wakeline.entities.values.paths import Path, pointer, spelled
from wakeline.errors import Invalid


def upgraded(node: Node, stored_version: int, catalog: Catalog) -> Node:
    """The same version with its data upgraded and validated, or else as it is, with its `problem` set."""
    cls = catalog.named(node.type)
    if not (isinstance(cls, type) and issubclass(cls, Entity)):
        fix = f'List it among the entity types, or give the class that replaced it name="{node.type}"'
        return replace(node, problem=f"{node.type} is stored but is not one of the app's classes. {fix}")
    version = cls.__entity_version__
    if stored_version > version:
        return replace(
            node, problem=f"{node.type} is stored at version {stored_version}, but this code has {version}. Update it"
        )
    try:
        return _fitted(node, cls, stored_version, catalog)
    except FieldError as field_error:
        fault = f"{spelled(node.type, field_error.path)}: {field_error.reason}"
    except Invalid as error:
        fault = str(error)
    if problem := next((child.problem for child in node.children if child.problem), None):
        return replace(node, problem=problem if problem in fault else f"{problem}. Besides, {fault}")
    name = cls.__name__
    fix = f"Declare class {name}(Entity, version={version + 1}) with @{name}.upgrade(from_version={version})"
    if stored_version < version:
        fix = f"Convert or drop it in @{name}.upgrade(from_version={version - 1})"
    return replace(node, problem=f"Stored data no longer fits its class: {fault}. {fix}")


class _LooseDecoder(Decoder):
    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog)
        self._exact = Decoder(catalog)

    def entity(self, node: Node, root: Entity | None = None) -> Any:
        if not node.problem:
            return self._exact.entity(node)
        child = self.model(node.type, {name: self.value(value) for name, value in node.data.items()})
        child.problem = node.problem
        return child

    def value(self, value: Any, root: Entity | None = None) -> Any:
        # Validation makes it a set again, once the plain models in it are no longer dicts.
        if type(value) is list and value[0] in ("set", "frozenset"):
            return [self.value(item) for item in value[1]]
        return super().value(value, root)

    def member(self, name: str, value: Any) -> Any:
        try:
            return super().member(name, value)
        except (TypeError, ValueError):
            return value

    def model(self, name: str, values: dict[str, Any]) -> Any:
        model = StoredModel(values)
        model.name = name
        return model


def _fitted(node: Node, cls: type[Entity], stored_version: int, catalog: Catalog) -> Node:
    upgrades = [(at, each) for at in range(stored_version, cls.__entity_version__) for each in upgrades_from(cls, at)]

    def read() -> Node:
        decoder = _LooseDecoder(catalog)
        data = {name: decoder.value(value) for name, value in node.data.items()}
        for version, upgrade in upgrades:
            try:
                data = dict(upgrade(data))
            except Exception as error:
                raise FieldError(f"the upgrade from version {version} failed with {error!r}") from error
        try:
            entity = with_identity(refitted(cls, data, catalog), Identity(node.lineage_id, node.ecs_id))
        except (FieldError, Invalid):
            raise
        except Exception as error:  # Pydantic lets all but a ValueError through.
            raise FieldError(f"a validator failed with {error!r}") from error
        return _with_stable_ids(
            NodeLocation(TreeEncoder(catalog, validate=False).node(entity)), node, {*map(id, node.children)}
        )

    draft = read()
    # A value that differs from read to read would show as a change in every diff, and conflict in every merge.
    if (upgrades or not _has_only_gained_defaults(draft, node, catalog)) and (path := _difference(draft, read())):
        raise FieldError(UNSTEADY, path)
    stamp = node.stamp and replace(node.stamp, marks=renamed(node.stamp.marks, node.data, draft.data))
    return replace(node, data=draft.data, children=draft.children, stamp=stamp)


def _has_only_gained_defaults(draft: Node, stored: Node, catalog: Catalog) -> bool:
    """Whether it is plain without a second read that no code has made up a value, as after most changes."""
    for name, value in draft.data.items():
        if value != stored.data.get(name, ABSENT):
            field = catalog.named(draft.type).model_fields.get(name)
            if name in stored.data or not field or field.default_factory not in (None, list, dict, set):
                return False
            if Decoder(catalog).value(value) != field.get_default(call_default_factory=True):
                return False
    return True


def _difference(first: Value, second: Value) -> Path:
    """The first place inside two reads at which they differ, or an empty path."""
    if type(first) is Node and type(second) is Node:
        return () if first is second else _difference(first.data, second.data)
    others = dict(entries(second))
    for segment, part in entries(first):
        other = others.get(segment, ABSENT)
        if (path := _difference(part, other)) or part != other:
            return (segment, *path)
    return ()


def _with_stable_ids(place: NodeLocation, stored: Node, untouched: set[int]) -> Node:
    """Children that an upgrade makes up must be the same entities on every read."""
    node = place.node
    if node.stamp or id(node) in untouched:
        return node
    children = iter(place.children())
    node = node.mapped(lambda _: _with_stable_ids(next(children), stored, untouched))
    if not node.fresh:
        return replace(node, ecs_id=node.base.ecs_id) if node.base else node
    seeds = stored.lineage_id, stored.base.ecs_id if stored.base else stored.ecs_id
    lineage_id, ecs_id = (str(uuid.uuid5(uuid.UUID(seed), pointer(place.path))) for seed in seeds)
    return replace(node, lineage_id=lineage_id, ecs_id=ecs_id, fresh=False)
