"""A changeset as text, to wait in a log until someone approves it."""

import json
from typing import Any

from wakeline.entities.classes.catalog import Catalog, shape_of
from wakeline.entities.merge.blame import Source
from wakeline.entities.upgrades.upgrade import upgraded
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node, children_of
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.read.view import View


class Outdated(Exception):
    """A proposal names a version that was purged, or no longer fits its classes."""


def dump_changeset(changeset: Changeset, catalog: Catalog) -> str:
    """JSON in which a stored version stands as its id, and only the drafts are spelled out."""
    stored: set[str] = set()
    shapes: dict[str, str] = {}

    def node(each: Node) -> dict[str, Any]:
        # No encoded value is a bare boolean, so neither of these can be taken for a model's fields.
        if each.stamp:
            stored.add(each.ecs_id)
            return {"stored": True, "id": each.ecs_id}
        shapes[each.type] = shape_of(catalog.entity_type(each.type))
        draft = [each.type, each.lineage_id, each.data, each.ecs_id, each.fresh, each.source, each.base]
        return {"stored": False, "draft": draft}

    sources = [[key, source] for key, source in changeset.sources.items()]
    body = json.dumps([changeset.base, changeset.proposed, changeset.reads, sources], default=node)
    raised = [[name, version] for name in shapes if (version := catalog.entity_type(name).__entity_version__) > 1]
    return f"{json.dumps([sorted(stored), shapes, *raised])}\n{body}"


async def load_changeset(text: str, view: View) -> Changeset:
    """The changeset in a text. Raises `Outdated`."""
    header, _, body = text.partition("\n")
    ids, shapes, *raised = json.loads(header)
    versions = await view.versions(ids)
    classes = {name: view.catalog.named(name) for name in shapes}
    if len(versions) < len(ids):
        raise Outdated
    for name, cls in classes.items():
        # What an upgrade makes of a change is not what was shown for approval.
        if not (cls and issubclass(cls, Entity) and cls.__entity_version__ == dict(raised).get(name, 1)):
            raise Outdated

    def node(fields: dict[str, Any]) -> Any:
        if not isinstance(fields.get("stored"), bool):
            return fields
        if fields["stored"]:
            return versions[fields["id"]]
        type, lineage_id, data, ecs_id, fresh, source, base = fields["draft"]
        draft = Node(type, lineage_id, data, children_of(data), ecs_id, None, fresh, source, base)
        if shape_of(classes[type]) != shapes[type]:
            draft = upgraded(draft, classes[type].__entity_version__, view.catalog)
        if draft.problem:
            raise Outdated
        return draft

    base, proposed, reads, sources = json.loads(body, object_hook=node)
    return Changeset(base, proposed, reads, {tuple(k) if type(k) is list else k: Source(*s) for k, s in sources})
