"""Real server processes that are killed, frozen and stopped, on a real mongod."""

import asyncio
import signal
import time
from datetime import timedelta

import pytest
from pymongo import MongoClient

from tests.reliability import workshop
from tests.reliability.fleet import EVENTS, LEASE, Fleet, events_of, frozen, take_overs
from tests.server.library import new_thread, read, send
from tests.serving import run_command, until
from wakeline import MongoStore
from wakeline.records.principal import LOCAL
from wakeline.records.record import now
from wakeline.records.threads import Lease
from wakeline.storage.embedded import embedded_mongod

APPROVE = "mutation($id: ID!) { approvalDecide(approvalId: $id, approve: true) { errors { code } } }"


@pytest.fixture(scope="module")
async def fleet(data_dirs):
    folder = data_dirs / "fleet"
    with embedded_mongod(folder, parameters={"enableTestCommands": "1"}) as url:
        fleet = Fleet(folder, f"{url}&heartbeatFrequencyMS=500&connectTimeoutMS=1500")  # To notice a freeze sooner.
        async with fleet.stack:
            yield fleet
        code, said, _ = await run_command("verify", workshop.__file__, "--mongo-url", url, cwd=folder)
        assert code == 0, said


@pytest.fixture
async def pair(fleet):
    return await fleet.grow_to(2)


async def test_a_blocking_tool_that_outlasts_three_leases_runs_once(fleet, pair):
    a, b = pair
    job, store = await fleet.in_tool(a, "redo"), MongoStore(fleet.mongo_url)
    fourth_ends = now() + timedelta(seconds=4 * LEASE)

    async def renewed_past_the_third():
        return (await store.get(Lease, LOCAL.tenant, [job.thread]))[job.thread].expires_at > fourth_ends

    await until(renewed_past_the_third)
    await store.close()
    job.release()
    assert await job.ending(b) == ("COMPLETED", "SUCCEEDED", 1)
    assert job.runs() == [a.process.pid]


async def test_after_kill_9_turns_resume_within_two_leases_and_only_an_idempotent_tool_runs_again(fleet, pair):
    a, b = pair
    once, again = await fleet.in_tool(a), await fleet.in_tool(a, "redo")
    await until(lambda: read(b, "stepExecution", f"{again.turn}.1", "id"))  # Its reply is stored within 50 ms.
    a.process.kill()
    killed = time.monotonic()
    await until(lambda: len(again.runs()) == 2)
    assert time.monotonic() - killed < 2 * LEASE
    once.release()
    again.release()
    assert await once.ending(b) == ("COMPLETED", "UNKNOWN", 0)
    assert await again.ending(b) == ("COMPLETED", "SUCCEEDED", 1)
    assert (once.runs(), again.runs()) == ([a.process.pid], [a.process.pid, b.process.pid])
    assert once.replies() == [a.process.pid, b.process.pid]  # One for each step: what was stored is not asked again.


async def test_a_server_that_thaws_after_a_take_over_writes_nothing(fleet, pair):
    a, b = pair
    once, again = await fleet.in_tool(a), await fleet.in_tool(a, "redo")
    await until(lambda: read(b, "stepExecution", f"{again.turn}.1", "id"))
    with frozen(a.process.pid):
        once.release(a)
        again.release(a)
        events = await events_of(b, once.turn)
        await until(lambda: len(again.runs()) == 2)
    await until(lambda: all(f"TurnTakenOver() thread_id={job.thread}" in a.stderr() for job in (once, again)))
    assert (await read(b, "turn", again.turn, "commits { id }"))["commits"] == []
    again.release(b)
    assert await once.ending(a) == ("COMPLETED", "UNKNOWN", 0)
    assert await again.ending(a) == ("COMPLETED", "SUCCEEDED", 1)
    assert await events_of(a, once.turn) == events


async def test_twenty_messages_at_once_through_two_servers_each_run_once_in_one_order(pair):
    thread = await new_thread(pair[0], "worker")
    await asyncio.gather(*(send(pair[n % 2], thread, str(n)) for n in range(20)))
    here, there = [await read(each, "thread", thread, "messages { nodes { text } }") for each in pair]
    texts = [message["text"] for message in here["messages"]["nodes"]]
    assert here == there and sorted(map(int, texts[::2])) == list(range(20))
    assert texts[1::2] == [f"Done: {text}" for text in texts[::2]]


async def test_a_subscriber_whose_socket_drops_goes_on_from_another_server(fleet, pair):
    a, b = pair
    job = await fleet.start(a, "work")
    job.release()
    async with a.subscribe(EVENTS, id=job.turn) as events:
        seen = [await events.next() for _ in range(5)]
        events.socket.transport.abort()
    seen += await events_of(b, job.turn, after=seen[-1]["seq"])
    assert seen == await events_of(a, job.turn) and seen[-1]["__typename"] == "TurnFinished"


async def test_events_arrive_while_the_change_stream_is_broken(fleet, pair):
    a, b = pair
    job = await fleet.in_tool(a)
    with MongoClient(fleet.mongo_url) as client:
        async with b.subscribe(EVENTS, id=job.turn) as events:
            seen = await events.through("ToolCallStarted")
            fault = {"failCommands": ["aggregate", "getMore"], "errorCode": 280, "appName": "wakeline"}
            client.admin.command("configureFailPoint", "failCommand", mode="alwaysOn", data=fault)
            try:
                streams = [{"$currentOp": {}}, {"$match": {"appName": "wakeline", "op": "getmore"}}]
                await until(lambda: not client.admin.aggregate(streams).to_list())
                job.release()
                seen += await events.through("TurnFinished")
            finally:
                client.admin.command("configureFailPoint", "failCommand", mode="off")
    assert seen == await events_of(a, job.turn)


async def test_a_turn_is_cancelled_from_a_server_that_does_not_run_it(fleet, pair):
    a, b = pair
    job = await fleet.in_tool(a)
    await b.one("mutation($id: ID!) { turnCancel(turnId: $id) { errors { code } } }", id=job.turn)
    job.release()
    assert await job.ending(b) == ("STOPPED", "CANCELLED", 0)


async def test_a_call_is_approved_from_both_servers_at_once_and_runs_once(fleet, pair):
    job = await fleet.start(pair[0], "guarded")
    job.release()

    async def waiting():
        turn = await read(pair[1], "turn", job.turn, "status pendingApprovals { id }")
        return turn["status"] == "WAITING" and turn["pendingApprovals"][0]["id"]

    approval = await until(waiting)
    assert await asyncio.gather(*(each.one(APPROVE, id=approval) for each in pair)) == [{"errors": []}] * 2
    assert await job.ending(pair[1]) == ("COMPLETED", "SUCCEEDED", 1)
    assert len(job.runs()) == 1


async def test_on_sigterm_a_server_finishes_its_step_and_hands_over_the_turn_and_the_queue(fleet, pair):
    a, b = pair
    job, before = await fleet.in_tool(a), await take_overs(b)
    queued = await send(a, job.thread, "next", wait=False)
    a.process.send_signal(signal.SIGTERM)

    async def draining():
        return (await a.http.get("/readyz")).status_code == 503

    await until(draining)
    job.release()
    assert await job.ending(b) == ("COMPLETED", "SUCCEEDED", 1)
    assert (await events_of(b, queued["id"]))[-1]["__typename"] == "TurnFinished"
    assert (job.replies(), await take_overs(b)) == ([a.process.pid, b.process.pid], before)
    assert await a.process.wait() == 0


async def test_a_turn_that_keeps_killing_its_server_fails_after_three_take_overs(fleet):
    first, *_ = await fleet.grow_to(5)
    job = await fleet.start(first, "poison")
    await until(lambda: len(fleet.alive) == 1)
    (last,) = fleet.alive
    assert (await job.ending(last))[0] == "FAILED" and len(job.runs()) == 4
    assert "stopped 4 times" in (await read(last, "turn", job.turn, "error"))["error"]
    assert await send(last, job.thread, "next", "reply") == {"reply": "Done: next"}


async def test_in_an_outage_requests_are_unavailable_while_a_turn_and_a_subscription_ride_it_out(fleet, pair):
    a, b = pair
    job = await fleet.in_tool(a)
    start = 'mutation($id: ID!) { turnStart(threadId: $id, message: "next") { errors { code } } }'
    async with b.subscribe(EVENTS, id=job.turn) as events:
        seen = await events.through("ToolCallStarted")
        with frozen(int((fleet.folder / "mongod" / "running.lock").read_text())):
            job.release()
            mutation, query, ready, healthy = await asyncio.gather(
                a.one(start, id=job.thread),
                b.raw("{ threads { totalCount } }"),
                b.http.get("/readyz"),
                b.http.get("/healthz"),
            )
        seen += await events.through("TurnFinished")
    assert mutation["errors"] == [query["errors"][0]["extensions"]] == [{"code": "UNAVAILABLE"}]
    assert (ready.status_code, healthy.status_code) == (503, 200)
    assert await job.ending(b) == ("COMPLETED", "SUCCEEDED", 1)
    assert seen == await events_of(a, job.turn) and (await b.http.get("/readyz")).status_code == 200
