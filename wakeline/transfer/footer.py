"""Recognises the notes and totals that people put below a table's records.

No rule can be sure, so a row that looks like one is never dropped: the import stops, and `--footer` decides.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from string import ascii_lowercase, ascii_uppercase, digits

from wakeline.entities.codec.field_errors import short_repr
from wakeline.errors import Invalid
from wakeline.transfer.spelling import readings_of, without_currency
from wakeline.transfer.values import EXACT

SUBTOTAL = re.compile(r"(sub[- ]?total|zwischensumme|sous-total):?", re.IGNORECASE)
"""Matches the first cell of a row of totals that may stand anywhere in a table."""
_TOTAL_WORD = (
    r"(sub-?)?total[es]?|totaal|totalt|totaux|sum|sum[am]|summ[ae]|somme|gesamt\w*|insgesamt|razem|celkem|toplam"
    r"|итого|всего|合計|合计|总计|합계"
)
_TOTAL_LABEL = re.compile(
    rf"((grand|overall|sub) )?({_TOTAL_WORD}|average|mean)"
    r"( g[eé]n[eé]ral| geral| \d{4}| ?\(.*\)| (of|for|all) .*)? ?:?",
    re.IGNORECASE,
)
_MENTIONS_TOTAL = re.compile(rf"\b({_TOTAL_WORD})\b", re.IGNORECASE)
_NOTE_START = re.compile(
    r"[*†©]|# |(data )?(sources?|notes?|nb|quelle|stand|hinweis|fuente|fonte|nota)\b\s*(:|$)"
    r"|(generated|exported|printed|last updated)( on| at| by|:| \d)|\(?\d+ (rows?|records?)\b|end of (report|file)",
    re.IGNORECASE,
)
_STATISTIC = re.compile(r"(count|min|max|minimum|maximum|median|avg|anzahl):?", re.IGNORECASE)
_SHAPES = str.maketrans(ascii_lowercase + ascii_uppercase + digits, "a" * 26 + "A" * 26 + "9" * 10)
_MOST_SHAPES = 100
_AMOUNT = re.compile(r"\D{0,5}\d[\d\W]{0,40}\D{0,4}")
_TOTALS = "looks like a row of totals"
_NOTE = "stands alone, like a note"


@dataclass
class _Column:
    """A summary of one column's cells in the records so far."""

    filled: int = 0
    most_words: int = 0
    has_note_start: bool = False
    addends: int = 0
    sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The sum of the numbers, with each decimal mark."""
    shapes: set[str] = field(default_factory=set)
    """The first patterns of letters and digits in the cells, such as `AA-999`."""

    def add(self, cell: str, numbers: dict[str, float]) -> None:
        self.filled += 1
        if len(self.shapes) < _MOST_SHAPES:
            self.shapes.add(_shape(cell))
        self.addends += any(numbers.values())
        for mark, number in numbers.items():
            self.sums[mark] += number
        if not numbers:
            self.most_words = max(self.most_words, cell.count(" ") + 1)
            self.has_note_start = self.has_note_start or bool(_NOTE_START.match(cell))

    def has_codes_like(self, cell: str) -> bool:
        """Return whether a cell is plainly one more of the column's codes, as `AB-103` is after `AB-102`."""
        shape = _shape(cell)
        return shape in self.shapes and ("9" in shape or len(self.shapes) == 1)

    def adds_up_to(self, numbers: dict[str, float]) -> bool:
        return any(number and math.isclose(self.sums[mark], number, rel_tol=1e-6) for mark, number in numbers.items())


class Footer:
    """A watcher of a table's rows, which counts the last rows that look like notes or totals."""

    def __init__(self, width: int) -> None:
        self.rows = 0
        self._width = width
        self._first = ""
        """A sentence about the first of these rows."""
        self._below_sum = False
        """Whether one of these rows is labelled as a total and adds up, so that no row after it passes as a record."""
        self._columns: dict[int, _Column] = defaultdict(_Column)
        self._records = 0
        self._fewest_cells = width
        self._last_was_set_apart = False

    def see(self, line: int, cells: list[str], *, set_apart: bool) -> None:
        """Take in the next row that is not empty. `set_apart` says that an empty row came before it."""
        filled = {position: cell for position, cell in enumerate(cells) if cell}
        numbers = {position: _numbers(cell) for position, cell in filled.items()}
        verdict = None
        if self._records and not any(cell.startswith(EXACT) for cell in cells):
            if self._is_total(filled, numbers):
                verdict = _TOTALS
                adds_up = any(self._columns[position].adds_up_to(each) for position, each in numbers.items())
                self._below_sum |= adds_up and any(map(_TOTAL_LABEL.fullmatch, filled.values()))
            elif self._below_sum or self._is_note(filled, numbers, set_apart and not self._last_was_set_apart):
                verdict = _NOTE
        if verdict:
            if not self.rows:
                self._first = f"Line {line} {verdict}: {short_repr(' '.join(filled.values()))}"
            self.rows += 1
            return
        self.rows = 0
        self._below_sum = False
        self._records += 1
        self._last_was_set_apart = set_apart
        self._fewest_cells = min(self._fewest_cells, len(filled))
        for position, cell in filled.items():
            self._columns[position].add(cell, numbers[position])

    def require_none(self) -> None:
        """Raise `Invalid` if the table ends in rows that look like notes or totals."""
        if self.rows:
            rows = "the last row" if self.rows == 1 else f"the last {self.rows} rows"
            flags = f"--footer {self.rows} to leave out {rows}, or --footer 0 if every row is a record"
            raise Invalid(f"{self._first}. Delete it, or give {flags}")

    def _is_total(self, filled: dict[int, str], numbers: dict[int, dict[str, float]]) -> bool:
        """Return whether a row is labelled as a total, or has the sums of the records above it."""
        labels = [cell for position, cell in filled.items() if not numbers[position]]
        if labels and _TOTAL_LABEL.fullmatch(labels[0]):
            return True
        amounts = {position: each for position, each in numbers.items() if any(each.values())}
        sums = [position for position, each in amounts.items() if self._columns[position].adds_up_to(each)]
        has_gap = any(each.filled == self._records for at, each in self._columns.items() if at not in filled)
        if len(labels) == 1 and _STATISTIC.fullmatch(labels[0]) and amounts and len(filled) < self._width:
            return True
        if any(map(_MENTIONS_TOTAL.search, labels)):
            return bool(sums) or has_gap
        if not sums or len(sums) < len(amounts):
            return False
        # With no label to go by, a sum must be unlikely to be chance, as 1, 2 and 3 would be.
        addends = min(self._columns[position].addends for position in sums)
        largest = max(abs(number) for position in sums for number in amounts[position].values())
        return addends >= 2 and (has_gap or (addends >= 3 and largest > 100))

    def _is_note(self, filled: dict[int, str], numbers: dict[int, dict[str, float]], set_apart: bool) -> bool:
        """Return whether a row starts like a note, or has fewer cells than the records above it and is unlike them."""
        position, text = next(iter(filled.items()))
        column = self._columns[position]
        if _NOTE_START.match(text) and not column.has_note_start:
            return True
        if self._width == 1:
            return set_apart and not column.has_codes_like(text)
        words = text.split()
        is_sparse = len(filled) < self._fewest_cells
        if len(filled) > 1:
            if is_sparse and len(filled) == 2 and not numbers[position] and len(words) > max(column.most_words, 1):
                return True
            return is_sparse and (set_apart or self.rows > 0) and not any(numbers.values())
        if set_apart or self.rows or not column.filled:
            return True
        if column.has_codes_like(text):
            return False
        if is_sparse or len(words) == 1:
            return is_sparse
        is_name = len(words) <= 3 and all(word.isalpha() and (word[0].isupper() or len(word) <= 3) for word in words)
        return len(words) > column.most_words and not is_name


def _shape(cell: str) -> str:
    return cell[:60].translate(_SHAPES)


def _numbers(cell: str) -> dict[str, float]:
    """Return the number that a cell is with each decimal mark that fits it."""
    if not _AMOUNT.fullmatch(cell):
        return {}
    return {mark: float(reading) for mark, reading in readings_of(without_currency(cell)[0]).items()}
