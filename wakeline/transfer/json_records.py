"""The records in JSON or JSON Lines, one at a time.

The standard library parses each record, so that numbers of any size stay exact. This only finds where each starts.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from wakeline.errors import Invalid
from wakeline.transfer.values import JSON

_CHUNK = 2**16
_SPACE = re.compile(r"[\s\ufeff]*")


def json_records(text: TextIO) -> Iterator[tuple[int, int, Any]]:
    """The line, size and value of each record, in a list or one after another. Raises `Invalid`."""
    window = _Window(text)
    while window.peek():
        if not window.skip("["):
            yield window.value()
            continue
        while not window.skip("]"):
            yield window.value()
            if not window.skip(",") and window.peek() != "]":
                fault = "expected a comma or ]" if window.peek() else "the file ends before its list does"
                raise Invalid(f"Line {window.line} is not valid JSON: {fault}")


class _Window:
    """The part of a file that is being parsed."""

    def __init__(self, source: TextIO) -> None:
        self.source, self.text, self.at, self.line = source, "", 0, 1

    def _grow(self) -> bool:
        more = self.source.read(max(_CHUNK, len(self.text) - self.at))
        if more:
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def _advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def peek(self) -> str:
        """The next character that is no space, or nothing at the end."""
        while True:
            unit = _SPACE.match(self.text, self.at)
            self._advance(unit.end() if unit else self.at)
            if self.at < len(self.text) or not self._grow():
                return self.text[self.at : self.at + 1]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self.at += found
        return found

    def value(self) -> tuple[int, int, Any]:
        self.peek()
        while True:
            try:
                value, end = JSON.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                cut_off = error.pos > len(self.text) - 20 or error.msg.startswith("Unterminated string")
                if cut_off and self._grow():
                    continue
                self._advance(error.pos)
                fault = error.msg.removesuffix(" at").removesuffix(" starting")
                raise Invalid(f"Line {self.line} is not valid JSON: {fault[0].lower()}{fault[1:]}") from None
            except (ValueError, RecursionError) as error:
                fault = str(error) if isinstance(error, ValueError) else "it is nested too deeply"
                raise Invalid(f"The record on line {self.line} cannot be read: {fault}") from None
            found = self.line, end - self.at, value
            self._advance(end)
            return found
