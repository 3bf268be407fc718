from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
from pymongo import MongoClient

from tests.server.cli.workshop import ADD, IMPORTS, app, churn, churning, mutate, waiting
from tests.server.library import Book, Shelf, new_thread, send
from tests.serving import run_command, serving
from tests.storage.test_mongo import in_database
from wakeline import EntityRegistry, MemoryStore, MongoStore, Principal
from wakeline.records import log
from wakeline.records.approvals import PendingApproval
from wakeline.records.commits import Commit
from wakeline.records.threads import Append, Lease, Thread, append_id
from wakeline.records.versions import Chunk, Head, KeyClaim, Version
from wakeline.registry.registry import view_of
from wakeline.runtime.verify import Verifier
from wakeline.storage.store import Address, Batch, Query, Where
from wakeline.threads.log.thread_log import log_range, read_thread_log


async def problems(store, tenant):
    view = view_of(EntityRegistry(store, app._types, principal=Principal("ana", tenant)))
    return [each async for each in Verifier(view, app.agents, Counter()).problems()]


async def test_a_database_in_which_everything_has_happened_is_whole(mongo_store, tenant):
    async with serving(app, mongo_store, tenant) as server:
        await churn(server, "A")
        await server.runtime.registry.register(Shelf(name="Large", books=[Book(title="") for _ in range(2100)]))
    assert await mongo_store.count(Version, Query(tenant, [Where("early", "eq", True)])) > 2000
    assert await problems(mongo_store, tenant) == []


async def test_writes_that_go_on_meanwhile_raise_no_alarm(mongo_store, tenant):
    async with serving(app, mongo_store, tenant) as server, churning(server) as done:
        while not done:
            assert await problems(mongo_store, tenant) == []


@pytest.fixture
async def small(tenant):
    """Two shelves, a thread with a finished turn that was reverted, a fork of it, and a thread that waits."""
    store = MemoryStore()

    async def every(kind, /, **values):
        return await store.find(kind, Query(tenant, [Where(name, "eq", it) for name, it in values.items()]))

    async def lose(*records):
        await store.write(Batch(deletes=[*map(Address.of, records)]))

    async def put(record, **values):
        await store.write(Batch(puts=[replace(record, **values)]))

    async def appends(thread):
        return await store.find(Append, Query(tenant, log_range(thread)))

    async with serving(app, store, tenant) as server:
        registry = server.runtime.registry
        a = await registry.register(Shelf(name="A", books=[Book(title=str(n)) for n in range(40)]))
        b = await registry.register(Shelf(name="B", books=[Book(title="Emma")]))
        thread = await new_thread(server)
        turn = await send(server, thread, ADD)
        await mutate(server, f'turnRevert(turnId: "{turn["id"]}")')
        fork = (await mutate(server, f'threadFork(threadId: "{thread}")', "thread { id }"))["thread"]["id"]
        waits, _ = await waiting(server)
        assert await problems(store, tenant) == []
        yield SimpleNamespace(**locals())


DAMAGE = {}


def found_as(*texts):
    return lambda damage: DAMAGE.setdefault(damage.__name__, (damage, texts))


@found_as("The head of Shelf", "is missing", "names the version")
async def a_lost_root_version(db):
    await db.lose(*await db.every(Version, id=db.b.ecs_id))


@found_as("The head of Shelf", "missing from the tree that holds it")
async def a_lost_child_version(db):
    await db.lose(*await db.every(Version, id=db.b.books[0].ecs_id))


@found_as("A part of version")
async def a_lost_chunk(db):
    await db.lose((await db.every(Chunk))[0])


@found_as("cannot be read")
async def a_garbled_old_version(db):
    await db.put(*await db.every(Version, id=db.a.ecs_id), data=b"\xff{")


@found_as("does not fit the app's classes")
async def data_of_another_shape(db):
    await db.put(*await db.every(Version, id=db.b.books[0].ecs_id), data=b'{"pages":"many"}', shape="old")


@found_as("is in two roots")
async def a_child_in_two_roots(db):
    await db.put(*await db.every(Version, id=db.b.books[0].ecs_id), lineage_id=db.a.books[0].lineage_id)


@found_as("has the key 'B', and no claim on it")
async def a_lost_claim(db):
    await db.lose(*await db.every(KeyClaim, lineage_id=db.b.lineage_id))


@found_as("which does not have it")
async def a_stray_claim(db):
    await db.put(*await db.every(KeyClaim, lineage_id=db.b.lineage_id), id="/5/Shelf/C")


@found_as("which has no head")
async def a_lost_head(db):
    await db.lose(*await db.every(Head, lineage_id=db.b.lineage_id))


@found_as("Version", "its log names the commit", "a revert names it")
async def a_lost_commit(db):
    await db.lose(*await db.every(Commit, kind="tool"))


@found_as("was made in it, and its log does not say so")
async def the_lost_end_of_a_log(db):
    await db.lose(*(await db.appends(db.thread))[1:])


@found_as("has a gap after seq")
async def a_gap_in_a_log(db):
    await db.lose((await db.appends(db.thread))[1])


@found_as("The log of thread", "cannot be read")
async def a_garbled_log(db):
    await db.put((await db.appends(db.waits))[-1], records=b"{")


@found_as("is missing, and commits were made in it")
async def a_lost_thread(db):
    await db.lose(*await db.every(Thread, id=db.thread))


@found_as("has 2 results")
async def a_call_that_ended_twice(db):
    projection = (await read_thread_log(db.store, db.tenant, db.thread)).projection
    (result,) = [event for _, event in projection.events if isinstance(event, log.ToolCallCompleted)]
    id = append_id(db.thread, projection.last_seq + 1)
    await db.put((await db.appends(db.thread))[0], id=id, records=log.encode_record(result))


@found_as("it has a turn to run, and no lease")
async def a_lost_lease(db):
    await db.server.runtime.scheduler.stop(0)
    await send(db.server, db.thread, "Hello", wait=False)
    await db.server.runtime.scheduler.stop(1)
    await db.lose(*await db.every(Lease))


@found_as("an approval that it waits for is not listed")
async def a_lost_approval(db):
    await db.lose(*await db.every(PendingApproval))


@found_as("is listed as pending, and its thread says otherwise")
async def a_stray_approval(db):
    await db.put(*await db.every(PendingApproval), id=f"{db.thread}.1.1.1")


@pytest.mark.parametrize("name", DAMAGE)
async def test_damage_is_found(small, name):
    damage, texts = DAMAGE[name]
    await damage(small)
    found = "\n".join(await problems(small.store, small.tenant))
    assert all(text in found for text in texts), found


class Overtaken:
    """A store on which, right after each read of one kind of record that finds any, the next of some writes happens."""

    def __init__(self, store, *writes):
        self._store, self.writes = store, list(writes)
        self._keyring = store._keyring

    def __getattr__(self, method):
        async def read(kind, *arguments):
            found = await getattr(self._store, method)(kind, *arguments)
            if found and self.writes and self.writes[0][0] == (method, kind):
                await self.writes.pop(0)[1]()
            return found

        return read


async def overtaken(db, *writes):
    found = await problems(store := Overtaken(db.store, *writes), db.tenant)
    assert not store.writes
    return found


@pytest.mark.parametrize("after", [("find", Thread), ("find", Append), ("find", PendingApproval)], ids=str)
async def test_threads_that_are_deleted_meanwhile_raise_no_alarm(small, after):
    async def delete():
        for id in (small.thread, small.fork, small.waits):
            await mutate(small.server, f'threadDelete(threadId: "{id}")')

    assert await overtaken(small, (after, delete)) == []


@pytest.mark.parametrize("after", [("find", Head), ("get", Version), ("find", Version), ("find", Commit)], ids=str)
async def test_a_root_that_is_purged_meanwhile_raises_no_alarm(small, after):
    assert await overtaken(small, (after, lambda: small.registry.purge(small.a.lineage_id))) == []


async def test_a_key_that_is_given_up_and_taken_again_meanwhile_raises_no_alarm(small):
    async def rename(name):
        async with small.registry.edit() as entities:
            (await entities.get(Shelf, small.b.lineage_id)).name = name

    assert await overtaken(small, (("find", KeyClaim), lambda: rename("C")), (("get", Head), lambda: rename("B"))) == []


async def test_what_a_large_commit_wrote_ahead_and_took_back_meanwhile_raises_no_alarm(small):
    (version,) = await small.every(Version, id=small.b.ecs_id)
    await small.put(ahead := replace(version, id="ahead", early=True))
    assert await overtaken(small, (("find", Version), lambda: small.lose(ahead))) == []


async def test_the_command_lists_the_problems_of_every_tenant_and_fails(mongo_url, tmp_path):
    store = MongoStore(url := in_database(mongo_url, "damaged"))
    for tenant in ("acme", "globex"):
        await EntityRegistry(store, [Shelf], principal=Principal("ana", tenant)).register(Shelf(name="A"))
    await store.close()
    with MongoClient(url) as client:
        client.damaged["keys"].delete_one({"tenant": "acme"})
        client.damaged.commits.update_one({"tenant": "globex"}, {"$unset": {"author": ""}})
    (tmp_path / "app.py").write_text("from tests.server.cli.workshop import app")
    code, stdout, stderr = await run_command("verify", "app.py", "--mongo-url", url, cwd=tmp_path, env=IMPORTS)
    assert (code, stderr) == (1, "")
    first, *others, last = stdout.splitlines()
    assert first.startswith("acme: Shelf") and "Problems: " in last
    assert others and all(line.startswith("globex: A record is malformed") for line in others)


async def test_the_command_does_not_call_an_empty_database_whole(mongo_url, tmp_path):
    code, stdout, stderr = await run_command("verify", "--mongo-url", in_database(mongo_url, "unused"), cwd=tmp_path)
    assert (code, stdout) == (1, "") and "is empty" in stderr
