"""Finds the cells that calamine reports as empty although they are not, which would clear stored values.

Those are the formulas in an .xlsx file that were never calculated, and the errors and merged cells in an .ods file.
"""

import re
from dataclasses import dataclass, field
from typing import IO, BinaryIO
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile, is_zipfile

from wakeline.transfer.cells import BadCell

Position = tuple[int, int]
"""A row and a column, both counted from 0."""


@dataclass
class Unreported:
    """The bad cells of a sheet by position, and the first and last position of each merged range."""

    bad: dict[Position, BadCell] = field(default_factory=dict)
    merged: list[tuple[Position, Position]] = field(default_factory=list)


def unreported_cells(file: BinaryIO, sheet: str) -> Unreported:
    """Return what calamine leaves out of a sheet."""
    found = Unreported()
    if not is_zipfile(file):
        return found
    with ZipFile(file) as archive:
        if "content.xml" in archive.namelist():
            with archive.open("content.xml") as xml:
                _read_ods(xml, sheet, found)
        elif path := _xlsx_sheet_path(archive, sheet):
            with archive.open(path) as xml:
                _read_xlsx(xml, found)
    return found


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _attribute(element: Element, name: str, default: str = "") -> str:
    """Return an attribute in any namespace."""
    return next((value for key, value in element.items() if key.rpartition("}")[2] == name), default)


def _xlsx_sheet_path(archive: ZipFile, name: str) -> str | None:
    paths = archive.namelist()
    if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(paths):
        return None
    sheets = fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    ids = [_attribute(sheet, "id") for sheet in sheets if sheet.get("name") == name]
    for link in fromstring(archive.read("xl/_rels/workbook.xml.rels")):
        path = "xl/" + link.get("Target", "").removeprefix("/").removeprefix("xl/")
        if link.get("Id") in ids and path in paths:
            return path
    return None


def _read_xlsx(xml: IO[bytes], found: Unreported) -> None:
    reason = "the cell's formula was never calculated. Open the workbook in a spreadsheet, and save it"
    for _, row in iterparse(xml):
        if _tag(row) != "row":
            continue
        for cell in row:
            formula = cell.findtext("{*}f")
            if formula is None or cell.findtext("{*}v") or cell.get("t", "n") != "n":
                continue
            if address := re.fullmatch(r"([A-Z]+)(\d+)", cell.get("r", "")):
                column = 0
                for letter in address[1]:
                    column = column * 26 + ord(letter) - ord("A") + 1
                found.bad[int(address[2]) - 1, column - 1] = BadCell(f"={formula}", reason)
        row.clear()


def _read_ods(xml: IO[bytes], sheet: str, found: Unreported) -> None:
    current = ""
    top = 0
    for event, element in iterparse(xml, ["start", "end"]):
        if event == "start" and _tag(element) == "table":
            current = _attribute(element, "name")
        elif event == "end" and _tag(element) == "table-row":
            if current == sheet:
                _read_ods_row(element, top, found)
                top += int(_attribute(element, "number-rows-repeated", "1"))
            element.clear()


def _read_ods_row(row: Element, top: int, found: Unreported) -> None:
    left = 0
    for cell in row:
        repeats = int(_attribute(cell, "number-columns-repeated", "1"))
        height = int(_attribute(cell, "number-rows-spanned", "1"))
        if height > 1:
            found.merged.append(((top, left), (top + height - 1, left)))
        if any(key.endswith("}value-type") and value == "error" for key, value in cell.items()):
            text = "".join(cell.itertext()).strip() or "#ERROR"
            for column in range(left, left + repeats):
                found.bad[top, column] = BadCell(text, f"the cell shows the error {text}. Mend it, or empty the cell")
        left += repeats
