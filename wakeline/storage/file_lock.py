"""Locks between processes. The kernel frees them when the holder dies, so none is ever stale."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def locked(file: BinaryIO, *, shared: bool = False) -> Iterator[None]:
    """Hold the lock on an open file, after waiting for it as long as it takes."""
    fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
    try:
        yield
    finally:
        # Closing the file is not enough: a forked child may have it open too.
        fcntl.flock(file, fcntl.LOCK_UN)


def is_held(file: BinaryIO) -> bool:
    """Whether anyone holds the lock on this file, which the caller must not hold itself."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(file, fcntl.LOCK_UN)
    return False


def open_lock(path: Path) -> BinaryIO:
    """Open a lock file, creating it if need be."""
    return path.open("a+b", buffering=0)


def open_held(path: Path) -> BinaryIO:
    """Open a lock file and take its lock, which lasts until every child that inherits the file has ended too."""
    file = open_lock(path)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
    except BaseException:
        file.close()
        raise
    return file
