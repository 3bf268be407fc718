"""The rules for the text of a `Key`, by which a root is looked up."""

from collections.abc import Iterable
from contextlib import suppress
from uuid import UUID

from wakeline.entities.classes.annotations import alternatives, per_class
from wakeline.entities.classes.catalog import Catalog, special_fields
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Forest
from wakeline.errors import Invalid

_MOST_NAMED = 5


def stored_key(cls: type[Entity], given: object) -> str:
    """Return a key as the text that a root of this class is stored under. A UUID may be given in any letter case."""
    text = str(given)
    if _has_uuid_key(cls):
        with suppress(ValueError):
            return str(UUID(text))
    return text


@per_class
def _has_uuid_key(cls: type[Entity]) -> bool:
    field = special_fields(cls).key
    return field is not None and alternatives(cls.model_fields[field].annotation) == [UUID]


def ambiguous_key(key: str, roots: Iterable[tuple[str, str]]) -> Invalid:
    """Return the error for a key that several roots have. Each root is given as its type and its lineage id."""
    names = [f"{type_name} {lineage_id}" for type_name, lineage_id in roots]
    listed = ", ".join(names[:_MOST_NAMED])
    return Invalid(
        f"The key {key[:100]!r} is ambiguous, because {len(names)} roots have it: {listed}. "
        "Name one by its lineage id. To use the key again, change the key of the others or delete them"
    )


def refuse_empty_keys(base: Forest, proposed: Forest, catalog: Catalog) -> None:
    """Raise `Invalid` if an edit gives a root the empty key. A root that is stored with that key may keep it."""
    for id, root in proposed.items():
        cls = catalog.named(root.type)
        field = cls and special_fields(cls).key
        if field and root.data.get(field) == "" and not (id in base and base[id].data.get(field) == ""):
            raise Invalid(f"{cls.__name__}.{field}: a key cannot be empty. Give it a value", [field])
