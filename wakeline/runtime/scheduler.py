"""Running turns: those that are started here, and those whose lease has lapsed anywhere."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta

from wakeline.errors import NotFound, Unavailable
from wakeline.limits import LIMITS, Limits, require_within
from wakeline.records.approvals import PendingApproval
from wakeline.records.executions import StopReason
from wakeline.records.record import now
from wakeline.records.threads import Lease, Thread
from wakeline.registry.read.view import View
from wakeline.runtime.hub import ThreadHub
from wakeline.runtime.metrics import Metrics
from wakeline.storage.store import OUTAGE_TIMEOUT, Address, Batch, Query, Stale, Update, Where
from wakeline.telemetry import OBSERVER, logging_about
from wakeline.threads.abort import cancelled, end_turn
from wakeline.threads.approvals import expire_approvals
from wakeline.threads.delete import erase_thread
from wakeline.threads.fold.entries import thread_id_of
from wakeline.threads.log.thread_log import ThreadLog
from wakeline.threads.log.turn_writer import TurnTakenOver, TurnWriter
from wakeline.tools.call.standalone import UNKNOWN

logger = logging.getLogger("wakeline")
MAX_TAKE_OVERS = 3
OUTAGE_SECONDS = 300
"""How long a running turn, or a subscription, waits for the database."""
_SWEEP_SIZE = 100
_RECONNECT_SECONDS = 2
"""How much later than this server another may notice that an outage is over."""

RunTurn = Callable[[TurnWriter, Callable[[], bool]], Awaitable[None]]


class Scheduler:
    """Runs each thread's turns one at a time, renewing the thread's lease meanwhile.

    A lease only says when another server may try. What keeps two from both writing is the log.
    """

    def __init__(
        self,
        view: View,
        hub: ThreadHub,
        metrics: Metrics,
        agents: Collection[str],
        run: RunTurn,
        lease_seconds: float,
        limits: Limits,
    ) -> None:
        self._view, self._store, self._hub, self._metrics = view, view.store, hub, metrics
        self._agents, self._run, self._lease_seconds = list(agents), run, lease_seconds
        self._tasks: dict[ThreadLog, asyncio.Task[None]] = {}
        self._woken: dict[ThreadLog, bool] = {}
        self._renewed: dict[ThreadLog, float] = {}
        """For each thread whose turn is held here, when its lease was last renewed."""
        self._limits, self._sweep_seconds = limits, min(lease_seconds / 4, 1)
        self._swept_at = self._wary_until = 0.0
        self._unfinished: dict[Address, datetime] = {}
        """Unless it sweeps `everywhere`: the leases of the threads that were woken here, and when to look at each."""
        self.everywhere = True
        self.stopping = False
        metrics.gauge("running_turns", "Turns that this server holds.", lambda: len(self._renewed))

    def wake(self, thread_log: ThreadLog, *, take_over: bool = False) -> None:
        """Run the thread's turns, unless another holder is at it."""
        if thread_log in self._tasks:
            self._woken[thread_log] = take_over and thread_log not in self._renewed
        elif self._has_room:  # Otherwise its lease lapses, and a server with room takes it up.
            work, name = self._work(thread_log, take_over), f"thread {thread_log.thread.id}"
            self._tasks[thread_log] = asyncio.create_task(work, name=name, context=contextvars.Context())
        else:
            self._keep_in_sight(thread_log)

    def _keep_in_sight(self, thread_log: ThreadLog) -> None:
        """With no server on the database, nobody else would take this thread's turn over or end its approvals."""
        if self.everywhere or thread_log.thread.agent not in self._agents:
            return
        turns, address = thread_log.projection.open_turns[:1], _lease_of(thread_log)
        times = [now() for _ in turns]
        if thread_log.projection.waiting:
            times = [at for each in turns[0].pending_approvals if (at := each.approval.expires_at)]
        if times:
            self._unfinished[address] = min(times)
        else:
            self._unfinished.pop(address, None)

    @property
    def _has_room(self) -> bool:
        return len(self._tasks) < self._limits.max_running_turns

    def require_room(self, thread_log: ThreadLog) -> None:
        """Raise `LimitExceeded` if a new turn of a thread would be one too many to run here."""
        if not thread_log.projection.open_turns and thread_log not in self._tasks:
            require_within(
                "max_running_turns", len(self._tasks) + 1, "This server would run {} turns", "Try again shortly"
            )

    async def _work(self, thread_log: ThreadLog, take_over: bool) -> None:
        LIMITS.set(self._limits)
        OUTAGE_TIMEOUT.set(OUTAGE_SECONDS)
        OBSERVER.set(self._metrics.observe)
        with logging_about(tenant=thread_log.thread.tenant, thread_id=thread_log.thread.id):
            try:
                with self._hub.following(thread_log):
                    await self._run_turns(thread_log, take_over)
            except (TurnTakenOver, NotFound, Unavailable) as error:
                if not thread_log.projection.deleted:
                    logger.warning("This thread is left to the next holder of its lease: %r", error)
            except Exception:
                logger.exception("This thread is left to the next holder of its lease")
            finally:
                del self._tasks[thread_log]
                self._renewed.pop(thread_log, None)
                self._keep_in_sight(thread_log)
                if (again := self._woken.pop(thread_log, None)) is not None and not self.stopping:
                    self.wake(thread_log, take_over=again)  # It may have come after the last look.

    async def _run_turns(self, thread_log: ThreadLog, take_over: bool) -> None:
        while self._may_claim(thread_log) and (turn_writer := await TurnWriter.claim(thread_log, take_over=take_over)):
            self._renewed.setdefault(thread_log, time.monotonic())
            if turn_writer.taken_over:
                self._metrics.take_overs.inc()
                logger.warning("Turn %s is taken over from a server that stopped", turn_writer.turn.id)
            if turn_writer.turn.take_overs > MAX_TAKE_OVERS:
                why = (
                    f"The turn was given up after its server had stopped {MAX_TAKE_OVERS + 1} times in the middle of it"
                )
                await end_turn(turn_writer, StopReason.ERROR, why, UNKNOWN)
            elif thread_log.thread.agent not in self._agents:
                await end_turn(
                    turn_writer,
                    StopReason.USER_REQUESTED,
                    None,
                    cancelled("The turn was cancelled before this call finished."),
                )
            else:
                await self._run(turn_writer, lambda: self.stopping)
            take_over = False
        self._renewed.pop(thread_log, None)
        if self.stopping and any(turn.holder is None for turn in thread_log.projection.open_turns[:1]):
            await self._lease(_lease_of(thread_log), 0)  # Another server need not wait for it to lapse.

    def _may_claim(self, thread_log: ThreadLog) -> bool:
        """A turn of an agent that this app lacks, say after a renaming, can only be cancelled here."""
        ending = any(turn.cancel_requested for turn in thread_log.projection.open_turns[:1])
        return not self.stopping and (ending or thread_log.thread.agent in self._agents)

    async def keep_leases(self) -> None:
        """Renew the leases of the turns that are held here, for as long as the server runs."""
        while True:
            await asyncio.sleep(self._lease_seconds / 8)
            began = time.monotonic()
            due = [thread_log for thread_log, at in self._renewed.items() if began - at > self._lease_seconds / 8]
            self._renewed |= dict.fromkeys(due, began)
            with suppress(Unavailable):
                await asyncio.gather(*(self._lease(_lease_of(thread_log), self._lease_seconds) for thread_log in due))

    async def sweep(self) -> None:
        """See to lapsed leases and approvals whose time is up, for as long as the server runs."""
        self._swept_at = time.monotonic()
        while True:
            with suppress(Unavailable):
                if self.everywhere:
                    await self._take_up_lapsed(await self._store.find(Lease, self._due()))
                    await self._expire()
                else:
                    await self._take_up_lapsed(await self._look_at_unfinished())
            await asyncio.sleep(self._sweep_seconds)

    async def _lease(self, address: Address, seconds: float, **expected: object) -> bool:
        expires_at = now() + timedelta(seconds=seconds)
        try:
            await self._store.write(Batch(updates=[Update(address, expected, {"expires_at": expires_at})]))
        except Stale:
            return False
        return True

    async def _look_at_unfinished(self) -> list[Lease]:
        """End those threads' approvals whose time is up, and return their leases that have lapsed."""
        lapsed = []
        for address in [address for address, at in self._unfinished.items() if at <= now()]:
            with _alone(address.id):
                thread_log = (await self._hub.thread_logs(address.tenant, [address.id])).get(address.id)
                if thread_log is None:
                    self._unfinished.pop(address, None)
                elif thread_log.projection.waiting:
                    await expire_approvals(thread_log)
                    self.wake(thread_log)
                elif thread_log not in self._tasks:
                    self._keep_in_sight(thread_log)
                    leases = await self._store.get(Lease, address.tenant, [address.id])
                    lapsed += [lease for lease in leases.values() if lease.expires_at <= now()]
        return lapsed

    async def _take_up_lapsed(self, lapsed: list[Lease]) -> None:
        late, self._swept_at = time.monotonic() - self._swept_at - self._sweep_seconds, time.monotonic()
        # After an outage every lease has lapsed, so the servers that are alive get the time to renew theirs.
        if late > max(self._lease_seconds / 2, 1):  # With a very short lease, a busy server is always a little late.
            self._wary_until = self._swept_at + self._lease_seconds + min(late, _RECONNECT_SECONDS)
        for lease in lapsed if time.monotonic() >= self._wary_until else ():
            if (
                not self.stopping
                and self._has_room
                and await self._lease(Address.of(lease), self._lease_seconds, expires_at=lease.expires_at)
            ):
                with _alone(lease.id):
                    await self._take_up(lease)

    async def _take_up(self, lease: Lease) -> None:
        if thread_log := (await self._hub.thread_logs(lease.tenant, [lease.id])).get(lease.id):
            # A claim leaves the lease as it was, even lapsed, until the new holder's first renewal.
            recently = now() - timedelta(seconds=self._lease_seconds / 2)
            claims = [turn.held_at for turn in thread_log.projection.open_turns[:1] if turn.holder and turn.held_at]
            self.wake(thread_log, take_over=all(at < recently for at in claims))
            return
        view = replace(self._view, principal=replace(self._view.principal, tenant=lease.tenant))
        for deleted in (await self._store.get(Thread, lease.tenant, [lease.id])).values():
            await erase_thread(view, deleted)

    async def _expire(self) -> None:
        for due in await self._store.find(PendingApproval, self._due()):
            with _alone(thread_id := thread_id_of(due.id)):
                for thread_log in (await self._hub.thread_logs(due.tenant, [thread_id])).values():
                    await expire_approvals(thread_log)
                    self.wake(thread_log)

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


@contextmanager
def _alone(thread_id: str) -> Iterator[None]:
    """A thread whose log is damaged holds up no other."""
    try:
        yield
    except Unavailable:
        raise
    except Exception as error:
        logger.error("Thread %s cannot be taken up: %s", thread_id, error)


def _lease_of(thread_log: ThreadLog) -> Address:
    return Address(Lease, thread_log.thread.tenant, thread_log.thread.id)
