"""Stored versions as nodes of today's classes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import filterfalse, repeat
from operator import attrgetter, itemgetter
from typing import Any

from wakeline.entities.classes.catalog import Catalog, shape_of
from wakeline.entities.codec.collector import collector_paused
from wakeline.entities.upgrades.upgrade import upgraded
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node, Packed, Stamp
from wakeline.errors import NotFound
from wakeline.records.versions import Bundle, Chunk, Version
from wakeline.registry.format import bundles
from wakeline.registry.format.cache import VersionCache
from wakeline.registry.format.chunks import child_ids, chunk_ids, from_bytes, unpack
from wakeline.registry.format.spares import SpareCopies
from wakeline.storage.store import Store

VERSION_OVERHEAD = 400
"""About what a version takes beside its data."""
_SAMPLE = 16
_MOST_SAMPLES = 4
_MOST_UNWANTED = 32
"""A bundle is worth reading while it has no more than so many rows for each version that is wanted."""


@dataclass(slots=True)
class _Parent:
    """A version that waits for its chunks or its children."""

    written: Version | Bundle
    lineage_id: str
    previous_id: str | None
    marks: Any
    depth: int
    data: bytes
    chunks: dict[bytes, str]
    children: list[str]
    top: bytes = b""
    """The list of chunks that the version itself holds."""


class Loader:
    """Loads trees a level at a time, so the number of reads follows their depth and not their number or size."""

    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._store, self._catalog = store, catalog
        self.cache = VersionCache()
        self.spares = SpareCopies()

    async def load(self, tenant: str, ecs_ids: Iterable[str]) -> dict[str, Node]:
        """The trees of those of these versions that exist."""
        wanted = list(ecs_ids)
        trees = self.cache.find(tenant, wanted)
        if not all(map(trees.__contains__, wanted)):
            trees = await _Load(self._store, self._catalog, self.cache, tenant).trees(wanted)
        for tree in trees.values():
            self.cache.keep(tenant, tree)
        return trees


class _Load:
    def __init__(self, store: Store, catalog: Catalog, cache: VersionCache, tenant: str) -> None:
        self.store, self.catalog, self.cache, self.tenant = store, catalog, cache, tenant
        self.nodes: dict[str, Node] = {}
        self.parents: dict[str, _Parent] = {}
        self.rows: dict[str, tuple[Bundle, bundles.Row]] = {}
        """Those of the bundles that were read, until they are wanted."""
        self.bundle_names: set[str] = set()
        self.fitting: dict[tuple[str, str], bool] = {}

    async def trees(self, wanted: list[str]) -> dict[str, Node]:
        level, sampling = wanted, False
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
        """Take versions from the bundles that a few of them name, where that pays, and give the others."""
        ids = self.take_bundled([], ids) if self.rows else ids
        for _ in range(_MOST_SAMPLES if sampling else 0):
            if len(ids) < bundles.FEWEST:
                break
            sample = (await self.store.get(Version, self.tenant, ids[:: -(-len(ids) // _SAMPLE)])).values()
            names = {each.bundle for each in sample if 0 < each.bundled <= _MOST_UNWANTED * len(ids)}
            if not (names := names - self.bundle_names):
                break
            self.bundle_names |= names
            ids = self.take_bundled(await bundles.read_bundles(self.store, self.tenant, names), ids)
        return list((await self.store.get(Version, self.tenant, ids)).values()) if ids else []

    @collector_paused()
    def take_bundled(self, found: list[Bundle], ids: list[str]) -> list[str]:
        """Take versions from these bundles and from earlier ones. Gives the ids that none has."""
        for bundle in found:
            rows = bundles.rows_of(bundle)
            self.rows.update(zip(map(itemgetter(0), rows), zip(repeat(bundle), rows), strict=True))
        others = list(filterfalse(self.rows.__contains__, ids))
        last, fits, stamps = None, False, dict[int, Stamp]()
        for bundle, row in filter(None, map(self.rows.pop, ids, repeat(None))):
            id, lineage_id, previous_id, marks, depth, size, data = row
            if type(data) is str:
                text = data.encode(errors="surrogatepass")
                self.parents[id] = _Parent(bundle, lineage_id, previous_id, marks, depth, text, {}, [])
                continue
            if bundle is not last:
                last, fits, stamps = bundle, self.fits(bundle), {}
            if previous_id or marks:
                stamp = _stamp(bundle, previous_id, marks, size)
            else:  # First versions differ only in size, so they can share stamps.
                stamp = stamps.get(size) or stamps.setdefault(size, _stamp(bundle, None, None, size))
            node = Node(bundle.type, lineage_id, data, (), id, stamp)
            self.nodes[id] = node if fits else upgraded(node, bundle.type_version, self.catalog)
        return others

    def take(self, version: Version) -> None:
        marks, data = from_bytes(version.marks) if version.marks else None, version.data
        if version.depth or b"[true," in data:
            self.parents[version.id] = _Parent(
                version, version.lineage_id, version.previous_id, marks, version.depth, data, {}, []
            )
        else:
            stamp = _stamp(version, version.previous_id, marks, len(data))
            node = Node(version.type, version.lineage_id, from_bytes(data), (), version.id, stamp)
            self.nodes[version.id] = node if self.fits(version) else upgraded(node, version.type_version, self.catalog)

    async def read_chunks(self, parents: dict[str, _Parent]) -> None:
        for parent in parents.values():
            parent.top = parent.data
        for depth in range(max((parent.depth for parent in parents.values()), default=0)):
            lists = {ecs_id: chunk_ids(parent.data) for ecs_id, parent in parents.items() if parent.depth > depth}
            chunks = await self.store.get(Chunk, self.tenant, {id for ids in lists.values() for id in ids})
            for ecs_id, ids in lists.items():
                if not chunks.keys() >= set(ids):
                    raise NotFound(f"A part of version {ecs_id} is missing")
                parents[ecs_id].chunks |= {chunks[id].data: id for id in ids}
                parents[ecs_id].data = b"".join(chunks[id].data for id in ids)
        for parent in parents.values():
            parent.children = child_ids(parent.data)

    def tree(self, ecs_id: str) -> Node:
        if ecs_id in self.nodes:
            return self.nodes[ecs_id]
        if ecs_id not in self.parents:
            raise NotFound(f"Version {ecs_id} is missing from the tree that holds it")
        parent, nodes = self.parents[ecs_id], self.nodes
        written, children = parent.written, tuple([nodes.get(id) or self.tree(id) for id in parent.children])
        size = len(parent.data) + sum(map(attrgetter("stamp.size"), children))
        as_stored = parent.depth and self.fits(written)
        packed = Packed(parent.top, parent.depth, parent.chunks, len(parent.data)) if as_stored else None
        stamp = _stamp(written, parent.previous_id, parent.marks, size, packed)
        node = Node(written.type, parent.lineage_id, unpack(parent.data, children), children, ecs_id, stamp)
        if not self.fits(written):
            node = upgraded(node, written.type_version, self.catalog)
        elif problem := next(filter(None, map(attrgetter("problem"), children)), None):
            node = replace(node, problem=problem)
        nodes[ecs_id] = node
        self.cache.add(self.tenant, [node])
        return node

    def fits(self, written: Version | Bundle) -> bool:
        """Whether today's class is the one that wrote something."""
        key = written.type, written.shape
        if key not in self.fitting:
            cls = self.catalog.named(written.type)
            self.fitting[key] = bool(cls) and Entity in cls.__mro__ and shape_of(cls) == written.shape
        return self.fitting[key]


def _stamp(
    written: Version | Bundle, previous_id: str | None, marks: Any, size: int, packed: Packed | None = None
) -> Stamp:
    origin = written.root_id, written.branch_id, written.commit_id
    return Stamp(previous_id, *origin, marks or written.commit_id, VERSION_OVERHEAD + size, packed)
