import pytest

from tests.resolvers.history.bank import Bank, account
from tests.serving import serving


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def app(bank):
    return bank.app


@pytest.fixture
def another_server(app, mongo_store, tenant):
    """Starts a server on the same data, with nothing in memory."""
    return lambda **options: serving(app, mongo_store, tenant, **options)


@pytest.fixture
async def a(server):
    """The lineage of the account "A", which holds 100."""
    return await account(server)
