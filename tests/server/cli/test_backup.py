import gzip
import itertools
import time

import bson
import pytest
from pymongo import MongoClient
from pymongo.monitoring import CommandListener

from tests.server.cli.workshop import IMPORTS, app, approve, churning, waiting
from tests.server.library import Shelf, create
from tests.serving import run_command, serving, until
from tests.storage.test_mongo import failing, in_database
from tests.storage.test_store import append, claim, head
from wakeline import MongoStore, SetupError
from wakeline.records.threads import Append, Thread
from wakeline.records.versions import Head, KeyClaim
from wakeline.server.cli.maintenance import verify
from wakeline.storage import backup_file
from wakeline.storage.backups import back_up, restore
from wakeline.storage.documents import FORMAT
from wakeline.storage.embedded import embedded_mongod
from wakeline.storage.store import Batch, Query

_numbers = itertools.count()
LONG_AGO = bson.Timestamp(1, 1)


@pytest.fixture(scope="module")
def client(mongo_url):
    with MongoClient(mongo_url) as client:
        yield client


@pytest.fixture
async def new_store(mongo_url, client):
    """Makes a store on a database of its own, or on the one named."""
    stores = []

    def make(name=None, **options):
        name = name or f"backup{next(_numbers)}"
        stores.append(store := MongoStore(url := in_database(mongo_url, name), **options))
        store.name, store.url = name, url
        return store

    yield make
    for store in stores:
        await store.close()
        client.drop_database(store.name)


@pytest.fixture
def file(tmp_path):
    """A backup of two records."""
    with backup_file.writing(path := tmp_path / "backup", {"format": FORMAT, "time": LONG_AGO}) as write:
        for id in "ab":
            write("keys", bson.encode({"_id": f"acme/{id}", "tenant": "acme", "lineage_id": id}))
    return path


async def test_a_backup_under_writes_is_whole_elsewhere_and_its_waiting_turn_goes_on(new_store, tmp_path):
    source, name = new_store(), "tests.server.cli.workshop"
    async with serving(app, source, "acme") as server:
        await create(server)
        _, approval = await waiting(server)
        async with churning(server):
            await until(lambda: source.find(Thread, Query("acme", limit=1)))
            done = await run_command("backup", name, "-o", "b.gz", "--mongo-url", source.url, cwd=tmp_path, env=IMPORTS)
    assert done[0] == 0 and f"of the database {source.name} to b.gz" in done[1], done
    assert [each.name for each in tmp_path.iterdir()] == ["b.gz"]
    assert (tmp_path / "b.gz").stat().st_mode & 0o777 == 0o600

    with embedded_mongod(tmp_path / ".wakeline") as url:
        restored = await run_command("restore", name, "-i", "b.gz", cwd=tmp_path, env=IMPORTS)
        assert restored == (0, f"Restored {done[1].split()[1]} records into the database wakeline.\n", "")
        code, stdout, _ = await run_command("verify", name, cwd=tmp_path, env=IMPORTS)
        assert code == 0 and stdout.endswith("All is whole.\n"), stdout
        async with serving(app, copy := MongoStore(url), "acme") as server:
            assert await approve(server, approval) == "COMPLETED"
            async with server.runtime.registry.edit() as entities:
                assert [book.title for book in (await entities.get(Shelf, "A")).books] == ["Emma", "Ulysses"]
            assert await verify(app, copy, print)
        await copy.close()


@pytest.mark.parametrize("driver", ["motor", "pymongo"])
async def test_a_backup_holds_one_moment_and_what_is_written_after_its_restore_sorts_last(
    new_store, client, tmp_path, driver
):
    class Intruder(CommandListener):
        def started(self, event):
            if event.command.get("find") == "heads":
                client[source.name].log.insert_one({"_id": "acme/t/2", "tenant": "acme"})
                client[source.name]["keys"].delete_many({})

        succeeded = failed = lambda *_: None

    source, copy = new_store(driver=driver, event_listeners=[Intruder()]), new_store(driver=driver)
    await source.write(Batch(inserts=[*(head("acme", f"b{n:03}") for n in range(300)), claim("acme", "k")]))
    await source.write(Batch(inserts=[append("acme", "t/1")]))
    assert (await back_up(source, tmp_path / "b")).records == (await restore(copy, tmp_path / "b")).records == 302
    assert [await source.count(kind, Query("acme")) for kind in (Append, KeyClaim)] == [2, 0]
    assert [await copy.count(kind, Query("acme")) for kind in (Append, KeyClaim)] == [1, 1]
    await copy.write(Batch(inserts=[head("acme", "a")]))
    assert [each.id for each in await copy.find(Head, Query("acme", ordered=True))][-2:] == ["b299", "a"]


async def test_the_database_in_a_url_is_the_one_that_is_restored_even_without_an_app(new_store, file):
    store = new_store("shop")
    done = await run_command("restore", "--input", file, "--mongo-url", store.url, cwd=file.parent)
    assert done == (0, "Restored 2 records into the database shop.\n", "")
    assert await store.count(KeyClaim, Query("acme")) == 2


async def test_a_backup_that_fails_leaves_the_last_one_as_it_was(new_store, client, file):
    store, before = new_store(appname="fragile"), file.read_bytes()
    with pytest.raises(SetupError, match=f"The database {store.name} is empty"):
        await back_up(store, file)
    await store.write(Batch(inserts=[claim("acme", "k")]))
    with failing(client, "find", {"skip": 3}, errorCode=239), pytest.raises(SetupError, match="minSnapshotHistory"):
        await back_up(store, file)
    assert list(file.parent.iterdir()) == [file] and file.read_bytes() == before

    (other := file.with_name("app.py")).write_text("app = 1")
    for path, why in [(other, "is not a backup"), (file.parent, "is not a backup"), (file / "x", "Cannot write")]:
        with pytest.raises(SetupError, match=why):
            await back_up(store, path)
    assert other.read_text() == "app = 1" and (await back_up(store, file)).records == 1


async def test_a_file_that_is_not_a_whole_backup_is_refused_before_anything_is_written(new_store, client, file):
    store, whole = new_store(), file.read_bytes()
    plain = gzip.decompress(whole)
    with backup_file.writing(file, {"format": FORMAT + 1}):
        pass
    for content, why in [
        (file.read_bytes(), "Upgrade Wakeline"),
        *((foreign, "is not a Wakeline backup") for foreign in (b"", b"text", gzip.compress(b"other data" * 9))),
        *((whole[:size], "cut short|is not a Wakeline backup") for size in range(len(whole))),
        *((gzip.compress(plain[:size]), "cut short") for size in range(16, len(plain))),
        (whole[:-8] + bytes(4) + whole[-4:], "damaged"),
        (whole + whole, "damaged"),
    ]:
        file.write_bytes(content)
        with pytest.raises(SetupError, match=why):
            await restore(store, file)
    with pytest.raises(SetupError, match=r"Cannot read .*missing: No such file"):
        await restore(store, file.with_name("missing"))
    assert client[store.name].list_collection_names() == []


async def test_a_database_with_a_record_or_a_late_clock_is_not_restored_into(new_store, file):
    store = new_store()
    await store.write(Batch(inserts=[append("globex", "t/1")]))
    with pytest.raises(SetupError, match=f"The database {store.name} is not empty"):
        await restore(store, file)
    with backup_file.writing(file, {"format": FORMAT, "time": bson.Timestamp(int(time.time()) + 3600, 1)}):
        pass
    with pytest.raises(SetupError, match="in the future"):
        await restore(store, file)
    again = new_store(store.name)
    assert [await again.count(kind, Query(None)) for kind in (Append, KeyClaim)] == [1, 0]


async def test_a_restore_that_broke_off_cannot_be_opened_until_it_is_run_again(new_store, client, file):
    store = new_store(appname="fragile")
    with failing(client, "insert", {"skip": 1}, errorCode=8), pytest.raises(SetupError, match="Run it again"):
        await restore(store, file)
    assert client[store.name]["keys"].count_documents({}) == 1
    with pytest.raises(SetupError, match="has not finished"):
        await new_store(store.name).ping()
    await restore(new_store(store.name), file)
    assert await new_store(store.name).count(KeyClaim, Query("acme")) == 2


async def test_without_an_app_the_demo_is_not_taken_for_an_apps_data(tmp_path, file):
    with embedded_mongod(tmp_path / ".wakeline"):
        code, said, warning = await run_command("restore", "-i", file, cwd=tmp_path)
        assert code == 0 and "wakeline_demo" in said and "works on the demo's data" in warning
        assert (await run_command("restore", "tests.server.cli.workshop", "-i", file, cwd=tmp_path, env=IMPORTS))[
            0
        ] == 0
        for command in (["backup", "-o", "new.gz"], ["verify"], ["restore", "-i", file]):
            code, _, error = await run_command(*command, cwd=tmp_path)
            assert code == 1 and "holds an app's data" in error
        assert not (tmp_path / "new.gz").exists()
        code, said, _ = await run_command("backup", "--demo", "-o", "new.gz", cwd=tmp_path)
        assert code == 0 and "wakeline_demo" in said
