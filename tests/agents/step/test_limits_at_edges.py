"""Limits and counts where a provider goes silent or streams odd things, and where the app's own code loops."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest

from tests.agents import inside
from tests.agents.step.test_limits import Endless, asking, playing
from tests.provider import Answer, Handler, Provider
from wakeline import Agent, Reply, TurnFailed, Usage, tool

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("caller", ["tool", "handler"])
async def test_a_limit_ends_code_that_asks_another_agent_in_a_loop(caller):
    child = playing(lambda _: Reply("Not yet.", usage=Usage(7, 3)), "child")
    answers = []

    async def insist() -> str:
        while len(answers) < 20:
            answers.append((await child.call("Again")).text)
        return "Gave up"

    parent = playing([Reply(calls=[("insist", {})])], tools=[insist], max_tokens=25)
    parent.modes("insisting")(insist)
    if caller == "handler":
        await parent.modes.enter("insisting")
    await parent.call("Go")
    assert answers == ["Not yet."] * 3
    assert parent.turns[-1].stop_message == "The turn reached its limit of 25 tokens"


async def test_a_tool_is_not_handed_the_half_answer_that_its_turns_limit_cut_off():
    child = Agent("child", components=[Endless("endless")])
    saved = []

    async def draft() -> None:
        saved.append((await child.call("Write")).text)

    parent = playing([Reply(calls=[("draft", {})])], tools=[draft], max_tokens=25)
    await parent.call("Go")
    turn = parent.turns[-1]
    assert (saved, turn.stop_reason) == ([], "token_limit")
    assert "limit of 25 tokens" in turn.tool_executions[0].error


@pytest.mark.parametrize("way", ["silence", "hang-up", "empty stream"])
async def test_a_request_that_breaks_before_its_first_chunk_counts(monkeypatch, way):
    class Mute(Handler):
        def _begin(self, status, headers):
            if way == "empty stream" or len(self.server.provider.requests) > 1:
                super()._begin(status, headers)

        def _stream(self, answer):
            if len(self.server.provider.requests) > 1:
                super()._stream(answer)
            elif way == "silence":
                self._wait_for(threading.Event())

    with Provider(lambda _: "Done.", Mute) as provider:
        agent = asking(provider, monkeypatch, **({"idle_timeout": 0.5} if way == "silence" else {}))
        await agent.call("y" * 395)
    assert agent.turns[-1].usage == Usage(100 * (len(provider.requests) - 1), 0) + Usage(10, 5)


async def test_a_request_that_never_reaches_the_provider_does_not_count(monkeypatch):
    with Provider([]) as provider:
        agent = asking(provider, monkeypatch)
    with pytest.raises(TurnFailed, match="connection failed"):
        await agent.call("Go")
    assert agent.turns[-1].usage == Usage()


@pytest.mark.parametrize(
    "delta",
    [
        {"refusal": "no, " * 5},
        {"content": "\n" * 20},
        {"tool_calls": [{"index": 0, "function": {"name": "look" * 5}}]},
        {"tool_calls": [{"index": 0, "function": {"arguments": "    " * 5}}]},
    ],
    ids=["refusal", "blank space", "name", "arguments of no tool"],
)
async def test_max_tokens_ends_a_stream_of_anything(monkeypatch, delta):
    answer = Answer(reasoning="Hm", chunks=[{"delta": delta}] * 200, cut=True)
    with Provider(lambda _: answer) as provider:
        agent = asking(provider, monkeypatch, max_tokens=100)
        await agent.call("Go")
    turn = agent.turns[-1]
    assert (len(provider.requests), turn.stop_reason) == (1, "token_limit")
    assert 100 <= turn.usage.output_tokens < 110


@pytest.mark.parametrize(("given", "counted"), [((10, 0), Usage(10, 100)), ((0, 5), Usage(100, 5))])
async def test_the_figure_that_a_provider_leaves_out_is_estimated(monkeypatch, given, counted):
    class Partial(Handler):
        def _event(self, **fields):
            if "usage" in fields:
                fields["usage"] = {"prompt_tokens": given[0], "completion_tokens": given[1], "total_tokens": sum(given)}
            super()._event(**fields)

    with Provider(["x" * 400], Partial) as provider:
        agent = asking(provider, monkeypatch)
        await agent.call("y" * 395)
    assert agent.turns[-1].usage == counted


async def test_a_limit_that_stops_a_hooks_agent_is_no_failure_and_a_guests_own_limit_is_not_raised():
    child = Agent("child", components=[Endless("endless")], max_tokens=10)
    answers = []

    async def draft() -> None:
        answers.append((await child.call("Write")).status)

    parent = playing([Reply(calls=[("draft", {})]), Reply("Done.", usage=Usage(1000, 1))], tools=[draft], max_tokens=99)
    parent.hook("after_turn")(lambda state: draft())
    await parent.call("Go")
    assert (answers, parent.turns[-1].stop_reason) == (["interrupted"], "completed")


async def test_the_time_before_a_take_over_counts(monkeypatch):
    started = asyncio.Event()

    async def slow() -> None:
        inside.set_clock(monkeypatch, lambda: datetime.now(UTC) + timedelta(seconds=61))

    async def hang() -> None:
        started.set()
        await asyncio.Future()

    script = [Reply(calls=[("slow", {})]), Reply(calls=[("hang", {})]), Reply("Done.")]
    agent = playing(script, tools=[slow, tool(hang, external=True)], max_seconds=60)
    call = asyncio.create_task(agent.call("Go"))
    await started.wait()
    await inside.take_over(agent)
    call.cancel()
    await asyncio.gather(call, return_exceptions=True)
    assert (await inside.last_turn(agent)).stop_reason == "time_limit"
