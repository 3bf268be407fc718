"""Decides at which roots a tool call waits for its turn, in this process and among servers."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from wakeline.entities.merge.conflicts import Conflict, ConflictError
from wakeline.records.versions import Head
from wakeline.registry.read import call_queues
from wakeline.registry.read.call_queues import Caller
from wakeline.registry.read.read_tracker import Lookup
from wakeline.registry.read.view import View
from wakeline.storage.store import Address
from wakeline.tools.call.root_leases import RootLeases, is_contended
from wakeline.tools.define.tool import Tool

_MOST_ROOTS = 64
"""A call waits for no more roots than this. A call that reads more is left to the check at its commit.

No such check saves an external tool, so it waits for every root, but takes no more leases than this unasked.
"""
_OUT_OF_ORDER_SECONDS = 1.0
"""How long a call waits for a contended root out of order, which may be a deadlock with another server."""
_current: ContextVar["Ticket | None"] = ContextVar("wakeline_ticket", default=None)


class Ticket:
    """One tool call's turns at the roots that it may edit. It keeps them until the call's outcome is stored."""

    def __init__(self, tool: Tool[..., Any], view: View, parent: "Ticket | None") -> None:
        self.time_limit: asyncio.Timeout | None = None
        """The function's time limit while it runs, which does not count the waits."""
        self.missed_turn = False
        """Whether the call has had to go on at some root without its turn."""
        self._tool = tool
        self._view = view
        self._parent = parent
        self._queues = view.locks.calls
        self._caller: Caller = Caller(parent._caller if parent else None)
        self._leases = RootLeases(view.store)
        self._asked: set[str] = set()
        self._highest_id = ""
        self._ended = False

    @classmethod
    @asynccontextmanager
    async def of(cls, tool: Tool[..., Any], view: View) -> AsyncIterator["Ticket"]:
        """Give a call its ticket for a block. Calls that are made inside the block are nested in this call."""
        enclosing = _current.get()
        ticket = cls(tool, view, enclosing if enclosing and not enclosing._ended else None)
        siblings = ticket._caller.parent.children if ticket._caller.parent else set()
        siblings.add(ticket._caller)
        ticket._queues.callers.add(ticket._caller)
        _current.set(ticket)
        try:
            yield ticket
        finally:
            _current.set(enclosing)
            siblings.discard(ticket._caller)
            ticket._queues.callers.remove(ticket._caller)
            ticket._ended = True
            await ticket.release()

    @property
    def is_alone(self) -> bool:
        """Whether the only calls under way in this process are this call and those that it is nested in."""
        return len(self._queues.callers) <= len(self._caller.lineage())

    async def release(self) -> None:
        """End the call's turns at all roots."""
        self._asked.clear()
        self._highest_id = ""
        self.missed_turn = False
        try:
            await self._leases.release()
        finally:
            self._leave(self._caller.held)

    async def wait_for_arguments(self, heads: Iterable[Head], read_at: float) -> bool:
        """Wait for the roots that the arguments name. Return whether they may have changed since they were read."""
        return await self._wait(heads, read_at, named=True)

    async def wait_for(self, heads: list[Head], read_at: float) -> bool:
        """Wait for roots that the function has just read. Return whether they may have changed since."""
        with self._clock_stopped():
            changed = await self._wait(heads, read_at, named=False)
        self._require_turns()
        return changed

    async def wait_for_missing(self, lookup: Lookup, read_at: float) -> bool:
        """Wait behind the other calls that found nothing by the same look-up. Return whether to look again."""
        tool = self._tool
        name = f"{self._view.tenant}/{self._view.branch_id}/{sorted(lookup.types)}/{lookup.text}"
        may_add = any(self._wants(type_name, named=False) for type_name in lookup.types)
        if name in self._asked or not may_add:
            return False
        if not tool.external and (tool._record.types is None or len(self._asked) >= _MOST_ROOTS):
            return False
        self._asked.add(name)
        patience = self._patience(named=False, may_deadlock=bool(self._leases_in_force()))
        with self._clock_stopped():
            has_turn = await self._queues.enter(self._caller, name, patience=patience, displace=not tool.external)
            if has_turn and tool.external:
                has_turn = await self._lease_holder().take_lookup(self._view.tenant, name, patience)
        self.missed_turn |= not has_turn
        self._require_turns()
        return tool.external or self._queues.was_left_since(name, read_at)

    def _require_turns(self) -> None:
        """Keep from an external tool any data on which another call may be making the very same payment."""
        if self.missed_turn and self._tool._has_effect and not self._ended:
            message = f"Another call is using what {self._tool.name} reads"
            raise ConflictError([Conflict("", "Entity", "", "", message, None, None, None)])

    async def wait_for_search(self, type_name: str) -> None:
        """Wait behind the other calls that are running again because a search of this type gave another result."""
        name = f"{self._view.tenant}/{self._view.branch_id}/{type_name}"
        await self._queues.enter(self._caller, name, patience=call_queues.LONGEST_WAIT, displace=True)

    def _wants(self, type_name: str, *, named: bool) -> bool:
        """Return whether this call should have a root to itself, going by what the tool's earlier calls did."""
        tool = self._tool
        if tool.read_only or tool._merges or self._ended:
            return False
        types = tool._record.types
        if types is None or (tool.external and (named or not types)):
            return True
        # A root that all calls merely look up, such as the app's settings, must not line them all up.
        return bool(types) if named else type_name in types

    def _patience(self, *, named: bool, may_deadlock: bool) -> float:
        """Return for how many seconds this call waits for any one holder."""
        if self._tool.external and not named:  # It may have acted already, so giving up is the last resort.
            return call_queues.LONGEST_TURN if may_deadlock else call_queues.LONGEST_WAIT
        patience = call_queues.LONGEST_TURN
        if not self._tool.external:
            patience = min(self._tool.timeout or call_queues.LONGEST_WAIT, call_queues.LONGEST_WAIT)
        return min(patience, _OUT_OF_ORDER_SECONDS) if may_deadlock else patience

    async def _wait(self, heads: Iterable[Head], read_at: float, *, named: bool) -> bool:
        new = [head for head in heads if head.ecs_id and head.lineage_id not in self._asked]
        wanted = [head for head in new if self._wants(head.type, named=named)]
        if len(self._asked) + len(wanted) > _MOST_ROOTS and not self._tool.external:
            return False
        changed = False
        for head in sorted(wanted, key=lambda head: head.lineage_id):  # One order for all calls avoids deadlocks.
            self._asked.add(head.lineage_id)
            self._highest_id = max(self._highest_id, head.lineage_id)
            changed |= await self._wait_at(head, read_at, named=named)
            if self.missed_turn and self._tool.external:  # It will not go on, so it need not wait for the rest.
                break
        return changed

    async def _wait_at(self, head: Head, read_at: float, *, named: bool) -> bool:
        tool = self._tool
        name = f"{head.tenant}/{self._view.branch_id}/{head.lineage_id}"
        in_order = all(held.id < head.id for held in self._leases_in_force())
        # The call ahead in the queue may be waiting for another server, whose call waits for a root of this call's.
        may_deadlock = not in_order or head.lineage_id < self._highest_id
        patience = self._patience(
            named=named, may_deadlock=may_deadlock and is_contended(head) and self._needs_lease(head)
        )
        has_turn = await self._queues.enter(self._caller, name, patience=patience, displace=not tool.external)
        changed = self._queues.was_left_since(name, read_at)
        if not self._wants(head.type, named=named):  # The call ahead has shown that this tool leaves such a root alone.
            self._leave(key for key in self._caller.held if key[0] == name)
            return changed
        if changed and not self._view.branch:  # Servers may have collided during the wait.
            head = (await self._view.heads([head.lineage_id])).get(head.lineage_id, head)
        if has_turn and self._needs_lease(head):
            limit = min(patience, self._patience(named=named, may_deadlock=not in_order))
            if not tool.external:
                limit = min(limit, call_queues.LONGEST_TURN)
            latest = await self._lease_holder().take(head, limit)
            has_turn = latest is not None
            changed |= latest is None or latest.ecs_id != head.ecs_id
        self.missed_turn |= not has_turn
        return changed

    def _needs_lease(self, head: Head) -> bool:
        """An external tool cannot be run again after a collision, so it does not wait for one to happen first."""
        if self._view.branch or Address.of(head) in self._leases_in_force():
            return False
        return is_contended(head) or (self._tool.external and len(self._leases.held) < _MOST_ROOTS)

    def _lease_holder(self) -> RootLeases:
        """Return the leases to add to. The outermost call keeps an external call's, since it may record the effect."""
        ticket = self
        while self._tool.external and ticket._parent and not ticket._parent._ended:
            ticket = ticket._parent
        return ticket._leases

    def _leases_in_force(self) -> set[Address]:
        """Return the leases of this call and of the calls that it is nested in."""
        return self._leases.held | (self._parent._leases_in_force() if self._parent else set())

    def _leave(self, keys: Iterable[Any]) -> None:
        for key in list(keys):
            self._queues.leave(self._caller, key)

    @contextmanager
    def _clock_stopped(self) -> Iterator[None]:
        """Keep a block from counting towards the function's time limit."""
        limit = self.time_limit
        deadline = limit.when() if limit and not limit.expired() else None
        if limit is None or deadline is None:
            yield
            return
        loop = asyncio.get_running_loop()
        left = deadline - loop.time()
        limit.reschedule(None)
        try:
            yield
        finally:
            with suppress(RuntimeError):  # The function has returned, and left this wait behind in a task.
                limit.reschedule(loop.time() + left)
