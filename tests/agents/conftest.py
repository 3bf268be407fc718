import ssl
from contextlib import AsyncExitStack

import pytest

from tests.agents import inside
from tests.agents.chats import ScriptChat, ServedChat
from tests.agents.scripts import Counter, crash, echo
from tests.agents.threads import Threads
from tests.provider import Provider
from tests.serving import serving
from wakeline import Agent, App, Context, EntityRegistry, ErrorPolicy, MongoStore, Principal


@pytest.fixture
async def served(monkeypatch):
    """Make an agent whose model is a scripted provider, and return both."""

    # The provider speaks plain HTTP, and loading certificates for each new client would take most of a test's time.
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *_, **__: None)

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


@pytest.fixture(params=["script", "server"])
async def chat(request, tenant, chat_mongo_url):
    chat = ServedChat(MongoStore(chat_mongo_url), tenant) if request.param == "server" else ScriptChat()
    yield chat
    await chat.close()


@pytest.fixture
def chat_mongo_url(request):
    return request.getfixturevalue("mongo_url") if request.node.callspec.params["chat"] == "server" else None
