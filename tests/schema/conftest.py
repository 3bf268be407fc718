import pytest

from tests.schema import models
from tests.server.conftest import server

__all__ = ["server"]


@pytest.fixture
def app():
    return models.app
