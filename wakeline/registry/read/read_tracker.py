"""Keeps the reads of one tool call or `edit()` block consistent with each other, and records them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple, Protocol

from wakeline.entities.merge.conflicts import Conflict
from wakeline.records.commits import Commit
from wakeline.records.versions import Head
from wakeline.registry.read.read_set import ReadsChanged, ReadSet
from wakeline.registry.read.view import View
from wakeline.storage.store import MomentExpired

_FEW_READS = 32
"""A read set of this size is checked before every further read. A search counts as a quarter of it."""
_CHECK_SECONDS = 0.25
"""A larger read set is checked at most this often, and for at most a tenth of the time."""


class Lookup(NamedTuple):
    """The stored names of the types that a read looks among, and its key or filter as text."""

    types: Collection[str]
    text: str


class Gate(Protocol):
    """Something that can make a tool call wait for its turn at the roots that it reads."""

    async def wait_for(self, heads: list[Head], read_at: float) -> bool:
        """Wait for these roots, which were read at a `time.monotonic()`. Return whether to read them again."""

    async def wait_for_missing(self, lookup: Lookup, read_at: float) -> bool:
        """Wait for other calls that found nothing there, and may add it. Return whether to look again."""


class ReadTracker:
    """The reads of one unit of work, which together always show the data at one moment.

    That moment moves forward for as long as nothing that was read has changed. After a change it stays, so the unit of
    work still sees each commit whole or not at all, but can no longer commit an edit.
    """

    def __init__(self, view: View) -> None:
        self.reads = ReadSet()
        self.heads: dict[str, Head] = {}
        """The head of each root that was read, by lineage id."""
        self.gate: Gate | None = None
        self.reads_latest = False
        """Whether each read is of the present, even after a change. No commit can then rest on these reads."""
        self.started_at = time.monotonic()
        self._view = view
        self._at_moment = view.at_one_moment()
        self._moment_at = self.started_at
        self._next_check = self.started_at + _CHECK_SECONDS
        self._outdated = False
        self._reading = asyncio.Lock()

    async def read(self, fetch: Callable[[View], Awaitable[list[Head]]], lookup: Lookup | None = None) -> list[Head]:
        """Return the heads that `fetch` finds in a view, and record their roots as read. `fetch` may be repeated."""
        async with self._reading:
            while True:
                await self._move_forward()
                try:
                    heads = await fetch(self._at_moment)
                except MomentExpired:
                    if self._outdated:
                        message = "What was read minutes ago has changed, and the data of that time is gone"
                        raise ReadsChanged([Conflict("", "Entity", "", "", message, None, None, None)]) from None
                else:
                    if self._outdated or not await self._wait_at_gate(heads, lookup):
                        break
                self._next_check = 0
            for head in heads:
                self.reads.roots.setdefault(head.lineage_id, head.ecs_id)
                self.heads.setdefault(head.lineage_id, head)
            return heads

    async def _wait_at_gate(self, heads: list[Head], lookup: Lookup | None) -> bool:
        """Wait for the call's turn at the result of a read. Return whether to read again."""
        if self.gate is None:
            return False
        if lookup and not heads:
            return await self.gate.wait_for_missing(lookup, self._moment_at)
        return await self.gate.wait_for(heads, self._moment_at)

    async def _move_forward(self) -> None:
        """Go on from the present moment if the reads so far are still true."""
        reads = self.reads
        if self.reads_latest:
            reads = ReadSet()
            self._outdated = False
        size = len(reads.roots) + len(reads.missing_keys) + _FEW_READS // 4 * len(reads.searches)
        began = time.monotonic()
        if self._outdated or (size > _FEW_READS and began < self._next_check):
            return
        present = self._view.at_one_moment()
        try:
            if reads:
                await reads.check(present)
        except ReadsChanged:
            self._outdated = True
            return
        self._at_moment = present
        self._moment_at = began
        ended = time.monotonic()
        self._next_check = ended + max(_CHECK_SECONDS, 10 * (ended - began))

    def accept(self, commit: Commit) -> None:
        """Take in a commit that the reader made itself, and have the next read see it."""
        self.reads.accept(commit)
        self._next_check = 0
