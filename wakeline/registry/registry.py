"""`EntityRegistry` is the public way to store, load and inspect entities, as scripts and tests do."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime
from weakref import WeakValueDictionary

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.classes.markers import indexed_paths
from wakeline.entities.codec.validation import require_entity
from wakeline.entities.conversion.small_values import forget_reads
from wakeline.entities.merge.conflicts import ConflictPolicy
from wakeline.entities.merge.diff import Change
from wakeline.entities.tracking.refresh import LiveDecoder
from wakeline.entities.tree import EntityTree
from wakeline.entities.values.entity import E, Entity, Ref, root_of
from wakeline.entities.values.node import Node
from wakeline.errors import DefinitionError, Invalid, NotFound
from wakeline.records.commits import Commit
from wakeline.records.principal import LOCAL, Principal
from wakeline.registry.branches.branches import branch_changes, discard_branch, merge_branch, new_branch
from wakeline.registry.branches.merge_plan import MergeReport
from wakeline.registry.branches.purge import purge
from wakeline.registry.branches.revert import commits_by_id, revert
from wakeline.registry.commit.changeset import Cause
from wakeline.registry.commit.commit import commit, with_details
from wakeline.registry.commit.messages import as_shown
from wakeline.registry.commit.net_effect import changeset_of, net_changes, version_ids_of
from wakeline.registry.commit.participant import Participant
from wakeline.registry.edit.checkout import Checkout
from wakeline.registry.edit.entities import Entities
from wakeline.registry.edit.prepare import prepare
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.registry.format.loader import Loader
from wakeline.registry.read.blame import Blame, BlameRange, attribution_at
from wakeline.registry.read.enclosing_calls import note_nested_reads
from wakeline.registry.read.filters import value_key
from wakeline.registry.read.history import commits_query, version_at, version_ids
from wakeline.registry.read.locks import RootLocks
from wakeline.registry.read.read_set import ReadsChanged, ReadSet
from wakeline.registry.read.view import View
from wakeline.registry.secret_places import secrets_of_types
from wakeline.storage.encrypted import encrypting
from wakeline.storage.store import Batch, Store


def catalog_of(types: Iterable[type[Entity]]) -> Catalog:
    """Build the catalog of some entity classes. Raise `DefinitionError` if any is not a valid entity class."""
    if isinstance(types, type):
        raise DefinitionError(f"Entity types are given as a list, even of one: [{types.__name__}]")
    types = list(types)
    for cls in types:
        if not (isinstance(cls, type) and issubclass(cls, Entity)):
            raise DefinitionError(f"{cls!r} is listed as an entity type, but is not a class that inherits from Entity")
    return Catalog(types)


class EntityRegistry:
    """A registry that stores and loads entities of the given types, of the types inside them, and of subclasses."""

    def __init__(self, store: Store, types: Iterable[type[Entity]] = (), *, principal: Principal = LOCAL) -> None:
        if isinstance(store, type) or not hasattr(store, "write"):
            raise DefinitionError(f"{store!r} is not a store. Write EntityRegistry(MemoryStore(), [YourEntity])")
        catalog = catalog_of(types)
        store = encrypting(store)
        store._keyring.declare(secrets_of_types(catalog))
        self._open(View(store, catalog, Loader(store, catalog), RootLocks(), principal))

    def _open(self, view: View, new_participant: Callable[[], Participant] | None = None) -> None:
        """Set the registry up on a view. `Branch` and `registry_on` call this in place of `__init__`."""
        self._view = view
        self._new_participant = new_participant
        self._live: WeakValueDictionary[str, Entity] = WeakValueDictionary()
        self._indexed = False

    @asynccontextmanager
    async def edit(
        self, *, author: str | None = None, message: str | None = None, merge: bool = False
    ) -> AsyncIterator[Entities]:
        """Open a unit of work, which is committed when the block ends. An exception in the block writes nothing.

        Raise `ConflictError` if the block edits something, and another writer has changed anything that it read. With
        `merge`, raise that only if another writer has changed the same values.
        """
        unit = UnitOfWork(self._view, self._live, serializable=not merge)
        try:
            yield Entities(unit)
        finally:
            unit.ended = True
        await self._commit(unit, Cause(author=author, message=message))

    async def register(self, entity: E, *, author: str | None = None, message: str | None = None) -> E:
        """Store a new root, or the edits to the tree that holds `entity`. Return `entity`, with its ids renewed."""
        await register_all(self, [entity], author=author, message=message)
        return entity

    async def get(self, id: str | Ref[Entity] | Entity) -> Entity:
        """Return a new copy of an entity: the head for a lineage id, or that version for a version id.

        Raise `NotFound` if no entity or version has the id.
        """
        checkout, node = await self._find(_lineage_id(id))
        if _lineage_id(id).lower() != node.ecs_id:  # A version never changes.
            note_nested_reads(self._view, ReadSet({checkout.node.lineage_id: checkout.node.ecs_id}))
        return checkout.object(node.lineage_id)

    async def history(self, lineage_id: str | Ref[Entity] | Entity) -> list[Entity]:
        """Return a copy of each version of a lineage, oldest first."""
        ids = await version_ids(self._view, _lineage_id(lineage_id))
        nodes = await self._view.versions(ids)
        binder = LiveDecoder(self._view.catalog, self._live)
        return [binder.entity(nodes[id]) for id in ids if id in nodes]

    async def tree(self, root_ecs_id: str) -> EntityTree:
        """Return the `EntityTree` of the version with this id. Raise `NotFound` if there is no such version."""
        return EntityTree.of(await self.get(root_ecs_id))

    async def of_type(self, cls: type[E]) -> list[E]:
        """Return a copy of every root of a type, oldest first."""
        unit = UnitOfWork(self._view, self._live, serializable=True)
        roots = await Entities(unit).find(cls)
        note_nested_reads(self._view, unit.tracker.reads)
        return roots

    async def at(self, lineage_id: str | Ref[Entity] | Entity, time: datetime) -> Entity | None:
        """Return a copy of an entity as it was at a time, or None if the entity did not exist then."""
        id = _lineage_id(lineage_id)
        head = (await self._view.locate({id: None})).get(id)
        if head is None:
            return None
        node = await version_at(self._view, id, head.root_id, time)
        if node is None:
            return None
        return LiveDecoder(self._view.catalog, self._live).entity(node)

    async def blame(self, entity: Entity | str, path: str = "") -> Blame | None:
        """Return who set the value at a JSON Pointer, or None if no value is there or it was set in another's root.

        `entity` picks the version to ask about: an object gives the version that it was loaded from, a version id gives
        that version, and a lineage id gives the head. Raise `NotFound` if there is no such version.
        """
        _, node = await self._find(entity.ecs_id if isinstance(entity, Entity) else entity)
        found = attribution_at(node, path, self._view.visibility)
        if found is None:
            return None
        lines = found.lines()
        commits = await self._view.commits({found.commit_id, *(each.commit_id for each in lines)})
        if found.commit_id not in commits:
            return None
        commits = {each.id: each for each in await as_shown(self._view, list(commits.values()))}
        ranges = [BlameRange(first, last, commits[id]) for first, last, id in lines if id in commits]
        return Blame(path, found.shown, commits[found.commit_id], found.source, ranges)

    async def commits(
        self, lineage_id: str | Ref[Entity] | Entity | None = None, *, author: str | None = None, limit: int | None = 50
    ) -> list[Commit]:
        """Return the commits on this registry's branch, newest first, optionally only those of a lineage or author."""
        if lineage_id is not None:
            lineage_id = _lineage_id(lineage_id)
        query = await commits_query(self._view, lineage_id, author)
        return await as_shown(self._view, await self._view.store.find(Commit, replace(query, limit=limit)))

    async def changes_of(self, *commits: Commit | str) -> list[Change]:
        """Return the combined changes of some commits, which are given oldest first."""
        found = await commits_by_id(self._view, list(map(_id_of, commits)))
        versions = await self._view.versions(version_ids_of(found))
        return net_changes([changeset_of(each, versions) for each in found], self._view.visibility)

    async def revert(
        self,
        commit: Commit | str,
        *,
        on_conflict: ConflictPolicy = ConflictPolicy.FAIL,
        dry_run: bool = False,
        author: str | None = None,
    ) -> MergeReport:
        """Undo a commit and keep later edits. To redo the commit, revert the revert.

        The revert is made on the commit's own branch, or on the branch that the commit has since been merged into.
        """
        (found,) = await commits_by_id(self._view, [_id_of(commit)])
        if self._view.branch and found.branch_id != self._view.branch_id:
            raise Invalid(f"Commit {found.id} was not made on this branch. Revert it where it was made")
        return await revert(self._view, [found.id], on_conflict, dry_run, author=author)

    async def branch(self, id: str | None = None) -> "Branch":
        """Create a branch off this registry's data, or open the existing branch with this `id`."""
        if id is None:
            record = new_branch(await self._view.on(self._view.branch_id))
            await self._view.store.write(Batch(inserts=[record]))
            id = record.id
        if not id:
            raise NotFound("There is no branch with an empty id")
        return Branch(await self._view.on(id))

    async def purge(self, lineage_id: str | Ref[Entity] | Entity) -> None:
        """Erase a root with its whole history, on every branch and for good. Raise `NotFound` for an unknown root."""
        await purge(self._view, _lineage_id(lineage_id))

    def live(self, live_id: str) -> Entity | None:
        """Return the object with this live id, if this registry loaded or stored it and it is still in memory."""
        return self._live.get(live_id)

    def _unit(self) -> UnitOfWork:
        return UnitOfWork(self._view, self._live)

    async def _find(self, id: str) -> tuple[Checkout, Node]:
        if found := await self._unit().by_id(str(id)):
            return found
        raise NotFound(f"No entity or version has the id {id}")

    async def _commit(self, unit: UnitOfWork, cause: Cause) -> None:
        prepared = await prepare(unit)
        if unit.serializable and not prepared.changeset:
            note_nested_reads(unit.view, unit.tracker.reads)
        participant = None
        if self._new_participant:  # Even an empty edit is an operation of a mode's handler.
            participant = self._new_participant()
        elif not prepared.changeset:
            return
        elif not self._indexed:
            await create_indexes(self._view)
            self._indexed = True
        try:
            result = await commit(unit.view, [prepared.changeset], cause, participant=participant)
        except ReadsChanged as error:
            raise await with_details(unit.view, prepared.changeset, error) from None
        prepared.renew(result.after)
        forget_reads()


class Branch(EntityRegistry):
    """A registry whose commits stay apart from its parent's data until they are merged.

    `registry.branch()` makes a branch. It holds the roots that were changed on it, and reads all other roots from its
    parent.
    """

    def __init__(self, view: View) -> None:
        self._open(view)

    @property
    def id(self) -> str:
        """The branch's id, with which `registry.branch(id)` opens it again."""
        return self._view.branch_id

    async def changes(self) -> list[Change]:
        """Return the changes that a merge would bring to the branch's parent."""
        return await branch_changes(self._view)

    async def merge(
        self, *, on_conflict: ConflictPolicy = ConflictPolicy.FAIL, dry_run: bool = False, author: str | None = None
    ) -> MergeReport:
        """Commit the branch's changes to its parent. The branch is then empty, and stays open."""
        return await merge_branch(self._view, on_conflict, dry_run, author=author)

    async def discard(self) -> None:
        """Close the branch for good, without changing its parent."""
        await discard_branch(self._view)


def _lineage_id(given: str | Ref[Entity] | Entity) -> str:
    return given.lineage_id if isinstance(given, Ref | Entity) else str(given)


def _id_of(commit: Commit | str) -> str:
    return commit.id if isinstance(commit, Commit) else str(commit)


def registry_on(view: View, new_participant: Callable[[], Participant] | None = None) -> EntityRegistry:
    """Return a registry that reads through `view`. `new_participant` makes a participant for each of its commits."""
    registry = object.__new__(Branch if view.branch else EntityRegistry)
    registry._open(view, new_participant)
    return registry


async def register_all(
    registry: EntityRegistry, entities: Iterable[Entity], *, author: str | None = None, message: str | None = None
) -> None:
    """Do what `EntityRegistry.register` does for several entities, in one commit."""
    unit = registry._unit()
    for entity in entities:
        require_entity(entity)
        root = root_of(entity)
        unit.tracked.append(root)
        # A child that was taken out of its tree becomes a root of its own.
        if root is not entity and all(node is not entity for node in EntityTree.of(root).nodes):
            unit.added.append(entity)
    await registry._commit(unit, Cause(author=author, message=message))


def view_of(registry: EntityRegistry) -> View:
    """Return the view behind a registry, which is private to users but needed by the rest of Wakeline."""
    return registry._view


async def create_indexes(view: View) -> None:
    """Have the store index every value that the view's entity types mark as `Indexed`."""
    await view.store.index(
        {value_key(path) for cls in view.catalog.entity_types().values() for path in indexed_paths(cls)}
    )
