from functools import partial

import pytest

from tests.access.shop import STAFF, Shop, signed_in
from tests.serving import serving


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
async def server(shop, mongo_store, tenant):
    async with serving(shop.app, mongo_store, tenant, max_requests_per_second=1e6) as server:
        yield server


@pytest.fixture
def user(server, tenant):
    """Gives a client for a name and any scopes."""
    return partial(signed_in, server, tenant)


@pytest.fixture
def alice(user):
    return user("alice", *STAFF)


@pytest.fixture
def bob(user):
    return user("bob", *STAFF)


@pytest.fixture
def admin(user):
    return user("root", "admin")
