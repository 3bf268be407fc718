"""The secrets that an app's classes declare, in the form in which a store's keyring takes them."""

from collections.abc import Iterator

from wakeline.entities.classes.annotations import classes_within, per_class
from wakeline.entities.classes.catalog import Catalog, shape_of
from wakeline.entities.classes.secret_fields import secret_fields
from wakeline.storage.keyring import SecretPlace


def secrets_of_types(catalog: Catalog) -> Iterator[SecretPlace]:
    """Yield each secret field once for every entity type that can hold it, since an upgrade may move a value there."""
    with_secrets = list(filter(secret_fields, catalog.classes()))
    for name, entity_type in catalog.entity_types().items():
        within = _classes_within(entity_type)
        subclasses = [cls for cls in with_secrets if not within.isdisjoint(cls.__mro__)]
        for cls in {*within, *subclasses}:
            for field in secret_fields(cls):
                yield SecretPlace(f"{cls.__name__}.{field}", name, shape_of(entity_type))


@per_class
def _classes_within(cls: type) -> frozenset[type]:
    return frozenset(classes_within(cls, into_entities=True))
