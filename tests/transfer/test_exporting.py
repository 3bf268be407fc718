import csv
import io
import json
import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.transfer.shop import Account, Maker, Part, Product, Sample, Shop, Size
from wakeline.registry.read.view import View
from wakeline.transfer import exporting
from wakeline.transfer.formats import Format

TEXTS = ["", " ", " a ", "007", "7", "null", "true", "'", "'=1", "=1+1", "-", "-5", "+1", "@a", "\t=1", "a;=1", "json:"]
TEXTS += ['json:"a"', "a\nb", "a\r\nb", "\0", "\ufeff", "[1]", '"', "1,234", "03/04/2026", "é\u2028😀", "NaN", "id"]


def samples():
    for id, text in enumerate(TEXTS):
        yield Sample(id=id, text=text, note=text, either=text, anything=text, maker=Maker(city=text), extra=text)
    yield Sample(id=-1)
    yield Sample(id=10**30, either=None, maker=Maker(), parts=[], ratio=-0.0, amount=Decimal("1.230"), size="2")
    yield Sample(id=-2, ratio=float("-inf"), amount=Decimal("-1E+3"), anything={"": [1, 1.0, True]}, size=Size.LARGE)
    yield Sample(id=-3, ratio=float("nan"), raw=b"\xfb\xff", lasts=timedelta(-1, 1, 1), anything=1e22, extra=None)
    yield Sample(id=-4, ratio=1.234, at=datetime(2026, 4, 3, 1, 2, 3, 4), by_number={1: Part(name="=a;=b")})


async def stored(*roots):
    shop = Shop()
    async with shop.edit() as entities:
        for root in roots:
            entities.add(root)
    return shop


@pytest.mark.parametrize("format", Format)
async def test_export_then_import_makes_no_version(format):
    zoned = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    twins = [Part(name="a", pin="hush1"), Part(name="a", pin="hush2")]
    account = Account(user="ana", token="hush", since=date(2026, 4, 3), hidden="hush", fees=[Decimal("1.50")])
    shop = await stored(*samples(), Sample(id=-9, at=zoned, parts=twins, anything=(Decimal(1), {2})), account)
    for cls in (Sample, Account, Product):
        text = await shop.dump(cls, format)
        assert "hush" not in text
        await shop.load(text, cls, name=f"file.{format}")
    assert len(await shop.commits()) == 1


@pytest.mark.parametrize("format", Format)
async def test_an_export_fills_an_empty_store_with_the_same_values(format):
    first, second = await stored(*samples()), Shop()
    await second.load(await first.dump(Sample, format), Sample)
    expected = (await first.dump(Sample)).replace('"ratio": 0,', '"ratio": 0.0,')  # A default is not validated.
    assert await second.dump(Sample) == expected


@settings(max_examples=25)
@example(["sku", "Total"])
@given(st.lists(st.text() | st.text("=-+@'\" \t\r\n;,.0e"), min_size=1, max_size=5, unique=True))
async def test_any_text_comes_back_from_csv(texts):
    first, second = await stored(*(Product(sku=text or "no text", name=text) for text in texts)), Shop()
    await second.load(await first.dump(format=Format.CSV))
    assert [(each.sku, each.name) for each in await second.of_type(Product)] == [
        (text or "no text", text) for text in texts
    ]


@pytest.mark.parametrize("delimiter", ",;\t")
async def test_no_cell_opens_as_a_formula(delimiter):
    text = await (await stored(*samples())).dump(Sample, Format.CSV)
    cells = [cell for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) for cell in row]
    # With another delimiter, a row's first cell runs on into the next ones.
    assert [cell for cell in cells if re.match(r"\s*([=+@]|-(?![\d.E+]+(,|$)))", cell)] == []


async def test_ordinary_values_are_written_plainly_across_pages(monkeypatch):
    monkeypatch.setattr(exporting, "PAGE", 1)
    shop = await stored(Product(sku="007", name="=A1", stock=-3, maker=Maker(city="Oslo")), Product(sku="8"))
    assert (await shop.dump(format=Format.CSV)).splitlines() == [
        "sku,name,unit_price,stock,added,active,maker.city,maker.zip,parts",
        "007,'=A1,,-3,,true,Oslo,,[]",
        "8,,,0,,true,,,[]",
    ]


@pytest.mark.parametrize(
    "last", [{"sku": "z", "name": "Total", "stock": 600}, {"sku": "Source: x"}, {"sku": "Subtotal"}]
)
async def test_a_last_record_that_looks_like_a_footer_comes_back_from_csv(last):
    shop = await stored(*(Product(sku=f"p{n}", stock=n) for n in (100, 200, 300)), Product(**last))
    assert str(await shop.load(await shop.dump(format=Format.CSV))) == "0 new, 0 changed, 4 unchanged"


async def test_an_export_shows_all_roots_at_one_moment(store, tenant, monkeypatch):
    monkeypatch.setattr(exporting, "PAGE", 1)
    shop = Shop(store, tenant)
    await shop.load("sku,stock\na,5\nb,0")
    scan = View.scan

    async def scan_during_a_move(*arguments, **options):
        monkeypatch.setattr(View, "scan", scan)
        async for page in scan(*arguments, **options):
            yield page
            await shop.load("sku,stock\na,0\nb,5")

    monkeypatch.setattr(View, "scan", scan_during_a_move)
    assert [record["stock"] for record in json.loads(await shop.dump())] == [5, 0]
