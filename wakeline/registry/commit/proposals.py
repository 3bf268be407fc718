"""A proposal is a changeset as text, which waits in a thread log until someone approves it."""

import json
from typing import Any

from wakeline.entities.classes.catalog import Catalog, shape_of
from wakeline.entities.codec.codec import Decoder, Encoder
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.merge.copies import marks_of_unique_copies
from wakeline.entities.upgrades.upgrade import upgraded
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node, children_of
from wakeline.errors import Invalid
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.format.chunks import child_ids, replace_children
from wakeline.registry.format.quotes import PURGED
from wakeline.registry.read.filters import Filter
from wakeline.registry.read.read_set import ReadSet, Search
from wakeline.registry.read.view import View


class ProposalOutdated(Exception):
    """Raised when a proposal names a version that can no longer be read, or no longer fits today's classes."""


def dump_changeset(changeset: Changeset, catalog: Catalog) -> str:
    """Encode a changeset as two lines of JSON: a header with the classes that it needs, and a body.

    A stored node is written as its version id. Only the nodes that are not stored yet are written in full. Their
    data is spelled as in a stored version, so that the log can keep just the differences.
    """
    shapes: dict[str, str] = {}

    def encode_node(node: Node) -> Any:
        # No encoded value is a bare boolean, so neither of these forms can be taken for a model's fields.
        if node.stamp:
            return True, node.ecs_id
        shapes[node.type] = shape_of(catalog.entity_type(node.type))
        draft = [node.type, node.lineage_id, node.data, node.ecs_id, node.fresh, node.source, node.base]
        return {"stored": False, "draft": draft}

    encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=encode_node)
    lookups = _dump_lookups(changeset.reads, catalog)
    body = encoder.encode([changeset.base, changeset.proposed, changeset.reads.roots, changeset.sources, *lookups])
    body = body.encode(errors="backslashreplace").decode()  # A log cannot hold a lone surrogate, but only its escape.
    class_versions = {name: catalog.entity_type(name).__entity_version__ for name in shapes}
    raised = [[name, version] for name, version in class_versions.items() if version > 1]
    return f"{json.dumps([[], shapes, *raised])}\n{body}"


async def load_changeset(text: str, view: View) -> Changeset:
    """Decode the text from `dump_changeset`. Raise `ProposalOutdated` if a version is gone or a class has moved on."""
    if text == PURGED:
        raise ProposalOutdated
    header, _, body = text.partition("\n")
    ids, shapes, *raised = json.loads(header)
    # Format 1 lists the stored versions in the header, and writes each as the dict that `decode_node` takes.
    ids = {*ids, *child_ids(body.encode())}
    body = replace_children(body.encode(), rb'{"stored":true,"id":"\1"}').decode()
    versions = await view.versions_in_seen_roots(ids)
    classes = {name: view.catalog.named(name) for name in shapes}
    if len(versions) < len(ids):
        raise ProposalOutdated
    for name, cls in classes.items():
        # A class with a new version number would upgrade the change into something that the approver never saw.
        if not (cls and issubclass(cls, Entity) and cls.__entity_version__ == dict(raised).get(name, 1)):
            raise ProposalOutdated

    def decode_node(fields: dict[str, Any]) -> Any:
        if not isinstance(fields.get("stored"), bool):
            return fields
        if fields["stored"]:
            return versions[fields["id"]]
        type, lineage_id, data, ecs_id, fresh, source, base = fields["draft"]
        draft = Node(type, lineage_id, data, children_of(data), ecs_id, None, fresh, source, base)
        if shape_of(classes[type]) != shapes[type]:
            draft = upgraded(draft, classes[type].__entity_version__, shapes[type], view.catalog)
        if draft.problem:
            raise ProposalOutdated
        return draft

    base, proposed, roots, sources, *lookups = json.loads(body, object_hook=decode_node)
    if type(sources) is list:  # Format 1 stored the referenced values, but not where they went.
        sources = marks_of_unique_copies(sources, proposed.values())
    return Changeset(base, proposed, _load_reads(roots, lookups, view.catalog), sources)


def dump_reads(reads: ReadSet, catalog: Catalog) -> str:
    """Encode a read set as JSON. A search whose filter cannot be stored is left out, since no check could pass it."""
    searches = [search for search in reads.searches if _is_storable(search.filter, catalog)]
    lookups = _dump_lookups(ReadSet(missing_keys=reads.missing_keys, searches=searches), catalog)
    return json.dumps([reads.roots, *lookups], separators=(",", ":"))


def load_reads(text: str, catalog: Catalog) -> ReadSet:
    """Decode the text from `dump_reads`. Raise `ProposalOutdated` if a search no longer fits its class."""
    roots, *lookups = json.loads(text)
    return _load_reads(roots, lookups, catalog)


def _is_storable(wanted: Filter, catalog: Catalog) -> bool:
    try:
        Encoder(catalog, _refuse_entity).value(wanted.where)
    except FieldError:
        return False
    return True


def _dump_lookups(reads: ReadSet, catalog: Catalog) -> list[Any]:
    """Return a read set's missing keys and searches as JSON, or an empty list if it has neither."""
    searches = []
    for search in reads.searches:
        try:
            where = Encoder(catalog, _refuse_entity).value(search.filter.where)
        except FieldError:  # With no filter, any other root counts as a new match, and the tool is run again.
            where = None
        searches.append([catalog.name_of(search.cls), where, sorted(search.known), search.until])
    if not (searches or reads.missing_keys):
        return []
    return [sorted(reads.missing_keys), searches]


def _refuse_entity(entity: Entity) -> Node:
    raise FieldError("is an entity")


def _load_reads(roots: dict[str, str | None], lookups: list[Any], catalog: Catalog) -> ReadSet:
    """Return the read set with these roots and the JSON from `_dump_lookups`. Raise `ProposalOutdated`."""
    missing_keys, searches = lookups or ([], [])
    reads = ReadSet(roots, {(type_name, key) for type_name, key in missing_keys})
    for type_name, where, known, until in searches:
        try:
            cls = catalog.entity_type(type_name) if type_name else Entity
            wanted = Filter(cls, Decoder(catalog).value(where))
        except (Invalid, FieldError):  # The class no longer has what was searched by.
            raise ProposalOutdated from None
        reads.searches.append(Search(cls, wanted, frozenset(known), tuple(until) if until else None))
    return reads
