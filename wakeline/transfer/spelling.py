"""Numbers, dates and times as people spell them.

A value that can be read in two ways is settled by a flag, or else by the file's other values. It is never guessed.
Text in no known spelling is returned as it is, for the class's own validators to take or refuse.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

from wakeline.entities.codec.codec import FieldError
from wakeline.entities.codec.validation import short_repr
from wakeline.transfer.formats import DateOrder, DecimalMark, Delimiter, Dialect

_NUMBERS = {
    mark: re.compile(
        rf"([-+]?)(\d*|[1-9]\d{{0,2}}(?:[{group} '\u2019\xa0\u202f]\d{{3}})+"
        rf"|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}})"  # As in India: 12,34,567.
        rf"(?:[{point}](\d+))?([eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, point, group in [(DecimalMark.POINT, ".", ","), (DecimalMark.COMMA, ",", ".")]
}
_ACCOUNTING = re.compile(r"^\((.+)\)$|^(.+)-$")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d[\d:.]*(Z|[-+][\d:.]+)?)?")
_CLOCK = r"(\d\d?)(:\d\d)(:\d\d(?:[.,]\d+)?)?\s*(?:([ap])\.?m\.?)?\s*(z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
_MOMENT = re.compile(rf"(.{{6,40}}?)(?:(?:,?\s+(?:at\s+)?|T){_CLOCK})?", re.IGNORECASE)
_DIGITS = re.compile(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})\.?|(\d{4})()(\d\d)(\d\d)", re.ASCII)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905


@dataclass
class Spelling:
    """How one file spells its values."""

    dialect: Dialect = field(default_factory=Dialect)
    delimiter: Delimiter = Delimiter.COMMA
    learning: bool = False
    """Whether this is a first look at the file, in which what is ambiguous passes."""
    seen: set[str] = field(default_factory=set)
    """The decimal marks and date orders that some value could only be read with."""
    notes: set[str] = field(default_factory=set)
    """What was assumed, to tell the user."""

    def number(self, text: str, *, whole: bool = False) -> str | None:
        """A number with a decimal point and no grouping, or None if this is no number. Raises `FieldError`."""
        readings: dict[str, str] = {}
        signed = _ACCOUNTING.sub(r"-\1\2", text.replace("\u2212", "-"))
        for mark, pattern in _NUMBERS.items():
            if (match := pattern.fullmatch(signed)) and (match[2] or match[3]):
                sign, digits, fraction, exponent = match.groups("")
                readings[mark] = sign + re.sub(r"\D", "", digits) + (fraction and "." + fraction) + exponent
        usual = None
        if whole:  # The mark in 1,234 groups its digits, unless it is the decimal mark that goes with the delimiter.
            likely = DecimalMark.COMMA if self.delimiter is Delimiter.SEMICOLON else DecimalMark.POINT
            usual = None if "." in readings.get(likely, "") else likely
        elif self.delimiter is Delimiter.COMMA and "," not in text:
            usual = DecimalMark.POINT
        return self._settle(text, readings, "--decimal", self.dialect.decimal, usual) if readings else None

    def moment(self, text: str) -> str:
        """A date, with or without a time, in ISO 8601. Raises `FieldError`."""
        if _ISO.fullmatch(text):
            return text
        match = _MOMENT.fullmatch(text)
        if match and (day := self._day(match[1])):
            return f"{day}T{_clock(*match.groups('')[1:])}" if match[2] else day
        if re.fullmatch(r"[-+]?[\d.]+", text):  # Pydantic would take a spreadsheet's day number for seconds.
            raise FieldError(f"expected a date such as 2026-04-03, got {short_repr(text)}")
        return text

    def time(self, text: str) -> str:
        """A time of day in ISO 8601."""
        match = re.fullmatch(_CLOCK, text, re.IGNORECASE)
        return _clock(*match.groups("")) if match else text

    def _day(self, text: str) -> str | None:
        if match := _DIGITS.fullmatch(text):
            first, mark, second, third = (group for group in match.groups() if group is not None)
            if len(first) == 4:
                return self._date(first, second, third)
            orders = {DateOrder.DMY: (third, second, first), DateOrder.MDY: (third, first, second)}
            if len(third) <= 2 and (mark == "-" or self.dialect.date_order is DateOrder.YMD):
                orders[DateOrder.YMD] = (first, second, third)
            readings: dict[str, str] = {order: day for order, parts in orders.items() if (day := self._date(*parts))}
            if not readings:
                raise FieldError(f"there is no such date as {short_repr(text)}")
            usual = DateOrder.DMY if mark == "." else None
            return self._settle(text, readings, "--date-order", self.dialect.date_order, usual)
        words = re.findall(r"[0-9]+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", _WEEKDAY.sub("", text.lower())))
        numbers = [word for word in words if word.isascii() and word.isdigit()]
        months = [at for word in words for at, name in enumerate(_MONTHS, 1) if word[2:] and name.startswith(word)]
        if (len(words), len(numbers), len(months)) != (3, 2, 1):
            return None
        day, year = numbers[::-1] if len(numbers[0]) == 4 or self.dialect.date_order is DateOrder.YMD else numbers
        return self._date(year, str(months[0]), day)

    def _date(self, year: str, month: str, day: str) -> str | None:
        with suppress(ValueError, OverflowError):
            if len(year) == 4:
                return date(int(year), int(month), int(day)).isoformat()
            if len(year) == 2:
                self.notes.add("Years of two digits were read as 1969 to 2068.")
                return date(int(year) + (2000 if year < "69" else 1900), int(month), int(day)).isoformat()
        return None

    def _settle(self, text: str, readings: dict[str, str], flag: str, given: str | None, usual: str | None) -> str:
        if given:
            if given not in readings:
                raise FieldError(f"{short_repr(text)} does not fit {flag} {given}")
            return readings[given]
        if len(readings) == 1:
            self.seen.update(readings)
        if self.learning or len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        shown = self.seen & readings.keys()
        if len(shown) == 1:
            return readings[shown.pop()]
        if not shown and usual in readings:
            return readings[usual]
        choices = " or ".join(f"{flag} {way} for {value}" for way, value in readings.items())
        raise FieldError(f"{short_repr(text)} is ambiguous. Give {choices}")


def _clock(hour: str, minute: str, second: str, half: str, zone: str) -> str:
    hours = int(hour) % 12 + (12 if half.lower() == "p" else 0) if half and int(hour) <= 12 else int(hour)
    zone = "Z" if zone.isalpha() else zone + ":00" if len(zone) == 3 else zone
    return f"{hours:02}{minute}{second.replace(',', '.')}{zone}"
