import pytest

from tests.entities.models import Box, Folder, Span, Trip
from wakeline import EntityRegistry, Principal
from wakeline.records.commits import Commit
from wakeline.records.versions import Chunk, Head, KeyClaim, Version
from wakeline.storage.store import Query


@pytest.fixture
def cold(store, tenant):
    """Return a function that makes a registry with an empty cache, as another process would have."""

    def make(*types):
        return EntityRegistry(store, types or [Trip, Box, Folder, Span], principal=Principal("ana", tenant))

    return make


@pytest.fixture
def registry(cold):
    return cold()


@pytest.fixture
def stored(store, tenant):
    """Return a function that reads the tenant's entity records, so that a test can show that nothing was written."""

    async def records():
        return [await store.find(kind, Query(tenant)) for kind in (Version, Chunk, Head, KeyClaim, Commit)]

    return records
