"""The implementation of `Entity.clone()`."""

from typing import cast

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Decoder, Encoder
from wakeline.entities.conversion.notes import copy_notes
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.values.entity import Entity, Identity, T, new_id, with_identity


def clone(value: T) -> T:
    """Return a deep copy of a value in which each entity has a new lineage and remembers its original, for blame.

    The value is encoded and decoded instead of being given to `deepcopy`. That records each original as a node, and
    makes a clone behave like a loaded entity: private attributes start from their defaults, an object that stood in two
    positions becomes two objects, and a tree that contains itself raises `Invalid`.
    """
    catalog = Catalog(open=True)
    encoded = Encoder(catalog, TreeEncoder(catalog, validate=False).node).value(value)
    copy = _CloneDecoder(catalog).value(encoded)
    copy_notes(value, copy)  # A value that waits to be converted in the original waits in the clone too.
    return cast(T, copy)


class _CloneDecoder(Decoder):
    """A decoder that gives each entity a new lineage, with the decoded node as its source."""

    def loaded(self, entity: Entity, identity: Identity) -> None:
        with_identity(entity, Identity(new_id(), new_id(), fresh=True, source=identity.node))
