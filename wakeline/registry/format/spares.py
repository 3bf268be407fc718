"""Spare copies are the entity objects of finished tool calls, which the next call on the same root can reuse."""

from collections import OrderedDict

from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node

MOST_BYTES = 64 * 2**20


class SpareCopies:
    """A cache of the most recently released copies, up to a total of stored bytes.

    A copy is all the objects of one tree, by lineage id. The cache holds at most one copy of each root.
    """

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._most_bytes = most_bytes
        self._bytes = 0
        # Not a `cachetools.LRUCache`, which is slower and refuses a copy that is larger than the limit.
        self._kept: OrderedDict[tuple[str, str], tuple[dict[str, Entity], int]] = OrderedDict()

    def take(self, tenant: str, lineage_id: str) -> dict[str, Entity]:
        """Remove and return the spare copy of a root, whichever version it shows. Return `{}` if there is none."""
        objects, size = self._kept.pop((tenant, lineage_id), ({}, 0))
        self._bytes -= size
        return objects

    def put(self, tenant: str, root: Node, objects: dict[str, Entity]) -> None:
        """Keep a root's objects as its spare copy, and evict the oldest copies while the cache is over its limit.

        The newest copy always stays, however large it is.
        """
        assert root.stamp is not None
        self.take(tenant, root.lineage_id)
        self._kept[tenant, root.lineage_id] = objects, root.stamp.size
        self._bytes += root.stamp.size
        while self._bytes > self._most_bytes and len(self._kept) > 1:
            _, (_, size) = self._kept.popitem(last=False)
            self._bytes -= size
