"""Opens the database that the settings name: the user's own MongoDB, or the embedded MongoDB."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from wakeline.errors import SetupError
from wakeline.server.app_file import load_app
from wakeline.server.settings import Settings, read_settings
from wakeline.storage.embedded import embedded_mongod, holds_records
from wakeline.storage.mongo import MongoStore
from wakeline.storage.secret_key import KeySource

T = TypeVar("T")


@contextmanager
def database(settings: Settings, *, demo: bool = False) -> Iterator[MongoStore]:
    """Yield a store on the user's MongoDB, or else on the embedded MongoDB, which runs until the block ends.

    The caller must close the store, in the event loop that used it. In the embedded MongoDB the `demo` gets a separate
    database, since a newcomer runs both the demo and their own app in one folder.
    """
    key = settings.secret_key.get_secret_value() if settings.secret_key else None
    if settings.mongo_url:
        store = MongoStore(settings.mongo_url, driver=settings.mongo_driver)
        store._keyring.source = KeySource(key)
        yield store
    else:
        with embedded_mongod(settings.data_dir) as url:
            store = MongoStore(url, _suffix="_demo" if demo else "", driver=settings.mongo_driver)
            store._keyring.source = KeySource(key, settings.data_dir.absolute(), "demo" if demo else "secret")
            yield store


def on_database(settings: Settings, work: Callable[[MongoStore], Awaitable[T]], *, demo: bool = False) -> T:
    """Open the store, run `work(store)` in a new event loop, close the store, and return the work's result."""

    async def run(store: MongoStore) -> T:
        try:
            return await work(store)
        finally:
            await store.close()

    with database(settings, demo=demo) as store:
        return asyncio.run(run(store))


def on_database_of(
    app: str | None,
    work: Callable[[MongoStore], Awaitable[T]],
    *,
    demo: bool = False,
    embedded: bool = True,
    **flags: Any,
) -> T:
    """Run `work(store)` on the database that a command's APP argument and flags select.

    With `embedded=False`, raise `SetupError` unless the settings name the user's own MongoDB.
    """
    settings = read_settings(**flags)
    if not (embedded or settings.mongo_url):
        raise SetupError("The embedded MongoDB has no shards. Give --mongo-url the address of a cluster's mongos")
    secrets = load_app(app)._secrets() if app else set()

    async def with_secrets(store: MongoStore) -> T:
        store._keyring.declare(secrets)
        return await work(store)

    with meant_database(app, settings, demo=demo):
        return on_database(settings, with_secrets, demo=app is None)


@contextmanager
def meant_database(app: str | None, settings: Settings, *, demo: bool) -> Iterator[None]:
    """Keep a block from working on the demo's data in place of an app's, when the user has only left APP out.

    Raise `SetupError` if there is neither APP nor `--demo`, and the data folder holds an app's data.
    """
    if app and demo:
        raise SetupError("Give either APP or --demo, not both")
    if app or demo or settings.mongo_url:
        yield
        return
    with embedded_mongod(settings.data_dir) as url:  # The block shares this mongod.
        if holds_records(url):
            raise SetupError(
                f"{settings.data_dir} holds an app's data. Name the app after the command, such as app.py, "
                "or pass --demo for the demo's data"
            )
        print("No APP is given, so this works on the demo's data.", file=sys.stderr)
        yield
