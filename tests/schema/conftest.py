import pytest

from tests.server.typed import models


@pytest.fixture
def app():
    return models.app
