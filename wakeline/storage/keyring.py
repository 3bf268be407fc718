"""`Keyring`, which holds a store's data keys and knows where its app has declared secrets."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from wakeline.storage.cipher import DataKeys


class SecretPlace(NamedTuple):
    """A field, argument or parameter that is declared as a secret. For a field, `type` is an entity type around it."""

    name: str
    type: str = ""
    shape: str = ""
    """The digest of that entity type's class."""


class Keyring:
    """The keys of a store in memory, which makes its own. `MongoKeyring` keeps them in a database instead."""

    def __init__(self) -> None:
        self.declared: set[SecretPlace] = set()
        """The secrets that this process knows of."""
        self.maskers: dict[str, dict[str, Callable[[Any], Any]]] = {}
        """By agent and tool, the function that masks the arguments of a call which is read from a log."""
        self._keys: DataKeys | None = None

    def declare(self, places: Iterable[SecretPlace]) -> None:
        """Note secrets of the app. Whatever was stored in their places earlier is encrypted by the next `prepare`."""
        self.declared.update(places)

    async def prepare(self) -> None:
        """Get ready for the declared secrets. Raise `SetupError` if their key is missing or wrong."""

    async def keys(self, stored: Iterable[bytes] = ()) -> DataKeys:
        """Return the data keys, made if need be. `stored` are any encrypted bytes that the keys are to decrypt."""
        if self._keys is None:
            self._keys = DataKeys()
        return self._keys

    @asynccontextmanager
    async def serving(self, types: Collection[str]) -> AsyncIterator[None]:
        """Prepare for a whole app, which has these entity types, and keep its key from changing during the block."""
        yield
