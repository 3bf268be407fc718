"""The database that a command works on."""

from collections.abc import Iterator
from contextlib import contextmanager

from wakeline.server.settings import Settings
from wakeline.storage.mongo import MongoStore


@contextmanager
def database(settings: Settings, *, demo: bool = False) -> Iterator[MongoStore]:
    """A store on the user's MongoDB, or on the embedded one, which runs for the block. Close it in its event loop.

    The demo's data stays apart from any app's, in a database of its own.
    """
    suffix = "_demo" if demo else ""
    if settings.mongo_url:
        yield MongoStore(settings.mongo_url, suffix=suffix, driver=settings.mongo_driver)
    else:
        from wakeline.storage.embedded import embedded_mongod  # It needs POSIX, which --mongo-url does not.

        with embedded_mongod(settings.data_dir) as url:
            yield MongoStore(url, suffix=suffix, driver=settings.mongo_driver)
