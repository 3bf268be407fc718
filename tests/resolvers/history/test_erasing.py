import asyncio
import json
from unittest.mock import AsyncMock

import bson
import pytest
from pymongo import AsyncMongoClient

from tests.reliability.inside import Wrapped
from tests.resolvers.history.bank import (
    CHANGES,
    REPORT,
    account,
    balances,
    call,
    calls,
    charge,
    decide,
    deposit,
    draft,
    edit,
    fork,
    mutate,
    pay,
    refusal,
    run,
    texts,
    thread,
)
from tests.server.library import UNKNOWN, head, read
from tests.serving import serving, until
from wakeline import Agent, App, DeterministicDriver, Reply, Unavailable
from wakeline.records.threads import Lease, Thread
from wakeline.storage.store import Query


@pytest.fixture
async def stored(mongo_url, tenant):
    """Says which of some words are anywhere in the tenant's documents."""

    async def stored(*words):
        names = await database.list_collection_names()
        found = [await database[name].find({"tenant": tenant}).to_list() for name in names]
        data = bson.encode({"all": found})
        return [word for word in words if word.encode() in data]

    async with AsyncMongoClient(mongo_url) as client:
        database = client.get_default_database("wakeline")
        yield stored


async def delete(server, id):
    assert await mutate(server, "threadDelete", "deletedId", threadId=id) == {"deletedId": id}


async def say(server, id, text):
    await mutate(server, "turnStart", threadId=id, message=text, wait=True)


async def test_deleting_a_thread_leaves_none_of_its_text_and_keeps_its_commits(server, stored, a):
    id = (await mutate(server, "threadCreate", "thread { id }", agent="teller", title="TITLE"))["thread"]["id"]
    turn = await decide(server, await run(server, id, deposit(1), pay(1)), False, reason="REASON")
    await run(server, id, call("annotate", account="A", extras={"PROPOSED": 1}), idempotencyKey="KEY!")
    words = ["TITLE", "REASON", "PROPOSED", "KEY!"]
    assert await stored(*words) == words
    await delete(server, id)
    assert await stored(*words) == []
    assert await read(server, "thread", id, "id") is await read(server, "turn", turn["id"], "id") is None
    counts = await server.query("{ threads { totalCount } approvals { totalCount } }")
    assert [*counts.values()] == [{"totalCount": 0}] * 2
    found = await head(server, a, 'blame(path: "/balance") { value commit { id toolExecution { id } } }')
    assert (found["blame"]["value"], found["blame"]["commit"]["toolExecution"]) == (101, None)
    await mutate(server, "commitRevert", commitId=found["blame"]["commit"]["id"])
    assert await balances(server) == {"A": 100}
    for name in ("threadDelete", "threadFork", "turnStart"):
        assert await refusal(server, name, threadId=id) == ("NOT_FOUND", ["threadId"])
    assert await refusal(server, "threadCreate", agent="teller", id=id) == ("INVALID", ["id"])


async def test_forks_outlive_their_thread_and_what_they_share_goes_with_the_last(server, another_server, stored):
    id, forks = await thread(server), []
    for word in ("FIRST", "SECOND", "THIRD"):
        await say(server, id, word)
        forks.append((await fork(server, id))[0])
    await delete(server, forks.pop())
    await delete(server, id)
    assert await stored("FIRST", "SECOND", "THIRD") == ["FIRST", "SECOND"]
    async with another_server() as cold:
        await say(cold, forks[1], "OWN")
        assert await texts(cold, forks[1]) == ["FIRST", "Done", "SECOND", "Done", "OWN", "Done"]
        assert await read(cold, "thread", forks[1], "forkedFrom { id }") == {"forkedFrom": None}
        await delete(cold, forks[1])
        assert await stored("FIRST", "SECOND", "OWN") == ["FIRST"]
        grandchild, _ = await fork(cold, forks[0])
        assert await texts(cold, grandchild) == ["FIRST", "Done"]
    await delete(server, forks[0])
    await delete(server, grandchild)
    assert await stored("FIRST") == []


async def test_the_branch_of_a_deleted_draft_is_discarded_once_no_fork_needs_it(server, a):
    id, branch = await draft(server)
    await run(server, id, deposit(1))
    forked, _ = await fork(server, id)
    await delete(server, id)
    assert calls(await run(server, forked, deposit(1)), "result") == [102]
    await delete(server, forked)
    assert await read(server, "branch", branch, "status") == {"status": "DISCARDED"}


async def test_a_server_that_has_not_heard_of_a_deletion_can_write_nothing(
    server, another_server, bank, stored, mongo_store, tenant, a, monkeypatch
):
    id = await thread(server)
    await run(server, id, call("wait", account="A"), call("mail", text="LATE"), wait=False)
    await bank.waiting()
    async with another_server() as other:
        await read(other, "thread", id, "lastSeq")
        monkeypatch.setattr("wakeline.runtime.hub.catch_up", AsyncMock())  # Neither wake-ups nor polls get through.
        await delete(other, id)
    bank.gate.set()
    await until(lambda: not any(id in task.get_name() for task in asyncio.all_tasks()))
    assert (await stored("waited", "LATE"), bank.ran) == ([], ["wait"])
    assert await mongo_store.count(Lease, Query(tenant)) == 0


async def test_deleting_a_thread_ends_its_tool_its_subscriptions_and_its_waiters(server, another_server, bank):
    id = await thread(server)
    started = {"threadId": id, "message": json.dumps([call("wait")]), "wait": True}
    waiter = asyncio.create_task(refusal(server, "turnStart", **started))
    await bank.waiting()
    async with server.subscribe(f'subscription {{ threadEvents(threadId: "{id}") {{ __typename }} }}') as events:
        await events.through("ToolCallStarted")
        async with another_server() as other:
            await delete(other, id)
        assert await events.next() is None
    assert (await waiter)[0] == "NOT_FOUND"
    await until(lambda: not any(id in task.get_name() for task in asyncio.all_tasks()))


async def test_an_erasure_that_was_cut_short_is_finished_by_another_server(another_server, stored, monkeypatch):
    async def outage(*_):
        raise Unavailable("Gone")

    async with another_server(lease_seconds=0.2) as server:
        await say(server, id := await thread(server), "PRIVATE")
        with monkeypatch.context() as patch:
            patch.setattr("wakeline.threads.delete.erase_thread", outage)
            assert await refusal(server, "threadDelete", threadId=id) == ("UNAVAILABLE", None)

    async def erased():
        return not await stored("PRIVATE")

    async with another_server(lease_seconds=0.2) as server:
        assert await read(server, "thread", id, "id") is None
        await until(erased)


async def test_a_purged_root_is_gone_from_the_database_and_from_every_server(server, another_server, stored):
    a = await account(server, "NAME", memo="FIRST", cards=[{"label": "CARD"}])
    commit = await edit(server, a, memo="SECOND")
    _, branch = await draft(server)
    await edit(server, a, branch, memo="DRAFTED")
    await mutate(server, "toolInvoke", name="set_memo", arguments={"account": "NAME", "memo": "INVOKED"})
    found = await head(server, a, "ecsId children { nodes { child { lineage { id } } } }")
    card = found["children"]["nodes"][0]["child"]["lineage"]["id"]
    assert await refusal(server, "entityPurge", lineageId=card) == ("INVALID", ["lineageId"])
    assert await refusal(server, "entityPurge", lineageId=UNKNOWN) == ("NOT_FOUND", ["lineageId"])
    words = ["NAME", "FIRST", "SECOND", "CARD", "DRAFTED", "INVOKED"]
    assert await stored(*words) == words
    async with another_server() as other:
        assert await mutate(other, "entityPurge", "deletedId", lineageId=a) == {"deletedId": a}
    assert await stored(*words) == []
    assert [await read(server, "lineage", id, "id") for id in (a, card, f"{a}/{branch}")] == [None] * 3
    assert await server.one(f'{{ version(ecsId: "{found["ecsId"]}") {{ data }} }}') is None
    assert await read(server, "commit", commit, CHANGES) == await read(server, "branch", branch, CHANGES)
    assert (await mutate(server, "commitRevert", REPORT, commitId=commit))["errors"] == [{"code": "CONFLICT"}]
    assert (await mutate(server, "branchMerge", REPORT, branchId=branch))["commit"] is None
    await account(server, "NAME")


async def test_a_thread_outlives_the_purge_of_its_entity_and_cannot_bring_it_back(server, a):
    id = await thread(server, it=a)
    turn = await run(server, id, deposit(1, "@it"), charge(1, "@it"), deposit(1, "@it"))
    await mutate(server, "entityPurge", lineageId=a)
    turn = await decide(server, turn)
    assert (calls(turn), await balances(server)) == (["SUCCEEDED", "REFUSED", "REFUSED"], {})
    fields = f"attachments {{ handle }} turns {{ nodes {{ {CHANGES} }} }}"
    assert await read(server, "thread", id, fields) == {"attachments": [], "turns": {"nodes": [{"changes": []}]}}
    assert await balances(server, (await fork(server, id, turn["steps"]["nodes"][0]["id"]))[1]) == {}


async def test_a_sub_agent_that_is_called_during_a_deletion_is_erased_too(mongo_store, tenant):
    gate, asked = asyncio.Event(), []

    class Slow(Wrapped):
        async def write(self, batch):
            if not gate.is_set() and any(update.values.get("deleted") for update in batch.updates):
                gate.set()
                await until(lambda: len(asked) == 2)
            await self.store.write(batch)

    async def wait() -> None:
        await gate.wait()

    clerk = Agent("clerk", driver=DeterministicDriver.playing(lambda _: asked.append(1) or Reply("Filed")))
    ask = Reply(calls=[("clerk", {"prompt": "Private"})])
    driver = DeterministicDriver.playing([ask, Reply(calls=[("wait", {})]), ask, Reply("Done")])
    app = App(agents=[Agent("teller", tools=[clerk.as_tool(), wait], driver=driver)])
    async with serving(app, Slow(mongo_store), tenant) as server:
        turn = await run(server, id := await thread(server), wait=False)
        await until(lambda: has_steps(server, turn, 2))
        assert await mutate(server, "threadDelete", threadId=id) == {"errors": []}
    assert [each.deleted for each in await mongo_store.find(Thread, Query(tenant))] == [True] * 3


async def has_steps(server, turn, count):
    return (await read(server, "turn", turn["id"], "steps { totalCount }"))["steps"]["totalCount"] == count
