"""Where a database's secret key comes from: a setting, or a file beside the embedded MongoDB's data."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from wakeline.errors import SetupError
from wakeline.storage.cipher import DataKeys

VARIABLE = "WAKELINE_SECRET_KEY"
HOW_TO_MAKE = "Make one with: openssl rand -hex 32"
_SHORTEST = 32


class SecretKey(NamedTuple):
    """A secret key, with the name of the variable or file that it came from."""

    text: str
    origin: str

    def __repr__(self) -> str:
        return f"<the key in {self.origin}>"


def checked_key(text: str, origin: str) -> SecretKey:
    """Return a key without the white space around it. Raise `SetupError` if it is too short to be safe."""
    if len(text.strip()) < _SHORTEST:
        raise SetupError(f"{origin} must have {_SHORTEST} random characters or more. {HOW_TO_MAKE}")
    return SecretKey(text.strip(), origin)


@dataclass
class KeySource:
    """The places in which to look for a database's secret key. A key that is given, or in the environment, wins."""

    given: str | None = field(default=None, repr=False)
    folder: Path | None = None
    """The embedded MongoDB's data folder, where a key is made on first use."""
    name: str = "secret"

    @property
    def setting(self) -> SecretKey | None:
        """The key that was given or that the environment has, or None."""
        text = self.given or os.environ.get(VARIABLE)
        return checked_key(text, VARIABLE) if text else None

    @property
    def is_available(self) -> bool:
        """Whether there is a key, or one can be made."""
        return bool(self.folder or self.setting)

    def file(self, infix: str = "") -> Path:
        """Return the key file's path. With ".new", it is the file of the key that a rotation is moving to."""
        assert self.folder is not None
        return self.folder / f"{self.name}{infix}.key"

    def first_key(self) -> SecretKey:
        """Return the key for a database that has none yet. Raise `SetupError` if there is none, nor a place for one."""
        if key := self.setting:
            return key
        if self.folder is None:
            raise SetupError(
                f"This app has secrets, which are stored encrypted, and {VARIABLE} is not set. {HOW_TO_MAKE}. "
                "Give every server the same key, and keep a copy: without it the secrets cannot be read"
            )
        return key_in(self.file())

    def unlock(self, locked: bytes, what: str) -> tuple[DataKeys, SecretKey]:
        """Return the data keys of a database or backup, and the key that fits. Raise `SetupError`, naming `what`."""
        tried = []
        for key in self._candidates():
            if keys := DataKeys.unlocked(locked, key.text):
                return keys, key
            tried.append(key.origin)
        fix = f"Set {VARIABLE} to the key that it was encrypted with"
        if self.folder:
            fix += f", or unset that and put the key in {self.file()}"
        if tried:
            raise SetupError(f"{what} was encrypted with another key than the one in {tried[0]}. {fix}")
        raise SetupError(f"{what} has encrypted secrets, and there is no key. {fix}")

    def _candidates(self) -> Iterator[SecretKey]:
        if key := self.setting:
            yield key
        elif self.folder:
            for path in (self.file(), self.file(".new")):
                if key := _read(path):
                    yield key

    def adopt_new_file(self) -> Path | None:
        """Make the new key's file the key file. Return where the old key is kept, since earlier backups need it."""
        kept = None
        if self.file().exists():
            kept = self.file(f".until-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}")
            os.link(self.file(), kept)
        os.replace(self.file(".new"), self.file())
        return kept


def key_in(path: Path) -> SecretKey:
    """Return the key in a file, which is made if need be. Of two processes that make it at once, both get one key."""
    if key := _read(path):
        return key
    try:
        with suppress(FileExistsError), (path.parent / ".gitignore").open("x") as ignored:
            ignored.write("*.key\n")
        # The file gets its name only once it is whole and on the disk, and a link never replaces another's file.
        with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".key") as file:  # Its mode is 0600.
            file.write(f"{secrets.token_hex(32)}\n")
            file.flush()
            os.fsync(file.fileno())
            with suppress(FileExistsError):
                os.link(file.name, path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        return checked_key(path.read_text(), str(path))
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. Set {VARIABLE} instead. {HOW_TO_MAKE}") from None


def _read(path: Path) -> SecretKey | None:
    try:
        return checked_key(path.read_text(errors="replace"), str(path))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}. Mend its permissions, or set {VARIABLE}") from None
