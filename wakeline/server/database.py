"""Opens the database that the settings name: the user's own MongoDB, or the embedded MongoDB."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from wakeline.errors import SetupError
from wakeline.server.app_file import load_app
from wakeline.server.settings import Settings, read_settings
from wakeline.storage.mongo import MongoStore

T = TypeVar("T")


@contextmanager
def database(settings: Settings, *, demo: bool = False) -> Iterator[MongoStore]:
    """Yield a store on the user's MongoDB, or else on the embedded MongoDB, which runs until the block ends.

    The caller must close the store, in the event loop that used it. In the embedded MongoDB the `demo` gets a separate
    database, since a newcomer runs both the demo and their own app in one folder.
    """
    if settings.mongo_url:
        yield MongoStore(settings.mongo_url, driver=settings.mongo_driver)
    else:
        from wakeline.storage.embedded import embedded_mongod  # Imported late, because only it needs POSIX.

        with embedded_mongod(settings.data_dir) as url:
            yield MongoStore(url, _suffix="_demo" if demo else "", driver=settings.mongo_driver)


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
    app: str | None, work: Callable[[MongoStore], Awaitable[T]], *, embedded: bool = True, **flags: Any
) -> T:
    """Run `work(store)` on the database that a command's APP argument and flags select. No APP means the demo.

    With `embedded=False`, raise `SetupError` unless the settings name the user's own MongoDB.
    """
    settings = read_settings(**flags)
    if not (embedded or settings.mongo_url):
        raise SetupError("The embedded MongoDB has no shards. Give --mongo-url the address of a cluster's mongos")
    if app:
        load_app(app)  # Loaded only to catch a mistake, such as a backup's file name given as APP.
    return on_database(settings, work, demo=app is None)
