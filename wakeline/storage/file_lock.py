"""File locks between processes. The kernel frees a lock when its process dies, so a lock is never stale."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

try:
    import fcntl
except ImportError:  # Windows. Callers check `HAS_LOCKS` first.
    HAS_LOCKS = False
else:
    HAS_LOCKS = True


@contextmanager
def locked(file: BinaryIO, *, shared: bool = False) -> Iterator[None]:
    """Hold the lock on an open file during the block, after waiting as long as it takes to get the lock."""
    fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
    try:
        yield
    finally:
        # Closing the file is not enough: a forked child may have it open too.
        fcntl.flock(file, fcntl.LOCK_UN)


def is_held(file: BinaryIO) -> bool:
    """Return whether anyone holds the lock on this file. The caller must not be holding the lock itself."""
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
    """Open a lock file and take its lock, which lasts until this process and its children have all closed the file."""
    file = open_lock(path)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
    except BaseException:
        file.close()
        raise
    return file
