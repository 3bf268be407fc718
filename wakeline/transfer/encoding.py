"""Which encoding a file is in."""

import codecs
from typing import BinaryIO

from wakeline.errors import Invalid

WINDOWS = "windows-1252"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = {b"PK\x03\x04": "a workbook or a zip file", b"\xd0\xcf\x11\xe0": "a workbook", b"\x1f\x8b": "compressed"}


def encoding_of(file: BinaryIO, given: str | None) -> str:
    """An encoding in which the whole file can be read. Raises `Invalid`."""
    file.seek(0)
    start = file.read(1024)
    for magic, kind in _NOT_TEXT.items():
        if start.startswith(magic):
            raise Invalid(f"This file is {kind}. Save or unpack it as CSV, JSON or JSON Lines")
    try:
        "".encode(given or "utf-8")
    except LookupError:
        raise Invalid(f"--encoding: there is no encoding {given!r}. Give one such as utf-8 or {WINDOWS}") from None
    declared = given or next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
    if not declared and start.count(0) > len(start) / 8:
        declared = "utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"
    encoding = declared or "utf-8"
    line = _first_bad_line(file, encoding)
    # A file that is UTF-8 in parts is damaged, and Windows-1252 would garble those parts.
    if line and not declared and not _has_utf8_line(file):
        encoding, line = WINDOWS, _first_bad_line(file, WINDOWS)
    if line:
        raise Invalid(f"Line {line} is not {encoding} text. Save the file as UTF-8, or name its own with --encoding")
    return encoding


def _first_bad_line(file: BinaryIO, encoding: str) -> int | None:
    file.seek(0)
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        while chunk := file.read(2**16):
            line += decoder.decode(chunk).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:  # UTF-16 was named, and the file has no BOM.
        return line
    return None


def _has_utf8_line(file: BinaryIO) -> bool:
    file.seek(0)
    lines = iter(lambda: file.readline(2**16), b"")
    return any(not line.isascii() and "\ufffd" not in line.decode(errors="replace") for line in lines)
