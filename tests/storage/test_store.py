"""The contract of `Store`, which every implementation has to keep."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

import pytest

from wakeline import MemoryStore, MongoStore
from wakeline.records.commits import Branch, BranchStatus, Commit, CommitKind, RootChange
from wakeline.records.record import now
from wakeline.records.threads import Append, Lease, Thread
from wakeline.records.versions import Chunk, Head, KeyClaim, Version
from wakeline.storage.store import Address, AnyOf, Batch, Moment, Query, Stale, Update, Where


@pytest.fixture(params=["memory", "motor", "pymongo", "without bulkWrite"])
async def store(request, mongo_url, monkeypatch):
    if request.param == "without bulkWrite":  # As MongoDB 7 is.
        monkeypatch.setattr("wakeline.storage.mongo_writes._WIRE_VERSION_8", 1000)
    driver = "pymongo" if request.param == "pymongo" else "motor"
    store = MemoryStore() if request.param == "memory" else MongoStore(mongo_url, driver=driver)
    yield store
    await store.close()


def head(tenant, id, **fields):
    place = {"branch_id": "", "lineage_id": id, "type": "Trip", "root_id": id, "ecs_id": "v1"}
    return Head(tenant=tenant, id=id, **place | fields)


def claim(tenant, id, holder="one"):
    return KeyClaim(tenant=tenant, id=id, lineage_id=holder)


def append(tenant, id):
    return Append(tenant=tenant, id=id, nonce="n", records=b"{}")


def commit(tenant, id):
    roots = [RootChange("a", "Trip", None, "v1")]
    cause = {"kind": CommitKind.TOOL, "author": "ana", "message": None, "created_at": now(), "branch_id": ""}
    return Commit(tenant=tenant, id=id, roots=roots, lineage_ids=["a", "b"], **cause)


def raising(record, **values):
    return Update(Address.of(record), {"revision": 1}, values)


async def ids(store, query, kind=Head):
    return [record.id for record in await store.find(kind, query)]


async def test_every_kind_of_record_comes_back_as_it_was_written(store, tenant):
    where = {"tenant": tenant, "id": "a/b.$c"}
    origin = {"lineage_id": "a", "previous_id": None, "root_id": "a", "branch_id": "", "commit_id": "c"}
    records = [
        Version(**where, **origin, type="Trip", type_version=2, shape="s", data=b"\0\xff", marks=b"", order=7),
        Chunk(**where, root_id="a", data=b"\0"),
        head(tenant, where["id"], values={"n": 1.5, "tags": ["x", None]}, order=2**40 + 1),
        claim(tenant, where["id"]),
        replace(commit(tenant, where["id"]), order=9),
        Branch(**where, owner="ana", ancestors=[""], status=BranchStatus.DISCARDED),
        Thread(**where, agent="a", owner="ana", title=None, created_at=now(), branch_id="", attached=["a"], order=3),
        replace(append(tenant, where["id"]), order=5),
        Lease(**where, agent="a", expires_at=now()),
    ]
    await store.write(Batch(inserts=records))
    for record in records:
        assert await store.get(type(record), tenant, [record.id, "missing"]) == {record.id: record}
    await store.write(Batch(deletes=[*map(Address.of, records)]))
    assert [await store.count(type(record), Query(tenant)) for record in records] == [0] * len(records)


async def test_asking_for_nothing_does_nothing(store, tenant):
    await store.ping()
    await store.write(Batch())
    await store.write(Batch(deletes=[Address(Head, tenant, "missing")]))
    assert await store.get(Head, tenant, []) == {}


@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize("fault", ["insert exists", "update differs", "update is missing"])
async def test_a_stale_batch_writes_none_of_itself(store, tenant, fault, alone):
    first = head(tenant, "a")
    await store.write(Batch(inserts=[first, claim(tenant, "old"), claim(tenant, "kept")]))
    before = await store.find(Head, Query(tenant)), await store.find(KeyClaim, Query(tenant))
    faulty = {
        "insert exists": Batch(inserts=[head(tenant, "a", ecs_id="v2")]),
        "update differs": Batch(updates=[Update(Address.of(first), {"revision": 1, "ecs_id": "v0"}, {"key": "k"})]),
        "update is missing": Batch(updates=[Update(Address(Head, tenant, "b"), {}, {"key": "k"})]),
    }[fault]
    rest = Batch([Address(KeyClaim, tenant, "old")], [claim(tenant, "new")], [claim(tenant, "kept", "two")])
    with pytest.raises(Stale):
        await store.write(faulty if alone else rest + faulty)
    assert (await store.find(Head, Query(tenant)), await store.find(KeyClaim, Query(tenant))) == before


async def test_a_batch_cannot_insert_one_id_twice(store, tenant):
    with pytest.raises(Stale):
        await store.write(Batch(inserts=[claim(tenant, "k"), claim(tenant, "k")]))
    assert await store.count(KeyClaim, Query(tenant)) == 0


async def test_a_batch_deletes_then_inserts_then_puts_then_updates(store, tenant):
    address = Address(Head, tenant, "a")
    await store.write(Batch(inserts=[head(tenant, "a")]))
    update = Update(address, {"key": "put"}, {"revision": 5})
    await store.write(Batch([address], [head(tenant, "a", key="new")], [head(tenant, "a", key="put")], [update]))
    (found,) = await store.find(Head, Query(tenant))
    assert (found.key, found.revision) == ("put", 5)


async def test_a_put_creates_or_replaces_and_keeps_a_given_order(store, tenant):
    await store.write(Batch(puts=[head(tenant, "a", key="first")]))
    (first,) = await store.find(Head, Query(tenant))
    assert first.order > 0
    await store.write(Batch(puts=[replace(first, key="second")]))
    assert await store.find(Head, Query(tenant)) == [replace(first, key="second")]


async def test_of_many_updates_that_expect_one_revision_one_succeeds(store, tenant):
    record = head(tenant, "a")
    await store.write(Batch(inserts=[record]))
    batches = [Batch(inserts=[claim(tenant, n)], updates=[raising(record, revision=2, key=n)]) for n in "uvwxyz"]
    results = await asyncio.gather(*map(store.write, batches), return_exceptions=True)
    assert sorted(type(result).__name__ for result in results) == ["NoneType"] + ["Stale"] * 5
    assert await ids(store, Query(tenant), KeyClaim) == [(await store.find(Head, Query(tenant)))[0].key]


async def test_two_batches_that_each_check_what_the_other_changes_do_not_both_succeed(store, tenant):
    for attempt in range(5):
        a, b = head(tenant, f"a{attempt}"), head(tenant, f"b{attempt}")
        await store.write(Batch(inserts=[a, b]))
        batches = [Batch(updates=[raising(mine, revision=2), raising(other)]) for mine, other in ((a, b), (b, a))]
        results = await asyncio.gather(*map(store.write, batches), return_exceptions=True)
        assert sorted(type(result).__name__ for result in results) == ["NoneType", "Stale"]
        assert sorted(each.revision for each in (await store.get(Head, tenant, [a.id, b.id])).values()) == [1, 2]


async def test_several_heads_are_read_from_one_moment(store, tenant):
    pair = [head(tenant, "a"), head(tenant, "b")]
    await store.write(Batch(inserts=pair))

    async def raise_both():
        for revision in range(2, 12):
            await store.write(Batch(updates=[Update(Address.of(each), {}, {"revision": revision}) for each in pair]))

    writing = asyncio.create_task(raise_both())
    while not writing.done():
        found = await store.get(Head, tenant, ["a", "b"])
        assert found["a"].revision == found["b"].revision
        await asyncio.sleep(0)
    await writing
    assert [each.revision for each in (await store.get(Head, tenant, ["a", "b"])).values()] == [11, 11]


CONDITIONS = [
    (Where("key", "eq", "x"), "a"),
    (Where("key", "eq", None), "cd"),
    (Where("key", "eq", {"$ne": None}), ""),
    (Where("key", "ne", "x"), "bcd"),
    (Where("key", "ne", None), "ab"),
    (Where("key", "in", ["y", None]), "bcd"),
    (Where("key", "in", []), ""),
    (Where("id", "eq", "b"), "b"),
    (Where("id", "in", ["a", "d", "z"]), "ad"),
    (Where("id", "gt", "b"), "cd"),
    (Where("values.n", "gt", 1.0), "b"),
    (Where("values.n", "gte", 1.0), "ab"),
    (Where("values.n", "lt", 2.0), "a"),
    (Where("values.n", "lte", 2.0), "ab"),
    (Where("values.n", "gte", ""), "c"),
    (Where("values.n", "ne", 1.0), "bcd"),
    (Where("values.n", "in", [None, 2.0]), "bd"),
    (Where("values.tags", "eq", "red"), "ab"),
    (Where("values.tags", "ne", "blue"), "bcd"),
    (Where("values.tags", "in", ["blue", "green"]), "a"),
    (Where("values.tags", "text", "lu"), "a"),
    (Where("values.n", "text", ".*("), "c"),
    (Where("values.n", "text", "\0"), "c"),
    (Where("values.n", "text", "A"), ""),
    (AnyOf([[Where("key", "eq", "x")], [Where("key", "eq", None), Where("id", "ne", "c")]]), "ad"),
    (AnyOf([]), ""),
    (AnyOf([[]]), "abcd"),
]


async def test_every_operator_selects_the_same_for_find_and_count(store, tenant):
    records = [
        head(tenant, "a", key="x", values={"n": 1.0, "tags": ["red", "blue"]}),
        head(tenant, "b", key="y", values={"n": 2.0, "tags": ["red"]}),
        head(tenant, "c", values={"n": "a.*(\0", "tags": []}),
        head(tenant, "d"),
    ]
    await store.write(Batch(inserts=records))
    for condition, expected in CONDITIONS:
        assert await ids(store, Query(tenant, [condition])) == list(expected), condition
        assert await store.count(Head, Query(tenant, [condition], limit=1)) == len(expected), condition


async def test_erase_deletes_just_what_matches(store, tenant):
    await store.write(Batch(inserts=[head(tenant, "a", key="x"), head(tenant, "b"), head(tenant + "x", "a", key="x")]))
    await store.erase(Head, Query(tenant, [Where("key", "eq", "x")]))
    assert (await ids(store, Query(tenant)), await ids(store, Query(tenant + "x"))) == (["b"], ["a"])


async def test_order_rises_with_each_insert_alone_or_in_a_batch_and_survives_updates(store, tenant):
    for names in ("z", "yxw", "v", "ut"):
        await store.write(Batch(inserts=[head(tenant, name) for name in names]))
    await store.write(Batch(updates=[raising(head(tenant, "z"), key="k")]))
    found = await store.find(Head, Query(tenant, ordered=True))
    assert [each.id for each in found] == list("zyxwvut")
    assert len({each.order for each in found}) == 7
    assert await ids(store, Query(tenant, [Where("order", "lte", found[1].order)])) == ["y", "z"]
    assert await ids(store, Query(tenant, descending=True, limit=2)) == ["z", "y"]
    assert await ids(store, Query(tenant, limit=0)) == []


@pytest.mark.parametrize("descending", [False, True])
async def test_pages_cover_everything_once_even_where_orders_tie(store, tenant, descending):
    orders = {"e": 1, "b": 2, "c": 2, "d": 2, "a": 3}
    await store.write(Batch(inserts=[head(tenant, id, order=order) for id, order in orders.items()]))
    query, pages = Query(tenant, ordered=True, descending=descending, limit=2), []
    while page := await store.find(Head, query):
        pages.append("".join(each.id for each in page))
        query = replace(query, after=(page[-1].order, page[-1].id))
    assert pages == (["ad", "cb", "e"] if descending else ["eb", "cd", "a"])
    assert await store.count(Head, query) == 5


async def test_tenants_share_nothing_whatever_their_names(store, tenant):
    addresses = [(tenant, "x/a"), (f"{tenant}/x", "a"), (f"{tenant}%2Fx", "a"), (f"{tenant} é", "a")]
    records = [claim(*address, holder=tenant) for address in addresses]
    await store.write(Batch(inserts=records))
    for record in records:
        assert await store.find(KeyClaim, Query(record.tenant)) == [record]
        assert await store.get(KeyClaim, record.tenant, ["a", "x/a"]) == {record.id: record}
    assert set(await store.find(KeyClaim, Query(None, [Where("lineage_id", "eq", tenant)]))) == set(records)


async def test_a_watcher_hears_of_appends_and_commits_that_were_written_and_of_nothing_else(store, tenant):
    tenant += "/é"
    await store.write(Batch(inserts=[append(tenant, "before")]))
    async with aclosing(store.watch()) as changes, asyncio.timeout(20):
        assert await anext(changes) is None
        with pytest.raises(Stale):
            await store.write(Batch(inserts=[commit(tenant, "never"), append(tenant, "before")]))
        await store.write(Batch(inserts=[head(tenant, "a"), commit(tenant, "c")]))
        await store.write(Batch(updates=[Update(Address(Commit, tenant, "c"), {}, {"reverted_by": "r"})]))
        await store.write(Batch(inserts=[append(tenant, "t/1")]))
        heard = [await anext(changes), await anext(changes)]
    assert heard == [Address(Commit, tenant, "c"), Address(Append, tenant, "t/1")]


async def test_reads_at_a_moment_see_no_later_write(store, tenant):
    await store.write(Batch(inserts=[head(tenant, "kept"), head(tenant, "changed"), head(tenant, "deleted")]))
    moment = Moment()
    before = await store.find(Head, Query(tenant, moment=moment))
    change = Update(Address(Head, tenant, "changed"), {}, {"ecs_id": "v2"})
    await store.write(Batch([Address(Head, tenant, "deleted")], [head(tenant, "added")], updates=[change]))

    assert await store.find(Head, Query(tenant, [Where("ecs_id", "eq", "v1")], moment=moment)) == before
    ids = ["added", "changed", "deleted", "kept"]
    assert await store.get(Head, tenant, ids, moment) == {each.id: each for each in before}
    moment.forget()
    assert await store.get(Head, tenant, ids, moment) == await store.get(Head, tenant, ids)
    assert "added" in await store.get(Head, tenant, ids, moment)


async def test_a_read_at_a_moment_goes_on_past_its_first_batch(store, tenant, monkeypatch):
    monkeypatch.setattr("wakeline.storage.mongo_moments.WHOLE_BATCH", 2)
    await store.write(Batch(inserts=[head(tenant, id) for id in "abcde"]))
    assert [each.id for each in await store.find(Head, Query(tenant, moment=Moment()))] == list("abcde")
