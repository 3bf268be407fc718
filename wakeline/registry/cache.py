"""Versions in memory. They never change, so they are never out of date."""

from collections import OrderedDict
from weakref import WeakValueDictionary

from wakeline.entities.node import Node

DEFAULT_BYTES = 64 * 2**20


class VersionCache:
    """Keeps the trees last used, up to a total of stored bytes, and finds any node that is still in use."""

    def __init__(self, most_bytes: int = DEFAULT_BYTES) -> None:
        self._most_bytes = most_bytes
        self._bytes = 0
        self._kept: OrderedDict[tuple[str, str], Node] = OrderedDict()
        self._alive: WeakValueDictionary[tuple[str, str], Node] = WeakValueDictionary()

    def get(self, tenant: str, ecs_id: str) -> Node | None:
        """A version, if it is in memory."""
        return self._alive.get((tenant, ecs_id))

    def add(self, tenant: str, node: Node) -> None:
        """Make a version findable for as long as something holds it."""
        self._alive[tenant, node.ecs_id] = node

    def keep(self, tenant: str, node: Node) -> None:
        """Hold on to a tree, and let go of the least recently used ones."""
        key = tenant, node.ecs_id
        if key not in self._kept:
            self._kept[key] = node
            self._bytes += _size(node)
        self._kept.move_to_end(key)
        while self._bytes > self._most_bytes and len(self._kept) > 1:
            self._bytes -= _size(self._kept.popitem(last=False)[1])


def _size(node: Node) -> int:
    return node.stamp.size if node.stamp else 0
