"""Detects the text encoding of a file."""

import codecs
from typing import BinaryIO

from wakeline.errors import Invalid

WINDOWS = "windows-1252"
# UTF-32 comes first, because its little-endian mark starts with the mark of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = {b"PK\x03\x04": "a workbook or a zip file", b"\xd0\xcf\x11\xe0": "a workbook", b"\x1f\x8b": "compressed"}


def encoding_of(file: BinaryIO, given: str | None) -> str:
    """Return the `given` encoding, or else a detected one. Raise `Invalid` unless it can decode the whole file."""
    file.seek(0)
    start = file.read(1024)
    for magic, kind in _NOT_TEXT.items():
        if start.startswith(magic):
            raise Invalid(f"This file is {kind}. Save or unpack it as CSV, JSON or JSON Lines")
    try:
        "".encode(given or "utf-8")
    except LookupError:
        raise Invalid(f"--encoding: there is no encoding {given!r}. Give one such as utf-8 or {WINDOWS}") from None
    known = given or _evident_encoding(start)
    encoding = known or "utf-8"
    bad_line = _first_bad_line(file, encoding)
    # A file that is UTF-8 in parts is damaged, and Windows-1252 would garble those parts.
    if bad_line and not known and not _has_utf8_line(file):
        encoding = WINDOWS
        bad_line = _first_bad_line(file, encoding)
    if bad_line:
        raise Invalid(
            f"Line {bad_line} is not {encoding} text. Save the file as UTF-8, or name its own with --encoding"
        )
    return encoding


def _evident_encoding(start: bytes) -> str | None:
    """Return the encoding that a file's first bytes show, by a byte order mark or by the zeros of UTF-16, or None."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    if start.count(0) <= len(start) / 8:
        return None
    if start[::2].count(0) > start[1::2].count(0):
        return "utf-16-be"
    return "utf-16-le"


def _first_bad_line(file: BinaryIO, encoding: str) -> int | None:
    """Return the number of the first line that an encoding cannot decode, or None if it decodes the whole file."""
    file.seek(0)
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        while chunk := file.read(2**16):
            line += decoder.decode(chunk).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:  # UTF-16 was named, and the file has no byte order mark.
        return line
    return None


def _has_utf8_line(file: BinaryIO) -> bool:
    """Return whether any line is valid UTF-8 with characters beyond ASCII."""
    file.seek(0)
    while line := file.readline(2**16):
        if not line.isascii() and "\ufffd" not in line.decode(errors="replace"):
            return True
    return False
