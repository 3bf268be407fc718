import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from tests.transfer.shop import Maker, Product, Sample, Size, imported
from wakeline import Invalid
from wakeline.transfer import json_records

CLEAN = [
    {
        "sku": "007",
        "name": "Café, crème; 5 €",
        "unit_price": "1234.50",
        "stock": 1200,
        "added": "2026-04-25",
        "active": True,
        "maker": {"city": "Zürich", "zip": "08001"},
        "parts": [],
    },
    {
        "sku": "1e3",
        "name": 'Two\n"lines"',
        "unit_price": "0.125",
        "stock": -3,
        "added": "2026-04-03",
        "active": False,
        "maker": None,
        "parts": [],
    },
]
CSV = '''sku,name,unit_price,stock,added,active,maker.city,maker.zip
007,"Café, crème; 5 €",1234.50,1200,2026-04-25,true,Zürich,08001
1e3,"Two
""lines""",0.125,-3,2026-04-03,false,,
'''
EUROPEAN = '''Products, spring;;

 SKU ; Name;Unit Price;STOCK;Added;Active;Maker.City;Maker.Zip;
;;;;;;;;
007;"Café, crème; 5 €";1.234,50;1.200;25.04.2026;TRUE;Zürich;08001;

1e3;"Two
""lines""";0,125;3-;3.4.2026;no
'''
AMERICAN = '''sku\tname\tunitPrice\tstock\tadded\tactive\tmaker.city\tmaker.zip
007\tCafé, crème; 5 €\t1,234.50\t1,200\t4/25/26\tYes\tZürich\t08001
1e3\t"Two
""lines"""\t0.125\t(3)\t4/3/2026\t0\t\t'''
SPELLED = json.dumps(
    [
        {**{name.upper(): value for name, value in CLEAN[0].items()}, "UNIT_PRICE": "1234,50", "ADDED": "25/04/2026"},
        {**CLEAN[1], "unit_price": 0.125, "added": "03/04/2026", "stock": "-3"},
    ],
    indent=2,
    ensure_ascii=False,
)
LINES = "\n\n".join(json.dumps(record, ensure_ascii=False) for record in CLEAN)
FILES = {"csv": CSV, "european": EUROPEAN, "american": AMERICAN, "json": SPELLED, "jsonl": LINES}


async def as_json(content):
    return [product.model_dump(mode="json") for product in await imported(content)]


@pytest.mark.parametrize("name", FILES)
async def test_a_file_gives_the_clean_result_in_every_encoding_and_with_every_line_end(name):
    for encoding in ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]:
        for end in ["\n", "\r\n", "\r"]:
            assert await as_json(FILES[name].replace("\n", end).encode(encoding)) == CLEAN, (encoding, end)


@pytest.mark.parametrize("chunk", [1, 2, 7, 64])
async def test_json_is_the_same_wherever_a_read_ends(chunk, monkeypatch):
    monkeypatch.setattr(json_records, "_CHUNK", chunk)
    assert await as_json(SPELLED) == await as_json(json.dumps(CLEAN)) == CLEAN


@pytest.mark.parametrize(
    "text", ["3 April 2026", "Apr 3rd, 2026", "03-Apr-26", "Friday, April 3, 2026", "2026/4/3", "20260403", "3.4.2026"]
)
async def test_dates_are_read_in_their_usual_spellings(text):
    assert (await imported(f"sku;added\na;{text}"))[0].added == date(2026, 4, 3)


async def test_times_and_choices_are_read_as_people_write_them():
    (sample,) = await imported("id,at,opens,size\n1,4/25/2026 2:30 PM UTC,12:05 am,SMALL", Sample)
    assert (sample.at, sample.opens, sample.size) == (datetime(2026, 4, 25, 14, 30, tzinfo=UTC), time(0, 5), Size.SMALL)


@pytest.mark.parametrize(
    ("content", "flag", "choice", "value"),
    [
        ("sku,added\na,03/04/2026", "date_order", "dmy", date(2026, 4, 3)),
        ("sku,added\na,03/04/2026\nb,13/01/2026\nc,01/13/2026", "date_order", None, None),
        ('{"sku": "a", "added": "03/04/2026"}', "date_order", "mdy", date(2026, 3, 4)),
        ("sku;unit_price\na;1.234", "decimal", "comma", Decimal(1234)),
        ('sku,unit_price\na,"1,234"', "decimal", "comma", Decimal("1.234")),
        ("sku,stock\na,1.000", "decimal", "point", 1),
    ],
)
async def test_an_ambiguous_value_names_the_flag_that_settles_it(content, flag, choice, value):
    with pytest.raises(Invalid, match=rf"Line \d .*Product\.\w+: .* is ambiguous. Give --{flag.replace('_', '-')}"):
        await imported(content)
    if choice:
        assert value in (await imported(content, **{flag: choice}))[0].model_dump().values()


async def test_a_later_value_settles_an_earlier_one():
    first, _ = await imported("sku;unit_price;added\na;1,234;03/04/2026\nb;12,50;04/25/2026")
    assert (first.unit_price, first.added) == (Decimal("1.234"), date(2026, 3, 4))


async def test_a_json_number_keeps_its_digits_as_a_decimal():
    (product,) = await imported('{"sku": "a", "unit_price": 0.10000000000000000000010}')
    assert str(product.unit_price) == "0.10000000000000000000010"


async def test_numbered_columns_fill_a_list():
    first, second = await imported("sku,parts[0].name,parts.0.count,parts.1.name\na,x,2,y\nb,,,")
    assert [(part.name, part.count) for part in first.parts] == [("x", 2), ("y", 1)] and second.parts == []


async def test_an_empty_cell_is_null_or_else_the_default():
    (sample,) = await imported("id,text,either,ratio,maker.city\n1,,,,", Sample)
    assert (sample.text, sample.either, sample.ratio, sample.maker) == ("default", None, 0, None)


async def test_unknown_columns_are_passed_over_on_request():
    (product,) = await imported("sku,colour,maker.city,\na,red,Oslo,x", ignore_unknown=True)
    assert product.maker == Maker(city="Oslo")


async def test_another_encoding_can_be_named():
    assert (await imported("sku\nЩи".encode("cp1251"), encoding="cp1251"))[0].sku == "Щи"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sku,colour\na,red", 'Line 1: there is no field for "colour".*--ignore-unknown'),
        ("sku,Name,name\na,b,c", "are for the same field"),
        ("sku,stock\na,1\nTotal,1\n", "Line 3 looks like a row of totals"),
        ("sku,stock\na,1\nSource: our shop", "Line 3 .*stands alone"),
        ("\n", "is empty"),
        ("a,b\n1,2", "There is no header"),
        ("sku,unit_price\na,12,50", 'Line 2 .*column 3 holds "50" and has no header'),
        ('sku,name\na,"open\nb,c', "Line 2 is not valid CSV"),
        ("sku,name\n,b", "Product.sku: is required"),
        ("sku,added\na,46115", "Product.added: expected a date"),
        ("sku,added\na,31/02/2026", "no such date"),
        ("sku,stock\na,1.23457E+11", "Product.stock: expected an integer"),
        ("sku,parts\na,x", "Product.parts: expected JSON"),
        ('[{"sku": "a"},\n{"sku": "b"}', "Line 2 is not valid JSON: the file ends"),
        ('{"sku": "a"}\n\n{"sku": b}', "Line 3 is not valid JSON"),
        ('{"sku": "a", "sku": "b"}', 'has "sku" twice'),
        ("[1]", "expected an object"),
        ("[" * 100_000, "nested too deeply"),
        ("sku\né\n".encode() + "è".encode("cp1252"), "Line 3 is not utf-8 text.*--encoding"),
        (b"PK\x03\x04", "workbook"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else None,
)
async def test_what_cannot_be_read_for_sure_is_refused(content, message):
    with pytest.raises(Invalid, match=message):
        await imported(content, Product)
