import io
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import pytest

from tests.transfer.shop import Sample, imported
from wakeline import Invalid


def xlsx(*rows, merged=(), hidden=(), **more_sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, sheet_rows in ({"Data": rows} | more_sheets).items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in sheet_rows:
            sheet.append(row)
    for cells in merged:
        book["Data"].merge_cells(cells)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def ods(*rows):
    """An OpenDocument file of rows whose cells are text, or else XML."""

    def cell(text):
        if text.startswith("<"):
            return text
        return f'<table:table-cell office:value-type="string"><text:p>{text}</text:p></table:table-cell>'

    spaces = " ".join(f'xmlns:{name}="urn:{name}"' for name in ("office", "table", "text", "calcext"))
    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        table = f'<table:table table:name="Data">{body}</table:table>'
        archive.writestr("content.xml", f"<office:document-content {spaces}>{table}</office:document-content>")
    return file.getvalue()


async def test_cells_are_read_by_their_values_whatever_the_flags_say():
    values = {
        "id": 123456789012345,
        "amount": 1.234,
        "ratio": 1 / 3,
        "either": 5,
        "anything": True,
        "at": datetime(2026, 4, 3, 14, 30),
        "opens": time(9, 5),
        "lasts": timedelta(hours=30),
    }
    content = xlsx(["Samples"], [], [None, *values, "text", "note"], [], [None, *values.values(), 1007.0, " 007 "])
    (sample,) = await imported(content, Sample, decimal="comma", date_order="mdy")
    expected = values | {"amount": Decimal("1.234"), "text": "1007", "note": "007"}
    assert {name: repr(getattr(sample, name)) for name in expected} == {name: repr(v) for name, v in expected.items()}


async def test_a_calculated_number_has_the_digits_that_a_spreadsheet_shows():
    (product,) = await imported(xlsx(["sku", "unit_price", "stock"], [1, 0.3000000000000001, 2.999999999999999]))
    assert (product.sku, product.unit_price, product.stock) == ("1", Decimal("0.3"), 3)


async def test_an_old_excel_file_is_read():
    (product,) = await imported(Path(__file__).with_name("prices.xls").read_bytes())
    assert (product.sku, product.unit_price, product.stock) == ("1007", Decimal("1.234"), 1200)
    assert (product.added, product.active) == (date(2026, 4, 3), False)


async def test_a_cell_merged_over_several_records_counts_for_each():
    spanning = '<table:table-cell table:number-rows-spanned="2" office:value-type="float" office:value="5"/>'
    for content in [
        xlsx(["Stock"], ["sku", "stock"], ["a", 5], ["b"], [], ["c", 0], ["d"], merged=["A1:B1", "B3:B5"]),
        ods(["sku", "stock"], ["a", spanning], ["b", "<table:covered-table-cell/>"], ["c"], ["d"]),
    ]:
        assert [each.stock for each in await imported(content)] == [5, 5, 0, 0]


async def test_the_sheet_is_the_only_visible_one_that_fits_or_else_must_be_named():
    sheets = {"Read me": [["Hello"]], "Empty": [], "März": [["sku"], ["b"]]}
    assert (await imported(xlsx(["sku"], ["a"], hidden=["März"], **sheets)))[0].sku == "a"
    content = xlsx(["sku"], ["a"], **sheets)
    with pytest.raises(Invalid, match=r'"Data", "März"\. Give --sheet'):
        await imported(content)
    for sheet in ("märz", "4"):
        assert (await imported(content, sheet=sheet))[0].sku == "b"
    with pytest.raises(Invalid, match=r'no sheet "May"\. The sheets are: "Data", "Read me"'):
        await imported(content, sheet="May")


ODS_ERROR = (
    '<table:table-cell office:value-type="string" office:string-value="" calcext:value-type="error">'
    "<text:p>#DIV/0!</text:p></table:table-cell>"
)


@pytest.mark.parametrize(
    ("make", "rows", "message"),
    [
        (
            xlsx,
            [["sku", "unit_price"], [], ["a", "#N/A"]],
            "Line 3 .*Product.unit_price: the cell shows the error #N/A",
        ),
        (ods, [["sku", "name"], ["a", ODS_ERROR]], "Line 2 .*Product.name: the cell shows the error #DIV/0!"),
        (xlsx, [["sku", "unit_price"], ["a", "=1+1"]], "Product.unit_price: .* never calculated"),
        (xlsx, [["sku"], [4111111111111111]], "Product.sku: a spreadsheet keeps 15 digits"),
        (xlsx, [["sku", "stock"], ["a", 1.5]], "Product.stock: expected an integer"),
        (xlsx, [["sku", "added"], ["a", 46115]], "Product.added: expected a date"),
        (xlsx, [["sku", "unit_price"], ["a", "1.234"]], "is ambiguous"),
        (xlsx, [["sku", "stock"], ["a", 1], ["Total", "=SUM(B2:B2)"]], "Line 3 looks like a row of totals"),
        (xlsx, [], "There is no header"),
    ],
)
async def test_a_cell_with_no_sure_value_is_refused(make, rows, message):
    with pytest.raises(Invalid, match=message):
        await imported(make(*rows))


async def test_an_error_in_an_ignored_column_does_no_harm():
    assert len(await imported(xlsx(["sku", "margin"], ["a", "#DIV/0!"]), ignore_unknown=True)) == 1
