"""Writes that share a command, and what a writer may count on after a collision."""

import asyncio
from contextlib import aclosing, contextmanager

import pytest
from pymongo import MongoClient

from tests.counting import CommandCounter
from tests.storage.test_mongo import UNCONFIRMED, failing
from tests.storage.test_store import append, claim
from wakeline import MongoStore
from wakeline.records.threads import Append
from wakeline.records.versions import KeyClaim
from wakeline.storage.documents import to_document
from wakeline.storage.store import Address, Batch, Query, Stale, Update


@pytest.fixture(scope="module")
def client(mongo_url):
    with MongoClient(mongo_url, w=1) as client:
        yield client


@pytest.fixture
def counter():
    return CommandCounter()


@pytest.fixture(params=["motor", "pymongo"])
async def store(request, mongo_url, counter):
    store = MongoStore(mongo_url, driver=request.param, appname="fragile", event_listeners=[counter])
    await store.open()
    yield store
    await store.close()


def pairs(tenant, count):
    return [Batch(inserts=[append(tenant, f"t{n}/1"), claim(tenant, str(n))]) for n in range(count)]


async def outcomes(store, batches):
    results = await asyncio.gather(*map(store.write, batches), return_exceptions=True)
    return {number: type(result) for number, result in enumerate(results) if result}


async def test_batches_of_one_moment_share_transactions(store, counter, tenant):
    with counter.counting() as commands:
        assert await outcomes(store, pairs(tenant, 60)) == {}
    assert commands.count("commitTransaction") == 2
    assert await store.count(KeyClaim, Query(tenant)) == await store.count(Append, Query(tenant)) == 60


async def test_batches_that_share_a_transaction_fail_alone_and_whole(store, tenant):
    await store.write(Batch(inserts=[claim(tenant, "3")]))
    batches = pairs(tenant, 8)
    batches[5].updates.append(Update(Address(KeyClaim, tenant, "3"), {"lineage_id": "another"}, {}))
    assert await outcomes(store, batches) == {3: Stale, 5: Stale}
    assert [each.id for each in await store.find(Append, Query(tenant))] == [f"t{n}/1" for n in (0, 1, 2, 4, 6, 7)]


async def test_of_two_batches_that_expect_one_value_only_one_gets_through(store, tenant):
    await store.write(Batch(inserts=[stored := claim(tenant, "k")]))
    batches = pairs(tenant, 2)
    for batch in batches:
        batch.updates.append(Update(Address.of(stored), {"lineage_id": stored.lineage_id}, {"lineage_id": "next"}))
    assert list((await outcomes(store, batches)).values()) == [Stale]
    assert await store.count(Append, Query(tenant)) == 1


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        ("commitTransaction", UNCONFIRMED),
        ("commitTransaction", {"errorCode": 112, "errorLabels": ["TransientTransactionError"]}),
        ("bulkWrite", {"closeConnection": True}),
    ],
)
async def test_a_shared_transaction_that_is_interrupted_stores_each_batch_once(client, store, tenant, command, fault):
    with failing(client, command, {"times": 1}, **fault):
        assert await outcomes(store, pairs(tenant, 5)) == {}
    assert await store.count(Append, Query(tenant)) == 5


async def test_a_collision_that_no_majority_has_confirmed_is_tried_again_before_it_counts(
    client, store, counter, tenant
):
    await store.write(batch := Batch(inserts=[append(tenant, "t/1")]))
    with failing(client, "insert", {"times": 2}, **UNCONFIRMED), counter.counting() as commands, pytest.raises(Stale):
        await store.write(batch)
    assert commands.count("insert") == 3


async def test_a_server_that_refuses_one_command_for_many_collections_gets_one_for_each(client, store, counter, tenant):
    with failing(client, "bulkWrite", "alwaysOn", errorCode=115):
        assert await outcomes(store, pairs(tenant, 3)) == {}
    with counter.counting() as commands:
        assert await outcomes(store, pairs(tenant + "b", 1)) == {}
    assert commands == ["insert", "insert", "commitTransaction"]
    assert await store.count(Append, Query(tenant)) == 3


@contextmanager
def unreplicated(client):
    """Majority reads and acknowledgements stand still, as they do while the secondaries lag."""
    client.admin.command("configureFailPoint", "disableSnapshotting", mode="alwaysOn")
    try:
        yield
    finally:
        client.admin.command("configureFailPoint", "disableSnapshotting", mode="off")
        client.elsewhere.nudges.insert_one({})


async def test_the_rival_that_makes_a_transaction_stale_can_be_read(client, store, counter, tenant):
    async def collide():
        with pytest.raises(Stale):
            await store.write(*pairs(tenant, 1))
        return await store.get(Append, tenant, ["t0/1"])

    no_abort = failing(client, "abortTransaction", "alwaysOn", errorCode=8)
    with unreplicated(client), no_abort, counter.counting() as commands:
        client.wakeline.log.insert_one(to_document(append(tenant, "t0/1")))
        assert await store.get(Append, tenant, ["t0/1"]) == {}
        colliding = asyncio.create_task(collide())
        while "delete" not in commands and not colliding.done():
            await asyncio.wait([colliding], timeout=0.01)
    assert list(await colliding) == ["t0/1"]


async def test_a_change_stream_misses_nothing_as_it_changes_its_pace(store, counter, tenant):
    urgent, heard, written = False, [], []

    async def listen(changes):
        async for address in changes:
            heard.append(address)

    async with aclosing(store.watch(urgent=lambda: urgent)) as changes, asyncio.timeout(30):
        await anext(changes)
        listening = asyncio.create_task(listen(changes))
        for urgent in (False, True, False):  # noqa: B007
            with counter.counting() as commands:
                while "aggregate" not in commands:  # The stream is opened again at the other pace.
                    batch = [append(tenant, f"t{len(written) + n}/1") for n in range(10)]
                    await asyncio.gather(*(store.write(Batch(inserts=[each])) for each in batch))
                    written += map(Address.of, batch)
        while len(heard) < len(written):
            await asyncio.wait([listening], timeout=0.01)
        listening.cancel()
        await asyncio.wait([listening])
    assert sorted(heard) == sorted(written)
