"""Converts numbers, dates and times from the ways that people write them into standard forms.

A value that can be read in two ways is settled by a command-line flag, or else by its column's other values, or else by
a firm convention. It is never guessed. Text in no known spelling is left for the class's validators to take or refuse.
"""

import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

from wakeline.entities.codec.field_errors import FieldError, short_repr
from wakeline.transfer.formats import DateOrder, DecimalMark, Delimiter, Dialect


def _number_pattern(point: str, group: str) -> re.Pattern[str]:
    """Return a pattern that captures the sign, digits, fraction and exponent of a number with these marks."""
    return re.compile(
        rf"([-+]?)(\d*|[1-9]\d{{0,2}}(?:[{group} '\u2019\xa0\u202f]\d{{3}})+"
        rf"|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}})"  # As in India: 12,34,567.
        rf"(?:[{point}](\d+))?([eE][-+]?\d+)?",
        re.ASCII,
    )


_NUMBERS = {DecimalMark.POINT: _number_pattern(".", ","), DecimalMark.COMMA: _number_pattern(",", ".")}
# Accountants write -5 as (5) or as 5-.
_ACCOUNTING = re.compile(r"^\((.+)\)$|^(.+)-$")
# `short` is any one mark, and is a currency sign only if Unicode says so. It may have a country, as in R$ or US$.
_CURRENCY = (
    r"(?P<sign>[A-Z]{0,2}(?P<short>[^\w\s.,()+'-])|AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HUF|INR|JPY|MXN|NOK|NZD|PLN|SEK|USD"
    r"|Ft|Kč|kr\.?|zł)"
)
_AMOUNTS = [
    re.compile(rf"(?P<before>[-+(]?)\s*{_CURRENCY}\s*(?P<after>.+)"),
    re.compile(rf"(?P<before>.*[\d)-])\s*{_CURRENCY}(?P<after>[-)]?)"),
]
_ISO = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d[\d:.]*(Z|[-+][\d:.]+)?)?")
# The groups are the arguments of `_iso_time`.
_CLOCK = r"(\d\d?)(:\d\d)(:\d\d(?:[.,]\d+)?)?\s*(?:([ap])\.?m\.?)?\s*(z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
_DATE_AND_CLOCK = re.compile(rf"(.{{6,40}}?)(?:(?:,?\s+(?:at\s+)?|T){_CLOCK})?", re.IGNORECASE)
# As in 3/4/2026, 3. 4. 26 or 20260403. Each alternative captures a number, the separator and two more numbers.
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})\.?|(\d{4})()(\d\d)(\d\d)", re.ASCII)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905


def without_currency(text: str) -> tuple[str, str | None]:
    """Split an amount such as -$5 or 12,50 € into its number and its currency sign. Other text has no sign."""
    text = text.replace("\u2212", "-")
    for pattern in _AMOUNTS:
        match = pattern.fullmatch(text) if len(text) < 100 else None
        if match and (not match["short"] or (unicodedata.category(match["short"]) == "Sc" and match["short"] != "¢")):
            return match["before"] + match["after"], match["sign"]
    return text, None


def readings_of(text: str) -> dict[str, str]:
    """Return the number that text is with each decimal mark that fits it, written with a point and no grouping."""
    readings: dict[str, str] = {}
    signed = _ACCOUNTING.sub(r"-\1\2", text)
    for mark, pattern in _NUMBERS.items():
        match = pattern.fullmatch(signed)
        if match and (match[2] or match[3]):
            sign, digits, fraction, exponent = match.groups("")
            if fraction:
                fraction = "." + fraction
            readings[mark] = sign + re.sub(r"\D", "", digits) + fraction + exponent
    return readings


@dataclass
class Spelling:
    """A reader of the numbers and dates in one file, which learns each column's decimal mark and date order."""

    dialect: Dialect = field(default_factory=Dialect)
    delimiter: Delimiter | None = Delimiter.COMMA
    learning: bool = False
    """Whether this is the first pass over the file, in which an ambiguous value is not an error."""
    seen: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each column, every decimal mark and date order that was the only way to read one of its values."""
    currencies: dict[str, str] = field(default_factory=dict)
    """The first currency sign in each column."""
    notes: set[str] = field(default_factory=set)
    """The assumptions made so far, as sentences to show to the user."""

    def number(self, text: str, column: str, *, whole: bool = False) -> str | None:
        """Return a number's text with a decimal point and no grouping marks, or None if the text is not a number.

        `whole` says that an integer is expected. Raise `FieldError` if the number is ambiguous, or if its column has
        another currency too.
        """
        digits, currency = without_currency(text)
        readings = readings_of(digits)
        if not readings:
            return None
        if currency and self.currencies.setdefault(column, currency) != currency:
            other = self.currencies[column]
            raise FieldError(f"{short_repr(text)} is not in {other}, as earlier amounts are. Use one currency")
        if self._is_clear(readings, column):
            return next(iter(readings.values()))
        own = self.seen[column] & readings.keys()
        given = self.dialect.decimal
        if given and own and given not in own:
            raise FieldError(f"{short_repr(text)} is ambiguous, and its column does not fit --decimal {given}")
        if given:
            return readings[given]
        if len(own) == 1:
            return readings[own.pop()]
        if not own and (mark := self._likely_mark(readings, whole, column in self.currencies)):
            return readings[mark]
        raise _ambiguous(text, readings, "--decimal")

    def _likely_mark(self, readings: dict[str, str], whole: bool, is_money: bool) -> str | None:
        """Return the decimal mark of a number such as 1.234 whose own column has no evidence, or None if it is open.

        Columns often come from different places, as a price and a latitude do. So the rest of the file can confirm
        that a mark starts a fraction, but it can make the mark a thousands separator only in an integer.
        """
        elsewhere = self._seen_anywhere(readings)
        if len(elsewhere) > 1:
            return None
        if elsewhere:
            mark = elsewhere.pop()
        elif whole:
            mark = DecimalMark.COMMA if self.delimiter is Delimiter.SEMICOLON else DecimalMark.POINT
            return None if "." in readings[mark] else mark
        elif self.delimiter is Delimiter.COMMA and not is_money:
            mark = DecimalMark.POINT
        else:
            return None
        return mark if whole or "." in readings[mark] else None

    def date_time(self, text: str, column: str) -> str:
        """Return a date, with or without a time, in ISO 8601. Return text in no known spelling unchanged.

        Raise `FieldError` for an ambiguous or impossible date, and for a bare number.
        """
        if _ISO.fullmatch(text):
            return text
        match = _DATE_AND_CLOCK.fullmatch(text)
        if match and (day := self._numeric_or_worded_date(match[1], column)):
            if not match[2]:
                return day
            return f"{day}T{_iso_time(*match.groups('')[1:])}"
        if re.fullmatch(r"[-+]?[\d.]+", text):  # Pydantic would take a spreadsheet's day number for seconds.
            raise FieldError(f"expected a date such as 2026-04-03, got {short_repr(text)}")
        return text

    def time(self, text: str) -> str:
        """Return a time of day in ISO 8601. Return text in no known spelling unchanged."""
        if match := re.fullmatch(_CLOCK, text, re.IGNORECASE):
            return _iso_time(*match.groups(""))
        return text

    def _numeric_or_worded_date(self, text: str, column: str) -> str | None:
        """Return a date such as 3/4/2026 or 3 April 2026 in ISO 8601, or None if the text is not recognised."""
        match = _NUMERIC_DATE.fullmatch(text)
        if not match:
            return self._in_known_century(text, self._worded_date(text))
        first, separator, second, third = (group for group in match.groups() if group is not None)
        if len(first) == 4:
            return self._iso_date(first, second, third)
        orders = {DateOrder.DMY: (third, second, first), DateOrder.MDY: (third, first, second)}
        if len(third) <= 2 and (separator == "-" or self.dialect.date_order is DateOrder.YMD):
            orders[DateOrder.YMD] = (first, second, third)
        readings: dict[str, str] = {}
        for order, (year, month, day) in orders.items():
            if reading := self._iso_date(year, month, day):
                readings[order] = reading
        if not readings:
            raise FieldError(f"there is no such date as {short_repr(text)}")
        return self._in_known_century(text, self._choose_date(text, readings, column, separator))

    def _choose_date(self, text: str, readings: dict[str, str], column: str, separator: str) -> str:
        """Choose a date's order by `--date-order`, or else by its column, or else by the file's other columns."""
        if given := self.dialect.date_order:
            if given not in readings:
                raise FieldError(f"{short_repr(text)} does not fit --date-order {given}")
            return readings[given]
        if self._is_clear(readings, column):
            return next(iter(readings.values()))
        evidence = self.seen[column] & readings.keys()
        if not evidence:
            evidence = self._seen_anywhere(readings)
            if separator == ".":  # Dots are for the day first, so another column's order may only raise a doubt.
                evidence |= {DateOrder.DMY} & readings.keys()
        if len(evidence) == 1:
            return readings[evidence.pop()]
        raise _ambiguous(text, readings, "--date-order")

    def _in_known_century(self, text: str, day: str | None) -> str | None:
        """Return the date that was read from `text`. Raise `FieldError` if its two-digit year has no usual century."""
        if day is None or self.dialect.first_year or day[:4] in text:
            return day
        if "2030" <= day[:4] <= "2068":  # Spreadsheets and programming languages draw the line at various years here.
            choices = f"--first-year 1930 for 19{day[2:4]} or --first-year 1969 for {day[:4]}"
            raise FieldError(f"the year of {short_repr(text)} is ambiguous. Give {choices}")
        self.notes.add("Years of two digits were read as 1969 to 2029. --first-year sets another start.")
        return day

    def _worded_date(self, text: str) -> str | None:
        """Return a date with an English month name, such as Fri, April 3rd 2026, in ISO 8601, or else None."""
        text = _WEEKDAY.sub("", text.lower())
        text = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)
        words = re.findall(r"[0-9]+|[^\W\d]+", text)
        numbers = [word for word in words if word.isascii() and word.isdigit()]
        months = []
        for word in words:
            if len(word) >= 3:
                months += [number for number, name in enumerate(_MONTHS, 1) if name.startswith(word)]
        if len(words) != 3 or len(numbers) != 2 or len(months) != 1:
            return None
        if len(numbers[0]) == 4 or self.dialect.date_order is DateOrder.YMD:
            year, day = numbers
        else:
            day, year = numbers
        return self._iso_date(year, str(months[0]), day)

    def _iso_date(self, year: str, month: str, day: str) -> str | None:
        """Return a date in ISO 8601, or None if there is no such date. The year must have two or four digits."""
        with suppress(ValueError, OverflowError):
            if len(year) == 4:
                return date(int(year), int(month), int(day)).isoformat()
            if len(year) == 2:
                first = self.dialect.first_year or 1969
                return date(first + (int(year) - first) % 100, int(month), int(day)).isoformat()
        return None

    def _is_clear(self, readings: dict[str, str], column: str) -> bool:
        """Note a value's only reading as evidence for its column, and return whether any of its readings will do."""
        if len(readings) == 1:
            self.seen[column].update(readings)
        return self.learning or len(set(readings.values())) == 1

    def _seen_anywhere(self, readings: dict[str, str]) -> set[str]:
        """Return the decimal marks or date orders among `readings` for which some column has evidence."""
        return {way for ways in self.seen.values() for way in ways if way in readings}


def _ambiguous(text: str, readings: dict[str, str], flag: str) -> FieldError:
    choices = " or ".join(f"{flag} {way} for {value}" for way, value in readings.items())
    return FieldError(f"{short_repr(text)} is ambiguous. Give {choices}")


def _iso_time(hour: str, minute: str, second: str, am_pm: str, zone: str) -> str:
    """Join the parts of a time in ISO 8601. `minute` and `second` start with their colons, and a missing part is ""."""
    hours = int(hour)
    if am_pm and hours <= 12:
        hours %= 12
        if am_pm.lower() == "p":
            hours += 12
    if zone.isalpha():  # Z, UTC or GMT.
        zone = "Z"
    elif len(zone) == 3:  # Hours alone, as in +02.
        zone += ":00"
    return f"{hours:02}{minute}{second.replace(',', '.')}{zone}"
