"""Converting a stored version to today's classes as it is read, by running the upgrade functions and validating."""

import uuid
from dataclasses import replace
from typing import Any

from wakeline.entities.classes.catalog import Catalog, differs_only_in_enum_names, upgrades_from
from wakeline.entities.codec.codec import Decoder
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.codec.unfit_errors import without_hidden_values
from wakeline.entities.merge.blame import blame_after_upgrade
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.upgrades.enum_names import with_enum_names
from wakeline.entities.upgrades.fit import CHANGES_ON_EACH_READ, StoredModel, fit_to_class
from wakeline.entities.upgrades.sets import StoredSet, with_sets
from wakeline.entities.values.entity import Entity, Identity, with_identity
from wakeline.entities.values.locations import NodeLocation, entries
from wakeline.entities.values.node import ABSENT, Node, Value
from wakeline.entities.values.paths import Path, pointer, python_path
from wakeline.errors import Invalid


def upgraded(node: Node, stored_version: int, stored_shape: str, catalog: Catalog) -> Node:
    """Return a stored node with its data upgraded from `stored_version` and validated against today's class.

    If that fails, return the node with its old data, and with a `problem` that says why and how to fix the class.
    """
    cls = catalog.named(node.type)
    if not (isinstance(cls, type) and issubclass(cls, Entity)):
        fix = f'List it among the entity types, or give the class that replaced it name="{node.type}"'
        return replace(node, problem=f"{node.type} is stored but is not one of the app's classes. {fix}")
    version = cls.__entity_version__
    if stored_version > version:
        return replace(
            node, problem=f"{node.type} is stored at version {stored_version}, but this code has {version}. Update it"
        )
    node = replace(node, data=with_enum_names(node.data, cls, catalog))
    if differs_only_in_enum_names(cls, stored_shape):  # The data is valid, so no validator may run or refuse it.
        return replace(node, problem=next((child.problem for child in node.children if child.problem), None))
    try:
        return _converted(node, cls, stored_version, catalog)
    except FieldError as field_error:
        shown = without_hidden_values(field_error, cls, catalog)
        fault = f"{python_path(node.type, shown.path)}: {shown.reason}"
    except Invalid as error:
        fault = str(error)
    for child in node.children:
        if child.problem:  # The child's problem is reported first, since it may be the cause.
            problem = child.problem if child.problem in fault else f"{child.problem}. Besides, {fault}"
            return replace(node, problem=problem)
    name = cls.__name__
    fix = f"Declare class {name}(Entity, version={version + 1}) with @{name}.upgrade(from_version={version})"
    if stored_version < version:
        fix = f"Convert or drop it in @{name}.upgrade(from_version={version - 1})"
    return replace(node, problem=f"Stored data no longer fits its class: {fault}. {fix}")


class _UpgradeDecoder(Decoder):
    """A decoder that builds the input of upgrade functions, which must not depend on today's classes.

    Plain models and children that no longer fit become dicts, sets become lists, and an unknown enum member becomes its
    value. Children that still fit become entity objects.
    """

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
        if type(value) is list and value[0] in ("set", "frozenset"):
            members = StoredSet(map(self.value, value[1]))
            members.kind = set if value[0] == "set" else frozenset
            return members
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


def _converted(node: Node, cls: type[Entity], stored_version: int, catalog: Catalog) -> Node:
    """Run a class's upgrades and validators over a stored node. Raise `FieldError` or `Invalid` if either fails."""
    versions = range(stored_version, cls.__entity_version__)
    upgrades = [(version, upgrade) for version in versions for upgrade in upgrades_from(cls, version)]

    def read() -> Node:
        decoder = _UpgradeDecoder(catalog)
        data = {name: decoder.value(value) for name, value in node.data.items()}
        for version, upgrade in upgrades:
            try:
                data = dict(upgrade(data))
            except Exception as error:
                raise FieldError(f"the upgrade from version {version} failed with {error!r}") from error
        try:
            entity = with_identity(
                fit_to_class(cls, with_sets(data, [cls], catalog), catalog), Identity(node.lineage_id, node.ecs_id)
            )
        except (FieldError, Invalid):
            raise
        except Exception as error:  # Pydantic wraps only a validator's ValueError and AssertionError.
            raise FieldError(f"a validator failed with {error!r}") from error
        encoded = TreeEncoder(catalog, validate=False).node(entity)
        return _with_stable_ids(NodeLocation(encoded), node, set(map(id, node.children)))

    converted = read()
    # A value that differs from read to read would show as a change in every diff, and conflict in every merge.
    if upgrades or not _has_only_gained_defaults(converted, node, catalog):
        path = _first_difference(converted, read())
        if path:
            raise FieldError(CHANGES_ON_EACH_READ, path)
    stamp = node.stamp and replace(node.stamp, marks=blame_after_upgrade(node.stamp.marks, node.data, converted.data))
    return replace(node, data=converted.data, children=converted.children, stamp=stamp)


def _has_only_gained_defaults(converted: Node, stored: Node, catalog: Catalog) -> bool:
    """Return whether the only values that differ from the stored node are new fields with constant defaults.

    That is true after most changes to a class, and it saves a second read to look for values that change each time.
    """
    for name, value in converted.data.items():
        if value != stored.data.get(name, ABSENT):
            field = catalog.named(converted.type).model_fields.get(name)
            if name in stored.data or not field or field.default_factory not in (None, list, dict, set):
                return False
            if Decoder(catalog).value(value) != field.get_default(call_default_factory=True):
                return False
    return True


def _first_difference(first: Value, second: Value) -> Path:
    """Return the path of the first difference inside two encoded values, or an empty path if their parts are equal."""
    if type(first) is Node and type(second) is Node:
        if first is second:
            return ()
        return _first_difference(first.data, second.data)
    others = dict(entries(second))
    for segment, part in entries(first):
        other = others.get(segment, ABSENT)
        path = _first_difference(part, other)
        if path or part != other:
            return (segment, *path)
    return ()


def _with_stable_ids(location: NodeLocation, stored: Node, untouched: set[int]) -> Node:
    """Give the children that an upgrade created ids which are the same on every read.

    The ids are derived from the stored node's ids and the child's path. `untouched` has the `id`s of the old children.
    """
    node = location.node
    if node.stamp or id(node) in untouched:
        return node
    children = iter(location.children())  # `mapped` visits the children in this same order.
    node = node.mapped(lambda _: _with_stable_ids(next(children), stored, untouched))
    if not node.fresh:
        if node.base:
            return replace(node, ecs_id=node.base.ecs_id)
        return node
    path = pointer(location.path)
    version = stored.base or stored
    lineage_id = str(uuid.uuid5(uuid.UUID(stored.lineage_id), path))
    ecs_id = str(uuid.uuid5(uuid.UUID(version.ecs_id), path))
    return replace(node, lineage_id=lineage_id, ecs_id=ecs_id, fresh=False)
