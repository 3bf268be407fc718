import asyncio
import base64
import gzip
import itertools
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from pydantic import SecretStr
from pymongo import MongoClient

from tests.resolvers.history.bank import mutate, run
from tests.serving import run_command, serving
from tests.storage.test_mongo import in_database
from tests.storage.vault import Login, Vault, app, plain_vault
from wakeline import (
    Agent,
    App,
    Context,
    DeterministicDriver,
    Entity,
    EntityRegistry,
    MongoStore,
    Principal,
    Reply,
    SetupError,
)
from wakeline.records.threads import Append
from wakeline.server.cli.maintenance import verify
from wakeline.storage import mongo_encryption
from wakeline.storage import rekey as rekey_module
from wakeline.storage.backups import back_up, restore
from wakeline.storage.cipher import ENCRYPTED_FIELDS, is_encrypted
from wakeline.storage.encrypted import encrypting
from wakeline.storage.rekey import rekey
from wakeline.storage.secret_key import VARIABLE, KeySource, key_in
from wakeline.storage.store import Batch, Query

MARKER = "m4rker-m4rker"
OLD, NEW = "o" * 32, "n" * 32
LONG = " ".join(map(str, range(3000)))
_numbers = itertools.count()


class Bag(Entity):
    anything: Any


class Database:
    """A database of its own, with as many stores on it as a test asks for."""

    def __init__(self, client, mongo_url):
        self.raw = client[f"encrypted{next(_numbers)}"]
        self.url = in_database(mongo_url, self.raw.name)
        self.stores = []

    def store(self, key=OLD, folder=None):
        self.stores.append(store := MongoStore(self.url))
        store._keyring.source = KeySource(key, folder)
        return store

    def dump(self):
        return repr([list(self.raw[name].find()) for name in self.raw.list_collection_names()])


@pytest.fixture
async def new_database(mongo_url, monkeypatch):
    monkeypatch.delenv(VARIABLE)
    made = []
    with MongoClient(mongo_url) as client:
        yield lambda: made.append(Database(client, mongo_url)) or made[-1]
        for each in made:
            for store in each.stores:
                await store.close()
            client.drop_database(each.raw)


@pytest.fixture
def database(new_database):
    return new_database()


async def fill(store):
    """Store the marker in a small version, in chunks and in a bundle."""
    registry = EntityRegistry(store, [Vault])
    await registry.register(Vault(name="small", token=MARKER, blob=MARKER.encode()))
    await registry.register(Vault(name="long", token=MARKER, text=LONG))
    await registry.register(Vault(name="wide", token=MARKER, logins=[Login(password=MARKER) for _ in range(70)]))


async def assert_filled(store):
    async with EntityRegistry(store, [Vault]).edit() as entities:
        small, long, wide = [await entities.get(Vault, name) for name in ("small", "long", "wide")]
        secrets = [small.token, long.token, *(login.password for login in wide.logins)]
        assert (secrets, small.blob.get_secret_value(), long.text) == ([SecretStr(MARKER)] * 72, MARKER.encode(), LONG)


async def test_no_record_shows_a_secret_or_that_two_are_equal(store, tenant):
    principal = Principal("ana", tenant=tenant)
    registry = EntityRegistry(store, [Vault], principal=principal)
    vault = Vault(name="a", token=MARKER, blob=MARKER.encode(), text=LONG)
    vault.logins = [Login(password=MARKER) for _ in range(70)]
    await registry.register(vault)
    vault.logins[3].password = SecretStr(f"{MARKER}!")
    await registry.register(vault)

    records = [record for kind in ENCRYPTED_FIELDS for record in await store.find(kind, Query(tenant))]
    assert {type(record).__name__ for record in records} == {"Version", "Chunk", "Bundle"}
    assert MARKER not in repr(records) and base64.b64encode(MARKER.encode()).decode() not in repr(records)
    assert len({record.data for record in records}) == len(records)
    loaded = await EntityRegistry(store, [Vault], principal=principal).get(vault.lineage_id)
    assert loaded.model_dump() == vault.model_dump()


async def test_an_edit_beside_a_secret_writes_few_chunks_and_merges_with_a_new_secret(database):
    registry = EntityRegistry(database.store(), [Vault])
    id = (await registry.register(Vault(name="a", token=MARKER, text=LONG))).lineage_id
    chunks = database.raw["chunks"].count_documents({})
    ours, theirs = [EntityRegistry(database.store(), [Vault]) for _ in range(2)]
    one, other = await ours.get(id), await theirs.get(id)
    one.text += "!"
    await ours.register(one)
    assert database.raw["chunks"].count_documents({}) - chunks <= 3 < chunks
    other.token = SecretStr("another")
    await theirs.register(other)
    merged = await registry.get(id)
    assert (merged.text, merged.token) == (f"{LONG}!", SecretStr("another"))


async def test_an_app_with_secrets_needs_its_key_and_others_need_none(database):
    async with App(entities=[Bag]).open(store=database.store(None)) as wakeline:
        await wakeline.entities().register(Bag(anything=["secret", "only text"]))
        with pytest.raises(SetupError, match="openssl rand"):
            await wakeline.entities().register(Bag(anything=SecretStr(MARKER)))
    for key, said in [(None, "openssl rand"), ("short", "32 random characters")]:
        with pytest.raises(SetupError, match=said):
            async with app.open(store=database.store(key)):
                pass
    await fill(database.store())
    for key, said in [(None, "there is no key"), (NEW, "another key")]:
        with pytest.raises(SetupError, match=said):
            async with app.open(store=database.store(key)):
                pass
    assert MARKER not in database.dump()


async def test_bytes_that_were_altered_or_copied_from_another_record_are_refused(database):
    registry = EntityRegistry(database.store(), [Vault])
    first, second = [await registry.register(Vault(name=name, token=name)) for name in "ab"]
    versions = database.raw["versions"]
    data = versions.find_one({"lineage_id": first.lineage_id})["data"]
    for vault, forged in [(first, data[:-1] + bytes([data[-1] ^ 1])), (second, data)]:
        versions.update_one({"lineage_id": vault.lineage_id}, {"$set": {"data": forged}})
        with pytest.raises(SetupError, match="damaged or altered"):
            await EntityRegistry(database.store(), [Vault]).get(vault.lineage_id)


async def test_those_who_start_at_once_get_one_key_file_and_one_data_key(database, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(key_in, [tmp_path / "secret.key"] * 8))) == 1
    assert stat.S_IMODE((tmp_path / "secret.key").stat().st_mode) == 0o600
    assert {each.name for each in tmp_path.iterdir()} == {"secret.key", ".gitignore"}
    keys = await asyncio.gather(*(database.store(None, tmp_path)._keyring.keys() for _ in range(4)))
    assert {each.decrypt(keys[0].encrypt(b"a", "here"), "here") for each in keys} == {b"a"}


async def test_a_lost_key_file_is_not_replaced_by_a_new_one(database, tmp_path):
    await fill(database.store(None, tmp_path))
    (tmp_path / "secret.key").unlink()
    with pytest.raises(SetupError, match="there is no key"):
        await assert_filled(database.store(None, tmp_path))
    assert not (tmp_path / "secret.key").exists()


def cut_off_after(monkeypatch, module, passes):
    """Let a pass over the database fail after it has rewritten some collections."""
    rewrite, count = mongo_encryption.rewrite, itertools.count()

    async def failing(*arguments):
        if next(count) == passes:
            raise RuntimeError("Killed")
        return await rewrite(*arguments)

    monkeypatch.setattr(module, "rewrite", failing)


async def test_a_field_that_becomes_a_secret_is_encrypted_in_history_and_heads_after_a_kill(database, monkeypatch):
    old = plain_vault()
    registry = EntityRegistry(database.store(None), [old])
    for name, text in [("small", ""), ("long", LONG)]:
        vault = await registry.register(old(name=name, token=f"{MARKER}1", text=text))
        vault.token = f"{MARKER}2"
        await registry.register(vault)
    assert MARKER in repr(list(database.raw["heads"].find()))

    cut_off_after(monkeypatch, mongo_encryption, 1)
    with pytest.raises(RuntimeError):
        await EntityRegistry(database.store(), [Vault]).get(vault.lineage_id)
    async with app.open(store=database.store()) as wakeline:
        history = await wakeline.entities().history(vault.lineage_id)
        async with wakeline.edit() as entities:
            assert [each.name for each in await entities.find(Vault, {"name": "small"})] == ["small"]
    assert [each.token.get_secret_value() for each in history] == [f"{MARKER}1", f"{MARKER}2"]
    assert MARKER not in database.dump()
    assert await verify(app, database.store(), print)


@pytest.mark.parametrize("tag", [b'["secret","', b'["secret_bytes","'])
def test_a_secret_of_format_1_is_noticed_wherever_a_chunk_ends(tag):
    for at in range(1, len(tag)):
        assert any(map(mongo_encryption._may_divide_tag, [b'{"a":' + tag[:at], tag[at:] + b'x"]}']))


async def test_a_backup_has_no_secret_and_is_restored_only_with_its_key(database, new_database, tmp_path):
    await fill(database.store())
    path = tmp_path / "backup"
    assert (await back_up(database.store(None), path)).encrypted
    assert MARKER.encode() not in gzip.decompress(path.read_bytes())
    target = new_database()
    for key, said in [(None, "there is no key"), (NEW, "another key")]:
        with pytest.raises(SetupError, match=said):
            await restore(target.store(key), path)
    assert target.raw["versions"].count_documents({}) == 0
    await restore(store := target.store(), path)
    await assert_filled(store)


async def test_rekey_waits_for_servers_goes_on_after_a_kill_and_keeps_a_late_write(database, monkeypatch):
    await fill(script := database.store())
    old_keys = await script._keyring.keys()
    async with app.open(store=database.store()):
        with pytest.raises(SetupError, match="Stop every server"):
            await rekey(database.store(), NEW)
    cut_off_after(monkeypatch, rekey_module, 1)
    with pytest.raises(RuntimeError):
        await rekey(database.store(), NEW)
    await assert_filled(database.store(NEW))
    assert (await rekey(database.store(), NEW)).records

    stored = [each["data"] for name in ("versions", "chunks", "bundles") for each in database.raw[name].find()]
    assert not any(map(old_keys.knows, stored))
    with pytest.raises(SetupError, match="another key"):
        await assert_filled(database.store(OLD))
    late = await EntityRegistry(script, [Vault]).register(Vault(name="late", token=MARKER))
    assert (await EntityRegistry(database.store(NEW), [Vault]).get(late.lineage_id)).token == late.token


async def test_a_key_file_is_rotated_after_a_kill_and_the_old_key_is_kept(database, tmp_path, monkeypatch):
    await fill(database.store(None, tmp_path))
    old = (tmp_path / "secret.key").read_text()
    cut_off_after(monkeypatch, rekey_module, 1)
    with pytest.raises(RuntimeError):
        await rekey(database.store(None, tmp_path), None)
    await assert_filled(database.store(None, tmp_path))
    done = await rekey(database.store(None, tmp_path), None)
    assert done.old_file.read_text() == old != done.new_file.read_text()
    await assert_filled(database.store(done.new_file.read_text()))


async def test_the_commands_take_their_keys_from_the_environment(database, tmp_path):
    await fill(database.store())
    env = {"PYTHONPATH": str(Path(__file__).parents[2]), "WAKELINE_MONGO_URL": database.url, VARIABLE: OLD}
    code, said, _ = await run_command("backup", "tests.storage.vault", "-o", "b.gz", cwd=tmp_path, env=env)
    assert code == 0 and "cannot be restored without the key" in said
    env["WAKELINE_NEW_SECRET_KEY"] = NEW
    code, said, _ = await run_command("rekey", "tests.storage.vault", cwd=tmp_path, env=env)
    assert code == 0 and f"Now set {VARIABLE} to the new key" in said
    await assert_filled(database.store(NEW))


@pytest.mark.parametrize("with_secrets", [True, False])
async def test_a_server_that_was_started_before_a_restore_writes_nothing_unreadable(
    database, new_database, tmp_path, with_secrets
):
    await EntityRegistry(database.store(), [Bag]).register(Bag(anything=SecretStr("a") if with_secrets else "a"))
    await back_up(database.store(), path := tmp_path / "backup")
    target = new_database()
    async with app.open(store=target.store()) as early:
        await restore(target.store(), path)
        vault = await early.entities().register(Vault(name="a", token=MARKER))
    registry = EntityRegistry(target.store(), [Vault, Bag])
    assert (await registry.get(vault.lineage_id)).token == vault.token
    assert len(await registry.of_type(Bag)) == 1


async def test_a_restore_waits_for_a_server_that_has_another_key(database, new_database, tmp_path):
    await fill(database.store())
    await back_up(database.store(), path := tmp_path / "backup")
    target = new_database()
    async with app.open(store=target.store(NEW)):
        with pytest.raises(SetupError, match="Stop every server"):
            await restore(target.store(), path)
    await restore(store := target.store(), path)
    await assert_filled(store)


async def test_the_largest_piece_of_a_thread_is_encrypted_and_rekeyed(database):
    append = Append(tenant="default", id="a/1", nonce="", records=b"x" * 9 * 2**20)
    await database.store().write(Batch(inserts=[append]))
    await fill(database.store())
    assert is_encrypted(database.raw["log"].find_one()["records"])
    await rekey(database.store(), NEW)
    (found,) = await encrypting(database.store(NEW)).find(Append, Query("default"))
    assert len(found.records) == len(append.records)


async def test_a_tool_that_brings_the_first_secret_without_a_key_fails_only_its_turn(database):
    def log_in(password: SecretStr) -> None:
        pass

    agent = Agent(
        "a", driver=DeterministicDriver.playing(lambda state: Reply(calls=[("log_in", {"password": MARKER})]))
    )

    @agent.modes("signed")
    async def signed(agent: Agent = Context()):
        with agent.tools([log_in]):
            return await agent.call()

    async with serving(App(agents=[agent], entities=[Bag]), database.store(None), "default") as server:
        thread = (await mutate(server, "threadCreate", "thread { id }", agent="a"))["thread"]["id"]
        await mutate(server, "threadSetMode", threadId=thread, mode="signed")
        assert "openssl rand" in (await asyncio.wait_for(run(server, thread), 20))["error"]
        await server.runtime.registry.register(Bag(anything=1))
    assert MARKER not in database.dump()


async def test_verify_reports_a_damaged_secret_and_goes_on(database):
    await fill(database.store())
    version = database.raw["versions"].find_one()
    database.raw["versions"].update_one({"_id": version["_id"]}, {"$set": {"data": version["data"][:-1]}})
    said = []
    assert not await verify(app, database.store(), said.append)
    assert "cannot be decrypted" in said[0] and "Problems:" in said[-1]
