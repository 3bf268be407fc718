"""Records and queries as MongoDB documents: the collections, their indexes and the format's number."""

import re
from collections.abc import Mapping
from dataclasses import MISSING, asdict, fields, is_dataclass
from typing import Any
from urllib.parse import quote, unquote

from bson import Timestamp
from pymongo import IndexModel

from wakeline.entities.classes.annotations import adapter_of, per_class
from wakeline.records.approvals import PendingApproval
from wakeline.records.commits import Branch, Commit
from wakeline.records.executions import Invocation
from wakeline.records.record import Record
from wakeline.records.threads import Append, Lease, Thread
from wakeline.records.versions import Bundle, Chunk, Head, KeyClaim, Version
from wakeline.storage.store import AnyOf, Condition, Query, R

FORMAT = 1
Document = dict[str, Any]

COLLECTIONS: dict[type[Record], str] = {
    Version: "versions",
    Chunk: "chunks",
    Bundle: "bundles",
    Head: "heads",
    KeyClaim: "keys",
    Commit: "commits",
    Branch: "branches",
    Invocation: "invocations",
    Thread: "threads",
    Append: "log",
    Lease: "leases",
    PendingApproval: "approvals",
}


def _index(*names: str, **options: Any) -> IndexModel:
    return IndexModel([(name, 1) for name in names], **options)


# Every `_id` starts with its tenant, and no other index is unique, so any collection can be sharded on `_id`.
INDEXES: dict[type[Record], list[IndexModel]] = {
    Version: [_index("lineage_id", "branch_id", "order", "_id"), _index("root_id")],
    Chunk: [_index("root_id")],
    Bundle: [_index("root_id")],
    Head: [
        _index("tenant", "branch_id", "order", "_id"),
        _index("tenant", "branch_id", "type", "order", "_id"),
        _index("tenant", "type", "key"),
        _index("tenant", "type", "shape"),
        _index("tenant", "owners", "order", "_id"),
        _index("lineage_id"),
    ],
    Commit: [
        _index("tenant", "branch_id", "order", "_id"),
        _index("tenant", "author", "order", "_id"),
        _index("lineage_ids", "order", "_id"),
        _index("merges", "order", "_id", partialFilterExpression={"kind": "merge"}),
    ],
    Thread: [
        _index("tenant", "order", "_id"),
        _index("tenant", "owner", "order", "_id"),
        _index("attached"),
        _index("ancestors"),
    ],
    Invocation: [_index("root_ids")],
    Lease: [_index("expires_at")],
    PendingApproval: [
        _index("tenant", "order", "_id"),
        _index("tenant", "owner", "order", "_id"),
        _index("expires_at"),
    ],
}


def value_index(key: str) -> IndexModel:
    """The index for one key of `Head.values`, over the heads that have it."""
    return _index("tenant", "type", f"values.{key}", partialFilterExpression={f"values.{key}": {"$exists": True}})


def document_id(tenant: str, id: str) -> str:
    """The `_id` of a record."""
    return f"{_quoted(tenant)}/{id}"


def _quoted(tenant: str) -> str:
    return tenant if tenant.isalnum() and tenant.isascii() else quote(tenant, safe="")


def split_document_id(key: str) -> tuple[str, str]:
    """The tenant and id in an `_id`."""
    tenant, _, id = key.partition("/")
    return unquote(tenant), id


@per_class
def _field_names(kind: type[Record]) -> list[str]:
    return [field.name for field in fields(kind) if field.name != "id"]


def stored(name: str, value: Any) -> Any:
    """The value of a field as it is stored."""
    if name == "order":
        # The server fills an empty timestamp from the cluster's logical clock, which never runs backwards.
        return Timestamp(value >> 32, value & 0xFFFFFFFF)
    if type(value) is list and value and is_dataclass(value[0]):
        return [asdict(item) for item in value]
    return value


def to_document(record: Record) -> Document:
    """A record as a document."""
    values = {name: stored(name, getattr(record, name)) for name in _field_names(type(record))}
    return {"_id": document_id(record.tenant, record.id), **values}


def from_document(kind: type[R], document: Document) -> R:
    """The record in a document."""
    document["id"] = document["_id"].partition("/")[2]
    if (order := document.get("order", MISSING)) is not MISSING:
        document["order"] = order.time << 32 | order.inc
    return adapter_of(kind).validate_python(document)


def equalities(values: Mapping[str, Any]) -> Document:
    """A filter for fields that have just these values."""
    return {name: {"$eq": stored(name, value)} for name, value in values.items()}


def to_filter(query: Query, *, paged: bool = True) -> Document:
    """A query as a filter. Operands only ever stand behind an operator, so none can be taken for one."""
    parts = [_condition(condition, query.tenant) for condition in query.where]
    if query.tenant is not None:
        parts.append(equalities({"tenant": query.tenant}))
    if query.after and paged and query.by:
        parts.append(_condition(query.by.following(*query.after), query.tenant))
    elif query.after and paged:
        order, op = stored("order", query.after[0]), "$lt" if query.descending else "$gt"
        last = document_id(query.tenant or "", query.after[1])
        parts += [{"order": {f"{op}e": order}}, {"$or": [{"order": {op: order}}, {"_id": {op: last}}]}]
    return _all(parts)


def _all(parts: list[Document]) -> Document:
    return {"$and": parts} if parts else {}


def _condition(condition: Condition, tenant: str | None) -> Document:
    if isinstance(condition, AnyOf):
        alternatives = [_all([_condition(each, tenant) for each in part]) for part in condition.alternatives]
        return {"$or": alternatives} if alternatives else {"_id": {"$in": []}}
    name, op, value = condition
    if op == "text":
        return {name: {"$regex": re.escape(value).replace("\0", r"\x00")}}

    def operand(item: Any) -> Any:
        return document_id(tenant or "", item) if name == "id" else stored(name, item)

    return {"_id" if name == "id" else name: {f"${op}": [*map(operand, value)] if op == "in" else operand(value)}}
