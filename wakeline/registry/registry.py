"""`EntityRegistry`: entities in a store, for scripts and tests."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from wakeline.entities.catalog import Catalog, indexed_paths
from wakeline.entities.entity import E, Entity, root_of
from wakeline.entities.rebind import Binder
from wakeline.entities.tree import EntityTree
from wakeline.entities.validation import require_entity
from wakeline.errors import DefinitionError, NotFound
from wakeline.records.principal import LOCAL, Principal
from wakeline.registry.changeset import Cause
from wakeline.registry.commits import commit
from wakeline.registry.filters import value_key
from wakeline.registry.history import version_ids
from wakeline.registry.loading import Loader
from wakeline.registry.locks import RootLocks
from wakeline.registry.preparing import prepare
from wakeline.registry.unit import Entities, Workspace
from wakeline.registry.view import View
from wakeline.storage.store import Store


def catalog_of(types: Iterable[type[Entity]]) -> Catalog:
    """The catalog of some entity classes. Raises `DefinitionError`."""
    types = list(types)
    for cls in types:
        if not (isinstance(cls, type) and issubclass(cls, Entity)):
            raise DefinitionError(f"{cls!r} is listed as an entity type, but is not a class that inherits from Entity")
    return Catalog(types)


class EntityRegistry:
    """Stores and loads entities of these types, of the types inside them, and of their subclasses."""

    def __init__(self, store: Store, types: Iterable[type[Entity]] = (), *, principal: Principal = LOCAL) -> None:
        catalog = catalog_of(types)
        self._view = View(store, catalog, Loader(store, catalog), RootLocks(), principal)
        self._live: WeakValueDictionary[str, Entity] = WeakValueDictionary()
        self._indexed = False

    @asynccontextmanager
    async def edit(self, *, author: str | None = None, message: str | None = None) -> AsyncIterator[Entities]:
        """A unit of work. Leaving the block commits it, or raises `ConflictError`; an exception writes nothing."""
        space = self._workspace()
        yield Entities(space)
        await self._commit(space, Cause(author=author, message=message))

    async def register(self, entity: E, *, author: str | None = None, message: str | None = None) -> E:
        """Store a new root, or the edits to the tree that an entity is in, and renew the objects' ids."""
        require_entity(entity)
        space = self._workspace()
        root = root_of(entity)
        space.tracked.append(root)
        if root is not entity and all(node is not entity for node in EntityTree.of(root).nodes):
            space.added.append(entity)
        await self._commit(space, Cause(author=author, message=message))
        return entity

    async def get(self, id: str) -> Entity:
        """A new copy of the head of the lineage with this id, or of the version with it. Raises `NotFound`."""
        if found := await self._workspace().by_id(str(id)):
            return found[0].object(found[1].lineage_id)
        raise NotFound(f"No entity or version has the id {id}")

    async def history(self, lineage_id: str) -> list[Entity]:
        """A copy of each version of a lineage, oldest first."""
        ids = await version_ids(self._view, str(lineage_id))
        nodes, binder = await self._view.versions(ids), Binder(self._view.catalog, self._live)
        return [binder.entity(nodes[id]) for id in ids if id in nodes]

    async def tree(self, root_ecs_id: str) -> EntityTree:
        """The tree of a version. Raises `NotFound`."""
        return EntityTree.of(await self.get(root_ecs_id))

    async def of_type(self, cls: type[E]) -> list[E]:
        """A copy of every root of a type, oldest first."""
        return await Entities(self._workspace()).find(cls, limit=None)

    def live(self, live_id: str) -> Entity | None:
        """The object with this live id, if this registry loaded or stored it and something still holds it."""
        return self._live.get(live_id)

    def _workspace(self) -> Workspace:
        return Workspace(self._view, self._live)

    async def _commit(self, space: Workspace, cause: Cause) -> None:
        prepared = await prepare(space)
        if prepared.changeset:
            if not self._indexed:
                await create_indexes(self._view)
                self._indexed = True
            prepared.renew((await commit(space.view, [prepared.changeset], cause)).after)


def view_of(registry: EntityRegistry) -> View:
    """What the rest of Wakeline uses of a registry."""
    return registry._view


async def create_indexes(view: View) -> None:
    """Have the store index every value that the types mark as `Indexed`."""
    await view.store.index(
        {value_key(path) for cls in view.catalog.entity_types().values() for path in indexed_paths(cls)}
    )
