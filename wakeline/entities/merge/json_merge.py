"""The three-way merge, applied to plain JSON that is no part of an entity."""

from typing import Any

from wakeline.entities.classes.catalog import Catalog, stored_name
from wakeline.entities.codec.codec import Decoder, Encoder
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.merge.conflicts import ConflictPolicy
from wakeline.entities.merge.three_way import merge_trees
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Forest, Node


class _JsonHolder(Entity):
    """A stand-in root for the JSON, because the merge works on entities."""

    value: Any = None


def merge_json(base: Any, current: Any, incoming: Any) -> Any:
    """Return JSON with the changes that `current` and `incoming` each made to `base`. In a conflict `current` wins."""
    if base is None and type(current) is type(incoming) and isinstance(current, dict | list):
        base = type(current)()  # Both sides began the same kind of container.
    catalog = Catalog([_JsonHolder])
    encoder = Encoder(catalog, _no_child)

    def forest(value: Any) -> Forest:
        return {"": Node(stored_name(_JsonHolder), "", {"value": encoder.value(value)})}

    try:
        sides = forest(base), forest(current), forest(incoming)
    except FieldError:  # The JSON is nested more deeply than today's limit allows, so it counts as one value.
        return current
    roots = merge_trees(*sides, Visibility.of_code(catalog), ConflictPolicy.KEEP_CURRENT).roots
    assert roots is not None  # The holder takes any value, so the policy settles every conflict.
    return Decoder(catalog).value(roots[""].data["value"])


def _no_child(entity: Entity) -> Node:
    raise TypeError("JSON holds no entities")
