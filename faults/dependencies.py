"""The dependencies between the transactions of a history. This module knows nothing of Wakeline."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from faults.history import Read, Transaction, Version


class Anomaly(Exception):
    """Raised if a history is not one that transactions could have made one at a time."""


class Edge(NamedTuple):
    """`first` must come before `second`. The `kind` is write-write, write-read or read-write."""

    first: Transaction
    second: Transaction
    kind: str


class Span(NamedTuple):
    """A stretch of one root's history in which it matched a read: from one writer's commit up to another's."""

    root: str
    opened_by: Transaction
    closed_by: Transaction | None


@dataclass
class Place:
    """What a transaction's reads say of its place in a serial order."""

    after: list[Transaction] = field(default_factory=list)
    """The writers of the versions that it read."""
    before: list[Transaction] = field(default_factory=list)
    """The writers that replaced those versions."""
    outside: list[Span] = field(default_factory=list)
    """The spans of the roots that it did not find. It came before each was opened, or after it was closed."""


class Dependencies:
    """The versions that a history's writers made, in each root's order. Raise `Anomaly` if they form no chains."""

    def __init__(self, writers: list[Transaction]) -> None:
        self.writers = writers
        self._writer = {version.id: writer for writer in writers for version in writer.writes}
        self._versions = {version.id: version for writer in writers for version in writer.writes}
        self._chains: dict[str, list[Version]] = defaultdict(list)
        self._next: dict[tuple[str, str | None], Version] = {}
        self._spans: dict[frozenset, list[Span]] = {}
        for version in self._versions.values():
            rival = self._next.setdefault((version.root, version.previous), version)
            if rival is not version:
                names = f"{self._writer[rival.id].name} and {self._writer[version.id].name}"
                raise Anomaly(f"{names} replaced the same version of a root")
        for root in dict.fromkeys(version.root for version in self._versions.values()):
            version = self._next.get((root, None))
            while version:
                self._chains[root].append(version)
                version = self._next.get((root, version.id))
        chained = {version.id for chain in self._chains.values() for version in chain}
        for id in self._versions.keys() - chained:
            raise Anomaly(f"{self._writer[id].name} built on a version that no commit made")

    def fixed_edges(self) -> Iterator[Edge]:
        """Yield the edges between writers that every serial order has to respect."""
        for writer in self.writers:
            place = self.place_of(writer)
            replaced = [self._writer[version.previous] for version in writer.writes if version.previous]
            later = [*place.before, *(span.opened_by for span in place.outside if span.closed_by is None)]
            yield from (Edge(other, writer, "write-write") for other in replaced)
            yield from (Edge(other, writer, "write-read") for other in place.after)
            yield from (Edge(writer, other, "read-write") for other in later)

    def place_of(self, transaction: Transaction) -> Place:
        """Return what a transaction's reads depend on. A transaction reads all that it needs before it writes."""
        place = Place()
        for read in transaction.reads:
            roots = set()
            for id in read.found:
                if id not in self._versions:
                    raise Anomaly(f"{transaction.name} read a version that no commit made")
                version = self._versions[id]
                if not read.matches(version):
                    raise Anomaly(f"{transaction.name} asked for {read.where}, and was given {version.values}")
                roots.add(version.root)
                place.after.append(self._writer[id])
                successor = self._next.get((version.root, id))
                if successor and self._writer[successor.id] is not transaction:
                    place.before.append(self._writer[successor.id])
            missed = (span for span in self._spans_of(read) if span.root not in roots)
            place.outside += [span for span in missed if span.opened_by is not transaction]
        return place

    def _spans_of(self, read: Read) -> list[Span]:
        key = frozenset(read.where.items())
        if key not in self._spans:
            self._spans[key] = [span for root in self._chains for span in self._spans_in(root, read)]
        return self._spans[key]

    def _spans_in(self, root: str, read: Read) -> Iterator[Span]:
        opened_by = None
        for version in self._chains[root]:
            if read.matches(version):
                opened_by = opened_by or self._writer[version.id]
            elif opened_by:
                yield Span(root, opened_by, self._writer[version.id])
                opened_by = None
        if opened_by:
            yield Span(root, opened_by, None)
