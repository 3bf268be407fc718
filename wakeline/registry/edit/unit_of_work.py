"""A unit of work gathers reads and edits for one commit. `Entities` is its public face, and `UnitOfWork` its state."""

from collections.abc import Iterable, Mapping, MutableMapping
from itertools import islice
from typing import Any, cast
from uuid import UUID

from wakeline.entities.classes.catalog import special_fields, stored_name
from wakeline.entities.codec.field_errors import short_repr
from wakeline.entities.codec.validation import require_entity
from wakeline.entities.references import UUID as UUID_SYNTAX
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.values.entity import E, Entity, Ref, identity_of
from wakeline.entities.values.node import Node
from wakeline.errors import Invalid, NotFound
from wakeline.registry.edit.checkout import Checkout
from wakeline.registry.edit.sources import Sources
from wakeline.registry.read.filters import Filter
from wakeline.registry.read.view import View
from wakeline.storage.store import AnyOf, Where


def stored_root(entity: Entity) -> Node | None:
    """Return the stored version behind an object if that version is a root, and otherwise None."""
    node = identity_of(entity).node
    if node and node.stamp and node.stamp.root_id == node.lineage_id:
        return node
    return None


class UnitOfWork:
    """The record of the entities that were read, added and removed for one commit. `prepare` makes it a changeset.

    With `reusing`, it takes over the spare copies that earlier units of work released, where it can.
    """

    def __init__(self, view: View, live: MutableMapping[str, Entity] | None = None, *, reusing: bool = False) -> None:
        self.view, self.live = view, live
        self._spares = (view.loader.spares, view.tenant) if reusing else None
        self.heads: dict[str, Checkout] = {}
        """The checkout of each root that was read at its head, by lineage id."""
        self._holders: dict[str, Checkout] = {}
        """The checkout that holds each entity, by lineage id. It covers the first `_indexed` entries of `heads`."""
        self._indexed = 0
        self.history: dict[str, Checkout] = {}
        """The checkouts of earlier root versions, by version id."""
        self.added: list[Entity] = []
        self.tracked: list[Entity] = []
        """Root objects that this unit of work did not load, but whose edits it commits."""
        self.removed: dict[str, Entity] = {}
        self.taken_out: dict[str, Entity] = {}
        """Removed children, which leave their parents even if they are then added as roots."""
        self.sources = Sources()
        self.ended = False

    def checkout(self, root: Node) -> Checkout:
        """Return the checkout of a root, and count the root as read. The version that was read first is always kept."""
        if root.lineage_id not in self.heads:
            self.heads[root.lineage_id] = self.copy_of(root)
        return self.heads[root.lineage_id]

    def copy_of(self, root: Node) -> Checkout:
        """Return a new checkout of a root, without counting the root as read."""
        return Checkout(root, self.view.catalog, self.live, self._spares)

    def release(self) -> None:
        """Leave the objects for later units of work to reuse. Call this only once the code using them has finished."""
        for checkout in self.heads.values():
            checkout.release()
        self._spares = None

    def root_objects(self) -> list[Entity]:
        """Return the root objects that were built at their heads, tracked or added. Earlier versions are left out."""
        return [*(each.root for each in self.heads.values() if each.objects), *self.tracked, *self.added]

    async def at_head(self, lineage_id: str) -> Checkout | None:
        """Return the checkout of the root that now holds a lineage, loading it if needed, or None if no root does."""
        if lineage_id in self.heads:
            return self.heads[lineage_id]
        for checkout in islice(reversed(self.heads.values()), len(self.heads) - self._indexed):
            self._holders |= dict.fromkeys(checkout.nodes, checkout)
        self._indexed = len(self.heads)
        if lineage_id in self._holders:
            return self._holders[lineage_id]
        head = (await self.view.locate({lineage_id: None})).get(lineage_id)
        if head is None or head.root_id in self.heads:
            return None
        if head.root_id == lineage_id:
            roots = await self.view.trees([head])
        else:
            roots = await self.view.roots([head.root_id])
        root = roots.get(head.root_id)
        if root is None:
            return None
        copy = self.copy_of(root)
        if not copy.holds(lineage_id):
            return None
        return self.heads.setdefault(root.lineage_id, copy)

    async def by_id(self, id: str) -> tuple[Checkout, Node] | None:
        """Return the checkout and node for a lineage id or a version id, or None. A lineage id gives the head."""
        if not UUID_SYNTAX.fullmatch(id):
            return None
        id = id.lower()
        if checkout := await self.at_head(id):
            return checkout, cast(Node, checkout.holds(id))
        found = await self.view.version(id)
        if found is None:
            return None
        node, commit = found
        checkout = await self.at_head(node.lineage_id)
        if checkout and node.is_version(checkout.holds(node.lineage_id)):
            return checkout, node
        # The commit that wrote an earlier version also names the version of the root that held it.
        (root_version,) = (root.after for root in commit.roots if node.stamp and root.lineage_id == node.stamp.root_id)
        (root,) = (await self.view.loader.load(self.view.tenant, [root_version or ""])).values()
        return self.history.setdefault(root.ecs_id, Checkout(root, self.view.catalog, self.live)), node


class Entities:
    """A unit of work that hands out private copies of entities, whose edits are committed together or not at all.

    A tool gets it with `entities: Entities = Context()`, and a script with `async with registry.edit() as entities`.
    """

    def __init__(self, unit: UnitOfWork) -> None:
        self._unit = unit
        self._view = unit.view

    async def get(self, cls: type[E], key_or_id: str | int | UUID | Ref[E]) -> E:
        """Return the entity with this key, lineage id or version id, as the same object on every call.

        Edits to an old version are merged onto the head. Raise `NotFound` if there is no such entity of type `cls`.
        """
        names = self._type_names(cls)
        if isinstance(key_or_id, Ref):
            text = key_or_id.lineage_id
            entity = None
        else:
            text = str(key_or_id)
            entity = await self._by_key(names, text)
        if entity is None:
            entity = await self._by_id(text)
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
        own = {root.lineage_id: root for root in unit.root_objects() if isinstance(root, cls)}
        found: dict[str, Entity] = {}
        if where:
            await self._view.refresh(names)
        page_size = min((limit or 500) + len(own), 500)
        narrowing = wanted.narrowing()
        if narrowing and own:  # Uncommitted edits may make a root match although its stored head does not.
            narrowing = [AnyOf([narrowing, [Where("lineage_id", "in", list(own))]])]
        async for page in self._view.scan([Where("type", "in", names), *narrowing], page_size=page_size):
            trees = await self._view.trees(head for head in page if head.lineage_id not in unit.heads)
            for id in (head.lineage_id for head in page if head.lineage_id not in unit.removed):
                if len(found) == limit:
                    break
                # A root counts as read only if it matches.
                copy = unit.heads.get(id) or unit.copy_of(trees[id])
                if not wanted.matches(own.get(id, copy.root)):
                    continue
                if id in own:
                    found[id] = own[id]
                else:
                    found[id] = unit.heads.setdefault(id, copy).root
            if len(found) == limit:
                break
        found |= {id: root for id, root in own.items() if id not in unit.removed and wanted.matches(root)}
        return cast(list[E], list(found.values())[:limit])

    def add(self, entity: E) -> E:
        """Add an entity as a new root, to be stored with all its children when the unit of work commits. Return it."""
        require_entity(entity)
        self._require_open()
        self._type_names(type(entity))
        self._unit.removed.pop(entity.lineage_id, None)
        self._unit.added.append(entity)
        return entity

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

    async def _by_key(self, names: list[str], key: str) -> Entity | None:
        """Return the root that has one of these types and this key, or None."""
        unit = self._unit
        fields = {cls: field for cls in map(self._view.catalog.named, names) if (field := special_fields(cls).key)}

        def with_key(roots: Iterable[Entity]) -> Entity | None:
            for root in roots:
                field = fields.get(type(root))
                if field and str(getattr(root, field)) == key and root.lineage_id not in unit.removed:
                    return root
            return None

        if not fields:
            return None
        # A key may have been edited, so the unit of work's own objects are searched before the store.
        own = with_key(unit.root_objects())
        if own is not None:
            return own
        trees = await self._view.trees(await self._view.by_keys(list(map(stored_name, fields)), [key]))
        return with_key(unit.checkout(tree).root for tree in trees.values())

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
