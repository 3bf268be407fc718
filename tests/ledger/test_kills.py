"""The ledger and a budget, on two real servers of which one is killed in the middle of many turns."""

import asyncio
import threading
from contextlib import AsyncExitStack

import pytest

from tests.provider import Answer, Provider
from tests.serving import serve_process, until

pytestmark = pytest.mark.anyio
TURNS = 50
BUDGET_REQUESTS = 150
APP = f"""
from wakeline import Agent, App, Budget, Price

def look() -> str:
    return "nothing"

app = App(
    agents=[Agent(tools=[look], max_steps=None)],
    budgets=[Budget(per="tenant", period="month", cost={BUDGET_REQUESTS} * 0.02)],
    prices={{"scripted": Price(input=1000, output=2000)}},
)
"""
START = "mutation($id: ID!, $message: String) { turnStart(threadId: $id, message: $message) { errors { code } } }"
TURNS_QUERY = "{ threads(first: 100) { nodes { turns(first: 1) { nodes { stopReason usage { inputTokens } } } } } }"


async def test_the_ledger_equals_what_the_provider_answered_and_the_budget_holds(tmp_path, mongo_url):
    (tmp_path / "app.py").write_text(APP)
    killed, held, answered = threading.Event(), [], []

    def script(request):
        # Each turn waits in its third request, so the kill cuts off exactly one request of each of its server's turns.
        if len(request["messages"]) == 5 and not killed.is_set():
            held.append(request)
            killed.wait(120)
            if request["messages"][0]["content"] == "doomed":
                return Answer(cut=True)
        answered.append(request)
        return Answer(calls=[("look", {})])

    flags = ["app.py", "--mongo-url", mongo_url.replace("/?", "/ledger_kills?"), "--lease-seconds", 4]
    async with AsyncExitStack() as stack:
        provider = stack.enter_context(Provider(script))
        stack.callback(killed.set)
        servers = [serve_process(*flags, cwd=tmp_path, env=provider.env) for _ in range(2)]
        doomed, lasting = await asyncio.gather(*map(stack.enter_async_context, servers))

        async def start(server, message):
            thread = (await server.one('mutation { threadCreate(agent: "agent") { thread { id } } }'))["thread"]
            return (await server.one(START, id=thread["id"], message=message))["errors"]

        for _ in range(TURNS // 2):
            assert await asyncio.gather(start(doomed, "doomed"), start(lasting, "lasting")) == [[], []]
        await until(lambda: len(held) >= TURNS)
        doomed.process.kill()
        await doomed.process.wait()
        killed.set()

        async def ended_turns():
            turns = [thread["turns"]["nodes"][0] for thread in (await lasting.one(TURNS_QUERY))["nodes"]]
            return all(turn["stopReason"] for turn in turns) and turns

        turns = await until(ended_turns)
        assert [turn["stopReason"] for turn in turns] == ["BUDGET_LIMIT"] * TURNS
        (group,) = await lasting.one("{ usage { usage { inputTokens outputTokens } } }")
        assert group["usage"] == {"inputTokens": 10 * len(answered), "outputTokens": 5 * len(answered)}
        assert sum(turn["usage"]["inputTokens"] for turn in turns) == 10 * len(answered)
        assert BUDGET_REQUESTS <= len(answered) < BUDGET_REQUESTS + TURNS
        assert await start(lasting, "more") == [{"code": "LIMIT_EXCEEDED"}]
