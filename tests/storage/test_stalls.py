"""Transactions that a dead server left open are ended, and those of anybody else are not."""

import asyncio
from contextlib import contextmanager

import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure
from pymongo.monitoring import CommandListener

from tests.serving import until
from tests.storage.test_mongo import failing
from tests.storage.test_store import append, claim
from wakeline import MongoStore
from wakeline.records.threads import Append
from wakeline.storage.mongo_stalls import mark_session
from wakeline.storage.store import Batch, Query

ATLAS_ERROR = 8000


class Commits(CommandListener):
    """Notes the session id of each commit that reaches MongoDB."""

    def __init__(self):
        self.ids = []

    def started(self, event):
        if event.command_name == "commitTransaction":
            self.ids.append(event.command["lsid"]["id"])

    def succeeded(self, event): ...

    def failed(self, event): ...


@pytest.fixture
def client(mongo_url):
    with MongoClient(mongo_url) as client:
        yield client


@pytest.fixture
def commits():
    return Commits()


@pytest.fixture(params=["motor", "pymongo"])
async def store(request, mongo_url, commits, monkeypatch):
    monkeypatch.setattr("wakeline.storage.mongo_stalls.STALLED_SECONDS", 0)
    options = {"appname": "fragile", "uuidRepresentation": "standard", "event_listeners": [commits]}
    store = MongoStore(mongo_url, driver=request.param, **options)
    await store.open()
    yield store
    await store.close()


@contextmanager
def left_open(url, id, *, marked_for=None):
    """An idle transaction that has written to the log, from a client with the store's appName."""
    with MongoClient(url, appname="fragile") as other, other.start_session() as session:
        if marked_for:
            mark_session(session, marked_for)
        session.start_transaction()
        other.wakeline.log.insert_one({"_id": id}, session=session)
        yield session


def is_alive(session):
    try:
        session.client.wakeline.log.find_one({}, session=session)
    except OperationFailure:
        return False
    return True


async def test_the_driver_sends_the_marked_id_and_reuses_it(store, commits, client, tenant):
    """If this fails after an upgrade of PyMongo, adapt `mark_session`."""
    for name in "ab":
        await store.write(Batch(inserts=[claim(tenant, name), append(tenant, f"{name}/1")]))
    with client.start_session() as session:
        assert commits.ids[0][:8] == mark_session(session, "wakeline")[:8]
    assert commits.ids[0] == commits.ids[1]


async def test_only_a_transaction_of_wakeline_on_this_database_is_ended(store, mongo_url, tenant):
    with (
        left_open(mongo_url, f"{tenant}/a/1") as foreign,
        left_open(mongo_url, f"{tenant}/b/1", marked_for="other") as of_another_database,
        left_open(mongo_url, f"{tenant}/t/1", marked_for="wakeline") as dead,
    ):
        async with asyncio.timeout(20):  # MongoDB itself would end it after 60 s.
            await store.write(Batch(inserts=[append(tenant, "t/1")]))
        assert [is_alive(each) for each in (foreign, of_another_database, dead)] == [True, True, False]
    assert await store.count(Append, Query(tenant)) == 1


async def test_a_transaction_is_ended_where_sessions_may_not_be_killed(store, client, mongo_url, tenant, caplog):
    with (
        left_open(mongo_url, f"{tenant}/t/1", marked_for="wakeline"),
        failing(client, "killSessions", "alwaysOn", errorCode=ATLAS_ERROR),
    ):
        async with asyncio.timeout(20):
            await store.write(Batch(inserts=[append(tenant, "t/1")]))
    await store.write(Batch(inserts=[claim(tenant, "k"), append(tenant, "t/2")]))
    assert await store.count(Append, Query(tenant)) == 2
    assert "does not let this user" not in caplog.text


@pytest.mark.parametrize("code", [13, ATLAS_ERROR])
async def test_a_user_who_may_not_list_transactions_is_told_once_and_waits(
    store, client, mongo_url, tenant, caplog, monkeypatch, code
):
    monkeypatch.setattr("wakeline.storage.mongo_stalls._REFUSED_PAUSE_SECONDS", 0)
    with (
        left_open(mongo_url, f"{tenant}/t/1", marked_for="wakeline") as dead,
        failing(client, "aggregate", "alwaysOn", errorCode=code),
    ):
        writing = asyncio.create_task(store.write(Batch(inserts=[append(tenant, "t/1")])))
        await until(lambda: caplog.messages)
        await store._writer._transactions.stalled.end()
        dead.abort_transaction()  # As MongoDB does after a minute.
        await writing
    [warning] = caplog.messages
    assert "allow $currentOp and killSessions" in warning
    assert await store.count(Append, Query(tenant)) == 1
