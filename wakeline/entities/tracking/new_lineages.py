"""Turning a copy of a tree into a new entity in place, so that code which holds its objects can go on using them."""

from copy import deepcopy

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import put_fields
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.values.entity import Entity, Identity, identity_of, new_id, with_identity
from wakeline.entities.values.pydantic_internals import model_values


class LineageChoice:
    """A tree of objects that can have either the lineages that it came with, or new lineages as a clone has.

    Until `close`, the links that are taken to its entities follow the choice.
    """

    def __init__(self, root: Entity, catalog: Catalog) -> None:
        self.root = root
        self.original_id = root.lineage_id
        self._catalog = catalog
        self._originals: list[tuple[Entity, Identity]] = []
        """While the tree has new lineages, each object with the identity that it had before."""
        self._linked: list[Entity] = []
        identity = identity_of(root)
        if identity.shallow:  # The original holds the same lists, models and children.
            put_fields(root, deepcopy(dict(model_values(root))))
            identity.shallow = False
        for entity in self._own_objects(TreeEncoder(catalog, validate=False)):
            identity_of(entity).links = []
            self._linked.append(entity)

    def choose(self, *, new: bool) -> None:
        """Give the tree new lineages, or give it back the lineages that it came with."""
        if new == bool(self._originals):
            return
        if new:
            encoder = TreeEncoder(self._catalog, validate=False)
            objects = self._own_objects(encoder)
            self._originals = [(entity, identity_of(entity)) for entity in objects]
            changes = [(each, Identity(new_id(), new_id(), fresh=True, source=encoder.node(each))) for each in objects]
        else:
            changes, self._originals = self._originals, []
        for entity, identity in changes:
            identity.links = identity_of(entity).links
            for link in identity.links or ():
                link._lineage_id = identity.lineage_id
            with_identity(entity, identity)
        for entity, _ in changes:
            _rebuild_sets(entity)

    def close(self) -> None:
        """Make the choice final."""
        for entity in self._linked:
            identity_of(entity).links = None

    def _own_objects(self, encoder: TreeEncoder) -> list[Entity]:
        """Return the objects that were loaded or copied with the root. The others are new, or from another tree."""
        encoder.node(self.root)
        objects = [entity for group in encoder.objects().values() for entity in group]
        root = self.root
        return [each for each in objects if each is root or identity_of(each).root is root or identity_of(each).copied]


def _rebuild_sets(entity: Entity) -> None:
    """Rebuild an entity's sets, because the hash of an entity in a set changes with its lineage."""
    sets = {name: value for name, value in model_values(entity).items() if type(value) in (set, frozenset)}
    if sets:
        put_fields(entity, {name: type(value)(list(value)) for name, value in sets.items()})
