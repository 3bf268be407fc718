"""A crash before and after each write of a turn that has two calls and an approval."""

import asyncio
import itertools
from collections import Counter
from contextlib import suppress
from typing import Annotated

import pytest

from tests.reliability.inside import Wrapped, problems_of, running, thread_log_of
from tests.serving import WAIT_SECONDS
from wakeline import Agent, App, DeterministicDriver, Entity, Key, Reply, ToolStatus, TurnStatus, Unavailable, tool
from wakeline.records.principal import Principal
from wakeline.records.threads import Append, Lease
from wakeline.storage.store import Query
from wakeline.threads.approvals import decide_approval
from wakeline.threads.create import create_thread
from wakeline.threads.log.thread_log import read_thread_log
from wakeline.threads.queue import queue_turn

LEASE = 0.2
AMOUNTS = {"first": 1, "second": 10}


class Till(Entity):
    name: Annotated[str, Key]
    total: int = 0


@pytest.fixture(autouse=True)
def no_writes_by_the_clock(monkeypatch):
    """Otherwise a slow machine adds some, and a write's number differs from run to run."""
    monkeypatch.setattr("wakeline.threads.log.turn_writer.LINGER", 3600)


class Crashing(Wrapped):
    """Takes no write from its crash on. Only writes to a log are counted: the others renew leases, by the clock."""

    def __init__(self, store, writes, lands):
        super().__init__(store)
        self._left, self._lands, self.crashed = writes, lands, asyncio.Event()

    async def write(self, batch):
        if self._left >= 0 and any(isinstance(record, Append) for record in batch.inserts):
            self._left -= 1
            if self._left < 0:
                if self._lands:
                    await self.store.write(batch)
                self.crashed.set()
        if self._left < 0:
            raise Unavailable("Crashed")
        await self.store.write(batch)


def make_app(name, options, ran):
    def adding(name, **options):
        async def add(till: Till) -> None:
            ran[name] += 1
            till.total += AMOUNTS[name]

        return tool(add, name=name, **options)

    def script(state):
        ran[f"reply {state.execution.step_count + 1}"] += 1
        return Reply("Done") if state.execution.step_count else Reply(calls=[(n, {"till": "t"}) for n in AMOUNTS])

    async def seed(entities):
        entities.add(Till(name="t"))

    tools = [adding("first", idempotent=options["idempotent"]), adding("second", **options)]
    return App(
        entities=[Till], agents=[Agent(name, tools=tools, driver=DeterministicDriver.playing(script))], seed=seed
    )


async def see_through(runtime, thread_id):
    """What a client does, and does again after an error. It wakes the scheduler only where its request is new."""
    thread_log = await thread_log_of(runtime, thread_id)
    if not thread_log.projection.turns:
        await queue_turn(thread_log, runtime.local, "Go", "key")
        runtime.scheduler.wake(thread_log)
    turn = await queue_turn(thread_log, runtime.local, "Go", "key")
    await runtime.hub.until(thread_log, lambda: turn.end or thread_log.projection.waiting)
    for approval in turn.pending_approvals:
        await decide_approval(
            thread_log, approval, Principal(thread_log.thread.owner, thread_log.thread.tenant), True, None
        )
        runtime.scheduler.wake(thread_log)
    await runtime.hub.until(thread_log, lambda: turn.end)
    return thread_log.projection


async def crash(app, store, tenant):
    """The thread of a turn that was run until it crashed or finished."""
    async with running(app, store, tenant, LEASE) as runtime:
        view = runtime.view(runtime.local)
        thread = await create_thread(view, tenant)
        client, crashed = (
            asyncio.create_task(see_through(runtime, thread.id)),
            asyncio.create_task(store.crashed.wait()),
        )
        await asyncio.wait([client, crashed], return_when=asyncio.FIRST_COMPLETED)
        for task in (client, crashed):
            task.cancel()
            with suppress(asyncio.CancelledError, Unavailable):
                await task
    return thread.id


async def crash_and_recover(store, tenant, options, writes, lands):
    """The statuses that the calls end with, or None if the turn was over before that write."""
    ran, crashing = Counter(), Crashing(store, writes, lands)
    app = make_app(tenant, options, ran)  # Under a name of its own, or it would take up other tests' turns.
    thread_id = await crash(app, crashing, tenant)
    if not crashing.crashed.is_set():
        return None
    left, ran_before = (await read_thread_log(store, tenant, thread_id)).projection, ran.copy()
    async with running(app, store, tenant, LEASE) as runtime:
        projection = await see_through(runtime, thread_id)
        (till,) = await runtime.registry.of_type(Till)
        assert await problems_of(runtime) == [] and await store.count(Lease, Query(tenant)) == 0

    (turn,) = projection.turns.values()
    assert (turn.status, turn.answer.text, len(turn.steps)) == (TurnStatus.COMPLETED, "Done", 2)
    assert projection.events[: len(left.events)] == left.events
    for step in (step for each in left.turns.values() for step in each.steps if step.replies):
        assert ran[f"reply {step.number}"] == ran_before[f"reply {step.number}"]
    statuses = {call.call.tool: call.execution.status for call in projection.calls.values()}
    for id, call in projection.calls.items():
        name, was = call.call.tool, left.calls.get(id)
        proposed = was and was.approvals and options["approval"] == "changes"
        caught = was and was.execution.status is ToolStatus.RUNNING and not proposed and not options["idempotent"]
        assert statuses[name] is (ToolStatus.UNKNOWN if caught else ToolStatus.SUCCEEDED)
        if caught or (was and was.execution.outcome):
            assert ran[name] == ran_before[name]
        assert options["idempotent"] or ran[name] <= 1
    succeeded = [name for name in AMOUNTS if statuses[name] is ToolStatus.SUCCEEDED]
    assert (till.total, len(turn.commit_ids)) == (sum(AMOUNTS[name] for name in succeeded), len(succeeded))
    assert len(projection.approvals) == 1 or (options["approval"] == "changes" and "second" not in succeeded)
    return statuses


@pytest.mark.parametrize("lands", [False, True], ids=["before", "after"])
@pytest.mark.parametrize(("approval", "idempotent"), [("call", False), ("changes", False), ("call", True)])
async def test_a_turn_ends_right_after_a_crash_at_any_write(mongo_store, tenant, approval, idempotent, lands):
    options, unknown = {"approval": approval, "idempotent": idempotent}, set()
    for writes in itertools.count():
        async with asyncio.timeout(WAIT_SECONDS):
            statuses = await crash_and_recover(mongo_store, f"{tenant}_{writes}", options, writes, lands)
        if statuses is None:
            break
        unknown |= {name for name, status in statuses.items() if status is ToolStatus.UNKNOWN}
    assert writes >= 8 and unknown == (set() if idempotent else set(AMOUNTS))
