"""What reading the ledger costs MongoDB."""

import pytest
from pymongo import AsyncMongoClient

from wakeline import Budget, MongoStore, Principal, Usage
from wakeline.ledger.budgets import require_budgets
from wakeline.ledger.charges import carrying
from wakeline.ledger.posting import post_charges
from wakeline.ledger.reading import Group, usage_by_group
from wakeline.records.ledger import Charge
from wakeline.records.record import now
from wakeline.records.threads import Append, append_id
from wakeline.storage.store import Batch

pytestmark = pytest.mark.anyio


async def test_usage_and_budgets_read_no_more_after_many_turns(mongo_url):
    url = mongo_url.replace("/?", "/ledger_reads?")
    store, today, ann = MongoStore(url), now().date(), Principal("ann", "acme")
    appends = []
    for thread in map(str, range(500)):
        charge = Charge(day=today, user="ann", thread_id=thread, agent="main", model=None, usage=Usage(10, 5))
        appends.append(carrying(Append(tenant="acme", id=append_id(thread, 1), nonce="", records=b""), [charge]))
    async with AsyncMongoClient(url) as client:
        database = client.get_default_database()
        try:
            await store.write(Batch(inserts=appends))
            await post_charges(store)
            await database.command("profile", 2)
            assert await usage_by_group(store, ann, today, today, ()) == {Group(): Usage(5000, 2500)}
            await require_budgets(store, ann, "7", [Budget(per="tenant", period="month", tokens=7501)])
            await post_charges(store)
            await database.command("profile", 0)
        finally:
            await store.close()
        reads = await database["system.profile"].find({"command.find": {"$in": ["log", "ledger"]}}).to_list()
    assert len(reads) == 5
    assert sum(read["docsExamined"] for read in reads) == 2
    assert sum(read["keysExamined"] for read in reads) < 10
