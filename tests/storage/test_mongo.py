import asyncio
import logging
import socket
import subprocess
import tempfile
import traceback
from contextlib import aclosing, contextmanager
from typing import Annotated
from urllib.parse import quote, urlsplit

import pytest
from pymongo import MongoClient
from pymongo.errors import ConfigurationError
from pymongo.message import _CursorAddress

from tests.entities.models import Trip, japan
from tests.serving import until
from tests.storage.test_store import append, claim, head
from wakeline import (
    Entity,
    EntityRegistry,
    Indexed,
    Invalid,
    LimitExceeded,
    MongoStore,
    Principal,
    SetupError,
    Unavailable,
)
from wakeline.records.commits import Commit
from wakeline.records.threads import Append
from wakeline.records.versions import Chunk, Head, KeyClaim
from wakeline.storage.documents import FORMAT
from wakeline.storage.mongo_driver import awaited, close_client, new_client, renew_connections
from wakeline.storage.mongo_errors import is_sessionless, is_worth_logging
from wakeline.storage.mongod_install import find_mongod
from wakeline.storage.store import Address, Batch, Query, Stale


@pytest.fixture(scope="module")
def client(mongo_url):
    with MongoClient(mongo_url) as client:
        yield client


@pytest.fixture
async def fragile(mongo_url):
    """A store whose commands `failing` can break, without touching those of any other."""
    store = MongoStore(mongo_url, timeout=5, appname="fragile")
    await store.open()
    yield store
    await store.close()


@contextmanager
def failing(client, command, mode, **data):
    data |= {"failCommands": [command], "appName": "fragile"}
    before = client.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)["count"]
    try:
        yield
    finally:
        after = client.admin.command("configureFailPoint", "failCommand", mode="off")["count"]
    assert after > before


def in_database(url, name):
    return urlsplit(url)._replace(path=f"/{name}").geturl()


async def refusal(url, **options):
    """The message of the error on opening, which is checked with its whole traceback for the password."""
    with pytest.raises(SetupError) as raised:
        await MongoStore(url, **options).ping()
    shown = "".join(traceback.format_exception(raised.value))
    assert "hunter" not in shown and "sesame" not in shown
    return str(raised.value)


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


async def test_an_unreachable_server_is_named_without_the_password(closed_port):
    message = await refusal(f"mongodb://ana:hunter@{closed_port}/shop?appName=sesame", timeout=0.05)
    assert message.startswith(f"MongoDB at mongodb://{closed_port}/shop cannot be reached")
    assert message.endswith("Check that it is running and that the URL is right")


@pytest.mark.parametrize(
    "url",
    [
        "",
        "{}",
        "ana:hunter@{}",
        "postgres://ana:hunter@{}/shop",
        "mongodb://",
        "mongodb://ana:hunter@sesame@{}",
        "mongodb://ana:hunter/sesame@{}/shop",
        "mongodb://ana:hunter?sesame@{}/shop",
        "mongodb://ana:hunter%sesame@{}/shop",
        "mongodb://ana:hunter@{}x/shop",
        "mongodb://{}/my shop",
    ],
)
async def test_a_bad_url_gets_an_example_and_no_part_of_the_password(url, closed_port):
    assert "is not a MongoDB URL like mongodb://host:27017/name" in await refusal(url.format(closed_port), timeout=0.05)


async def test_a_wrong_password_is_said_to_be_one(mongo_url):
    message = await refusal(mongo_url.replace("://", "://ana:hunter@"))
    assert message.endswith("refused: Authentication failed. Check the URL's user and password")


async def test_a_standalone_server_is_told_how_to_become_a_replica_set():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own paths are too long for a socket.
        command = [find_mongod(), f"--dbpath={folder}", f"--bind_ip={folder}/m.sock", "--nounixsocket"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as mongod:
            try:
                message = await refusal(f"mongodb://{quote(f'{folder}/m.sock', safe='')}", timeout=60)
            finally:
                mongod.kill()
    assert "is a standalone server" in message and "--replSet rs0" in message


async def test_a_newer_stored_format_is_refused_and_left_alone(client, mongo_url):
    client.newer.meta.insert_one({"_id": "format", "version": FORMAT + 1})
    message = await refusal(in_database(mongo_url, "newer"))
    assert (
        message
        == f"The database newer is in format {FORMAT + 1}, and this Wakeline reads up to {FORMAT}. Upgrade Wakeline"
    )
    assert client.newer.list_collection_names() == ["meta"]


async def test_many_stores_can_open_an_empty_database_at_once(client, mongo_url, tenant):
    stores = [MongoStore(in_database(mongo_url, "empty")) for _ in range(4)]
    batches = [Batch(inserts=[claim(tenant, str(n)), head(tenant, str(n))]) for n in range(4)]
    await asyncio.gather(*(store.write(batch) for store, batch in zip(stores, batches, strict=True)))
    assert await stores[0].count(KeyClaim, Query(tenant)) == 4
    assert list(client.empty.meta.find()) == [{"_id": "format", "version": FORMAT}]
    await asyncio.gather(*(store.close() for store in stores))


UNCONFIRMED = {"writeConcernError": {"code": 64, "errmsg": "waiting for replication timed out"}}


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        ("commitTransaction", UNCONFIRMED),
        ("commitTransaction", {"closeConnection": True}),
        ("bulkWrite", {"closeConnection": True}),
    ],
)
async def test_a_commit_that_is_interrupted_happens_exactly_once(client, fragile, tenant, command, fault):
    registry = EntityRegistry(fragile, [Trip], principal=Principal("ana", tenant))
    trip = await registry.register(japan())
    trip.words.append("once")
    with failing(client, command, {"times": 2}, **fault):
        await registry.register(trip)
    assert [each.words for each in await registry.history(trip.lineage_id)] == [[], ["once"]]
    assert await fragile.count(Commit, Query(tenant)) == 2
    assert (await registry.get(trip.lineage_id)).ecs_id == trip.ecs_id


async def test_a_commit_that_is_never_confirmed_is_settled_by_looking_it_up(client, mongo_url, tenant):
    store = MongoStore(mongo_url, timeout=0.3, appname="fragile", serverSelectionTimeoutMS=10_000)
    registry = EntityRegistry(store, [Trip], principal=Principal("ana", tenant))
    with failing(client, "commitTransaction", "alwaysOn", **UNCONFIRMED):
        trip = await registry.register(japan())
    assert [each.ecs_id for each in await registry.history(trip.lineage_id)] == [trip.ecs_id]
    await store.close()


async def test_a_short_outage_is_ridden_out(client, fragile, tenant):
    with failing(client, "find", {"times": 4}, errorCode=11602):
        assert await fragile.get(Head, tenant, ["a"]) == {}


async def test_the_warning_about_an_outage_quotes_nothing_that_was_to_be_written(client, fragile, tenant, caplog):
    await fragile.write(batch := Batch(inserts=[claim(tenant, "k", "hunter")]))
    with failing(client, "insert", {"times": 2}, **UNCONFIRMED), pytest.raises(Stale):
        await fragile.write(batch)
    assert "Trying again" in caplog.text and "hunter" not in caplog.text


async def test_a_cursor_that_cannot_be_closed_on_a_node_that_is_down_is_no_news(closed_port, caplog):
    with MongoClient(closed_port, serverSelectionTimeoutMS=10) as client:
        client._close_cursor_soon(1, _CursorAddress(("127.0.0.1", int(closed_port.split(":")[1])), "shop.orders"))
        client._process_kill_cursors()
        await until(lambda: caplog.records)  # Its own thread may have been first.
    logging.getLogger("pymongo.client").error("Anything else", exc_info=ValueError())
    assert [is_worth_logging(line) for line in caplog.records] == [False, True]


@pytest.mark.parametrize("driver", ["motor", "pymongo"])
async def test_a_connection_that_was_opened_during_a_step_down_is_replaced(mongo_url, tenant, driver):
    store = MongoStore(mongo_url, timeout=5, driver=driver)
    await store.open()
    client = store._database.client
    for server in (client.delegate if driver == "motor" else client)._topology._servers.values():
        for connection in server.pool.conns:
            connection.supports_sessions = False  # What the driver concludes from a node that has no role.
    await store.write(Batch(inserts=[KeyClaim(tenant=tenant, id=id, lineage_id=id) for id in "ab"]))
    assert await store.count(KeyClaim, Query(tenant)) == 2
    await store.close()


@pytest.mark.parametrize("driver", ["motor", "pymongo"])
async def test_pymongo_keeps_the_wording_and_the_private_pools_that_replacing_a_connection_needs(mongo_url, driver):
    """If this fails after an upgrade of PyMongo, adapt `is_sessionless` or `renew_connections`."""
    client = new_client(mongo_url, driver)

    async def ping_in_a_session():
        async with await awaited(client.start_session()) as session:
            await client.admin.command("ping", session=session)

    try:
        await ping_in_a_session()
        (server,) = (client.delegate if driver == "motor" else client)._topology._servers.values()
        (connection,) = server.pool.conns
        connection.supports_sessions = False
        for _ in range(2):  # Left alone, the driver goes on using that connection.
            with pytest.raises(ConfigurationError) as raised:
                await ping_in_a_session()
            assert is_sessionless(raised.value)
        await renew_connections(client)
        await ping_in_a_session()
    finally:
        await close_client(client)


async def test_a_long_outage_is_unavailable_and_passes(client, fragile, tenant):
    fragile._timeout = 0.1
    with failing(client, "find", "alwaysOn", closeConnection=True), pytest.raises(Unavailable, match="Try again"):
        await fragile.get(Head, tenant, ["a"])
    fragile._timeout = 5
    assert await fragile.get(Head, tenant, ["a"]) == {}


async def test_appends_that_share_an_insert_fail_alone(mongo_store, tenant):
    await mongo_store.write(Batch(inserts=[append(tenant, "t7/1")]))
    writes = [mongo_store.write(Batch(inserts=[append(tenant, f"t{number}/1")])) for number in range(20)]
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert [number for number, result in enumerate(results) if result is not None] == [7]
    assert isinstance(results[7], Stale)


async def test_a_cancelled_write_still_ends_and_leaves_nothing_locked(client, fragile, tenant):
    async with aclosing(fragile.watch()) as changes, asyncio.timeout(20):
        await anext(changes)
        with failing(client, "commitTransaction", {"times": 1}, blockConnection=True, blockTimeMS=100):
            writing = asyncio.create_task(fragile.write(Batch(inserts=[claim(tenant, "k"), append(tenant, "t/1")])))
            await asyncio.sleep(0)
            writing.cancel()
            assert await anext(changes) == Address(Append, tenant, "t/1")
    assert writing.cancelled()
    await fragile.write(Batch(deletes=[Address(KeyClaim, tenant, "k"), Address(Append, tenant, "t/1")]))


async def test_a_broken_change_stream_resumes_without_a_gap(client, fragile, tenant):
    async with aclosing(fragile.watch()) as changes, asyncio.timeout(20):
        await anext(changes)
        with failing(client, "getMore", {"times": 1}, errorCode=8):
            await fragile.write(Batch(inserts=[append(tenant, "t/1")]))
            assert await anext(changes) == Address(Append, tenant, "t/1")


async def test_closing_the_store_ends_its_change_stream(fragile):
    async with aclosing(fragile.watch()) as changes, asyncio.timeout(20):
        await anext(changes)
        await fragile.close()
        assert [change async for change in changes] == []


async def test_order_rises_across_the_transactions_of_two_stores(mongo_store, fragile, tenant):
    names = [f"{99 - number}{part}" for number in range(10) for part in "ba"]
    for number in range(10):
        batch = Batch(inserts=[head(tenant, name) for name in names[2 * number : 2 * number + 2]])
        await (mongo_store, fragile)[number % 2].write(batch)
    assert [each.id for each in await fragile.find(Head, Query(tenant, ordered=True))] == names


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("size", [2**24 + 1, 2**24 + 2**20])
async def test_a_record_that_mongodb_cannot_hold_is_refused(mongo_store, tenant, size, others):
    chunk = Chunk(tenant=tenant, id="big", root_id="a", data=bytes(size))
    with pytest.raises(LimitExceeded, match="16 MiB"):
        await mongo_store.write(Batch(inserts=[*[claim(tenant, "k")] * others, chunk]))
    assert await mongo_store.count(KeyClaim, Query(tenant)) == 0


async def test_text_that_mongodb_cannot_hold_is_refused(mongo_store, tenant):
    with pytest.raises(Invalid, match="lone surrogate"):
        await mongo_store.write(Batch(inserts=[claim(tenant, "k"), head(tenant, "a", key="\ud800")]))
    assert await mongo_store.count(KeyClaim, Query(tenant)) == 0


class Parcel(Entity):
    weight: Annotated[int, Indexed]
    height: int


async def test_a_filter_on_an_indexed_value_reads_only_what_matches(client, mongo_store, tenant):
    registry = EntityRegistry(mongo_store, [Parcel], principal=Principal("ana", tenant))
    async with registry.edit() as entities:
        for number in range(300):
            entities.add(Parcel(weight=number, height=number))

    async def documents_read(where):
        def scanned():
            return client.admin.command("serverStatus")["metrics"]["queryExecutor"]["scannedObjects"]

        before = scanned()
        async with registry.edit() as entities:
            assert [parcel.weight for parcel in await entities.find(Parcel, where)] == [298, 299]
        return scanned() - before

    assert await documents_read({"height": {"one_of": [298, 299]}}) >= 300
    assert await documents_read({"weight": {"one_of": [298, 299]}}) < 50
    assert await documents_read({"weight": {"gt": 297}}) < 50
