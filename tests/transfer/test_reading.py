import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from tests.transfer.shop import Maker, Product, Sample, Shop, Size, imported
from wakeline import Entity, Invalid
from wakeline.transfer import json_records
from wakeline.transfer.formats import Format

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


async def as_json(content, **dialect):
    return [product.model_dump(mode="json") for product in await imported(content, **dialect)]


@pytest.mark.parametrize("name", FILES)
async def test_a_file_gives_the_clean_result_in_every_encoding_and_with_every_line_end(name):
    for encoding in ["utf-8", "utf-8-sig", "utf-16", "utf-16le", "utf-16be", "cp1252"]:
        named = encoding if encoding in ("utf-16le", "utf-16be", "cp1252") else None
        for end in ["\n", "\r\n", "\r"]:
            in_cell = "\n" if name.startswith("json") else end
            expected = [CLEAN[0], CLEAN[1] | {"name": f'Two{in_cell}"lines"'}]
            assert await as_json(FILES[name].replace("\n", end).encode(encoding), encoding=named) == expected


@pytest.mark.parametrize("encoding", ["cp1250", "utf-16le", "utf-16be", "utf-32"])
@pytest.mark.parametrize("text", ["Łęczyca", "Kraków"])
async def test_an_encoding_is_never_guessed(text, encoding):
    with pytest.raises(Invalid, match="--encoding windows-1252"):
        await imported(f"sku\n{text}\n".encode(encoding))


@pytest.mark.parametrize(
    ("cells", "amounts"),
    [
        (["$20.00", "$1,036.47", "-$5", "($1,200)", "$-0.50", "7"], ["20", "1036.47", "-5", "-1200", "-0.5", "7"]),
        (["12,50\xa0€", "-1.036 €", "3- €", "€ 4"], ["12.5", "-1036", "-3", "4"]),
        (["\uff11\uff12\uff0e\uff15"], ["12.5"]),
        (["R$ 1.234,50"], ["1234.5"]),
        (["CHF 1'234.50"], ["1234.5"]),
        (["1 234,50 zł"], ["1234.5"]),
    ],
)
async def test_amounts_in_one_currency_are_read(cells, amounts):
    products = await imported("sku;unit_price\n" + "\n".join(f"p{at};{cell}" for at, cell in enumerate(cells)))
    assert [each.unit_price for each in products] == list(map(Decimal, amounts))


@pytest.mark.parametrize("row", ["1;12,50;52.520", '1,"12,50",52.520', "1;1.234,50;52.520"])
async def test_another_column_never_turns_a_fraction_into_thousands(row):
    content = f"id{row[1]}amount{row[1]}ratio\n{row}"
    with pytest.raises(Invalid, match=r"Sample.ratio: .* --decimal point for 52.520"):
        await imported(content, Sample)
    (sample,) = await imported(content, Sample, decimal="point")
    assert sample.ratio == 52.52 and sample.amount in (Decimal("12.5"), Decimal("1234.5"))


async def test_each_column_has_its_own_decimal_mark():
    first, _ = await imported("id;amount;ratio\n1;1.200;52.520\n2;12,50;13.4", Sample)
    assert (first.amount, first.ratio) == (1200, 52.52)
    with pytest.raises(Invalid, match="column does not fit --decimal comma"):
        await imported("id;ratio\n1;52.520\n2;13.4", Sample, decimal="comma")


class Stay(Entity):
    start: date
    end: date


async def test_a_column_s_own_dates_settle_its_order_before_those_of_other_columns():
    shop = Shop(types=[Stay])
    await shop.load("start,end\n03/04/2026,03/04/2026\n04/25/2026,25/04/2026", Stay)
    await shop.load("start,end\n04/25/2026,05/06/2026", Stay, append=True)
    first, _, third = await shop.of_type(Stay)
    assert (first.start, first.end, third.end) == (date(2026, 3, 4), date(2026, 4, 3), date(2026, 5, 6))
    with pytest.raises(Invalid, match="--date-order"):
        await shop.load("start,end\n04/25/2026,05.06.2026", Stay, append=True)


@pytest.mark.parametrize("text", ["25/04/55", "25 Apr 55"])
async def test_a_two_digit_year_with_no_usual_century_needs_a_flag(text):
    with pytest.raises(Invalid, match="--first-year 1930 for 1955 or --first-year 1969 for 2055"):
        await imported(f"sku,added\na,{text}")
    assert (await imported(f"sku,added\na,{text}", first_year=1930))[0].added == date(1955, 4, 25)


STOCK = "sku,name,stock\na,Tea,120\nb,,35\nc,Cup,7\n"


@pytest.mark.parametrize(
    "footer",
    [
        "Total,,162",
        ",Total,162",
        "all,Total stock,162",
        "Gesamtsumme:,,1",
        "Yhteensä,,162",
        ",,162",
        "Total (3 items),,162\nAverage,,54",
        "Total,,162\n,,\nSource: Department of Veterans Affairs,,",
        "Total,,162\nfrom,Oslo,100\nfrom,Rome,62",
        "Source: our shop,spring,2026",
        ",,\nProvisional,,",
        "Prices exclude VAT,,",
        ",Counted by hand,",
        "* estimated,,",
        "Confidential,,",
        "New York,,",
        "DRAFT,,\nInternal,,",
        "Count,,3",
    ],
)
async def test_rows_below_the_data_never_become_records(footer):
    count = sum(bool(line.strip(",")) for line in footer.splitlines())
    with pytest.raises(Invalid, match=rf"Line [56] .* --footer {count} "):
        await imported(STOCK + footer)
    assert [each.sku for each in await imported(STOCK + footer, footer=count)] == ["a", "b", "c"]


@pytest.mark.parametrize(
    "row", ["d,,", "Max,Mug,3", "d,Total,5", "d,Total Recall,1", "d,Alien: Covenant,2", "\nd,Mug,3"]
)
async def test_an_unusual_last_record_is_still_a_record(row):
    assert len(await imported(STOCK + row)) == 4


@pytest.mark.parametrize(
    "content",
    [
        "sku,stock\nA-1,5\nA-2,6\nConfidential,",
        "sku,stock\nA-1,5\nA-2,6\nInternal Use Only,",
        "sku,name,stock\nA-1,Tea,5\nA-2,Cup,6\nPrepared by,J. Smith,",
        "sku\nA-1\nA-2\n\nConfidential",
        "sku\nA-1\nA-2\nSource: our shop",
    ],
)
async def test_a_last_row_that_is_unlike_the_codes_above_it_needs_the_flag(content):
    with pytest.raises(Invalid, match=r"like a note.* --footer 1 "):
        await imported(content)
    assert len(await imported(content, footer=0)) == 3


async def test_a_last_code_with_no_other_cell_is_a_record():
    assert len(await imported("sku,stock\nA-1,5\nB-22,6\nA-3,")) == 3


@pytest.mark.parametrize("cells", ["#N/A,5", "Tea,#N/A", "#REF!,5"])
async def test_a_spreadsheets_error_in_csv_changes_nothing(cells):
    shop = Shop()
    await shop.load("sku,name,unit_price\na,Tea,5")
    with pytest.raises(Invalid, match="the cell shows the error #"):
        await shop.load(f"sku,name,unit_price\na,{cells}")
    assert [(each.name, each.unit_price) for each in await shop.of_type(Product)] == [("Tea", 5)]


async def test_text_that_looks_like_an_error_or_a_note_survives_an_export():
    shop = Shop()
    await shop.register(Product(sku="a", name="#N/A"))
    await shop.register(Product(sku="Source: us"))
    again = await imported(await shop.dump(format=Format.CSV))
    assert [(each.sku, each.name) for each in again] == [("a", "#N/A"), ("Source: us", "")]


async def test_a_record_that_looks_like_a_total_is_imported_on_request():
    assert (await imported(STOCK + "Total,Oil,5", footer=0))[-1].name == "Oil"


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
    for content in ["sku,colour,maker.city,\na,red,Oslo,x", '{"sku": "a", "x": 1, "maker": {"city": "Oslo", "y": 2}}']:
        (product,) = await imported(content, ignore_unknown=True)
        assert product.maker == Maker(city="Oslo")


async def test_another_encoding_can_be_named():
    assert (await imported("sku\nЩи".encode("cp1251"), encoding="cp1251"))[0].sku == "Щи"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sku,colour\na,red", 'Line 1: there is no field for "colour".*--ignore-unknown'),
        ("sku,Empfänger,Город\na,b,c", 'no field for "Empfänger", "Город"'),
        (
            '{"sku": "a", "maker": {"groß e": 1}}',
            r'Product.maker\["groß e"\]: there is no such field.*--ignore-unknown',
        ),
        ("sku,stock\na,zwölf\x1b\u202e", r'got "zwölf\\u001b\\u202e"'),
        (",sku\n0,a", 'column 1 holds "0" and has no header.*--ignore-unknown'),
        ("sku,unit_price\na,$5\nb,€6", r'"€6" is not in \$'),
        ("sku,unit_price\na,12€50", "Product.unit_price"),
        ("sku,unit_price\na,12%", "Product.unit_price"),
        ("sku,unit_price\na,1.200 €", "is ambiguous"),
        ("sku,stock\na,1\nSubtotal,1\nb,2", "Line 3 .*row of totals.*--footer 0"),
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
        (b"\x1f\x8b\x08", "compressed"),
        (b"PK\x03\x04", "workbook"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else None,
)
async def test_what_cannot_be_read_for_sure_is_refused(content, message):
    with pytest.raises(Invalid, match=message):
        await imported(content, Product)
