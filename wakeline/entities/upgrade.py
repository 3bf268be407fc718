"""Fitting a stored version to today's classes, on read."""

import uuid
from dataclasses import replace
from typing import Any

from wakeline.entities.annotations import declared_fields
from wakeline.entities.catalog import Catalog, upgrade_from
from wakeline.entities.codec import Decoder, Misfit
from wakeline.entities.drafts import Drafter
from wakeline.entities.entity import Entity, Identity, with_identity
from wakeline.entities.marks import renamed
from wakeline.entities.node import Node, Place
from wakeline.entities.paths import pointer, spelled
from wakeline.entities.validation import validated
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
    except Misfit as misfit:
        fault = f"{spelled(node.type, misfit.path)}: {misfit.reason}"
    except Invalid as error:
        fault = str(error)
    name = cls.__name__
    fix = f"Declare class {name}(Entity, version={version + 1}) with @{name}.upgrade(from_version={version})"
    if stored_version < version:
        fix = f"Convert it in @{name}.upgrade(from_version={version - 1})"
    return replace(node, problem=f"Stored data no longer fits its class: {fault}. {fix}")


class _Model(dict[str, Any]):
    """The fields of a plain model, as an upgrade sees them."""

    name: str


class _LooseDecoder(Decoder):
    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog)
        self._exact = Decoder(catalog)

    def entity(self, node: Node, root: Entity | None = None) -> Entity:
        return self._exact.entity(node)

    def value(self, value: Any, root: Entity | None = None) -> Any:
        # Members of a set have to be hashable, and a dict is not.
        if type(value) is list and value[0] in ("set", "frozenset"):
            return [self.value(item) for item in value[1]]
        return super().value(value, root)

    def member(self, name: str, value: Any) -> Any:
        try:
            return super().member(name, value)
        except (TypeError, ValueError):
            return value

    def model(self, name: str, values: dict[str, Any]) -> Any:
        model = _Model(values)
        model.name = name
        return model

    def classed(self, value: Any) -> Any:
        """Plain models as their stored classes again where they fit, so that a subclass stays one."""
        if type(value) in (list, tuple):
            return type(value)(map(self.classed, value))
        if not isinstance(value, dict):
            return value
        values = {key: self.classed(item) for key, item in value.items()}
        if isinstance(value, _Model) and (cls := self.catalog.named(value.name)) and declared_fields(cls) is not None:
            try:
                return validated(cls, values, strict=False)
            except Misfit:
                pass
        return values


def _fitted(node: Node, cls: type[Entity], stored_version: int, catalog: Catalog) -> Node:
    decoder = _LooseDecoder(catalog)
    data = {name: decoder.value(value) for name, value in node.data.items()}
    for version in range(stored_version, cls.__entity_version__):
        if upgrade := upgrade_from(cls, version):
            try:
                data = dict(upgrade(data))
            except Exception as error:
                raise Misfit(f"the upgrade from version {version} failed with {error!r}") from error
    entity = validated(cls, decoder.classed(data), strict=False)
    if stored_version == cls.__entity_version__:
        _refuse_renaming(cls, data)
    draft = Drafter(catalog, validate=False).node(with_identity(entity, Identity(node.lineage_id, node.ecs_id)))
    draft = _with_stable_ids(Place(draft), node)
    stamp = node.stamp and replace(node.stamp, marks=renamed(node.stamp.marks, node.data, draft.data))
    return replace(node, data=draft.data, children=draft.children, stamp=stamp)


def _refuse_renaming(cls: type[Entity], data: dict[str, Any]) -> None:
    """A renamed field that has a default would validate, and silently lose its value."""
    gone = [name for name, value in data.items() if name not in cls.model_fields and value is not None]
    new = [name for name in cls.model_fields if name not in data]
    if gone and new and cls.model_config.get("extra") != "allow":
        raise Misfit(f"is stored, but the class has {new[0]} instead", gone[:1])


def _with_stable_ids(place: Place, stored: Node) -> Node:
    """Children that an upgrade makes up must be the same entities on every read."""
    node, children = place.node, iter(place.children())
    if node.stamp:
        return node
    node = node.mapped(lambda _: _with_stable_ids(next(children), stored))
    if not node.fresh:
        return replace(node, ecs_id=node.base.ecs_id) if node.base else node
    lineage_id, ecs_id = (
        str(uuid.uuid5(uuid.UUID(id), pointer(place.path))) for id in (stored.lineage_id, stored.ecs_id)
    )
    return replace(node, lineage_id=lineage_id, ecs_id=ecs_id, fresh=False)
