import pytest

from tests.server.http.wires import WIRES
from tests.serving import serving
from wakeline import MemoryStore


@pytest.fixture
async def server(app, tenant):
    async with serving(app, MemoryStore(), tenant) as server:
        yield server


@pytest.fixture(params=WIRES)
def follow(request):
    """`async with follow(server, text, **variables) as wire:` on each transport in turn."""
    return request.param
