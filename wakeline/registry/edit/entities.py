"""`Entities` is the public face of a unit of work."""

from collections.abc import Mapping
from typing import Any, cast
from uuid import UUID

from wakeline.entities.classes.catalog import special_fields, stored_name
from wakeline.entities.classes.keys import ambiguous_key, stored_key
from wakeline.entities.codec.field_errors import short_repr
from wakeline.entities.codec.validation import require_entity
from wakeline.entities.references import UUID as UUID_SYNTAX
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.values.entity import E, Entity, Ref, identity_of
from wakeline.errors import Invalid, NotFound
from wakeline.registry.edit.added_copies import note_unit, root_to_add
from wakeline.registry.edit.search import RootSearch
from wakeline.registry.edit.unit_of_work import UnitOfWork, stored_root
from wakeline.registry.read.filters import Filter
from wakeline.registry.read.read_tracker import Lookup


class Entities:
    """A unit of work that hands out private copies of entities, whose edits are committed together or not at all.

    A tool gets it with `entities: Entities = Context()`, and a script with `async with registry.edit() as entities`.
    """

    def __init__(self, unit: UnitOfWork) -> None:
        self._unit = unit
        self._view = unit.view
        note_unit(unit)

    async def get(self, cls: type[E], key_or_id: str | int | UUID | Ref[E]) -> E:
        """Return the entity with this key, lineage id or version id, as the same object on every call.

        Edits to an old version are merged onto the head. Raise `NotFound` if there is no such entity of type `cls`,
        and `Invalid` if several roots have the key.
        """
        names = self._type_names(cls)
        entity = None
        missing_keys: set[tuple[str, str]] = set()
        if isinstance(key_or_id, Ref):
            text = key_or_id.lineage_id
        else:
            text = str(key_or_id)
            entity, missing_keys = await self._by_key(names, text)
        if entity is None:
            reads = self._unit.tracker.reads
            missing_keys -= reads.missing_keys
            reads.missing_keys |= missing_keys  # This comes first, since the next read may be of a later moment.
            entity = await self._by_id(text)
            if entity is not None:  # The text was an id, so nothing depends on the key.
                reads.missing_keys -= missing_keys
        if entity is None or entity.lineage_id in self._unit.removed:
            raise NotFound(f"There is no {cls.__name__} {short_repr(text)}")
        if not isinstance(entity, cls):
            raise NotFound(f"{text} is a {type(entity).__name__}, not a {cls.__name__}")
        return entity

    async def find(self, cls: type[E], where: Mapping[str, Any] | None = None, *, limit: int | None = None) -> list[E]:
        """Return the roots of a type that match `where`, oldest first, counting the edits that are not committed yet.

        `where` maps dotted paths to a value, or to a dict of `gt`, `gte`, `lt`, `lte`, `one_of` and `contains`.
        """
        unit = self._unit
        names = self._type_names(cls)
        wanted = Filter(cls, where)
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise Invalid(f"limit must be 0 or more, or None for all, not {short_repr(limit)}")
        if where:
            await self._view.refresh(names)
        return cast(list[E], await RootSearch(unit, cls, wanted, limit).run())

    def add(self, entity: E) -> E:
        """Add an entity as a new root, to be stored with all its children when the unit of work commits. Return it.

        A copy of a root that exists becomes a new entity, and so do its children. The original stays as it is.
        """
        self._require_addable(entity)
        entity = root_to_add(self._unit, entity)
        self._keep(entity)
        return entity

    def _adopt(self, entity: Entity) -> None:
        """Add an entity under the lineage that it has, so that a copy of a stored root counts as an edit to it."""
        self._require_addable(entity)
        self._keep(entity)

    def _keep(self, entity: Entity) -> None:
        self._unit.removed.pop(entity.lineage_id, None)
        self._unit.added.append(entity)

    def _require_addable(self, entity: Entity) -> None:
        require_entity(entity)
        self._require_open()
        self._type_names(type(entity))

    def remove(self, entity: Entity) -> None:
        """Delete a root, or take a child out of its parent. The entity's earlier versions stay in the history.

        To move an entity, remove it and put it into another entity. To make a child a root, remove it and `add` it.
        """
        require_entity(entity)
        self._require_open()
        self._unit.removed[entity.lineage_id] = entity
        new_root = identity_of(entity).node is None and any(each is entity for each in self._unit.added)
        if not (new_root or stored_root(entity)):
            self._unit.taken_out[entity.lineage_id] = entity

    def _require_open(self) -> None:
        if self._unit.ended:
            raise Invalid(
                "This unit of work has ended, so the change would never be stored. "
                "Add and remove entities inside the `async with registry.edit()` block, or before the tool returns"
            )

    def _type_names(self, cls: type[Entity]) -> list[str]:
        """Return the stored names of a class and its subclasses. Raise `Invalid` if it is not a known entity class."""
        catalog = self._view.catalog
        if not (isinstance(cls, type) and issubclass(cls, Entity)):
            raise Invalid(f"Expected an Entity class, got {cls!r}")
        if cls is not Entity and catalog.name_of(cls) is None:
            known = ", ".join(catalog.entity_types())
            raise Invalid(f"{cls.__name__} is not among the entity types ({known}). List it in App(entities=[...])")
        return list(catalog.entity_types(cls))

    async def _by_key(self, names: list[str], key: str) -> tuple[Entity | None, set[tuple[str, str]]]:
        """Return the root with one of these types and this key, or None, and the pairs that the store does not have.

        Raise `Invalid` if several roots have the key.
        """
        unit = self._unit
        fields = {cls: field for cls in map(self._view.catalog.named, names) if (field := special_fields(cls).key)}
        texts = {cls: stored_key(cls, key) for cls in fields}

        def with_key() -> dict[str, Entity]:
            found: dict[str, Entity] = {}
            for root in unit.root_objects():
                field = fields.get(type(root))
                if field and stored_key(type(root), getattr(root, field)) == texts[type(root)]:
                    found.setdefault(root.lineage_id, root)
            return {id: root for id, root in found.items() if id not in unit.removed}

        if not fields:
            return None, set()
        # A key may have been edited, so the unit of work's own objects decide, once the store's holders are among them.
        pairs = frozenset((stored_name(cls), text) for cls, text in texts.items())
        found = with_key()
        if not found or (pairs not in unit.keys_read and any(map(stored_root, found.values()))):
            types = list(map(stored_name, fields))
            heads = await unit.read(lambda view: view.key_holders(types, [key]), Lookup(types, min(texts.values())))
            if not (heads or found):
                return None, set(pairs)
            trees = await self._view.trees(await self._view.rivals(heads))
            loaded = [unit.checkout(tree).root for id, tree in trees.items() if id not in found]
            unit.keys_read.add(pairs)
            if loaded:
                found = with_key()
        if len(found) > 1:
            raise ambiguous_key(key, [(stored_name(type(root)), id) for id, root in found.items()])
        return next(iter(found.values()), None), set()

    async def _by_id(self, id: str) -> Entity | None:
        """Return the entity with this lineage id or version id, even if it is not stored yet, or None."""
        unit = self._unit
        for root in (*unit.tracked, *unit.added):
            if root.lineage_id == id:
                return root
        if found := await unit.by_id(id):
            checkout, node = found
            return checkout.object(node.lineage_id)
        if not UUID_SYNTAX.fullmatch(id):
            return None
        # The id may be that of a new child, which only a walk through the objects can find.
        tree_encoder = TreeEncoder(self._view.catalog, validate=False)
        for root in unit.root_objects():
            tree_encoder.node(root)
        for entity in tree_encoder.objects().get(id, ()):
            if identity_of(entity).node is None:
                return entity
        return None
