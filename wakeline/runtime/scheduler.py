"""Running turns: those that are started here, and those whose lease has lapsed anywhere."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from wakeline.agents.approvals import expire_approvals
from wakeline.agents.deleting import erase_thread
from wakeline.agents.entries import thread_id_of
from wakeline.agents.journal import Journal
from wakeline.agents.turn_log import Deposed, TurnLog
from wakeline.errors import NotFound, Unavailable
from wakeline.records.approvals import PendingApproval
from wakeline.records.record import now
from wakeline.records.threads import Lease, Thread
from wakeline.registry.view import View
from wakeline.runtime.hub import Hub
from wakeline.storage.store import Address, Batch, Query, Stale, Update, Where

logger = logging.getLogger("wakeline")
_SWEEP_SIZE = 100

RunTurn = Callable[[TurnLog, Callable[[], bool]], Awaitable[None]]


class Scheduler:
    """Runs each thread's turns one at a time, renewing the thread's lease meanwhile.

    A lease only says when another server may try. What keeps two from both writing is the log.
    """

    def __init__(self, view: View, hub: Hub, agents: Collection[str], run: RunTurn, lease_seconds: float) -> None:
        self._view, self._store, self._hub, self._agents, self._run = view, view.store, hub, list(agents), run
        self._lease_seconds = lease_seconds
        self._tasks: dict[Journal, asyncio.Task[None]] = {}
        self._woken: set[Journal] = set()
        self.stopping = False

    def wake(self, journal: Journal, *, take_over: bool = False) -> None:
        """Run the thread's turns, unless another holder is at it."""
        if journal in self._tasks:
            self._woken.add(journal)
        elif not self.stopping:
            self._tasks[journal] = asyncio.create_task(
                self._work(journal, take_over), name=f"thread {journal.thread.id}", context=contextvars.Context()
            )

    async def _work(self, journal: Journal, take_over: bool) -> None:
        try:
            with self._hub.following(journal):
                while not self.stopping and (turn_log := await TurnLog.claim(journal, take_over=take_over)):
                    await self._run(turn_log, lambda: self.stopping)
                    take_over = False
        except (Deposed, NotFound, Unavailable) as error:
            if not journal.transcript.deleted:
                logger.warning("Thread %s is left to the next holder of its lease: %r", journal.thread.id, error)
        except Exception:
            logger.exception("Thread %s is left to the next holder of its lease", journal.thread.id)
        finally:
            del self._tasks[journal]
            if journal in self._woken:  # Perhaps after it had looked for the last time.
                self._woken.remove(journal)
                self.wake(journal)

    async def keep_leases(self) -> None:
        """Renew the leases of running threads and see to lapsed leases and approvals, while the server runs."""
        while True:
            with suppress(Unavailable):
                await asyncio.gather(*(self._lease(Address(Lease, j.thread.tenant, j.thread.id)) for j in self._tasks))
                await self._sweep()
                await self._expire()
            await asyncio.sleep(min(self._lease_seconds / 4, 2))

    async def _lease(self, address: Address, **expected: object) -> bool:
        expires_at = now() + timedelta(seconds=self._lease_seconds)
        try:
            await self._store.write(Batch(updates=[Update(address, expected, {"expires_at": expires_at})]))
        except Stale:
            return False
        return True

    async def _sweep(self) -> None:
        for lease in await self._store.find(Lease, self._due()):
            if not self.stopping and await self._lease(Address.of(lease), expires_at=lease.expires_at):
                if journal := (await self._hub.journals(lease.tenant, [lease.id])).get(lease.id):
                    self.wake(journal, take_over=True)
                    continue
                view = replace(self._view, principal=replace(self._view.principal, tenant=lease.tenant))
                for deleted in (await self._store.get(Thread, lease.tenant, [lease.id])).values():
                    await erase_thread(view, deleted)

    async def _expire(self) -> None:
        for due in await self._store.find(PendingApproval, self._due()):
            for journal in (await self._hub.journals(due.tenant, [thread_id_of(due.id)])).values():
                await expire_approvals(journal)
                self.wake(journal)

    def _due(self) -> Query:
        return Query(None, [Where("expires_at", "lte", now()), Where("agent", "in", self._agents)], limit=_SWEEP_SIZE)

    async def stop(self, grace_seconds: float) -> None:
        """Let running steps finish and hand their turns over. A step that takes longer is left to a take-over."""
        self.stopping = True
        if tasks := list(self._tasks.values()):
            await asyncio.wait(tasks, timeout=grace_seconds)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)
