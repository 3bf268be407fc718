"""Reads and writes the file format of a backup.

A backup is a gzip stream that holds a signature and then BSON documents, called frames. The first frame is the header,
each further frame holds a batch of one collection's documents, and the last frame marks the end.
"""

import gzip
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import bson
from bson.errors import InvalidBSON

from wakeline.errors import SetupError
from wakeline.storage.documents import FORMAT, Document

_SIGNATURE = b"Wakeline backup\n"
_END = {"end": True}


def _is_backup(path: Path) -> bool:
    with suppress(gzip.BadGzipFile, EOFError, zlib.error), gzip.open(path) as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE
    return False


def _may_replace(path: Path) -> bool:
    return path.is_file() and (path.stat().st_size == 0 or _is_backup(path))


@contextmanager
def writing(path: Path, header: Document) -> Iterator[Callable[[str, bytes], object]]:
    """Create a backup, and yield a function that appends a batch, given a collection's name and its documents as BSON.

    The file appears only once it is complete. Raise `SetupError` if it cannot be written, or would replace a file that
    is neither empty nor a backup.
    """
    try:
        if path.exists() and not _may_replace(path):
            raise SetupError(f"{path} exists and is not a backup, so it is left alone. Name another file")
        descriptor, partial = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
        try:
            with open(descriptor, "wb") as raw:
                with gzip.GzipFile("", "wb", compresslevel=3, fileobj=raw) as file:
                    file.write(_SIGNATURE + bson.encode(header))
                    yield lambda name, documents: file.write(bson.encode({"collection": name, "documents": documents}))
                    file.write(bson.encode(_END))
                raw.flush()
                os.fsync(descriptor)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. No backup was made") from None


def frames(path: Path) -> Iterator[Document]:
    """Yield a backup's header and then each batch. Raise `SetupError` for a bad file, perhaps only at its end."""
    try:
        if not _is_backup(path):
            raise SetupError(f"{path} is not a Wakeline backup. Give a file that wakeline backup wrote")
        with gzip.open(path) as file:
            file.seek(len(_SIGNATURE))
            found = bson.decode_file_iter(file)  # type: ignore[call-overload]
            frame = next(found)
            if frame["format"] > FORMAT:
                raise SetupError(
                    f"{path} is in format {frame['format']}, and this Wakeline reads up to {FORMAT}. Upgrade Wakeline"
                )
            while frame != _END:
                yield frame
                frame = next(found)
            if file.read(1):  # gzip verifies its checksum only when it is read to the end.
                raise EOFError
    except (gzip.BadGzipFile, zlib.error, InvalidBSON, EOFError, StopIteration, KeyError, TypeError, ValueError):
        raise SetupError(f"{path} is cut short or damaged. Use another copy") from None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}") from None
