"""A turn's limits hold during a request and within the agents that it starts, and every request is counted."""

import asyncio
import json
import threading
from decimal import Decimal

import pytest
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

from tests.provider import Answer, Failure, Handler, Provider
from wakeline import (
    Agent,
    DeterministicDriver,
    ErrorKind,
    ErrorPolicy,
    LanguageModel,
    ModelError,
    ReActDriver,
    Reply,
    StopReason,
    TurnFailed,
    Usage,
)
from wakeline.limits import LIMITS, Limits

pytestmark = pytest.mark.anyio


class Endless(LanguageModel):
    async def request(self, instructions, messages, tools=(), *, on_text=None, settings=None):
        while True:
            on_text("1234")
            await asyncio.sleep(0)


class Silent(LanguageModel):
    async def request(self, instructions, messages, tools=(), *, on_text=None, settings=None):
        await asyncio.Event().wait()


def look() -> str:
    return "nothing"


def playing(script, name="agent", **options):
    return Agent(name, description="Helps.", driver=DeterministicDriver.playing(script), **options)


def asking(provider, monkeypatch, model="openai-chat:scripted", **options):
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value)
    return Agent(model=model, error_policy=ErrorPolicy(backoff=0), **options)


@pytest.mark.parametrize("options", [{}, {"driver": ReActDriver}, {"output_type": int}])
async def test_max_tokens_ends_a_reply_in_mid_stream(options):
    agent = Agent(components=[Endless("endless")], max_tokens=100, **options)
    answer = await agent.call("Go")
    turn = agent.turns[-1]
    assert (turn.stop_reason, turn.stop_message) == ("token_limit", "The turn reached its limit of 100 tokens")
    assert turn.usage.output_tokens == 100 and turn.usage.input_tokens > 0
    assert answer.output is None
    if "driver" not in options:
        assert (answer.text, answer.status) == ("1234" * 99, "interrupted")


@pytest.mark.parametrize("piece", [DeltaThinkingPart(content="hmm "), DeltaToolCall(json_args="    ")])
async def test_endless_reasoning_and_arguments_are_ended_too(piece):
    async def stream(messages, info):
        if isinstance(piece, DeltaToolCall):
            yield {0: DeltaToolCall(name="look")}
        while True:
            yield {0: piece}

    agent = Agent(model=FunctionModel(stream_function=stream), tools=[look], max_tokens=200)
    await agent.call("Go")
    turn = agent.turns[-1]
    assert (turn.stop_reason, turn.tool_executions) == ("token_limit", ())
    assert turn.usage.output_tokens >= 200


async def test_max_seconds_ends_a_silent_request_and_the_pause_before_a_retry():
    class Busy(LanguageModel):
        async def request(self, *_, **__):
            raise ModelError("Later", ErrorKind.RATE_LIMIT, retry_after=59)

    for model, is_counted in ((Silent("silent"), True), (Busy("busy"), False)):
        agent = Agent(components=[model], max_seconds=0.2)
        await agent.call("Go")
        assert agent.turns[-1].stop_reason is StopReason.TIME_LIMIT
        assert bool(agent.turns[-1].usage.input_tokens) is is_counted


async def test_no_message_grows_past_the_limit_on_values():
    agent = Agent(components=[Endless("endless")])
    token = LIMITS.set(Limits(max_value_bytes=1024))
    try:
        with pytest.raises(TurnFailed, match="--max-value-bytes"):
            await agent.call("Go")
    finally:
        LIMITS.reset(token)
    assert len(agent.messages[-1].text) == 1024
    assert agent.turns[-1].usage.output_tokens == 257


async def test_a_turn_has_default_bounds_that_none_lifts():
    assert (Agent().config["max_tokens"], Agent().config["max_seconds"]) == (10_000_000, 3600)
    script = [Reply(calls=[("look", {})], usage=Usage(10_000_000, 0)), Reply("Done.")]
    for options, reason in (({}, "token_limit"), ({"max_tokens": None, "max_seconds": None}, "completed")):
        agent = playing(script, tools=[look], **options)
        await agent.call("Go")
        assert agent.turns[-1].stop_reason == reason


@pytest.mark.parametrize("way", ["sub-agent", "guest", "fork_context", "handler"])
async def test_a_turns_tokens_bound_the_agents_that_it_starts(way):
    requests = []

    def reply(state):
        if state.messages[-1].text == "Go":
            return Reply(calls=[("child" if way == "sub-agent" else "ask", {"prompt": "Look"})] * 10)
        requests.append(state)
        return Reply(calls=[("look", {})], usage=Usage(7, 3))

    async def ask(prompt: str) -> str:
        if way == "guest":
            return (await child.call(prompt)).text
        with parent.fork_context() as fork:
            return (await fork.call(prompt)).text

    child = playing(reply, "child", tools=[look])
    parent = playing(reply, tools=[child.as_tool(), ask, look], max_tokens=45)

    @parent.modes("delegating")
    async def delegating():
        await child.call("Look")
        return "All done"

    if way == "handler":
        await parent.modes.enter("delegating")
    await parent.call("Go")
    turn = parent.turns[-1]
    assert (len(requests), turn.usage, turn.stop_reason) == (5, Usage(35, 15), "token_limit")


async def test_a_turns_time_ends_its_sub_agents_request_and_its_remaining_calls():
    child = Agent("child", description="Waits.", components=[Silent("silent")])
    script = [Reply(calls=[("child", {"prompt": "Wait"}), ("look", {})])]
    parent = playing(script, tools=[child.as_tool(), look], max_seconds=0.2)
    await parent.call("Go")
    turn = parent.turns[-1]
    assert turn.stop_message == "The turn reached its limit of 0.2 seconds"
    assert [call.status for call in turn.tool_executions] == ["failed", "cancelled"]


async def test_a_broken_request_counts_by_estimate_and_a_refused_one_does_not(monkeypatch):
    with Provider([Failure(429), Answer("x" * 400, cut=True), "Done."]) as provider:
        agent = asking(provider, monkeypatch)
        await agent.call("y" * 395)
    assert agent.turns[-1].usage == Usage(100, 100) + Usage(10, 5)
    assert agent.turns[-1].usage.cost is None


async def test_retries_end_at_max_tokens(monkeypatch):
    with Provider(lambda _: Answer("x" * 400, cut=True)) as provider:
        agent = asking(provider, monkeypatch, max_tokens=150)
        await agent.call("Go")
    assert (len(provider.requests), agent.turns[-1].stop_reason) == (2, "token_limit")


async def test_a_cancelled_request_counts_and_has_a_cost(monkeypatch):
    with Provider([Answer(["x" * 400, "never"], pause=threading.Event())]) as provider:
        agent = asking(provider, monkeypatch, "openai-chat:gpt-4o")
        streamed = asyncio.Event()

        @agent.on("TextDelta")
        async def note() -> None:
            streamed.set()

        call = asyncio.create_task(agent.call("y" * 395))
        await streamed.wait()
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)
    usage = agent.turns[-1].usage
    assert (usage, usage.cost) == (Usage(100, 100), Decimal("0.00125"))


async def test_cached_and_reasoning_tokens_are_read_and_priced(monkeypatch):
    class Detailed(Handler):
        def _event(self, **fields):
            if "usage" in fields:
                fields["usage"] = json.loads("""{
                    "prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100,
                    "prompt_tokens_details": {"cached_tokens": 800},
                    "completion_tokens_details": {"reasoning_tokens": 60}
                }""")
            super()._event(**fields)

    with Provider(["Done."], Detailed) as provider:
        agent = asking(provider, monkeypatch, "openai-chat:gpt-4o")
        await agent.call("Go")
    usage = agent.turns[-1].usage
    assert usage == Usage(1000, 100, cached_tokens=800, reasoning_tokens=60)
    assert usage.cost == (200 * Decimal("2.5") + 800 * Decimal("1.25") + 100 * 10) / 1_000_000


def test_a_sum_has_a_cost_only_if_every_part_has():
    priced = Usage(1, 1, cost=Decimal("0.1"))
    assert (Usage() + priced + priced).cost == Decimal("0.2")
    assert (priced + Usage(1, 1) + priced).cost is None
    assert (Usage() + Usage()).cost is None
