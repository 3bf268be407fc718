"""A view reads the entities of one tenant on one branch, and leaves out whatever its caller may not see."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from wakeline.entities.classes.catalog import Catalog, shape_of, special_fields
from wakeline.entities.classes.keys import ambiguous_key, stored_key
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.values.locations import key_text
from wakeline.entities.values.node import Node
from wakeline.errors import Invalid, NotFound
from wakeline.records.commits import Branch, BranchStatus, Commit, CommitKind
from wakeline.records.principal import Principal
from wakeline.records.text import is_well_formed
from wakeline.records.versions import ERASED, MAIN, Head, KeyClaim, Version, head_id, key_id
from wakeline.registry.format.loader import Loader
from wakeline.registry.read.child_versions import holding_version, versions_shown_in
from wakeline.registry.read.filters import head_values, without_bulk
from wakeline.registry.read.locks import RootLocks
from wakeline.registry.read.policy import READ_ALL, belongs_to_others, head_owners, hides, seen_heads, visibility_of
from wakeline.storage.store import Address, AnyOf, Batch, Condition, Moment, Query, Sort, Stale, Store, Update, Where

LIVE = Where("ecs_id", "ne", None)
"""Selects the heads of live roots: those that are neither deleted nor children."""
Position = tuple[int, str]
"""The `order` and id of the head after which a scan resumes."""


def key_of(node: Node, catalog: Catalog) -> str | None:
    """Return the value of an entity's `Key` field as text, or None if it has no such field."""
    cls = catalog.named(node.type)
    field = cls and special_fields(cls).key
    if field and field in node.data:
        return key_text(node.data[field])
    return None


def searchable(node: Node, catalog: Catalog) -> dict[str, Any]:
    """Return the fields of a `Head` that are derived from the root's data: key, shape, values and owners."""
    derived: dict[str, Any] = {"key": key_of(node, catalog), "shape": "", "values": head_values(node.data)}
    if node.stamp and node.stamp.packed:
        derived["values"] = without_bulk(derived["values"])
    if cls := catalog.named(node.type):
        derived |= {"shape": shape_of(cls), "owners": head_owners(node, catalog)}
    return derived


def _is_in_force(head: Head, heads_in_force: Mapping[str, Head]) -> bool:
    """Return whether a head still counts, because neither a nearer branch nor a purge overrides it."""
    in_force = heads_in_force.get(head.lineage_id, head)
    return in_force.id == head.id and not in_force.purged


@dataclass(frozen=True, slots=True)
class View:
    """A reader of the data that one caller may see on one branch, or on the main data if `branch` is None.

    A branch has its own heads for the roots that it changed, and reads all other roots from its parent.
    """

    store: Store
    catalog: Catalog
    loader: Loader
    locks: RootLocks
    principal: Principal
    branch: Branch | None = None
    moment: Moment | None = None
    """The moment at which heads are read. Without one, each read sees the latest heads."""

    @property
    def tenant(self) -> str:
        """The tenant whose data this view reads."""
        return self.principal.tenant

    @property
    def branch_id(self) -> str:
        """The id of the branch that this view reads and commits to, which is `MAIN` for the main data."""
        return self.branch.id if self.branch else MAIN

    @property
    def chain(self) -> list[str]:
        """The ids of this branch and of its ancestors, nearest first. The last is always `MAIN`."""
        if self.branch:
            return [self.branch.id, *self.branch.ancestors]
        return [MAIN]

    @property
    def visibility(self) -> Visibility:
        """What the caller may see inside a tree. Trees are read whole, and pruned when they are shown."""
        return visibility_of(self.principal, self.catalog)

    @property
    def unrestricted(self) -> "View":
        """A view of the same data that hides nobody's roots, or this very view if it hides none.

        Use it to keep the data consistent, and never show the caller anything that was read through it.
        """
        if self.principal.may(READ_ALL):
            return self
        return replace(self, principal=replace(self.principal, scopes={*self.principal.scopes, READ_ALL}))

    def at_one_moment(self) -> "View":
        """Return a view whose reads all see the data as it is at the first of them."""
        return replace(self, moment=Moment())

    async def on(self, branch_id: str | None) -> "View":
        """Return the same caller's view of a branch, whose record is read afresh. An empty id means the main data.

        Raise `NotFound` if the branch does not exist or belongs to someone else.
        """
        if not branch_id:
            if self.branch:
                return replace(self, branch=None)
            return self
        if view := (await self.on_each([branch_id])).get(branch_id):
            return view
        raise NotFound(f"There is no branch {branch_id[:100]!r}")

    async def on_each(self, branch_ids: Iterable[str]) -> dict[str, "View"]:
        """Return the same caller's view of each branch, by id, leaving out branches that are missing or not theirs."""
        found = await self.store.get(Branch, self.tenant, branch_ids)
        return {id: replace(self, branch=branch) for id, branch in found.items() if self.principal.owns(branch.owner)}

    def require_open(self) -> None:
        """Raise `Invalid` if this view's branch was discarded."""
        if self.branch and self.branch.status is not BranchStatus.OPEN:
            raise Invalid(f"Branch {self.branch_id} was discarded, so nothing on it can change. Start a new one")

    async def overlay(self) -> list[Head]:
        """Return the heads that are stored on this branch itself, without those that it inherits."""
        return await self.store.find(Head, Query(self.tenant, [Where("branch_id", "eq", self.branch_id)]))

    async def heads(self, lineage_ids: Iterable[str]) -> dict[str, Head]:
        """Return the head in force for each lineage, by lineage id, all read from one snapshot.

        The nearest branch's head is in force, but a purge on the main data overrides every branch. A root that
        belongs to someone else, on this branch or on any ancestor, is returned as if it was purged.
        """
        chain = self.chain
        ids = [head_id(branch_id, lineage_id) for lineage_id in set(lineage_ids) for branch_id in chain]
        stored = (await self.current_heads(ids)).values()
        found = [replace(head, **ERASED) if hides(self.principal, self.catalog, head) else head for head in stored]
        # Of the heads of one lineage, the last in this order wins.
        ranked = sorted(found, key=lambda head: (head.purged, -chain.index(head.branch_id)))
        return {head.lineage_id: head for head in ranked}

    async def current_heads(self, ids: Collection[str]) -> dict[str, Head]:
        """Read heads by head id, hiding none.

        If ownership applies to the caller, owners that an older form of a class derived are refreshed first.
        """
        if not ids:
            return {}
        found = await self.store.get(Head, self.tenant, ids, self.moment)
        if self.principal.may(READ_ALL):
            return found
        classes = ((head, self.catalog.named(head.type)) for head in found.values() if head.ecs_id)
        outdated = {
            head.type for head, cls in classes if cls and special_fields(cls).owners and head.shape != shape_of(cls)
        }
        if outdated and await self.refresh(list(outdated)):
            return await self.store.get(Head, self.tenant, ids, self.moment)
        return found

    async def commits(self, ids: Iterable[str]) -> dict[str, Commit]:
        """Read commits by id, leaving out any that do not exist or that the caller may not see."""
        stored = await self.store.get(Commit, self.tenant, ids)
        return {commit.id: commit for commit in await visible_commits(self, stored.values())}

    async def trees(self, heads: Iterable[Head]) -> dict[str, Node]:
        """Load the tree that each head points at, by lineage id. Heads of children and deleted roots are skipped."""
        live = {head.ecs_id: head for head in heads if head.ecs_id}
        loaded = await self.loader.load(self.tenant, live)
        for head in live.values():
            self.loader.cache.note(head)
        return {node.lineage_id: node for node in loaded.values()}

    def last_head(self, ecs_id: str) -> Head | None:
        """Return the cached head that last pointed at this root version, without reading the store.

        The head may have moved since, so the caller's write must check its revision. Return None on a branch, and
        for a root that the caller may not see.
        """
        if self.branch:
            return None
        head = self.loader.cache.last_head(self.tenant, ecs_id)
        if head is None:
            return None
        cls = self.catalog.named(head.type)
        # A head from another form of its class can get another key and other owners without a new revision.
        if not cls or head.shape != shape_of(cls) or hides(self.principal, self.catalog, head):
            return None
        return head

    async def roots(self, lineage_ids: Iterable[str]) -> dict[str, Node]:
        """Load the current tree of each lineage that is a live root, by lineage id."""
        return await self.trees((await self.heads(lineage_ids)).values())

    async def versions(self, ecs_ids: Iterable[str]) -> dict[str, Node]:
        """Load the trees of versions, by version id, leaving out those that are purged or that the caller may not see.

        The ids must come from a head, a commit or a thread log. For an id that a client sent, use `version`.
        """
        nodes = await self.versions_in_seen_roots(ecs_ids)
        hidden = await _hidden_child_versions(self, nodes.values())
        return {ecs_id: node for ecs_id, node in nodes.items() if ecs_id not in hidden}

    async def versions_in_seen_roots(self, ecs_ids: Iterable[str]) -> dict[str, Node]:
        """Load versions as `versions` does, but with other users' children. Use them only to build a root again."""
        nodes = await self.loader.load(self.tenant, ecs_ids)
        roots = {ecs_id: (node.stamp.root_id, node.stamp.branch_id) for ecs_id, node in nodes.items() if node.stamp}
        unseen = await hidden_roots(self, roots.values())
        return {ecs_id: node for ecs_id, node in nodes.items() if roots[ecs_id] not in unseen}

    async def version(self, ecs_id: str) -> tuple[Node, Commit] | None:
        """Return a version and its commit for an untrusted id, or None if the caller may not see such a version.

        A version that was written ahead of a commit which then failed counts as missing.
        """
        node = (await self.versions([ecs_id])).get(ecs_id)
        if node is None or node.stamp is None:
            return None
        commits = await self.commits([node.stamp.commit_id])
        if not commits:
            return None
        return node, commits[node.stamp.commit_id]

    async def locate(self, hints: Mapping[str, str | None]) -> dict[str, Head]:
        """Return a head for each known lineage, whose `root_id` names the root that holds it or last held it.

        `hints` maps each lineage id to the root id in one of its versions, or to None. A child without a stored head
        has never changed roots, so a hint or any of its versions names the root. Such a child gets a made-up head with
        revision 0.
        """
        heads = await self.heads(hints)
        found = {id: ("", root_id) for id, root_id in hints.items() if root_id and id not in heads}
        # The main data comes first: a branch keeps the versions of a move that lost its merge, but not the head.
        for branch_id in reversed(self.chain):
            if unknown := [id for id in hints if id not in heads and id not in found]:
                latest = await self._latest(unknown, branch_id)
                found |= {each.lineage_id: (each.type, each.root_id) for each in reversed(latest)}
        for id, (type_name, root_id) in found.items():
            fields: dict[str, Any] = {"branch_id": MAIN, "lineage_id": id, "type": type_name, "root_id": root_id}
            heads[id] = Head(tenant=self.tenant, id=head_id(MAIN, id), ecs_id=None, revision=0, **fields)
        if self.branch:
            heads |= await self._still_held(heads.values())
        return heads

    async def _still_held(self, heads: Iterable[Head]) -> dict[str, Head]:
        """Return corrected heads for the children that one of the branch's own roots holds, by lineage id.

        A child's head can name the wrong root if the parent branch has moved the child since, or a fork hid the move.
        """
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
        on_branches = [Where("branch_id", "in", self.chain[:-1])]
        own = {head.lineage_id: head async for page in self.scan(on_branches) for head in page}
        trees = await self.trees(own.values())
        corrected = {}
        # The nearest branch comes last, so its root wins.
        for root_id in sorted(trees, key=lambda id: -depth(own[id].branch_id)):
            for node in trees[root_id].walk():
                if head := doubtful.get(node.lineage_id):
                    corrected[head.lineage_id] = replace(head, root_id=root_id)
        return corrected

    async def were_hidden(self, lineage_ids: Collection[str]) -> set[str]:
        """Return those of some deleted children whose last version the caller may not see."""
        if not lineage_ids or self.principal.may(READ_ALL) or not self.catalog.owned_types():
            return set()
        last: dict[str, str] = {}
        for branch_id in self.chain:
            if unknown := [id for id in lineage_ids if id not in last]:
                last |= {each.lineage_id: each.id for each in reversed(await self._latest(unknown, branch_id))}
        seen = await self.versions(last.values())
        return {id for id, ecs_id in last.items() if ecs_id not in seen}

    async def _latest(self, lineage_ids: list[str], branch_id: str) -> list[Version]:
        """Return committed versions of these lineages on a branch, newest first, with at least each one's latest."""
        where = [Where("lineage_id", "in", lineage_ids), Where("branch_id", "eq", branch_id)]
        limit = 1 if len(lineage_ids) == 1 else None
        while True:
            query = Query(self.tenant, where, ordered=True, descending=True, limit=limit)
            versions = await self.store.find(Version, query)
            early = {version.commit_id for version in versions if version.early}
            if not early:
                return versions
            lost = early - (await self.store.get(Commit, self.tenant, early)).keys()
            if not lost:
                return versions
            where = [*where, *(Where("commit_id", "ne", id) for id in lost)]

    async def by_keys(self, type_names: Sequence[str], keys: Sequence[str]) -> list[Head]:
        """Return the head of the live root that each key names. Raise `Invalid` if a key names several roots."""
        holders: dict[str, list[Head]] = {}
        for head in await self.key_holders(type_names, keys):
            holders.setdefault(head.key or "", []).append(head)
        for key, heads in holders.items():
            if len(rivals := await self.rivals(heads)) > 1:
                raise ambiguous_key(key, [(head.type, head.lineage_id) for head in rivals])
        return [heads[0] for heads in holders.values()]

    async def key_holders(self, type_names: Sequence[str], keys: Sequence[str]) -> list[Head]:
        """Return the heads of all live roots with one of these types and keys, the nearest branch's heads first."""
        wanted = {(name, stored_key(self.catalog.named(name), key)) for name in type_names for key in keys}
        texts = sorted({key for _, key in wanted if is_well_formed(key)})
        where = [Where("type", "in", type_names), Where("key", "in", texts)]
        found = [head async for page in self.scan(where) for head in page]
        if (len(found) < len(keys) or await self.have_former_keys(found)) and await self.refresh(type_names):
            found = [head async for page in self.scan(where) for head in page]
        found = [head for head in found if (head.type, head.key) in wanted]
        return sorted(found, key=lambda head: self.chain.index(head.branch_id))

    async def rivals(self, holders: list[Head]) -> list[Head]:
        """Return the holders of one key that the key could mean, given the nearest branch's first.

        A root that has the key only on a branch hides the root to which the parent has given that key since.
        """
        nearest = [head for head in holders if head.branch_id == holders[0].branch_id]
        if len(nearest) == len(holders):
            return holders
        ancestors = self.chain[self.chain.index(nearest[0].branch_id) + 1 :]
        inherited = await self.current_heads([head_id(id, nearest[0].lineage_id) for id in ancestors])
        if any(head.ecs_id and head.key == nearest[0].key for head in inherited.values()):
            return holders
        return nearest

    async def have_former_keys(self, heads: Iterable[Head]) -> bool:
        """Return whether any of these heads holds a key that today's class would no longer give its root."""
        outdated = []
        for head in heads:
            cls = self.catalog.named(head.type)
            if cls and head.ecs_id and head.shape != shape_of(cls):
                outdated.append(head)
        if not outdated:
            return False
        roots = await self.trees(outdated)
        loaded = [head for head in outdated if head.lineage_id in roots]
        return any(key_of(roots[head.lineage_id], self.catalog) != head.key for head in loaded)

    async def scan(
        self,
        where: Sequence[Condition],
        after: Position | None = None,
        page_size: int | None = None,
        by: Sort | None = None,
    ) -> AsyncIterator[list[Head]]:
        """Yield pages of the heads of visible live roots that match `where`, oldest first or sorted `by` a value."""
        conditions = [Where("branch_id", "in", self.chain), LIVE, *where, *await self._visibility()]
        if after:
            # Skip every head of that lineage, since a branch may have taken it over meanwhile. Head ids are
            # "<lineage id>/<branch id>", so they all sort between the lineage id and that id followed by "0".
            order, last_id = after
            lineage_id = last_id.partition("/")[0]
            after = order, (lineage_id if by and by.descending else f"{lineage_id}0")
        while True:
            page = await self.store.find(
                Head,
                Query(self.tenant, conditions, ordered=True, after=after, limit=page_size, by=by, moment=self.moment),
            )
            if self.branch:
                in_force = await self.heads(head.lineage_id for head in page)
                yield [head for head in page if _is_in_force(head, in_force)]
            else:
                yield list(page)
            if page_size is None or len(page) < page_size:
                return
            after = page[-1].order, page[-1].id
            if by:
                by = by._replace(after=page[-1].values.get(by.field.removeprefix("values.")))

    async def _visibility(self) -> list[Condition]:
        """Return the conditions that select the heads which the caller may see, after refreshing their owners."""
        if not self.principal.may(READ_ALL) and (owned := self.catalog.owned_types()):
            await self.refresh(owned)
        return seen_heads(self.principal, self.catalog)

    async def count(self, where: Sequence[Condition]) -> int:
        """Count the visible live roots whose heads match `where`."""
        on_main = [Where("branch_id", "eq", MAIN), LIVE, *where, *await self._visibility()]
        if self.branch is None:
            return await self.store.count(Head, Query(self.tenant, on_main))
        on_branches = Where("branch_id", "in", self.chain[:-1])
        branch_heads = await self.store.find(Head, Query(self.tenant, [on_branches]))
        overridden = Where("id", "in", [head_id(MAIN, head.lineage_id) for head in branch_heads])
        branch_count = sum([len(page) async for page in self.scan([on_branches, *where])])
        main_count = await self.store.count(Head, Query(self.tenant, on_main))
        overridden_count = await self.store.count(Head, Query(self.tenant, [*on_main, overridden]))
        return main_count - overridden_count + branch_count

    async def refresh(self, type_names: Sequence[str]) -> bool:
        """Rewrite the key, owners and values of every head of these types that another form of its class wrote.

        Return whether there were any such heads.
        """
        shapes = {name: shape_of(self.catalog.named(name)) for name in type_names}
        outdated = AnyOf([[Where("type", "eq", name), Where("shape", "ne", shape)] for name, shape in shapes.items()])
        query = Query(self.tenant, [outdated, LIVE], limit=200)
        refreshed = False
        while heads := await self.store.find(Head, query):
            refreshed = True
            batch = Batch()
            nodes = await self.loader.load(self.tenant, [head.ecs_id for head in heads if head.ecs_id])
            # Where roots swap keys, an earlier page may have claimed a head's former key.
            former = [key_id(MAIN, head.type, head.key) for head in heads if head.key is not None]
            claims = await self.store.get(KeyClaim, self.tenant, former)
            own = {claim.lineage_id: claim for claim in claims.values()}
            for head in heads:
                node = nodes.get(head.ecs_id or "")
                values: dict[str, Any] = searchable(node, self.catalog) if node else {"shape": shapes[head.type]}
                if node and node.problem:
                    values["key"] = head.key  # A lookup by key then reports the problem, and not a missing root.
                batch.updates.append(Update(Address.of(head), {"revision": head.revision}, values))
                key = values.get("key", head.key)
                if head.branch_id == MAIN and key != head.key:
                    if claim := own.get(head.lineage_id):
                        batch.deletes.append(Address.of(claim))
                    if key is not None:
                        batch.puts.append(
                            KeyClaim(tenant=self.tenant, id=key_id(MAIN, head.type, key), lineage_id=head.lineage_id)
                        )
            with suppress(Stale):  # The next query finds the heads that are still outdated.
                await self.store.write(batch)
        if refreshed and self.moment:
            self.moment.forget()  # The heads of that moment have the wrong keys and values.
        return refreshed


async def _hidden_child_versions(view: View, nodes: Iterable[Node]) -> set[str]:
    """Return the ids of the versions that are other users' children, or that lie inside such children.

    A version is seen if its root showed it to the caller when it was written, or shows it now.
    """
    stamps = {node.ecs_id: (node, node.stamp) for node in nodes if node.stamp and node.stamp.root_id != node.lineage_id}
    if not stamps or view.principal.may(READ_ALL) or not view.catalog.owned_types():
        return set()
    commits = await view.store.get(Commit, view.tenant, {stamp.commit_id for _, stamp in stamps.values()})
    holders = {holding_version(node, commits) for node, _ in stamps.values()}
    then = await view.loader.load(view.tenant, filter(None, holders))
    hidden = stamps.keys() - versions_shown_in(then.values(), view.visibility)
    if hidden:
        now = await view.roots(stamps[id][1].root_id for id in hidden)
        hidden -= versions_shown_in(now.values(), view.visibility)
    return hidden


async def hidden_roots(view: View, roots: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """Return the given roots that were purged, or that now belong to someone other than the caller.

    Each root is a pair of its lineage id and the id of a branch that wrote it.
    """
    reads_all = view.principal.may(READ_ALL)
    head_ids: dict[tuple[str, str], set[str]] = {}
    for lineage_id, branch_id in roots:
        branch_ids = [MAIN] if reads_all else [MAIN, branch_id]
        head_ids[lineage_id, branch_id] = {head_id(id, lineage_id) for id in branch_ids}
    heads = await view.current_heads({id for ids in head_ids.values() for id in ids})
    # A root that has become a child leaves its earlier history with its last owners.
    heads = {id: head for id, head in heads.items() if head.root_id == head.lineage_id or head.shape}
    closed = {id for id, head in heads.items() if head.purged or belongs_to_others(view.principal, view.catalog, head)}
    unseen = {root for root, ids in head_ids.items() if closed & ids}
    # A root that came and went on a branch has no head after the merge, and so stays with that branch's owner.
    headless = {(id, branch_id) for (id, branch_id), ids in head_ids.items() if branch_id and not heads.keys() & ids}
    if headless and not reads_all and view.catalog.owned_types():
        own_branches = await view.on_each({branch_id for _, branch_id in headless})
        unseen |= {(id, branch_id) for id, branch_id in headless if branch_id not in own_branches}
    return unseen


async def visible_commits(view: View, commits: Iterable[Commit]) -> list[Commit]:
    """Return the given commits that the caller may see.

    Such a commit changed a root that the caller may see. It was also made on the main data or on a branch of the
    caller's, or has since been merged into either.
    """
    commits = list(commits)
    if not view.principal.may(READ_ALL) and view.catalog.owned_types():
        unseen = await hidden_roots(view, ((root.lineage_id, c.branch_id) for c in commits for root in c.roots))
        commits = [c for c in commits if any((root.lineage_id, c.branch_id) not in unseen for root in c.roots)]
    if view.principal.may("admin"):
        return commits
    private = await _private_to_others(view, commits)
    return [commit for commit in commits if commit.id not in private]


async def _private_to_others(view: View, commits: list[Commit]) -> set[str]:
    """Return the ids of the commits whose changes have reached only branches that other users own."""
    # Each commit is followed from merge to merge. Its carrier is the commit itself, and then the latest such merge.
    carriers = {commit.id: commit for commit in commits if commit.branch_id}
    private: set[str] = set()
    while carriers:
        branches = await view.store.get(Branch, view.tenant, {carrier.branch_id for carrier in carriers.values()})
        foreign = [id for id, branch in branches.items() if not view.principal.owns(branch.owner)]
        if not foreign:
            break
        where = [Where("kind", "eq", CommitKind.MERGE), Where("merges", "in", foreign)]
        merges = await view.store.find(Commit, Query(view.tenant, where, ordered=True))
        next_carriers = {}
        for id, carrier in carriers.items():
            if carrier.branch_id not in foreign:
                continue
            merge = first_merge_after(carrier, merges)
            if merge is None:
                private.add(id)
            elif merge.branch_id:
                next_carriers[id] = merge
        carriers = next_carriers
    return private


def first_merge_after(commit: Commit, merges: Iterable[Commit]) -> Commit | None:
    """Return the merge that carried a commit from its branch to the parent, or None. `merges` are oldest first."""
    for merge in merges:
        if merge.merges == commit.branch_id and merge.order > commit.order:
            return merge
    return None
