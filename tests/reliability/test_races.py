"""Moments too short to hit with real processes."""

import asyncio
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.reliability.inside import Wrapped, running, thread_log_of
from tests.serving import until
from wakeline import Agent, App, DeterministicDriver, MemoryStore, Unavailable
from wakeline.records import log
from wakeline.records.approvals import PendingApproval
from wakeline.records.record import now
from wakeline.records.threads import Append, Lease, append_id
from wakeline.storage.store import Batch, Stale
from wakeline.threads.create import create_thread
from wakeline.threads.log.thread_log import ThreadLog, catch_up, read_thread_log
from wakeline.threads.log.turn_writer import TurnTakenOver, TurnWriter
from wakeline.threads.queue import queue_turn

APP = App(agents=[Agent("idle", driver=DeterministicDriver.playing([]))])


class Watched(Wrapped):
    """Counts the sweeps, and can hold up the second read of one."""

    def __init__(self, store):
        super().__init__(store)
        self.sweeps, self.up, self.blocked = 0, asyncio.Event(), False
        self.up.set()

    async def find(self, kind, query):
        if kind is PendingApproval:
            self.sweeps, self.blocked = self.sweeps + 1, not self.up.is_set()
            await self.up.wait()
        return await self.store.find(kind, query)

    async def swept(self):
        """Wait for a sweep from its start to its end."""
        wanted = self.sweeps + 2
        await until(lambda: self.sweeps >= wanted)


async def held_elsewhere(runtime, store):
    """A turn that another server has just claimed."""
    thread_log = ThreadLog(store, await create_thread(runtime.view(runtime.local), "idle"), 3600)
    await queue_turn(thread_log, runtime.local, "Go")
    return await TurnWriter.claim(thread_log)


async def lapse(store, thread):
    lease = (await store.get(Lease, thread.tenant, [thread.id]))[thread.id]
    await store.write(Batch(puts=[replace(lease, expires_at=now() - timedelta(seconds=1))]))


async def test_a_turn_that_was_just_claimed_is_not_taken_over_for_the_lease_that_its_last_holder_let_go(tenant):
    store = Watched(MemoryStore())
    async with running(APP, store, tenant, 60) as runtime:
        thread = (await held_elsewhere(runtime, store)).thread_log.thread
        await lapse(store, thread)
        await store.swept()
        (turn,) = (await thread_log_of(runtime, thread.id)).projection.turns.values()
    assert turn.take_overs == 0


async def test_after_an_outage_a_holder_gets_the_time_to_renew_whichever_read_it_held_up(tenant):
    store, lease = Watched(MemoryStore()), 1
    async with running(APP, store, tenant, lease) as runtime:
        thread = (await held_elsewhere(runtime, store)).thread_log.thread
        store.up.clear()
        await until(lambda: store.blocked)
        await asyncio.sleep(1.5 * lease)  # The outage.
        await lapse(store, thread)
        store.up.set()
        await store.swept()
        (turn,) = (await thread_log_of(runtime, thread.id)).projection.turns.values()
    assert turn.take_overs == 0


async def test_records_whose_write_was_never_confirmed_are_not_written_again_by_the_next_flush(tenant):
    class Unconfirmed(Wrapped):
        async def write(self, batch):
            await self.store.write(batch)
            await catch_up([turn_writer.thread_log])  # As the hub does, when it is woken.
            raise Unavailable("No answer")

    store = MemoryStore()
    async with running(APP, store, tenant, 60) as runtime:
        turn_writer = await held_elsewhere(runtime, store)
        turn_writer.thread_log.store = Unconfirmed(store)
        turn_writer.add(log.StepStarted(step_number=1, shown={}))
        first, second = (asyncio.create_task(turn_writer.flush()) for _ in range(2))
        with pytest.raises(Unavailable):
            await first
        with pytest.raises(TurnTakenOver):
            await second
    projection = (await read_thread_log(store, tenant, turn_writer.thread_log.thread.id)).projection
    assert len(projection.open_turns[0].steps) == 1


async def test_an_append_that_was_made_between_reading_a_thread_and_following_it_needs_no_poll(tenant, monkeypatch):
    monkeypatch.setattr("wakeline.runtime.hub.POLL_SECONDS", 3600)
    async with running(APP, store := MemoryStore(), tenant, 60) as runtime:
        thread = await create_thread(runtime.view(runtime.local), "idle")
        thread_log = await thread_log_of(runtime, thread.id)
        await ThreadLog(store, thread).append(lambda _: [log.Renamed(title="Elsewhere")])
        await until(lambda: thread_log.is_behind)
        async with asyncio.timeout(20):
            await runtime.hub.until(thread_log, lambda: thread_log.projection.last_seq)
        assert thread_log.projection.settings.renamed.title == "Elsewhere"


async def damage(store, thread_log):
    id = append_id(thread_log.thread.id, thread_log.projection.last_seq + 1)
    await store.write(Batch(inserts=[Append(tenant=thread_log.thread.tenant, id=id, nonce="", records=b"Renamed {")]))


async def test_a_damaged_log_keeps_no_other_thread_from_its_events(tenant, caplog, monkeypatch):
    monkeypatch.setattr("wakeline.runtime.hub.POLL_SECONDS", 3600)
    async with running(APP, store := MemoryStore(), tenant, 60) as runtime:
        threads = [await create_thread(runtime.view(runtime.local), "idle") for _ in range(4)]
        bad, *good = [await thread_log_of(runtime, thread.id) for thread in threads]
        await damage(store, bad)
        for thread_log in good:
            await ThreadLog(store, thread_log.thread).append(lambda _: [log.Renamed(title="Elsewhere")])
        await until(lambda: all(thread_log.is_behind for thread_log in (bad, *good)))
        with ExitStack() as stack:
            for thread_log in (bad, *good):
                stack.enter_context(runtime.hub.following(thread_log))
            await until(lambda: all(thread_log.projection.last_seq for thread_log in good) and caplog.messages)
    assert [message.split(":")[0] for message in caplog.messages] == [
        f"The log of thread {bad.thread.id} cannot be read"
    ]


async def test_a_damaged_log_does_not_break_off_a_sweep(tenant, caplog):
    store = Watched(MemoryStore())
    async with running(APP, store, tenant, 0.2) as runtime:
        thread_log = (await held_elsewhere(runtime, store)).thread_log
        await damage(store, thread_log)
        await lapse(store, thread_log.thread)
        await store.swept()
    assert {message.split(":")[0] for message in caplog.messages} == {
        f"Thread {thread_log.thread.id} cannot be taken up"
    }


async def test_a_collision_with_an_append_that_is_then_rolled_back_is_unavailable(tenant):
    class Electing(Wrapped):
        async def write(self, batch):
            raise Stale

    async with running(APP, store := MemoryStore(), tenant, 60) as runtime:
        thread_log = ThreadLog(Electing(store), await create_thread(runtime.view(runtime.local), "idle"))
        with pytest.raises(Unavailable):
            await queue_turn(thread_log, runtime.local, "Go")
