"""Keeps the reads of one tool call or `edit()` block consistent with each other, and records them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from wakeline.entities.merge.conflicts import Conflict
from wakeline.errors import Invalid
from wakeline.records.commits import Commit
from wakeline.records.versions import Head
from wakeline.registry.read.read_set import ReadsChanged, ReadSet
from wakeline.registry.read.view import View
from wakeline.storage.store import MomentExpired

_FEW_READS = 32
"""A read set of this size is checked before every further read. A search counts as a quarter of it."""
_CHECK_SECONDS = 0.25
"""A larger read set is checked at most this often, and for at most a tenth of the time."""
_enclosing: ContextVar[tuple["ReadTracker", ...]] = ContextVar("wakeline_enclosing_calls", default=())


class Gate(Protocol):
    """Something that can make a tool call wait for its turn at the roots that it reads."""

    async def wait_for(self, heads: list[Head], read_at: float) -> bool:
        """Wait for these roots, which were read at a `time.monotonic()`. Return whether to read them again."""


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
        self.read_only: str | None = None
        """The name of the tool, if it is declared as one that never edits."""
        self.started_at = time.monotonic()
        self._view = view
        self._at_moment = view.at_one_moment()
        self._moment_at = self.started_at
        self._next_check = self.started_at + _CHECK_SECONDS
        self._outdated = False
        self._reading = asyncio.Lock()

    async def read(self, fetch: Callable[[View], Awaitable[list[Head]]]) -> list[Head]:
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
                    if self._outdated or not (self.gate and await self.gate.wait_for(heads, self._moment_at)):
                        break
                self._next_check = 0
            for head in heads:
                self.reads.roots.setdefault(head.lineage_id, head.ecs_id)
                self.heads.setdefault(head.lineage_id, head)
            return heads

    async def _move_forward(self) -> None:
        """Go on from the present moment if the reads so far are still true."""
        reads = self.reads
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

    @contextmanager
    def enclosing(self) -> Iterator[None]:
        """Count the commits that a block makes, in this task and in those that it starts, as the reader's own."""
        before = _enclosing.get()
        _enclosing.set((*before, self))
        try:
            yield
        finally:
            _enclosing.set(before)
            self.read_only = None  # A task that outlives the call is no longer part of it.


def require_may_commit() -> None:
    """Raise `Invalid` if this task is part of a call of a tool that is declared as one that never edits."""
    for tracker in _enclosing.get():
        if tracker.read_only:
            raise Invalid(f"{tracker.read_only} is declared read_only, so it cannot change entities. Drop that option")


def note_nested_commit(commit: Commit) -> None:
    """Tell the tool calls that this task is part of about a commit that the task has made."""
    for tracker in _enclosing.get():
        if (commit.tenant, commit.branch_id) == (tracker._view.tenant, tracker._view.branch_id):
            tracker.reads.accept(commit)
            tracker._next_check = 0  # The call's next read is to see the commit.
