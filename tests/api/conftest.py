from contextlib import AsyncExitStack

import pytest

from tests.agents.scripts import Counter
from tests.api.threads import Threads
from tests.serving import serving
from wakeline import Agent, App, Context


@pytest.fixture
async def serve(mongo_store, tenant):
    """Serve an agent on MongoDB, and return its `Threads`."""

    async def start(agent):
        app = App(entities=[Counter], agents=[agent])
        return Threads(await stack.enter_async_context(serving(app, mongo_store, tenant)), agent.name)

    async with AsyncExitStack() as stack:
        yield start


@pytest.fixture(params=["script", "server"])
async def run(request, serve):
    """Run a function of an agent: in a script, or as a mode's handler on a served thread."""

    async def in_script(agent, body):
        await body(agent)

    async def on_server(prototype, body):
        failures = []

        @prototype.modes("test")
        async def handler(agent: Agent = Context()):
            try:
                await body(agent)
            except (Exception, pytest.fail.Exception) as error:
                failures.append(error)
            return "Over."

        threads = await serve(prototype)
        turn = await threads.send(await threads.create(mode="test"))
        if failures:
            raise failures[0]
        assert (turn["status"], turn["error"]) == ("COMPLETED", None)

    return in_script if request.param == "script" else on_server
