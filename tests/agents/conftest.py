from contextlib import AsyncExitStack

import pytest

from tests.agents import inside
from tests.agents.scripts import Counter, crash, echo
from tests.provider import Provider
from wakeline import Agent, EntityRegistry, ErrorPolicy, Principal


@pytest.fixture
async def served(monkeypatch):
    """Make an agent whose model is a scripted provider, and return both."""

    def start(script, handler=None, **options):
        provider = stack.enter_context(Provider(script, handler))
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        agent = Agent(**{"tools": [echo, crash], "error_policy": ErrorPolicy(backoff=0.001)} | options)
        stack.push_async_callback(inside.close, agent)
        return agent, provider

    async with AsyncExitStack() as stack:
        yield start


@pytest.fixture
async def registry(store, tenant):
    """A registry that holds the counter "c"."""
    registry = EntityRegistry(store, [Counter], principal=Principal(tenant=tenant, user="ana"))
    await registry.register(Counter(name="c"))
    return registry
