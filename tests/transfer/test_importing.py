import asyncio

import pytest

from tests.serving import run_command
from tests.transfer import shop as shop_module
from tests.transfer.shop import Account, Note, Product, Shop
from wakeline import Invalid, MemoryStore
from wakeline.errors import Unavailable
from wakeline.limits import LIMITS, Limits
from wakeline.records.commits import CommitKind
from wakeline.registry.edit.imports import read_records
from wakeline.transfer import importing
from wakeline.transfer.importing import CutShort

FIVE = "text\na\nb\nc\nd\ne"


@pytest.fixture(autouse=True)
def batches_of_two(monkeypatch):
    monkeypatch.setattr(importing, "BATCH_ROWS", 2)


class Troubled(MemoryStore):
    """Calls a function before its second write."""

    def __init__(self, trouble):
        super().__init__()
        self.troubles = [None, trouble]

    async def write(self, batch):
        if self.troubles and (trouble := self.troubles.pop(0)):
            trouble()
            await asyncio.sleep(0)
        await super().write(batch)


async def test_a_file_is_stored_in_several_commits():
    shop = Shop()
    tally = await shop.load(FIVE, Note, name="notes.csv")
    assert (str(tally), tally.commits) == ("5 new, 0 changed, 0 unchanged", 3)
    last = (await shop.commits())[0]
    assert (last.kind, last.message) == (CommitKind.IMPORT, "Import notes.csv, records 5 to 5")


async def test_a_record_replaces_the_data_of_the_root_with_its_key_on_request():
    shop = Shop()
    await shop.load("sku,name,stock,parts.0.name\na,old,5,x\nb,,0,")
    before, _ = await shop.of_type(Product)
    tally = await shop.load("sku,name,parts.0.name\na,new,y\nb,,\nc,,", replace=True)
    assert str(tally) == "1 new, 1 changed, 1 unchanged"
    after = await shop.get(before.lineage_id)
    assert (after.name, after.stock, after.parts[0].lineage_id) == ("new", 0, before.parts[0].lineage_id)


async def test_a_dry_run_counts_the_roots_in_which_each_field_would_change():
    shop = Shop()
    await shop.load("sku,stock,maker.city,parts.0.name,parts.1.name\na,1,Oslo,x,y\nb,2,Rome,,\nc,3,Rome,,")
    content = "sku,stock,maker.zip,parts.0.count,parts.1.count\na,1,01,4,4\nb,5,02,,\nc,3,,,\nd,1,03,,"
    assert (await shop.load(content, dry_run=True)).by_field == {"stock": 1, "maker.zip": 2, "parts": 1}
    tally = await shop.load("sku\na\nb", dry_run=True, replace=True)
    assert tally.by_field == {"stock": 2, "maker": 2, "parts": 1}


@pytest.mark.parametrize("read", [1, 2], ids=["check", "write"])
async def test_a_batch_is_applied_again_if_its_roots_change_meanwhile(store, tenant, read, monkeypatch):
    shop = Shop(store, tenant)
    await shop.load("sku,name,stock\na,old,1")
    reads = []

    async def read_and_interfere(*arguments, **options):
        reads.append(await read_records(*arguments, **options))
        if len(reads) == read:
            async with shop.edit() as entities:
                (product,) = await entities.find(Product)
                product.name, product.stock = "theirs", 7
                entities.add(Product(sku="b", name="theirs"))
        return reads[-1]

    monkeypatch.setattr(importing, "read_records", read_and_interfere)
    assert str(await shop.load("sku,stock\na,2\nb,3")) == "0 new, 2 changed, 0 unchanged"
    assert [(each.name, each.stock) for each in await shop.of_type(Product)] == [("theirs", 2), ("theirs", 3)]


async def test_a_dry_run_counts_and_writes_nothing():
    shop = Shop()
    assert (await shop.load(FIVE, Note, dry_run=True)).created == 5
    assert await shop.commits() == []


async def test_each_bad_row_is_reported_with_its_line_and_field_before_anything_is_written():
    shop = Shop()
    with pytest.raises(Invalid) as caught:
        await shop.load('Title\nsku,name,stock\na,"two\nlines",1\nb,,2\n\nc,,many\na,,4')
    assert str(caught.value).splitlines()[1:] == [
        'Line 7 (record 3): Product.stock: expected an integer, got "many"',
        'Line 8 (record 4): Product.sku: "a" is also on line 3. Keep one',
        "Nothing was written.",
    ]
    assert await shop.commits() == []


async def test_the_report_stops_at_twenty_rows():
    with pytest.raises(Invalid, match="There may be more") as caught:
        await Shop().load("sku,stock\n" + "a,x\n" * 100)
    assert str(caught.value).count("Line ") == 20


async def test_a_row_past_a_limit_is_found_by_the_check():
    shop, token = Shop(), LIMITS.set(Limits(max_value_bytes=1024))
    try:
        with pytest.raises(Invalid, match=r"Line 7 .*--max-value-bytes"):
            await shop.load(FIVE + "\n" + "x" * 2000, Note)
    finally:
        LIMITS.reset(token)
    assert await shop.commits() == []


async def test_a_mask_with_no_secret_behind_it_is_refused():
    with pytest.raises(Invalid, match=r"Account\.token: this is the mask"):
        await Shop().load("user,token,since\nana,**********,2026-01-01", Account)


async def test_a_type_without_a_key_is_added_to_only_on_request():
    shop = Shop()
    await shop.load(FIVE, Note)
    with pytest.raises(Invalid, match="--append"):
        await shop.load(await shop.dump(Note), Note)
    assert (await shop.load(FIVE, Note, append=True)).created == 5


async def test_an_interrupt_ends_the_commit_in_flight_and_says_how_to_go_on():
    shop = Shop(Troubled(lambda: task.cancel()))
    task = asyncio.create_task(shop.load(FIVE, Note))
    with pytest.raises(CutShort, match=r"(?s)interrupted.*first 4 of 5 records are stored.*--append --skip 4\."):
        await task
    await shop.load(FIVE, Note, append=True, skip=4)
    assert [note.text for note in await shop.of_type(Note)] == list("abcde")


async def test_a_lost_database_is_reported_with_the_commit_in_doubt():
    def fail():
        raise Unavailable("MongoDB is gone")

    shop, content = Shop(Troubled(fail)), "sku\na\nb\nc\nd\ne"
    with pytest.raises(CutShort, match=r"(?s)is gone.*first 2 of 5.*next 2 are all stored if commit.*same command"):
        await shop.load(content)
    assert str(await shop.load(content)) == "3 new, 0 changed, 2 unchanged"


async def test_the_commands_move_a_tenants_data_in_and_out(tmp_path, mongo_url, tenant):
    async def wakeline(command, *arguments):
        where = "--mongo-url", mongo_url, "--tenant", tenant
        return await run_command(command, shop_module.__file__, "Product", *arguments, *where, cwd=tmp_path)

    (tmp_path / "in.csv").write_bytes("SKU;Name;Added\r\n007;Café;03/04/2026\r\n".encode("cp1252"))
    code, stdout, stderr = await wakeline("import", "in.csv", "--date-order", "dmy", "--encoding", "windows-1252")
    assert (code, stdout) == (0, "Product: 1 new, 0 changed, 0 unchanged. Commits: 1.\n"), stderr
    (tmp_path / "keys.csv").write_text("sku\n007\nTotal\n")
    _, stdout, stderr = await wakeline("import", "keys.csv", "--dry-run", "--replace", "--footer", "1")
    assert stdout.splitlines()[1:] == ["  added: 1 changed", "  name: 1 changed"], stderr
    assert await wakeline("export", "-o", "out.csv") == (0, "", "Product: 1 exported.\n")
    assert (tmp_path / "out.csv").read_text("utf-8").splitlines()[1] == "007,Café,,0,2026-04-03,true,,,[]"
