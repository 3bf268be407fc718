"""The scheduler, which runs the turns that are started on this server and takes over turns whose lease has lapsed."""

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
from wakeline.threads.abort import cancelled_outcome, end_turn
from wakeline.threads.approvals import expire_approvals
from wakeline.threads.delete import erase_thread
from wakeline.threads.fold.entries import thread_id_of
from wakeline.threads.log.thread_log import ThreadLog
from wakeline.threads.log.turn_writer import TurnTakenOver, TurnWriter
from wakeline.tools.call.standalone import UNKNOWN_OUTCOME

logger = logging.getLogger("wakeline")
MAX_TAKE_OVERS = 3
OUTAGE_SECONDS = 300
"""How long a running turn, or a subscription, waits for the database."""
_SWEEP_SIZE = 100
_RECONNECT_SECONDS = 2
"""How much later than this server another server may notice that an outage is over."""

RunTurn = Callable[[TurnWriter, Callable[[], bool]], Awaitable[None]]


class Scheduler:
    """A scheduler that runs each thread's turns one at a time, and renews the thread's lease meanwhile.

    A lease only says when another server may try to take a turn over. The thread log keeps two servers from both
    writing.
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
        self._view = view
        self._store = view.store
        self._hub = hub
        self._metrics = metrics
        self._agents = list(agents)
        self._run = run
        self._lease_seconds = lease_seconds
        self._tasks: dict[ThreadLog, asyncio.Task[None]] = {}
        self._woken: dict[ThreadLog, bool] = {}
        """The threads that were woken while they had a task, each with the `take_over` for waking it again."""
        self._renewed: dict[ThreadLog, float] = {}
        """For each thread whose turn is held here, when its lease was last renewed."""
        self._limits = limits
        self._sweep_seconds = min(lease_seconds / 4, 1)
        self._swept_at = 0.0
        self._no_take_overs_until = 0.0
        self._unfinished: dict[Address, datetime] = {}
        """When to look again at each unfinished thread that was woken here, by lease. Unused with `everywhere`."""
        self.everywhere = True
        """Whether the sweep covers all threads in the store, and not only the threads that were woken here."""
        self.stopping = False
        metrics.gauge("running_turns", "Turns that this server holds.", lambda: len(self._renewed))

    def wake(self, thread_log: ThreadLog, *, take_over: bool = False) -> None:
        """Start a task that runs a thread's open turns. With `take_over`, take the current turn from its holder."""
        if thread_log in self._tasks:
            self._woken[thread_log] = take_over and thread_log not in self._renewed
        elif self._has_room:  # Otherwise the thread's lease lapses, and a server with room runs the turn.
            work = self._work(thread_log, take_over)
            name = f"thread {thread_log.thread.id}"
            self._tasks[thread_log] = asyncio.create_task(work, name=name, context=contextvars.Context())
        else:
            self._track_unfinished(thread_log)

    def _track_unfinished(self, thread_log: ThreadLog) -> None:
        """Note when to look at a thread again, if this scheduler does not sweep the whole store.

        There may be no server on the database, and then nobody else would take the turn over or expire its approvals.
        """
        if self.everywhere or thread_log.thread.agent not in self._agents:
            return
        turn = thread_log.projection.next_turn
        times = []
        if turn and thread_log.projection.waiting:
            times = [each.approval.expires_at for each in turn.pending_approvals if each.approval.expires_at]
        elif turn:
            times = [now()]
        if times:
            self._unfinished[_lease_of(thread_log)] = min(times)
        else:
            self._unfinished.pop(_lease_of(thread_log), None)

    @property
    def _has_room(self) -> bool:
        return len(self._tasks) < self._limits.max_running_turns

    def require_room(self, thread_log: ThreadLog) -> None:
        """Raise `LimitExceeded` if a new turn in this thread would take the server past its limit of running turns."""
        if not thread_log.projection.open_turns and thread_log not in self._tasks:
            require_within(
                "max_running_turns", len(self._tasks) + 1, "This server would run {} turns", "Try again shortly"
            )

    async def _work(self, thread_log: ThreadLog, take_over: bool) -> None:
        """Run a thread's turns as the thread's task, logging any failure and cleaning up afterwards."""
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
                self._track_unfinished(thread_log)
                take_over_next = self._woken.pop(thread_log, None)
                if take_over_next is not None and not self.stopping:
                    # The wake-up may have come after this task last looked for a turn.
                    self.wake(thread_log, take_over=take_over_next)

    async def _run_turns(self, thread_log: ThreadLog, take_over: bool) -> None:
        """Claim and run a thread's turns in order, until no turn can be claimed."""
        while self._may_claim(thread_log) and (turn_writer := await TurnWriter.claim(thread_log, take_over=take_over)):
            self._renewed.setdefault(thread_log, time.monotonic())
            if turn_writer.taken_over:
                self._metrics.take_overs.inc()
                logger.warning("Turn %s is taken over from a server that stopped", turn_writer.turn.id)
            if turn_writer.turn.take_overs > MAX_TAKE_OVERS:
                why = (
                    f"The turn was given up after its server had stopped {MAX_TAKE_OVERS + 1} times in the middle of it"
                )
                await end_turn(turn_writer, StopReason.ERROR, why, UNKNOWN_OUTCOME)
            elif thread_log.thread.agent not in self._agents:
                await end_turn(
                    turn_writer,
                    StopReason.USER_REQUESTED,
                    None,
                    cancelled_outcome("The turn was cancelled before this call finished."),
                )
            else:
                await self._run(turn_writer, lambda: self.stopping)
            take_over = False
        self._renewed.pop(thread_log, None)
        turn = thread_log.projection.next_turn
        if self.stopping and turn and turn.holder is None:
            await self._set_lease(_lease_of(thread_log), 0)  # Another server need not wait for the lease to lapse.

    def _may_claim(self, thread_log: ThreadLog) -> bool:
        """Return whether this server may claim the thread's current turn.

        If the app lacks the thread's agent, say after a renaming, a turn is claimed only in order to cancel it.
        """
        if self.stopping:
            return False
        turn = thread_log.projection.next_turn
        return thread_log.thread.agent in self._agents or bool(turn and turn.cancel_requested)

    async def keep_leases(self) -> None:
        """Renew the leases of the turns that are held here, for as long as the server runs."""
        while True:
            await asyncio.sleep(self._lease_seconds / 8)
            began = time.monotonic()
            due = [thread_log for thread_log, at in self._renewed.items() if began - at > self._lease_seconds / 8]
            self._renewed |= dict.fromkeys(due, began)
            with suppress(Unavailable):
                await asyncio.gather(
                    *(self._set_lease(_lease_of(thread_log), self._lease_seconds) for thread_log in due)
                )

    async def sweep(self) -> None:
        """Take over turns whose lease has lapsed and expire overdue approvals, for as long as the server runs."""
        self._swept_at = time.monotonic()
        while True:
            with suppress(Unavailable):
                if self.everywhere:
                    await self._take_up_lapsed(await self._store.find(Lease, self._due()))
                    await self._expire()
                else:
                    await self._take_up_lapsed(await self._look_at_unfinished())
            await asyncio.sleep(self._sweep_seconds)

    async def _set_lease(self, address: Address, seconds: float, **expected: object) -> bool:
        """Set a lease to expire in `seconds`. Return False if the lease is gone or lacks the `expected` values."""
        expires_at = now() + timedelta(seconds=seconds)
        try:
            await self._store.write(Batch(updates=[Update(address, expected, {"expires_at": expires_at})]))
        except Stale:
            return False
        return True

    async def _look_at_unfinished(self) -> list[Lease]:
        """Expire the overdue approvals of the tracked threads, and return those threads' lapsed leases."""
        lapsed = []
        for address in [address for address, at in self._unfinished.items() if at <= now()]:
            with _logging_failure(address.id):
                thread_log = await self._hub.thread_log(address.tenant, address.id)
                if thread_log is None:
                    self._unfinished.pop(address, None)
                elif thread_log.projection.waiting:
                    await expire_approvals(thread_log)
                    self.wake(thread_log)
                elif thread_log not in self._tasks:
                    self._track_unfinished(thread_log)
                    leases = await self._store.get(Lease, address.tenant, [address.id])
                    lapsed += [lease for lease in leases.values() if lease.expires_at <= now()]
        return lapsed

    async def _take_up_lapsed(self, lapsed: list[Lease]) -> None:
        """Try to win each lapsed lease, and take up the threads whose lease this server wins."""
        late = time.monotonic() - self._swept_at - self._sweep_seconds
        self._swept_at = time.monotonic()
        # A late sweep suggests an outage, after which every lease has lapsed. Live servers get time to renew theirs.
        if late > max(self._lease_seconds / 2, 1):  # With a very short lease, a busy server is always a little late.
            self._no_take_overs_until = self._swept_at + self._lease_seconds + min(late, _RECONNECT_SECONDS)
        if time.monotonic() < self._no_take_overs_until:
            return
        for lease in lapsed:
            if self.stopping or not self._has_room:
                continue
            if await self._set_lease(Address.of(lease), self._lease_seconds, expires_at=lease.expires_at):
                with _logging_failure(lease.id):
                    await self._take_up(lease)

    async def _take_up(self, lease: Lease) -> None:
        """Wake the thread of a lease that this server has won, or finish erasing the thread if it was deleted."""
        if thread_log := await self._hub.thread_log(lease.tenant, lease.id):
            # A claim leaves the lease as it was, even lapsed, until the new holder's first renewal.
            recently = now() - timedelta(seconds=self._lease_seconds / 2)
            turn = thread_log.projection.next_turn
            just_claimed = turn and turn.holder and turn.held_at and turn.held_at >= recently
            self.wake(thread_log, take_over=not just_claimed)
            return
        view = replace(self._view, principal=replace(self._view.principal, tenant=lease.tenant))
        for deleted in (await self._store.get(Thread, lease.tenant, [lease.id])).values():
            await erase_thread(view, deleted)

    async def _expire(self) -> None:
        """Expire the overdue approvals of every tenant, and wake their threads."""
        for due in await self._store.find(PendingApproval, self._due()):
            thread_id = thread_id_of(due.id)
            with _logging_failure(thread_id):
                if thread_log := await self._hub.thread_log(due.tenant, thread_id):
                    await expire_approvals(thread_log)
                    self.wake(thread_log)

    def _due(self) -> Query:
        """Return the query for leases or pending approvals of this app's agents that have expired, in any tenant."""
        return Query(None, [Where("expires_at", "lte", now()), Where("agent", "in", self._agents)], limit=_SWEEP_SIZE)

    async def stop(self, grace_seconds: float) -> None:
        """Let running steps finish and hand their turns over. A step that outlasts the grace period is cancelled.

        Another server later takes over the turn of a cancelled step.
        """
        self.stopping = True
        if tasks := list(self._tasks.values()):
            await asyncio.wait(tasks, timeout=grace_seconds)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)


@contextmanager
def _logging_failure(thread_id: str) -> Iterator[None]:
    """Log and swallow an error in handling one thread, so that a damaged log holds up no other thread."""
    try:
        yield
    except Unavailable:
        raise
    except Exception as error:
        logger.error("Thread %s cannot be taken up: %s", thread_id, error)


def _lease_of(thread_log: ThreadLog) -> Address:
    return Address(Lease, thread_log.thread.tenant, thread_log.thread.id)
