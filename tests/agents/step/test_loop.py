import asyncio
import itertools
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests.agents import inside
from tests.agents.scripts import BUMP, CRASH, DONE, ECHO, Counter, bump, echo, playing, results
from tests.provider import Answer, Failure
from wakeline import (
    Agent,
    Context,
    EntityRegistry,
    History,
    LanguageModel,
    MemoryStore,
    Message,
    ReActDriver,
    Reply,
    Role,
    StepKind,
    StopReason,
    ToolCall,
    TurnFailed,
    Usage,
    tool,
)

CLOSING = ["ContinuationEvaluated", "StateUpdated", "StepCompleted"]
CALL_THEN_ANSWER = [
    *("TurnQueued", "TurnStarted"),
    *("StepStarted", "ToolCallStarted", "ToolCallCompleted", *CLOSING),
    *("StepStarted", "TextDelta", *CLOSING),
    "TurnFinished",
]


@pytest.mark.parametrize("driver", ["deterministic", "tool calling", "react"])
@pytest.mark.parametrize(
    ("name", "arguments", "kind"),
    [("echo", {"text": "hi"}, StepKind.TOOL_EXECUTION), ("crash", {}, StepKind.ERROR), ("echo", {}, StepKind.ERROR)],
)
async def test_events_come_in_one_order_for_every_driver_and_for_failed_calls(served, driver, name, arguments, kind):
    if driver == "deterministic":
        agent = playing([Reply(calls=[(name, arguments)]), DONE])
    elif driver == "tool calling":
        agent, _ = served([Answer(calls=[(name, arguments)]), "Done."])
    else:
        decisions = [{"action": name, "arguments": arguments}, {"answer": "Done."}]
        agent, _ = served(map(json.dumps, decisions), driver=ReActDriver)
    answer = await agent.call("Go")
    assert (answer.role, answer.text) == (Role.ASSISTANT, "Done.")
    assert await inside.events(agent) == CALL_THEN_ANSWER
    turn = await inside.last_turn(agent)
    assert (turn.status, turn.kinds) == ("COMPLETED", [kind, StepKind.FINAL_RESPONSE])


async def test_a_step_whose_request_fails_has_the_events_of_any_other(served):
    agent, _ = served([Failure(400)])
    with pytest.raises(TurnFailed):
        await agent.call("Go")
    assert await inside.events(agent) == ["TurnQueued", "TurnStarted", "StepStarted", *CLOSING, "TurnFinished"]


@pytest.mark.parametrize("tick", [0, -1])
async def test_order_does_not_depend_on_the_clock(registry, monkeypatch, tick):
    seconds = itertools.count(step=tick)
    inside.set_clock(monkeypatch, lambda: datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=next(seconds)))
    agent = playing([BUMP, DONE], entities=registry)
    await agent.call("One")
    await agent.call("Two")
    assert await inside.events(agent) == CALL_THEN_ANSWER * 2
    assert [each.text for each in await inside.messages(agent)] == ["One", "", "1", "Done.", "Two", "", "2", "Done."]
    [counter] = await registry.of_type(Counter)
    assert [version.value for version in await registry.history(counter.lineage_id)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("limits", "reason", "steps"),
    [
        ({}, StopReason.STEPS_LIMIT, 50),
        ({"max_tokens": 25}, StopReason.TOKEN_LIMIT, 3),
        ({"max_seconds": 1e-9}, StopReason.TIME_LIMIT, 1),
        ({"max_steps": 2, "max_tokens": 20}, StopReason.STEPS_LIMIT, 2),
    ],
)
async def test_a_limit_stops_each_turn_with_every_call_answered(limits, reason, steps):
    agent = playing(lambda _: replace(ECHO, usage=Usage(7, 3)), **limits)
    for _ in range(2):
        await agent.call("Go")
        turn = await inside.last_turn(agent)
        assert (turn.status, turn.stop_reason, turn.continuations[-1].stop_reason) == ("STOPPED", reason, reason)
        assert [call.result for call in turn.calls] == ["hi"] * steps


async def test_an_answer_in_the_last_allowed_step_completes_the_turn():
    agent = playing([ECHO, DONE], max_steps=2)
    await agent.call("Go")
    assert (await inside.last_turn(agent)).stop_reason is StopReason.COMPLETED


async def test_an_answer_that_the_provider_cut_off_stops_the_turn(served):
    agent, _ = served([Answer("It was a", finish="length")])
    assert (await agent.call("Go")).text == "It was a"
    assert (await inside.last_turn(agent)).stop_reason is StopReason.FINISH_REASON


async def test_calls_run_in_order_and_see_earlier_commits_even_after_a_failure(registry):
    agent = playing([Reply(calls=[*BUMP.calls, *CRASH.calls, *BUMP.calls]), DONE], entities=registry)
    await agent.call("Go")
    assert results(agent)[::2] == ["1", "2"]


async def test_parallel_neighbours_run_together_and_the_next_call_waits_for_them():
    barrier, met = asyncio.Barrier(2), []

    @tool(parallel=True, timeout=5)
    async def meet() -> None:
        met.append(await barrier.wait())

    async def count() -> int:
        return len(met)

    agent = playing([Reply(calls=[("meet", {}), ("meet", {}), ("count", {})])], [meet, count])
    await agent.call("Go")
    assert results(agent) == ["Done.", "Done.", "2"]


async def test_a_tool_gets_the_bound_agent_its_model_and_its_context():
    def look(agent: Agent = Context(), model: LanguageModel = Context(), user: str = Context("user")) -> str:
        return f"{agent.messages[0].text} {type(model).__name__} {user}"

    def lack(plan: str = Context("billing_plan")) -> None: ...

    agent = playing([Reply(calls=[("look", {}), ("lack", {})])], [look, lack], context={"user": "ana"})
    await agent.call("Go")
    assert results(agent)[0] == "Go LanguageModel ana"
    assert "billing_plan" in results(agent)[1]


async def test_a_driver_of_ones_own_can_make_calls_that_are_recorded_like_a_models():
    class Twice:
        def __init__(self, tools, executor):
            self.executor = executor

        async def use_tools(self, state):
            state = await self.executor.execute_tool(state, ToolCall("echo", {"text": "a"}))
            text = state.current_tool_executions[-1].result + "b"
            return await self.executor.execute_tool(state, ToolCall("echo", {"text": text}))

    agent = Agent(tools=[echo], driver=Twice, max_steps=1)
    await agent.call("Go")
    assert [call.result for call in (await inside.last_turn(agent)).calls] == ["a", "ab"]


async def test_stored_bytes_grow_in_step_with_the_steps():
    store = MemoryStore()
    agent = playing(lambda _: BUMP, [bump], max_steps=1_000, entities=EntityRegistry(store))
    await agent.entities.register(Counter(name="c"))
    await agent.call("Go")
    first = inside.stored_bytes(store)
    await agent.call("Go")
    assert 1.9 < inside.stored_bytes(store) / first < 2.1
    stored = [message.text for message in await inside.messages(agent) if message.role is Role.TOOL]
    assert stored == [str(number) for number in range(1, 2_001)]


def test_histories_share_their_past_and_never_change():
    a, b, c = (Message(Role.USER, text) for text in "abc")
    past = History().add(a)
    left, right = past.add(b), past.add(c)
    assert (past, left, right) == ([a], [a, b], [a, c])
    assert left._first(1) is right._first(1) is left._becoming([a, c, b])._first(1) is past
    assert (left[-1], left[0], left[1:], list(reversed(left))) == (b, a, [b], [b, a])
