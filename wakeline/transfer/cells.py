"""The cells of a table. Each is its text, and some of a workbook's cells know more than their text says."""

from decimal import Decimal
from typing import Self


class NumberCell(str):
    """A number in a workbook. Its text has the 15 digits that a spreadsheet shows, and no point if it is whole."""

    value: float

    def __new__(cls, value: float) -> Self:
        self = super().__new__(cls, format(Decimal(f"{value:.15g}"), "f"))
        self.value = value
        return self


class BadCell(str):
    """A cell of a workbook that has no value to import, such as #DIV/0!. It is an error only if its column is read."""

    reason: str

    def __new__(cls, text: str, reason: str) -> Self:
        self = super().__new__(cls, text)
        self.reason = reason
        return self
