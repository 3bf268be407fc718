"""The encryption of stored bytes, with AES-256-GCM-SIV and a random nonce.

A database's *data keys* encrypt its records. The user's *secret key* encrypts only the data keys, so one write replaces
it. Encrypted bytes are the byte 1, four bytes that name the data key, the nonce and the ciphertext. No record's plain
bytes start with the byte 1. All this is part of the stored format.
"""

import os
from collections.abc import Sequence
from hashlib import sha256

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from wakeline.errors import SetupError
from wakeline.records.executions import Invocation
from wakeline.records.record import Record
from wakeline.records.threads import Append
from wakeline.records.versions import Bundle, Chunk, Version

ENCRYPTED_FIELDS: dict[type[Record], tuple[str, ...]] = {
    Version: ("data", "marks"),
    Chunk: ("data",),
    Bundle: ("data",),
    Append: ("records",),
    Invocation: ("execution",),
}
"""The fields that can hold a secret. A record counts as encrypted if the first of its fields is."""
LOGS: tuple[type[Record], ...] = (Append, Invocation)
"""The records in which a value may stand anywhere that was stored before it was declared as a secret."""
_MARK = b"\x01"
_PREFIX_BYTES = 5
_NONCE_BYTES = 12
_KEY_BYTES = 32


class Undecryptable(SetupError):
    """The error for a record whose encrypted bytes are not as they were written."""


def is_encrypted(data: bytes) -> bool:
    """Return whether a field's stored bytes are encrypted."""
    return data.startswith(_MARK)


def place_of(kind: type[Record], tenant: str, id: str, field: str) -> str:
    """Return the name of a record's field. It is authenticated with the bytes, so they decrypt in no other place."""
    return f"{kind.__name__}.{field} of {id} in the tenant {tenant}"


class DataKeys:
    """A database's data keys, oldest first. The newest one encrypts."""

    def __init__(self, keys: Sequence[bytes] = ()) -> None:
        self._keys = list(keys) or [os.urandom(_KEY_BYTES)]
        self._ciphers = {_MARK + sha256(key).digest()[: _PREFIX_BYTES - 1]: AESGCMSIV(key) for key in self._keys}
        self._newest = list(self._ciphers)[-1]

    def with_new_key(self) -> "DataKeys":
        """Return these keys and a new one."""
        return DataKeys([*self._keys, os.urandom(_KEY_BYTES)])

    def joined(self, newer: "DataKeys") -> "DataKeys":
        """Return these keys and some newer ones."""
        return DataKeys([*(key for key in self._keys if key not in newer._keys), *newer._keys])

    def encrypt(self, data: bytes, place: str) -> bytes:
        """Encrypt the bytes for one place. Equal bytes give another result each time."""
        return self._newest + _encrypt(self._ciphers[self._newest], data, place.encode())

    def decrypt(self, stored: bytes, place: str) -> bytes:
        """Decrypt the bytes of one place. Raise `Undecryptable` if they were changed, or copied from elsewhere."""
        cipher = self._ciphers.get(stored[:_PREFIX_BYTES])
        data = _decrypt(cipher, stored[_PREFIX_BYTES:], place.encode()) if cipher else None
        if data is None:
            raise Undecryptable(f"{place} cannot be decrypted, since it was damaged or altered. Restore a backup")
        return data

    def knows(self, stored: bytes) -> bool:
        """Return whether any of these keys encrypted the stored bytes."""
        return stored[:_PREFIX_BYTES] in self._ciphers

    def is_newest(self, stored: bytes) -> bool:
        """Return whether the newest key encrypted the stored bytes."""
        return stored.startswith(self._newest)

    def locked(self, secret_key: str) -> bytes:
        """Return the data keys, encrypted with a secret key."""
        return _encrypt(_cipher_of(secret_key), b"".join(self._keys), b"")

    @classmethod
    def unlocked(cls, locked: bytes, secret_key: str) -> "DataKeys | None":
        """Return the data keys in the bytes that `locked` gave, or None if this is not their secret key."""
        data = _decrypt(_cipher_of(secret_key), locked, b"")
        if data is None:
            return None
        return cls([data[start : start + _KEY_BYTES] for start in range(0, len(data), _KEY_BYTES)])


def _cipher_of(secret_key: str) -> AESGCMSIV:
    derivation = HKDF(SHA256(), _KEY_BYTES, salt=None, info=b"Wakeline data keys")
    return AESGCMSIV(derivation.derive(secret_key.encode(errors="surrogateescape")))


def _encrypt(cipher: AESGCMSIV, data: bytes, place: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + cipher.encrypt(nonce, data, place)


def _decrypt(cipher: AESGCMSIV, stored: bytes, place: bytes) -> bytes | None:
    try:
        return cipher.decrypt(stored[:_NONCE_BYTES], stored[_NONCE_BYTES:], place)
    except (InvalidTag, ValueError):
        return None
