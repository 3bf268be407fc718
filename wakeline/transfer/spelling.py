"""Converts numbers, dates and times from the ways that people write them into standard forms.

A value that can be read in two ways is settled by a command-line flag, or else by the file's other values, or else by
a firm convention. It is never guessed. Text in no known spelling is left for the class's validators to take or refuse.
"""

import re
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
_ISO = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d[\d:.]*(Z|[-+][\d:.]+)?)?")
# The groups are the arguments of `_iso_time`.
_CLOCK = r"(\d\d?)(:\d\d)(:\d\d(?:[.,]\d+)?)?\s*(?:([ap])\.?m\.?)?\s*(z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
_DATE_AND_CLOCK = re.compile(rf"(.{{6,40}}?)(?:(?:,?\s+(?:at\s+)?|T){_CLOCK})?", re.IGNORECASE)
# As in 3/4/2026, 3. 4. 26 or 20260403. Each alternative captures a number, the separator and two more numbers.
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})\.?|(\d{4})()(\d\d)(\d\d)", re.ASCII)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905


@dataclass
class Spelling:
    """A reader of the numbers and dates in one file, which learns the file's decimal mark and date order."""

    dialect: Dialect = field(default_factory=Dialect)
    delimiter: Delimiter = Delimiter.COMMA
    learning: bool = False
    """Whether this is the first pass over the file, in which an ambiguous value is not an error."""
    seen: set[str] = field(default_factory=set)
    """Each decimal mark and date order that was the only way to read some value in the file."""
    notes: set[str] = field(default_factory=set)
    """The assumptions made so far, as sentences to show to the user."""

    def number(self, text: str, *, whole: bool = False) -> str | None:
        """Return a number's text with a decimal point and no grouping marks, or None if the text is not a number.

        `whole` says that an integer is expected. Raise `FieldError` if the number is ambiguous or defies `--decimal`.
        """
        readings: dict[str, str] = {}
        signed = _ACCOUNTING.sub(r"-\1\2", text.replace("\u2212", "-"))
        for mark, pattern in _NUMBERS.items():
            match = pattern.fullmatch(signed)
            if match and (match[2] or match[3]):
                sign, digits, fraction, exponent = match.groups("")
                if fraction:
                    fraction = "." + fraction
                readings[mark] = sign + re.sub(r"\D", "", digits) + fraction + exponent
        if not readings:
            return None
        usual = None
        if whole:  # The mark in 1,234 groups its digits, unless it is the decimal mark that goes with the delimiter.
            likely = DecimalMark.COMMA if self.delimiter is Delimiter.SEMICOLON else DecimalMark.POINT
            if "." not in readings.get(likely, ""):
                usual = likely
        elif self.delimiter is Delimiter.COMMA and "," not in text:
            usual = DecimalMark.POINT
        return self._choose(text, readings, "--decimal", self.dialect.decimal, usual)

    def date_time(self, text: str) -> str:
        """Return a date, with or without a time, in ISO 8601. Return text in no known spelling unchanged.

        Raise `FieldError` for an ambiguous or impossible date, and for a bare number.
        """
        if _ISO.fullmatch(text):
            return text
        match = _DATE_AND_CLOCK.fullmatch(text)
        if match and (day := self._numeric_or_worded_date(match[1])):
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

    def _numeric_or_worded_date(self, text: str) -> str | None:
        """Return a date such as 3/4/2026 or 3 April 2026 in ISO 8601, or None if the text is not recognised."""
        match = _NUMERIC_DATE.fullmatch(text)
        if not match:
            return self._worded_date(text)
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
        usual = DateOrder.DMY if separator == "." else None
        return self._choose(text, readings, "--date-order", self.dialect.date_order, usual)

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
                self.notes.add("Years of two digits were read as 1969 to 2068.")
                century = 2000 if year < "69" else 1900
                return date(century + int(year), int(month), int(day)).isoformat()
        return None

    def _choose(self, text: str, readings: dict[str, str], flag: str, given: str | None, usual: str | None) -> str:
        """Choose among the `readings` of a value, which are keyed by decimal mark or by date order.

        The choice `given` with the command-line `flag` comes first, then the evidence of the file's other values, then
        the `usual` convention. Raise `FieldError` if none of them decides, or if the value does not fit the flag.
        """
        if given:
            if given not in readings:
                raise FieldError(f"{short_repr(text)} does not fit {flag} {given}")
            return readings[given]
        if len(readings) == 1:
            self.seen.update(readings)
        if self.learning or len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        evidence = self.seen & readings.keys()
        if len(evidence) == 1:
            return readings[evidence.pop()]
        if not evidence and usual in readings:
            return readings[usual]
        choices = " or ".join(f"{flag} {way} for {value}" for way, value in readings.items())
        raise FieldError(f"{short_repr(text)} is ambiguous. Give {choices}")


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
