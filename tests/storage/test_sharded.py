"""The store through mongos. The whole contract runs here again, on a tenant whose records lie on both shards."""

import asyncio
from itertools import pairwise

import pytest
from bson import MaxKey, MinKey
from pymongo import MongoClient

from tests.server.library import create, make_app, new_thread, send
from tests.serving import run_command, serving
from tests.storage import test_store
from tests.storage.cluster import SHARDS, sharded_cluster
from tests.storage.test_store import append, claim, head
from wakeline import MongoStore, SetupError
from wakeline.records.threads import Append
from wakeline.records.versions import Head, KeyClaim
from wakeline.server.cli.maintenance import verify
from wakeline.storage.backups import back_up, restore
from wakeline.storage.documents import COLLECTIONS
from wakeline.storage.mongo_stalls import mark_session
from wakeline.storage.sharding import shard
from wakeline.storage.store import Address, Batch, Moment, Query, Update, Where
from wakeline.threads.log.thread_log import read_thread_log

globals().update({name: test for name, test in vars(test_store).items() if name.startswith("test_")})

# Ids from "b" up to "w" are on the second shard, which parts the ids that the contract's tests use together.
BOUNDS = [MinKey(), "acme/b", "acme/w", MaxKey()]
FIRST, SECOND = "00000000-0000-4000-8000-000000000000", "c0000000-0000-4000-8000-000000000000"


@pytest.fixture(scope="module")
def cluster(data_dirs):
    with sharded_cluster(data_dirs, routers=2) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def urls(cluster):
    return [f"mongodb://{host}" for host in cluster[0]]


@pytest.fixture(scope="module")
def shards(cluster):
    """Each shard's own part of the database."""
    clients = [MongoClient(cluster[1][name], directConnection=True) for name in SHARDS]
    yield [client.wakeline for client in clients]
    for client in clients:
        client.close()


@pytest.fixture(scope="module")
async def client(urls):
    """A client of the cluster, once that is sharded. Zones place the ranges, which is quicker than moving them."""
    store = MongoStore(urls[0], timeout=60)
    with MongoClient(urls[0]) as client:
        for name in SHARDS:
            client.admin.command("addShardToZone", name, zone=name)
        for name in COLLECTIONS.values():
            for number, (low, high) in enumerate(pairwise(BOUNDS)):
                place = {"min": {"_id": low}, "max": {"_id": high}, "zone": SHARDS[number % 2]}
                client.admin.command("updateZoneKeyRange", f"wakeline.{name}", **place)
        await shard(store)
        await store.close()
        yield client


def empty(client):
    for name in COLLECTIONS.values():
        client.wakeline[name].delete_many({})


@pytest.fixture
def tenant():
    return "acme"


@pytest.fixture
async def store(client, urls):
    empty(client)
    store = MongoStore(urls[0])
    yield store
    await store.close()


async def test_one_batch_lands_on_both_shards(store, shards, tenant):
    await store.write(Batch(inserts=[make(tenant, id) for make in (head, claim, append) for id in "abz"]))
    for name in ("heads", "keys", "log"):
        assert [each[name].distinct("_id") for each in shards] == [["acme/a", "acme/z"], ["acme/b"]]


async def test_the_command_can_be_repeated_on_data_and_every_collection_has_its_key(store, client, urls, tmp_path):
    await store.write(Batch(inserts=[head("acme", "a"), head("acme", "b")]))
    done = await run_command("shard", "wakeline.demo", "--mongo-url", urls[0], cwd=tmp_path)
    assert done == (0, "The collections of the database wakeline are sharded by ranges of _id.\n", "")
    keys = {each["_id"]: each["key"] for each in client.config.collections.find({"_id": {"$regex": "^wakeline"}})}
    assert keys == {f"wakeline.{name}": {"_id": 1} for name in COLLECTIONS.values()}
    assert await store.count(Head, Query("acme")) == 2


async def test_a_collection_that_has_another_shard_key_is_named(client, urls):
    client.admin.command("shardCollection", "other.versions", key={"tenant": 1})
    store = MongoStore(f"{urls[0]}/other")
    with pytest.raises(SetupError, match=r"refused to shard other\.versions: .*already"):
        await shard(store)
    await store.close()


@pytest.mark.parametrize(("thread", "home"), [(FIRST, 0), (SECOND, 1)])
async def test_a_turn_reads_and_writes_its_log_on_one_shard(store, shards, tenant, thread, home):
    def uses():
        tops = [each.client.admin.command("top")["totals"]["wakeline.log"] for each in shards]
        return [(top["queries"]["count"], top["total"]["count"] - top["queries"]["count"]) for top in tops]

    async with serving(make_app(None), store, tenant) as server:
        await create(server)
        await server.one('mutation($id: ID) { threadCreate(agent: "clerk", id: $id) { thread { id } } }', id=thread)
        before = uses()
        turn = await send(server, thread, 'add_book {"shelf": "A", "title": "Ulysses"}', "commits { id }")
        await read_thread_log(store, tenant, thread)
        after = uses()
    assert turn["commits"] and after[1 - home] == before[1 - home]
    assert all(now > then for now, then in zip(after[home], before[home], strict=True))


async def test_order_rises_across_shards_and_routers_for_a_write_that_follows_a_read(store, urls, tenant):
    other, names = MongoStore(urls[1]), [f"{shard}{99 - number}" for number in range(10) for shard in "ab"]
    for number, name in enumerate(names):
        writer = (store, other)[number % 2]
        await writer.get(Head, tenant, names[number - 1 : number])
        await writer.write(
            Batch(inserts=[head(tenant, name), *(claim(tenant, f"{name}{n}") for n in range(number % 3))])
        )
    await other.close()
    assert [each.id for each in await store.find(Head, Query(tenant, ordered=True))] == names


@pytest.mark.parametrize("driver", ["motor", "pymongo"])
async def test_a_transaction_that_a_dead_server_left_open_on_another_router_is_ended(store, urls, tenant, driver):
    alive = MongoStore(urls[0], driver=driver)
    with MongoClient(urls[1], appname="wakeline") as dead, dead.start_session() as session:
        mark_session(session, "wakeline")
        session.start_transaction()
        dead.wakeline.log.insert_many([{"_id": "acme/a/1"}, {"_id": "acme/b/1"}], session=session)
        async with asyncio.timeout(20):  # MongoDB itself would end it after 60 s.
            await alive.write(Batch(inserts=[append(tenant, "a/1")]))
            await alive.write(Batch(inserts=[append(tenant, "b/1"), claim(tenant, "a")]))
    await alive.close()
    assert await store.count(Append, Query(tenant)) == 2


async def test_a_backup_of_both_shards_is_restored_onto_both(store, client, shards, tenant, tmp_path):
    await store.write(Batch(inserts=[append(tenant, "a/1"), append(tenant, "b/1")]))
    async with serving(app := make_app(None), store, tenant) as server:
        await create(server)
        await send(server, await new_thread(server), 'add_book {"shelf": "A", "title": "Ulysses"}')
    before = [list(each.log.find().sort("_id")) for each in shards]
    await back_up(store, tmp_path / "backup")
    empty(client)
    await restore(store, tmp_path / "backup")
    assert all(before) and [list(each.log.find().sort("_id")) for each in shards] == before
    assert await verify(app, store, print)


async def test_a_reader_who_sees_one_shards_part_of_a_commit_finds_the_rest(store, urls, shards, tenant):
    reader, slow = MongoStore(urls[1]), shards[1].client.admin
    late = {"failCommands": ["commitTransaction"], "failInternalCommands": True}
    slow.command(
        "configureFailPoint",
        "failCommand",
        mode={"times": 1},
        data=late | {"blockConnection": True, "blockTimeMS": 500},
    )
    writing = asyncio.create_task(store.write(Batch(inserts=[head(tenant, "a"), claim(tenant, "k")])))
    while not await reader.find(Head, Query(tenant, [Where("id", "eq", "a")])):
        await asyncio.sleep(0.005)
    assert list(await reader.get(KeyClaim, tenant, ["k"])) == ["k"]
    await writing
    await reader.close()


@pytest.mark.parametrize("at_a_moment", [False, True])
async def test_a_snapshot_has_what_was_written_through_another_router(store, urls, tenant, at_a_moment):
    reader = MongoStore(urls[1])
    await store.write(Batch(inserts=[head(tenant, id) for id in "abz"]))
    for revision in range(2, 12):
        await store.write(Batch(updates=[Update(Address.of(head(tenant, "b")), {}, {"revision": revision})]))
        moment = Moment() if at_a_moment else None
        if moment:
            await reader.get(Head, tenant, ["a"], moment)  # This read sets the moment, and is for the other shard.
        assert (await reader.get(Head, tenant, ["b", "z"], moment))["b"].revision == revision
    await reader.close()
