"""Runs only with `WAKELINE_TEST_MODEL_URL`, the base URL of an OpenAI-compatible server that needs no key.

`WAKELINE_TEST_MODEL` names its model. The task is easy enough for SmolLM2-135M-Instruct.
"""

import os
from contextlib import asynccontextmanager

import pytest

from tests.provider import Answer, Provider
from tests.server.library import new_thread, send
from tests.serving import serving
from wakeline import Agent, App, Context, Entities, Entity

URL = os.environ.get("WAKELINE_TEST_MODEL_URL")
pytestmark = pytest.mark.skipif(not URL, reason="WAKELINE_TEST_MODEL_URL is not set")


class Route(Entity):
    cities: list[str] = []


async def add_stop(city: str, entities: Entities = Context()) -> str:
    """Add a city to the trip."""
    (route,) = await entities.find(Route)
    route.cities.append(city)
    return "ok"


async def seed(entities):
    entities.add(Route())


@asynccontextmanager
async def serving_model(url, store, tenant, tools=(add_stop,)):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=url, api_key="none")
    name, settings = os.environ.get("WAKELINE_TEST_MODEL", "smol"), {"temperature": 0, "max_tokens": 100}
    model = OpenAIChatModel(name, provider=provider, settings=settings)
    agent = Agent("planner", instructions="Use the tool.", tools=tools, model=model, max_steps=3)
    async with provider.client, serving(App(entities=[Route], agents=[agent], seed=seed), store, tenant) as server:
        yield server


async def test_a_real_model_changes_an_entity_with_a_tool_call(mongo_store, tenant):
    # A model this small calls a tool only after it has seen that done.
    earlier = ["Paris", "Rome"]
    script = [answer for city in earlier for answer in (Answer(calls=[("add_stop", {"city": city})]), f"Added {city}.")]
    with Provider(script) as provider:
        async with serving_model(provider.env["OPENAI_BASE_URL"], mongo_store, tenant) as server:
            thread = await new_thread(server, "planner")
            for city in earlier:
                assert await send(server, thread, f"Add {city} to the trip.", "status") == {"status": "COMPLETED"}
    async with serving_model(URL, mongo_store, tenant) as server:
        fields = "status error reply usage { outputTokens } commits { toolExecution { tool arguments } }"
        turn = await send(server, thread, "Add London to the trip.", fields)
        routes = await server.one("{ lineages { nodes { head { data } } } }")
    assert turn["commits"] == [{"toolExecution": {"tool": "add_stop", "arguments": {"city": "London"}}}], turn
    assert turn["status"] == "COMPLETED" and turn["usage"]["outputTokens"] > 0
    assert routes["nodes"] == [{"head": {"data": {"cities": ["Paris", "Rome", "London"]}}}]


async def test_a_thread_overflows_a_real_window_and_goes_on(mongo_store, tenant):
    """This needs a window of at most 4,096 tokens, which the server does not announce."""
    diary = " ".join(f"On day {day} we walked to the next village and slept there." for day in range(80))
    async with serving_model(URL, mongo_store, tenant, tools=[]) as server:
        thread = await new_thread(server, "planner")
        messages = [*[f"{diary} Say OK."] * 4, diary * 10, "Say hello."]
        turns = [await send(server, thread, message, "status error") for message in messages]
        query = "subscription($thread: ID!) { threadEvents(threadId: $thread) { __typename } }"
        async with server.subscribe(query, thread=thread) as events:
            await events.through("HistoryShortened")
    assert [turn["status"] == "FAILED" for turn in turns] == [False, False, False, False, True, False], turns
    assert "too long for the model" in turns[4]["error"]
