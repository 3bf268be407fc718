import gc
import itertools
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from wakeline import MemoryStore, MongoStore
from wakeline.storage.embedded import embedded_mongod

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

_numbers = itertools.count()
_LONGEST = ("browser/", "reliability/", "storage/", "tools/isolation/", "tools/mcp/", "server/", "resolvers/")


def pytest_configure():
    gc.set_threshold(100_000, 20, 20)  # The default would go through every test's leftovers far too often.
    # Under nohup or `&` these are ignored, and the processes that tests signal would inherit that. A handler is not.
    for each in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(each) is signal.SIG_IGN:
            signal.signal(each, lambda *_: None)


def pytest_collection_modifyitems(items):
    """The long files go first, so that the workers end together."""
    items.sort(key=lambda item: [item.nodeid.startswith(f"tests/{each}") for each in _LONGEST], reverse=True)
    gc.freeze()


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session", autouse=True)
def no_settings_from_the_shell():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("WAKELINE_", "OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_")) and not name.startswith(
                ("WAKELINE_CACHE", "WAKELINE_TEST")
            ):
                patch.delenv(name)
        patch.setenv("WAKELINE_SECRET_KEY", "the key of the database that the tests share")
        yield


@pytest.fixture(scope="session")
def data_dirs():
    """A folder for databases. Where there is room it is in memory, so that no write waits for a disk."""
    roomy = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 4 * 2**30
    with tempfile.TemporaryDirectory(prefix="wakeline-tests-", dir="/dev/shm" if roomy else None) as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def mongo_url(data_dirs):
    """A real mongod. Its one database is shared, so a test keeps apart from the others by its `tenant`."""
    parameters = {"enableTestCommands": "1", "diagnosticDataCollectionEnabled": "false"}
    with embedded_mongod(data_dirs / "shared", parameters=parameters) as url:
        yield url


@pytest.fixture
def tenant():
    return f"tenant{next(_numbers)}"


@pytest.fixture
async def mongo_store(mongo_url):
    store = MongoStore(mongo_url)
    yield store
    await store.close()


@pytest.fixture(params=["memory", "mongo"])
async def store(request, maybe_mongo_url):
    store = MongoStore(maybe_mongo_url) if request.param == "mongo" else MemoryStore()
    yield store
    await store.close()


@pytest.fixture
def maybe_mongo_url(request):
    return request.getfixturevalue("mongo_url") if request.node.callspec.params["store"] == "mongo" else None
