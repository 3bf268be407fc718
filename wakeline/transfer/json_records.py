"""Reads the records of a JSON or JSON Lines file one at a time.

The standard library parses each record, so that numbers of any size stay exact. This module finds where each starts.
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
    """Yield the line number, size in characters and value of each record. Raise `Invalid` at a syntax error.

    The records may be the items of a JSON list, or may simply follow each other.
    """
    text.seek(0)
    window = _Window(text)
    while window.peek():
        if not window.skip("["):
            yield window.read_value()
            continue
        while not window.skip("]"):
            yield window.read_value()
            if not window.skip(",") and window.peek() != "]":
                fault = "expected a comma or ]" if window.peek() else "the file ends before its list does"
                raise Invalid(f"Line {window.line} is not valid JSON: {fault}")


class _Window:
    """A buffer over the part of a file that is being parsed, so that the whole file is never in memory."""

    def __init__(self, source: TextIO) -> None:
        self.source = source
        self.text = ""
        self.position = 0
        self.line = 1

    def _read_more(self) -> bool:
        """Drop the parsed text from the buffer and read more of the file. Return False at the end of the file."""
        # Doubling the unparsed text keeps the number of attempts to parse a huge record small.
        more = self.source.read(max(_CHUNK, len(self.text) - self.position))
        if more:
            self.text = self.text[self.position :] + more
            self.position = 0
        return bool(more)

    def _advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.position, to)
        self.position = to

    def peek(self) -> str:
        """Skip white space and return the next character without consuming it. Return "" at the end of the file."""
        while True:
            if space := _SPACE.match(self.text, self.position):
                self._advance(space.end())
            if self.position < len(self.text) or not self._read_more():
                return self.text[self.position : self.position + 1]

    def skip(self, character: str) -> bool:
        """Consume `character` if it comes next after white space, and return whether it did."""
        if self.peek() != character:
            return False
        self.position += 1
        return True

    def read_value(self) -> tuple[int, int, Any]:
        """Parse the next JSON value, and return its line number, its size in characters and the value."""
        self.peek()
        while True:
            try:
                value, end = JSON.raw_decode(self.text, self.position)
            except json.JSONDecodeError as error:
                # The buffer may end inside the value. For a string, `json` reports the position where the string
                # starts, and only its message tells that error from others.
                cut_off = error.pos > len(self.text) - 20 or error.msg.startswith("Unterminated string")
                if cut_off and self._read_more():
                    continue
                self._advance(error.pos)
                fault = error.msg.removesuffix(" at").removesuffix(" starting")
                raise Invalid(f"Line {self.line} is not valid JSON: {fault[0].lower()}{fault[1:]}") from None
            except (ValueError, RecursionError) as error:
                fault = str(error) if isinstance(error, ValueError) else "it is nested too deeply"
                raise Invalid(f"The record on line {self.line} cannot be read: {fault}") from None
            found = self.line, end - self.position, value
            self._advance(end)
            return found
