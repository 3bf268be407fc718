"""The cache keeps loaded versions in memory. A version never changes, so it is never out of date."""

from collections import OrderedDict
from collections.abc import Collection, Iterable
from itertools import repeat
from operator import attrgetter
from weakref import ref

from wakeline.entities.values.node import Node
from wakeline.records.versions import MAIN, Head

DEFAULT_BYTES = 64 * 2**20
_FEWEST_SWEPT = 1024


class VersionCache:
    """A cache that holds the most recently used trees, up to a total of stored bytes.

    It also has a weak reference to every node that was added, so it finds any node that is still in memory.
    """

    def __init__(self, most_bytes: int = DEFAULT_BYTES) -> None:
        self._most_bytes = most_bytes
        self._bytes = 0
        # Not a `cachetools.LRUCache`, which is slower and refuses a tree that is larger than the limit.
        self._kept: OrderedDict[tuple[str, str], Node] = OrderedDict()
        self._heads: dict[tuple[str, str], Head] = {}
        # Not a WeakValueDictionary, which takes longer to add a node than the node takes to build.
        self._alive: dict[tuple[str, str], ref[Node]] = {}
        self._sweep_at = _FEWEST_SWEPT

    def find(self, tenant: str, ecs_ids: Iterable[str]) -> dict[str, Node]:
        """Return the nodes of the given versions that are in memory, by version id."""
        links = filter(None, map(self._alive.get, zip(repeat(tenant), ecs_ids)))
        return {node.ecs_id: node for link in links if (node := link())}

    def add(self, tenant: str, nodes: Collection[Node]) -> None:
        """Let `find` return these nodes for as long as they stay in memory. This does not keep them alive."""
        if len(self._alive) > self._sweep_at:
            for key in [key for key, link in self._alive.items() if link() is None]:
                del self._alive[key]
            self._sweep_at = max(_FEWEST_SWEPT, 2 * len(self._alive))
        self._alive.update(zip(zip(repeat(tenant), map(attrgetter("ecs_id"), nodes)), map(ref, nodes), strict=True))

    def keep(self, tenant: str, node: Node) -> None:
        """Hold a tree in memory, and evict the least recently used trees while the cache is over its limit.

        The newest tree always stays, however large it is.
        """
        key = tenant, node.ecs_id
        if key not in self._kept:
            self._kept[key] = node
            self._bytes += _size(node)
        self._kept.move_to_end(key)
        while self._bytes > self._most_bytes and len(self._kept) > 1:
            key, node = self._kept.popitem(last=False)
            self._bytes -= _size(node)
            self._heads.pop(key, None)

    def note(self, head: Head) -> None:
        """Remember a head for `last_head`, if the head is on the main data and the cache holds its tree."""
        if head.branch_id == MAIN and head.ecs_id and (head.tenant, head.ecs_id) in self._kept:
            self._heads[head.tenant, head.ecs_id] = head

    def replaced(self, tenant: str, ecs_id: str) -> None:
        """Forget the remembered head that points at this version, because the head has moved on or may have."""
        self._heads.pop((tenant, ecs_id), None)

    def last_head(self, tenant: str, ecs_id: str) -> Head | None:
        """Return the head that pointed at this root version when it was last seen, or None.

        The head may have moved since, so the caller's write must check its revision.
        """
        return self._heads.get((tenant, ecs_id))


def _size(node: Node) -> int:
    return node.stamp.size if node.stamp else 0
