from functools import cache

import pytest

from tests.server.typed import models
from wakeline.resolvers.assembly import build_schema

_built_once = cache(build_schema)


@pytest.fixture(autouse=True)
def one_schema(monkeypatch):
    """Building it takes longer than most of these tests."""
    monkeypatch.setattr("wakeline.server.asgi.build_schema", _built_once)


@pytest.fixture
def app():
    return models.app
