"""Defines how records are laid out in MongoDB, and translates records and queries into documents and filters."""

import re
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from typing import Any
from urllib.parse import quote, unquote

from bson import Timestamp
from pymongo import IndexModel

from wakeline.entities.classes.annotations import adapter_of, per_class
from wakeline.records.approvals import PendingApproval
from wakeline.records.commits import Branch, Commit
from wakeline.records.executions import Invocation
from wakeline.records.ledger import UsageTotal
from wakeline.records.receipts import Receipt
from wakeline.records.record import Record
from wakeline.records.requests import AgentText
from wakeline.records.threads import Append, Lease, Thread
from wakeline.records.versions import Bundle, Chunk, Head, KeyClaim, LookupLease, SearchGuard, Version
from wakeline.storage.store import AnyOf, Condition, Query, R

FORMAT = 2
"""The number of the stored format. A database or backup with a higher number is refused."""
Document = dict[str, Any]

COLLECTIONS: dict[type[Record], str] = {
    Version: "versions",
    Chunk: "chunks",
    Bundle: "bundles",
    Head: "heads",
    KeyClaim: "keys",
    SearchGuard: "guards",
    LookupLease: "lookups",
    Commit: "commits",
    Branch: "branches",
    Invocation: "invocations",
    Receipt: "receipts",
    Thread: "threads",
    Append: "log",
    AgentText: "texts",
    Lease: "leases",
    PendingApproval: "approvals",
    UsageTotal: "ledger",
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
    Receipt: [_index("root_ids")],
    Append: [_index("unposted", "_id", partialFilterExpression={"unposted": True})],
    UsageTotal: [_index("tenant", "user", "_id")],
    Lease: [_index("expires_at")],
    PendingApproval: [
        _index("tenant", "order", "_id"),
        _index("tenant", "owner", "order", "_id"),
        _index("expires_at"),
    ],
}


def value_index(key: str) -> IndexModel:
    """Return the index for one key of `Head.values`. It covers only the heads that have the key."""
    return _index("tenant", "type", f"values.{key}", partialFilterExpression={f"values.{key}": {"$exists": True}})


def document_id(tenant: str, id: str) -> str:
    """Return a record's `_id`, which is its percent-encoded tenant, a slash, and its id."""
    return f"{_quoted(tenant)}/{id}"


def _quoted(tenant: str) -> str:
    return tenant if tenant.isalnum() and tenant.isascii() else quote(tenant, safe="")


def split_document_id(key: str) -> tuple[str, str]:
    """Return the tenant and the record id that an `_id` is made of."""
    tenant, _, id = key.partition("/")
    return unquote(tenant), id


@per_class
def _field_names(kind: type[Record]) -> list[str]:
    return [field.name for field in fields(kind) if field.name != "id"]


def stored(name: str, value: Any) -> Any:
    """Return the value of a record's field in the form that MongoDB stores."""
    if name == "order":
        # The server fills an empty timestamp from the cluster's logical clock, which never runs backwards.
        return Timestamp(value >> 32, value & 0xFFFFFFFF)
    if type(value) is list and value and is_dataclass(value[0]):
        return [asdict(item) for item in value]
    return value


def to_document(record: Record) -> Document:
    """Return the MongoDB document that stores a record."""
    values = {name: stored(name, getattr(record, name)) for name in _field_names(type(record))}
    if type(record) is Append and not record.unposted:  # Appends are many and small, so defaults would add up.
        del values["unposted"], values["charges"]
    return {"_id": document_id(record.tenant, record.id), **values}


def from_document(kind: type[R], document: Document) -> R:
    """Return the record that a MongoDB document stores. The document is modified on the way."""
    document["id"] = document["_id"].partition("/")[2]
    if "order" in document:
        order = document["order"]
        document["order"] = order.time << 32 | order.inc
    return adapter_of(kind).validate_python(document)


def equalities(values: Mapping[str, Any]) -> Document:
    """Return a MongoDB filter that requires each named field to equal the given value."""
    return {name: {"$eq": stored(name, value)} for name, value in values.items()}


def to_filter(query: Query, *, paged: bool = True) -> Document:
    """Return a query's MongoDB filter. With `paged=False`, the query's `after` is ignored.

    Every operand is placed under an operator such as `$eq`, so a caller's value can never be read as an operator.
    """
    parts = [_condition(condition, query.tenant) for condition in query.where]
    if query.tenant is not None:
        parts.append(equalities({"tenant": query.tenant}))
    if query.after and paged and query.by:
        parts.append(_condition(query.by.following(*query.after), query.tenant))
    elif query.after and paged:
        order = stored("order", query.after[0])
        op = "$lt" if query.descending else "$gt"
        last = document_id(query.tenant or "", query.after[1])
        parts += [{"order": {f"{op}e": order}}, {"$or": [{"order": {op: order}}, {"_id": {op: last}}]}]
    return _all(parts)


def to_sort(query: Query) -> list[tuple[str, int]]:
    """Return a query's MongoDB sort: a list of field names, each with 1 for ascending or -1 for descending."""
    names = ["_id"]
    descending = query.descending
    if query.by:
        names = [query.by.field, "order", "_id"]
        descending = query.by.descending
    elif query.ordered:
        names = ["order", "_id"]
    direction = -1 if descending else 1
    return [(name, direction) for name in names]


def _all(parts: list[Document]) -> Document:
    return {"$and": parts} if parts else {}


def _condition(condition: Condition, tenant: str | None) -> Document:
    """Return the MongoDB filter for one condition."""
    if isinstance(condition, AnyOf):
        alternatives = [_all([_condition(each, tenant) for each in part]) for part in condition.alternatives]
        if not alternatives:  # MongoDB refuses an empty $or.
            return {"_id": {"$in": []}}
        return {"$or": alternatives}
    name, op, value = condition
    if op == "text":
        return {name: {"$regex": re.escape(value).replace("\0", r"\x00")}}

    def operand(item: Any) -> Any:
        return document_id(tenant or "", item) if name == "id" else stored(name, item)

    field = "_id" if name == "id" else name
    if op == "in":
        return {field: {"$in": [operand(item) for item in value]}}
    return {field: {f"${op}": operand(value)}}
