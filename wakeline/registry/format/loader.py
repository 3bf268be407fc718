"""The loader reads stored versions as trees of nodes, and upgrades any that an older form of their class wrote."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import filterfalse, repeat
from operator import attrgetter, itemgetter
from typing import Any

from wakeline.entities.classes.catalog import Catalog, shape_of
from wakeline.entities.codec.gc_pause import collector_paused
from wakeline.entities.upgrades.upgrade import upgraded
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Level, Node, Packed, Stamp
from wakeline.errors import NotFound
from wakeline.records.versions import Bundle, Chunk, Version
from wakeline.registry.format import bundles
from wakeline.registry.format.cache import VersionCache
from wakeline.registry.format.chunks import child_ids, chunk_ids, from_bytes, joined, unpack
from wakeline.registry.format.spares import SpareCopies
from wakeline.storage.store import Store

VERSION_OVERHEAD = 400
"""The approximate bytes that a stored version takes in addition to its data."""
_SAMPLE = 16
_MOST_SAMPLES = 4
_MOST_UNWANTED = 32
"""Bundles are read only if they hold at most this many rows for each version that is wanted."""


@dataclass(slots=True)
class _Parent:
    """A version that has been read, but cannot become a node until its chunks and children are read too."""

    written: Version | Bundle
    lineage_id: str
    previous_id: str | None
    marks: Any
    """The blame marks, or their stored bytes as long as the chunks may hold more of them."""
    depth: int
    data: bytes
    children: list[str] = field(default_factory=list)
    packed: Packed | None = None


class Loader:
    """A reader of stored trees, which owns the cache of versions and the spare copies.

    It reads a level of all trees at a time, so the number of reads depends on their depth, not their number or size.
    """

    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._store, self._catalog = store, catalog
        self.cache = VersionCache()
        self.spares = SpareCopies()

    async def load(self, tenant: str, ecs_ids: Iterable[str]) -> dict[str, Node]:
        """Return the tree under each of these versions, by version id. Versions that do not exist are left out."""
        wanted = list(ecs_ids)
        trees = self.cache.find(tenant, wanted)
        if not all(map(trees.__contains__, wanted)):
            trees = await _Load(self._store, self._catalog, self.cache, tenant).trees(wanted)
        for tree in trees.values():
            self.cache.keep(tenant, tree)
        return trees


class _Load:
    """The state of one `Loader.load` that has to read from the store."""

    def __init__(self, store: Store, catalog: Catalog, cache: VersionCache, tenant: str) -> None:
        self.store, self.catalog, self.cache, self.tenant = store, catalog, cache, tenant
        self.nodes: dict[str, Node] = {}
        self.parents: dict[str, _Parent] = {}
        self.rows: dict[str, tuple[Bundle, bundles.Row]] = {}
        """The rows of the bundles read so far, by version id. A row is removed when it is used."""
        self.bundle_names: set[str] = set()
        self.fitting: dict[tuple[str, str], bool] = {}

    async def trees(self, wanted: list[str]) -> dict[str, Node]:
        """Read the wanted versions and their descendants from the top down, then build the trees from the bottom up."""
        level = wanted
        sampling = False
        while level:
            self.nodes |= self.cache.find(self.tenant, level)
            missing = [id for id in dict.fromkeys(level) if id not in self.nodes and id not in self.parents]
            versions = await self.read(missing, sampling)
            with collector_paused():
                for version in versions:
                    self.take(version)
                self.cache.add(self.tenant, [self.nodes[id] for id in missing if id in self.nodes])
            parents = {id: self.parents[id] for id in filter(self.parents.__contains__, missing)}
            await self.read_chunks(parents)
            level = [child for parent in parents.values() for child in parent.children]
            sampling = len(level) >= bundles.FEWEST * len(wanted)  # Many small trees have no bundles.
        with collector_paused():
            return {id: self.tree(id) for id in wanted if id in self.nodes or id in self.parents}

    async def read(self, ids: list[str], sampling: bool) -> list[Version]:
        """Load versions from bundles where that pays, and return the records of the remaining versions.

        With `sampling`, a few of the versions are read first, to learn the names of the bundles that hold the rest.
        """
        if self.rows:
            ids = self.take_bundled([], ids)
        for _ in range(_MOST_SAMPLES if sampling else 0):
            if len(ids) < bundles.FEWEST:
                break
            step = math.ceil(len(ids) / _SAMPLE)
            sample = (await self.store.get(Version, self.tenant, ids[::step])).values()
            names = {each.bundle for each in sample if 0 < each.bundled <= _MOST_UNWANTED * len(ids)}
            names -= self.bundle_names
            if not names:
                break
            self.bundle_names |= names
            ids = self.take_bundled(await bundles.read_bundles(self.store, self.tenant, names), ids)
        if not ids:
            return []
        return list((await self.store.get(Version, self.tenant, ids)).values())

    @collector_paused()
    def take_bundled(self, found: list[Bundle], ids: list[str]) -> list[str]:
        """Load versions from the bundles just `found` or read earlier. Return the `ids` that no such bundle holds."""
        for bundle in found:
            rows = bundles.rows_of(bundle)
            self.rows.update(zip(map(itemgetter(0), rows), zip(repeat(bundle), rows), strict=True))
        others = list(filterfalse(self.rows.__contains__, ids))
        last_bundle = None
        fits = False
        stamps: dict[int, Stamp] = {}
        for bundle, row in filter(None, map(self.rows.pop, ids, repeat(None))):
            id, lineage_id, previous_id, marks, depth, size, data = row
            if type(data) is str:
                text = data.encode(errors="surrogatepass")
                self.parents[id] = _Parent(bundle, lineage_id, previous_id, marks, depth, text)
                continue
            if bundle is not last_bundle:
                last_bundle = bundle
                fits = self.fits(bundle)
                stamps = {}
            if previous_id or marks:
                stamp = _stamp(bundle, previous_id, marks, size)
            else:  # First versions differ only in size, so they can share stamps.
                stamp = stamps.get(size) or stamps.setdefault(size, _stamp(bundle, None, None, size))
            node = Node(bundle.type, lineage_id, data, (), id, stamp)
            if not fits:
                node = upgraded(node, bundle.type_version, bundle.shape, self.catalog)
            self.nodes[id] = node
        return others

    def take(self, version: Version) -> None:
        """Turn a version into a node, or set it aside as a `_Parent` if it may have chunks or children."""
        data = version.data
        if version.depth or b"[true," in data:
            self.parents[version.id] = _Parent(
                version, version.lineage_id, version.previous_id, version.marks or None, version.depth, data
            )
        else:
            marks = from_bytes(version.marks) if version.marks else None
            stamp = _stamp(version, version.previous_id, marks, len(data))
            node = Node(version.type, version.lineage_id, from_bytes(data), (), version.id, stamp)
            if not self.fits(version):
                node = upgraded(node, version.type_version, version.shape, self.catalog)
            self.nodes[version.id] = node

    async def read_chunks(self, parents: dict[str, _Parent]) -> None:
        """Replace each parent's list of chunk ids with the joined chunks, and fill in the ids of its children."""
        tops = {ecs_id: (parent.data, parent.depth) for ecs_id, parent in parents.items() if parent.depth}
        levels = await read_levels(self.store, self.tenant, tops)
        for ecs_id, parent in parents.items():
            more_marks = b""
            if parent.depth:
                if ecs_id not in levels:
                    raise NotFound(f"A part of version {ecs_id} is missing")
                outdated = not self.fits(parent.written)
                parent.data, parent.packed = joined(parent.data, tuple(levels[ecs_id]), upgraded=outdated)
                more_marks = parent.packed.more_marks
            if type(parent.marks) is bytes:
                parent.marks = from_bytes(parent.marks + more_marks)
            parent.children = child_ids(parent.data)

    def tree(self, ecs_id: str) -> Node:
        """Build the node of a version whose descendants have all been read. Raise `NotFound` if any is missing."""
        if ecs_id in self.nodes:
            return self.nodes[ecs_id]
        if ecs_id not in self.parents:
            raise NotFound(f"Version {ecs_id} is missing from the tree that holds it")
        nodes = self.nodes
        parent = self.parents[ecs_id]
        written = parent.written
        children = tuple([nodes.get(id) or self.tree(id) for id in parent.children])
        size = len(parent.data) + sum(map(attrgetter("stamp.size"), children))
        stamp = _stamp(written, parent.previous_id, parent.marks, size, parent.packed)
        node = Node(written.type, parent.lineage_id, unpack(parent.data, children), children, ecs_id, stamp)
        if not self.fits(written):
            node = upgraded(node, written.type_version, written.shape, self.catalog)
        elif problems := list(filter(None, map(attrgetter("problem"), children))):
            node = replace(node, problem=problems[0])
        nodes[ecs_id] = node
        self.cache.add(self.tenant, [node])
        return node

    def fits(self, written: Version | Bundle) -> bool:
        """Return whether the class that wrote a version or bundle is unchanged, so that its data needs no upgrade."""
        key = written.type, written.shape
        if key not in self.fitting:
            cls = self.catalog.named(written.type)
            self.fitting[key] = bool(cls) and Entity in cls.__mro__ and shape_of(cls) == written.shape
        return self.fitting[key]


async def read_levels(store: Store, tenant: str, tops: Mapping[str, tuple[bytes, int]]) -> dict[str, list[Level]]:
    """Read the chunks of versions, given each one's `data` and `depth` by id. Leave out a version that lacks any."""
    levels: dict[str, list[Level]] = {ecs_id: [] for ecs_id in tops}
    lists = {ecs_id: chunk_ids(data) for ecs_id, (data, _) in tops.items()}
    while lists:
        chunks = await store.get(Chunk, tenant, {id for ids in lists.values() for id in ids})
        lists_below = {}
        for ecs_id, ids in lists.items():
            if not chunks.keys() >= set(ids):
                del levels[ecs_id]
                continue
            pieces = [chunks[id].data for id in ids]
            levels[ecs_id].insert(0, Level(ids, pieces))
            if len(levels[ecs_id]) < tops[ecs_id][1]:
                lists_below[ecs_id] = chunk_ids(b"".join(pieces))
        lists = lists_below
    return levels


def _stamp(
    written: Version | Bundle, previous_id: str | None, marks: Any, size: int, packed: Packed | None = None
) -> Stamp:
    """Build the stamp of a loaded node. Without blame marks, the version's own commit set all its values."""
    origin = written.root_id, written.branch_id, written.commit_id
    return Stamp(previous_id, *origin, marks or written.commit_id, VERSION_OVERHEAD + size, packed)
