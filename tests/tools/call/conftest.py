import pytest

from tests.tools.call.contention import Pause, Server


@pytest.fixture
def serve(store, tenant):
    return lambda *tools: Server(store, tenant, *tools)


@pytest.fixture
def pause():
    return Pause()
