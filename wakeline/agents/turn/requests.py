"""What a mode's handler asked for in an operation, in a short form by which a replay is compared with the first run.

Some things differ between two runs of an honest handler: the ids of the entities that it creates, and the values that
a `default_factory` such as a clock or `uuid4` gives them. The comparison allows for both.
"""

import dataclasses
import hashlib
import json
from collections.abc import Container
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple

from pydantic import AnyUrl, BaseModel, SecretBytes, SecretStr

from wakeline.agents.define.nested import is_model, parts_in
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.references import UUID
from wakeline.entities.values.entity import Entity, Ref
from wakeline.entities.values.node import ABSENT, CONTAINERS, SETS, Fields, Node, Value, tag_of
from wakeline.entities.values.scalars import scalar_of
from wakeline.limits import limits
from wakeline.records import log
from wakeline.registry.commit.changeset import Changeset

_ID_LENGTH = 8


class Request(NamedTuple):
    """A digest of a request without the ids in it, and those ids in order."""

    digest: str
    ids: list[str]

    @classmethod
    def of(cls, salt: str, asked: Any) -> "Request":
        """Return the request for any Python value."""
        text = json.dumps(_plain(asked, 0))
        digest = hashlib.sha256((salt + UUID.sub("<id>", text)).encode()).hexdigest()
        return cls(digest[:16], UUID.findall(text))

    def record(self, position: int, kind: str, commit_id: str | None = None) -> log.OperationStarted:
        """Return the log record that starts an operation with this request."""
        ids = tuple(id[:_ID_LENGTH] for id in self.ids)
        return log.OperationStarted(position=position, kind=kind, commit_id=commit_id, digest=self.digest, ids=ids)

    def repeats(self, first: log.OperationStarted, new_ids: Container[str]) -> bool:
        """Return whether this is the request that was recorded. An id may differ only if this run has made it."""
        if first.digest is None:  # Format 1 recorded no requests.
            return True
        if self.digest != first.digest:
            return False
        return all(id.startswith(start) or id in new_ids for id, start in zip(self.ids, first.ids, strict=True))


def _plain(value: Any, depth: int) -> Any:
    """Return a value as JSON that does not depend on the order of a set or of a dict's keys."""
    if isinstance(value, Entity | Ref):
        return value.lineage_id
    if isinstance(value, Enum):
        return _plain(value.value, depth)
    if isinstance(value, SecretStr | SecretBytes):
        return _plain(value.get_secret_value(), depth)
    if value is None or isinstance(value, str):
        return value
    if scalar := scalar_of(type(value)):
        return [scalar.tag, scalar.encode(value)]
    if isinstance(value, AnyUrl | PurePath):
        return str(value)
    if depth > 4 * limits().max_nesting:  # The operation itself refuses such a value.
        return None
    parts = parts_in(value)
    if is_model(value):
        generated = _generated_fields(type(value)) - getattr(value, "model_fields_set", set())
        parts = {name: part for name, part in parts.items() if name not in generated or parts_in(part)}
    elif isinstance(value, set | frozenset):
        return sorted((_plain(part, depth + 1) for part in value), key=_without_ids)
    elif not isinstance(value, dict):
        return [_plain(part, depth + 1) for part in parts.values()]
    items = [[_plain(key, depth + 1), _plain(part, depth + 1)] for key, part in parts.items()]
    return {"items": sorted(items, key=lambda item: _without_ids(item[0]))}


def _without_ids(value: Any) -> str:
    return UUID.sub("", json.dumps(value))


def _generated_fields(cls: Any) -> set[str]:
    """Return the names of a class's fields whose defaults come from a factory."""
    if isinstance(cls, type) and issubclass(cls, BaseModel):
        return {name for name, field in cls.model_fields.items() if field.default_factory}
    if dataclasses.is_dataclass(cls):
        return {field.name for field in dataclasses.fields(cls) if field.default_factory is not dataclasses.MISSING}
    return set()


def edit_request(changeset: Changeset, catalog: Catalog) -> Any:
    """Return what an edit asks for: the new values of the fields that it changes, its new roots and its removals."""
    old = changeset.changes.old

    def of_node(node: Node) -> Any:
        if node.origin or node.lineage_id in old:
            return node.lineage_id.replace("-", "")  # Without its dashes, the id is part of the digest.
        return of_model(node.type, node.data)

    def of_model(name: str, fields: Fields) -> Any:
        generated = _generated_fields(catalog.named(name))
        given = {field: value for field, value in fields.items() if field not in generated or _has_parts(value)}
        return [name, {field: of_value(value) for field, value in given.items()}]

    def of_value(value: Value) -> Any:
        if type(value) is Node:
            return of_node(value)
        tag = tag_of(value)
        if tag == "model":
            return of_model(value[1], value[2])
        if tag not in CONTAINERS:
            return value
        items = [of_value(item) for item in value[-1]]
        return [*value[:-1], sorted(items, key=_without_ids) if tag in SETS else items]

    edited = {}
    for id, node in changeset.changes.new.items():
        if id in old:
            fields = {name: of_value(new) for name, new in node.data.items() if new != old[id].data.get(name, ABSENT)}
            if fields:
                edited[of_node(node)] = fields
    added = [of_node(root) for id, root in changeset.proposed.items() if id not in changeset.base]
    return [edited, added, sorted(changeset.base.keys() - changeset.proposed.keys())]


def _has_parts(value: Value) -> bool:
    return type(value) is Node or tag_of(value) in CONTAINERS
