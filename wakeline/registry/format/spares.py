"""Private copies that tool calls are done with, for the next call on the same root to take over."""

from collections import OrderedDict

from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node

MOST_BYTES = 64 * 2**20


class SpareCopies:
    """Keeps those last used, up to a total of stored bytes. A copy is its objects by lineage, and a root has one."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._most_bytes, self._bytes = most_bytes, 0
        self._kept: OrderedDict[tuple[str, str], tuple[dict[str, Entity], int]] = OrderedDict()

    def take(self, tenant: str, lineage_id: str) -> dict[str, Entity]:
        """The copy of a root in whichever version, which nobody else can then take. Empty if there is none."""
        objects, size = self._kept.pop((tenant, lineage_id), ({}, 0))
        self._bytes -= size
        return objects

    def put(self, tenant: str, root: Node, objects: dict[str, Entity]) -> None:
        """Keep a copy, and let go of the least recently used ones."""
        assert root.stamp is not None
        self.take(tenant, root.lineage_id)
        self._kept[tenant, root.lineage_id] = objects, root.stamp.size
        self._bytes += root.stamp.size
        while self._bytes > self._most_bytes and len(self._kept) > 1:
            self._bytes -= self._kept.popitem(last=False)[1][1]
