"""Stored versions as nodes of today's classes."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from wakeline.entities.catalog import Catalog, shape_of
from wakeline.entities.entity import Entity
from wakeline.entities.node import Node, Stamp
from wakeline.entities.upgrade import upgraded
from wakeline.errors import NotFound
from wakeline.records.versions import Chunk, Version
from wakeline.registry.cache import VersionCache
from wakeline.registry.packing import child_ids, chunk_ids, from_bytes, unpack
from wakeline.storage.store import Store

VERSION_OVERHEAD = 400
"""About what a version takes beside its data."""


@dataclass(slots=True)
class _Read:
    version: Version
    data: bytes
    chunks: dict[bytes, str] = field(default_factory=dict)
    children: list[str] = field(default_factory=list)


class Loader:
    """Loads trees a level at a time, so the number of reads follows their depth and not their number or size."""

    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._store, self._catalog = store, catalog
        self.cache = VersionCache()

    async def load(self, tenant: str, ecs_ids: Iterable[str]) -> dict[str, Node]:
        """The trees of those of these versions that exist."""
        wanted = level = list(ecs_ids)
        nodes: dict[str, Node] = {}
        reads: dict[str, _Read] = {}
        while level:
            missing = set()
            for ecs_id in level:
                if node := self.cache.get(tenant, ecs_id):
                    nodes[ecs_id] = node
                elif ecs_id not in reads:
                    missing.add(ecs_id)
            found = await self._read(tenant, missing) if missing else []
            reads |= {read.version.id: read for read in found}
            level = [child for read in found for child in read.children]

        def build(ecs_id: str) -> Node:
            if ecs_id not in nodes:
                if ecs_id not in reads:
                    raise NotFound(f"Version {ecs_id} is missing from the tree that holds it")
                read = reads[ecs_id]
                nodes[ecs_id] = self._node(read, tuple(map(build, read.children)))
                self.cache.add(tenant, nodes[ecs_id])
            return nodes[ecs_id]

        trees = {ecs_id: build(ecs_id) for ecs_id in wanted if ecs_id in nodes or ecs_id in reads}
        for tree in trees.values():
            self.cache.keep(tenant, tree)
        return trees

    async def _read(self, tenant: str, ecs_ids: set[str]) -> list[_Read]:
        reads = [_Read(version, version.data) for version in (await self._store.get(Version, tenant, ecs_ids)).values()]
        for depth in range(max((read.version.depth for read in reads), default=0)):
            lists = [(read, chunk_ids(read.data)) for read in reads if read.version.depth > depth]
            chunks = await self._store.get(Chunk, tenant, {id for _, ids in lists for id in ids})
            for read, ids in lists:
                if not chunks.keys() >= set(ids):
                    raise NotFound(f"A part of version {read.version.id} is missing")
                read.chunks |= {chunks[id].data: id for id in ids}
                read.data = b"".join(chunks[id].data for id in ids)
        for read in reads:
            read.children = child_ids(read.data)
        return reads

    def _node(self, read: _Read, children: tuple[Node, ...]) -> Node:
        version = read.version
        size = VERSION_OVERHEAD + len(read.data) + sum(child.stamp.size for child in children if child.stamp)
        marks = from_bytes(version.marks) if version.marks else version.commit_id
        stamp = Stamp(
            version.previous_id, version.root_id, version.branch_id, version.commit_id, marks, size, read.chunks
        )
        node = Node(version.type, version.lineage_id, unpack(read.data, children), children, version.id, stamp)
        if problem := next((child.problem for child in children if child.problem), None):
            return replace(node, problem=problem)
        cls = self._catalog.named(version.type)
        if cls and Entity in cls.__mro__ and shape_of(cls) == version.shape:
            return node
        return upgraded(node, version.type_version, self._catalog)
