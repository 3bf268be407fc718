"""The entities of one tenant on one branch."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from wakeline.entities.classes.catalog import Catalog, plan_of, shape_of
from wakeline.entities.values.locations import key_text
from wakeline.entities.values.node import Node
from wakeline.errors import Invalid, NotFound
from wakeline.records.commits import Branch, BranchStatus, Commit
from wakeline.records.principal import Principal
from wakeline.records.text import well_formed
from wakeline.records.versions import ERASED, MAIN, Head, KeyClaim, Version, head_id, key_id
from wakeline.registry.format.loader import Loader
from wakeline.registry.read.filters import head_values
from wakeline.registry.read.locks import RootLocks
from wakeline.registry.read.policy import READ_ALL, hides, owners_of, seen_commits, seen_heads, unseen_roots
from wakeline.storage.store import Address, AnyOf, Batch, Condition, Query, Sort, Stale, Store, Update, Where

LIVE = Where("ecs_id", "ne", None)
Position = tuple[int, str]


def key_of(node: Node, catalog: Catalog) -> str | None:
    """An entity's business key as text, if its type has one."""
    cls = catalog.named(node.type)
    field = cls and plan_of(cls).key
    return key_text(node.data[field]) if field and field in node.data else None


def searchable(node: Node, catalog: Catalog) -> dict[str, Any]:
    """The fields of a head that are derived from its root."""
    cls = catalog.named(node.type)
    derived = {"key": key_of(node, catalog), "shape": shape_of(cls) if cls else "", "values": head_values(node.data)}
    return derived | ({"owners": owners_of(node, catalog)} if cls else {})


def _is(in_force: Head, head: Head) -> bool:
    return in_force.id == head.id and not in_force.purged


@dataclass(frozen=True, slots=True)
class View:
    """What one caller sees. A branch has heads for the roots that it changed, and reads the rest from its parent."""

    store: Store
    catalog: Catalog
    loader: Loader
    locks: RootLocks
    principal: Principal
    branch: Branch | None = None

    @property
    def tenant(self) -> str:
        """Whose data this is."""
        return self.principal.tenant

    @property
    def branch_id(self) -> str:
        """The branch that commits go to."""
        return self.branch.id if self.branch else MAIN

    @property
    def chain(self) -> list[str]:
        """This branch, then those that it reads through."""
        return [self.branch.id, *self.branch.ancestors] if self.branch else [MAIN]

    @property
    def unrestricted(self) -> "View":
        """The same data with nobody's roots hidden, for keeping it consistent. Show the caller nothing from it."""
        scopes = {*self.principal.scopes, READ_ALL}
        return self if self.principal.may(READ_ALL) else replace(self, principal=replace(self.principal, scopes=scopes))

    async def on(self, branch_id: str | None) -> "View":
        """The same caller's view of a branch as it is now. Raises `NotFound`."""
        if not branch_id:
            return replace(self, branch=None) if self.branch else self
        if view := (await self.on_each([branch_id])).get(branch_id):
            return view
        raise NotFound(f"There is no branch {branch_id[:100]!r}")

    async def on_each(self, branch_ids: Iterable[str]) -> dict[str, "View"]:
        """The same caller's views of those of these branches that exist and are theirs."""
        found = await self.store.get(Branch, self.tenant, branch_ids)
        return {id: replace(self, branch=branch) for id, branch in found.items() if self.principal.owns(branch.owner)}

    def require_open(self) -> None:
        """Raise `Invalid` if this is a branch that was discarded."""
        if self.branch and self.branch.status is not BranchStatus.OPEN:
            raise Invalid(f"Branch {self.branch_id} was discarded, so nothing on it can change. Start a new one")

    async def overlay(self) -> list[Head]:
        """The heads that this branch holds itself."""
        return await self.store.find(Head, Query(self.tenant, [Where("branch_id", "eq", self.branch_id)]))

    async def heads(self, lineage_ids: Iterable[str]) -> dict[str, Head]:
        """The heads in force, by lineage, from one snapshot. A purge on the main data is in force everywhere.

        A root that is someone else's, here or on any data that this reads through, looks as if it was purged.
        """
        chain = self.chain
        ids = [head_id(branch_id, lineage_id) for lineage_id in set(lineage_ids) for branch_id in chain]
        found = [replace(h, **ERASED) if hides(self, h) else h for h in (await self.current_heads(ids)).values()]
        ranked = sorted(found, key=lambda head: (head.purged, -chain.index(head.branch_id)))
        return {head.lineage_id: head for head in ranked}

    async def current_heads(self, ids: Collection[str]) -> dict[str, Head]:
        """Heads by their own ids, with their owners as today's classes have them."""
        found = await self.store.get(Head, self.tenant, ids) if ids else {}
        if self.principal.may(READ_ALL):
            return found
        classes = ((head, self.catalog.named(head.type)) for head in found.values() if head.ecs_id)
        outdated = {head.type for head, cls in classes if cls and plan_of(cls).owners and head.shape != shape_of(cls)}
        return await self.store.get(Head, self.tenant, ids) if outdated and await self.refresh([*outdated]) else found

    async def commits(self, ids: Iterable[str]) -> dict[str, Commit]:
        """Those of these commits that exist for the caller."""
        return {
            each.id: each
            for each in await seen_commits(self, (await self.store.get(Commit, self.tenant, ids)).values())
        }

    async def trees(self, heads: Iterable[Head]) -> dict[str, Node]:
        """The current trees of those heads that are live roots, by lineage."""
        live = {head.ecs_id: head for head in heads if head.ecs_id}
        loaded = await self.loader.load(self.tenant, live)
        for head in live.values():
            self.loader.cache.note(head)
        return {node.lineage_id: node for node in loaded.values()}

    def last_head(self, ecs_id: str) -> Head | None:
        """The head that last named a version of a root of the caller's, for a write that will check it."""
        head = None if self.branch else self.loader.cache.last_head(self.tenant, ecs_id)
        # A head from another form of its class can get another key and other owners without a new revision.
        if head and (cls := self.catalog.named(head.type)) and head.shape == shape_of(cls) and not hides(self, head):
            return head
        return None

    async def roots(self, lineage_ids: Iterable[str]) -> dict[str, Node]:
        """The current trees of those lineages that are live roots."""
        return await self.trees((await self.heads(lineage_ids)).values())

    async def versions(self, ecs_ids: Iterable[str]) -> dict[str, Node]:
        """The trees of versions that a head, commit or log names, without those of purged or others' roots."""
        nodes = await self.loader.load(self.tenant, ecs_ids)
        roots = {ecs_id: (node.stamp.root_id, node.stamp.branch_id) for ecs_id, node in nodes.items() if node.stamp}
        unseen = await unseen_roots(self, roots.values())
        return {ecs_id: node for ecs_id, node in nodes.items() if roots[ecs_id] not in unseen}

    async def version(self, ecs_id: str) -> tuple[Node, Commit] | None:
        """A version by an id from outside, with its commit. One whose commit never happened does not exist."""
        node = (await self.versions([ecs_id])).get(ecs_id)
        if node is None or node.stamp is None:
            return None
        commits = await self.commits([node.stamp.commit_id])
        return (node, commits[node.stamp.commit_id]) if commits else None

    async def locate(self, hints: Mapping[str, str | None]) -> dict[str, Head]:
        """For each lineage that is known here, a head that names the root which holds or last held it.

        A child without a stored head has never changed roots, so any of its versions names the root, and so does a
        hint that was taken from one. The head that is made up for it has revision 0.
        """
        heads = await self.heads(hints)
        found = {id: ("", root_id) for id, root_id in hints.items() if root_id and id not in heads}
        # The main data comes first: a branch keeps the versions of a move that lost its merge, but not the head.
        for branch_id in reversed(self.chain):
            if unknown := [id for id in hints if id not in heads and id not in found]:
                latest = await self._latest(unknown, branch_id)
                found |= {each.lineage_id: (each.type, each.root_id) for each in reversed(latest)}
        for id, (type_name, root_id) in found.items():
            place: dict[str, Any] = {"branch_id": MAIN, "lineage_id": id, "type": type_name, "root_id": root_id}
            heads[id] = Head(tenant=self.tenant, id=head_id(MAIN, id), ecs_id=None, revision=0, **place)
        return heads | await self._still_held(heads.values()) if self.branch else heads

    async def _still_held(self, heads: Iterable[Head]) -> dict[str, Head]:
        """Corrected heads for children in a branch's own roots, where a parent has moved them or a fork hid them."""
        children = [head for head in heads if not (head.ecs_id or head.purged)]
        named = await self.roots(head.root_id for head in children)
        held = {node.lineage_id for root in named.values() for node in root.walk()}
        doubtful = {
            head.lineage_id: head
            for head in children
            if head.lineage_id not in held or (head.revision and head.branch_id != self.branch_id)
        }
        if not doubtful:
            return {}
        depth = self.chain.index
        own = {h.lineage_id: h async for page in self.scan([Where("branch_id", "in", self.chain[:-1])]) for h in page}
        trees = await self.trees(own.values())
        return {
            head.lineage_id: replace(head, root_id=id)
            for id in sorted(trees, key=lambda id: -depth(own[id].branch_id))
            for node in trees[id].walk()
            if (head := doubtful.get(node.lineage_id))
        }

    async def _latest(self, lineage_ids: list[str], branch_id: str) -> list[Version]:
        """Versions whose commits happened, newest first, with at least one for each lineage that has any."""
        where = [Where("lineage_id", "in", lineage_ids), Where("branch_id", "eq", branch_id)]
        limit = 1 if len(lineage_ids) == 1 else None
        while True:
            query = Query(self.tenant, where, ordered=True, descending=True, limit=limit)
            versions = await self.store.find(Version, query)
            early = {version.commit_id for version in versions if version.early}
            lost = early - (await self.store.get(Commit, self.tenant, early)).keys() if early else early
            if not lost:
                return versions
            where = [*where, *(Where("commit_id", "ne", id) for id in lost)]

    async def by_keys(self, type_names: Sequence[str], keys: Sequence[str]) -> list[Head]:
        """The heads of the live roots of these types that have one of these keys, those of the nearest branch first."""
        where = [Where("type", "in", type_names), Where("key", "in", [key for key in keys if well_formed(key) == key])]
        found = [head async for page in self.scan(where) for head in page]
        if (len(found) < len(keys) or await self.have_former_keys(found)) and await self.refresh(type_names):
            found = [head async for page in self.scan(where) for head in page]
        return sorted(found, key=lambda head: self.chain.index(head.branch_id))

    async def have_former_keys(self, heads: Iterable[Head]) -> bool:
        """Whether any of these heads is from a form of its class that gave its root another key."""
        outdated = [h for h in heads if (cls := self.catalog.named(h.type)) and h.ecs_id and h.shape != shape_of(cls)]
        roots = await self.trees(outdated) if outdated else {}
        return any(key_of(root, self.catalog) != h.key for h in outdated if (root := roots.get(h.lineage_id)))

    async def scan(
        self,
        where: Sequence[Condition],
        after: Position | None = None,
        page_size: int | None = None,
        by: Sort | None = None,
    ) -> AsyncIterator[list[Head]]:
        """Pages of the heads of live roots that meet these conditions, oldest first or else `by` a value."""
        conditions = [Where("branch_id", "in", self.chain), LIVE, *where, *await self._seen()]
        if after:  # Past every head of that lineage, since a branch may have taken it over meanwhile.
            after = after[0], after[1].partition("/")[0] + ("" if by and by.descending else "0")
        while True:
            page = await self.store.find(
                Head, Query(self.tenant, conditions, ordered=True, after=after, limit=page_size, by=by)
            )
            in_force = await self.heads(head.lineage_id for head in page) if self.branch else None
            yield [head for head in page if in_force is None or _is(in_force.get(head.lineage_id, head), head)]
            if page_size is None or len(page) < page_size:
                return
            after = page[-1].order, page[-1].id
            by = by and by._replace(after=page[-1].values.get(by.field.removeprefix("values.")))

    async def _seen(self) -> list[Condition]:
        if not self.principal.may(READ_ALL) and (owned := self.catalog.owned_types()):
            await self.refresh(owned)
        return seen_heads(self)

    async def count(self, where: Sequence[Condition]) -> int:
        """How many live roots meet these conditions."""
        on_main = [Where("branch_id", "eq", MAIN), LIVE, *where, *await self._seen()]
        if self.branch is None:
            return await self.store.count(Head, Query(self.tenant, on_main))
        overlay = Where("branch_id", "in", self.chain[:-1])
        hidden = [head_id(MAIN, head.lineage_id) for head in await self.store.find(Head, Query(self.tenant, [overlay]))]
        shown = sum([len(page) async for page in self.scan([overlay, *where])])
        counts = [
            await self.store.count(Head, Query(self.tenant, [*on_main, *more]))
            for more in ([], [Where("id", "in", hidden)])
        ]
        return counts[0] - counts[1] + shown

    async def refresh(self, type_names: Sequence[str]) -> bool:
        """Derive again the keys and values of heads from another form of their class. True if there were any."""
        shapes = {name: shape_of(self.catalog.named(name)) for name in type_names}
        outdated = AnyOf([[Where("type", "eq", name), Where("shape", "ne", shape)] for name, shape in shapes.items()])
        refreshed, query = False, Query(self.tenant, [outdated, LIVE], limit=200)
        while heads := await self.store.find(Head, query):
            refreshed, batch = True, Batch()
            nodes = await self.loader.load(self.tenant, [head.ecs_id for head in heads if head.ecs_id])
            # Where roots swap keys, an earlier page may have claimed a head's former key.
            former = [key_id(MAIN, head.type, head.key) for head in heads if head.key is not None]
            claims = await self.store.get(KeyClaim, self.tenant, former)
            own = {claim.lineage_id: claim for claim in claims.values()}
            for head in heads:
                node = nodes.get(head.ecs_id or "")
                values: dict[str, Any] = searchable(node, self.catalog) if node else {"shape": shapes[head.type]}
                if node and node.problem:
                    values["key"] = head.key  # So that looking it up gives its error rather than nothing.
                batch.updates.append(Update(Address.of(head), {"revision": head.revision}, values))
                if head.branch_id == MAIN and (key := values.get("key", head.key)) != head.key:
                    if claim := own.get(head.lineage_id):
                        batch.deletes.append(Address.of(claim))
                    if key is not None:
                        batch.puts.append(
                            KeyClaim(tenant=self.tenant, id=key_id(MAIN, head.type, key), lineage_id=head.lineage_id)
                        )
            with suppress(Stale):
                await self.store.write(batch)
        return refreshed
