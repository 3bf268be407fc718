import asyncio

import pytest

from tests.server.library import make_app
from tests.serving import serving


@pytest.fixture
def gate():
    """The `wait` tool returns once this is set."""
    return asyncio.Event()


@pytest.fixture
def app(gate):
    return make_app(gate)


@pytest.fixture
async def server(app, mongo_store, tenant):
    async with serving(app, mongo_store, tenant) as server:
        yield server
