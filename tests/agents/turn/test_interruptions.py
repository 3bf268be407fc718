import asyncio
import threading

import pytest

from tests.agents import inside
from tests.agents.scripts import BUMP, DONE, ECHO, Counter, bump, echo, playing
from tests.provider import Answer
from wakeline import EntityRegistry, MemoryStore, Reply, StopReason, ToolStatus, Unavailable, tool


class Gate:
    """A gate that holds up the first task to reach it, until the test opens the gate."""

    def __init__(self):
        self.reached, self.opened, self.passes = asyncio.Event(), asyncio.Event(), 0

    async def passing(self):
        self.passes += 1
        if self.passes == 1:
            self.reached.set()
            await self.opened.wait()

    async def holding(self, agent):
        """Start a turn, and return its task once the turn has reached the gate."""
        task = asyncio.create_task(agent.call("Go"))
        await asyncio.wait_for(self.reached.wait(), 20)
        return task

    def slow_bump(self, **options):
        @tool(**options)
        async def slow(counter: Counter) -> None:
            counter.value += 10
            await self.passing()

        return slow


SLOW = ("slow", {"counter": "c"})


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def value(registry):
    return (await registry.of_type(Counter))[0].value


@pytest.mark.parametrize("parallel", [False, True])
async def test_after_a_cancel_during_a_tool_every_call_has_one_result(served, registry, parallel):
    @tool(parallel=parallel)
    async def hang() -> None:
        await asyncio.Event().wait()

    gate = Gate()
    script = [Answer(calls=[*BUMP.calls, SLOW, ("hang", {}), *BUMP.calls]), "Back."]
    tools = [bump, gate.slow_bump(parallel=parallel), hang]
    agent, provider = served(script, tools=tools, entities=registry)
    await cancel(await gate.holding(agent))
    turn = await inside.last_turn(agent)
    assert (turn.status, turn.stop_reason) == ("STOPPED", StopReason.USER_REQUESTED)
    assert [call.status for call in turn.calls] == [ToolStatus.SUCCEEDED, *[ToolStatus.CANCELLED] * 3]
    assert (await inside.events(agent)).count("ToolCallCompleted") == 4
    assert await value(registry) == 1
    assert (await agent.call("Again")).text == "Back."
    assert [message["role"] for message in provider.requests[-1]["messages"]].count("tool") == 4


async def test_a_cancel_during_a_request_hangs_up_on_the_provider(served):
    agent, provider = served([Answer("Once upon a time", pause=threading.Event()), "Back."])
    task = asyncio.create_task(agent.call("Go"))
    assert await asyncio.to_thread(provider.paused.wait, 20)
    await cancel(task)
    assert await asyncio.to_thread(provider.abandoned.wait, 20)
    assert (await agent.call("Again")).text == "Back."


@pytest.mark.parametrize("ticks", range(1, 12))
async def test_a_call_that_is_cancelled_at_any_moment_leaves_the_next_its_own_answer(ticks):
    agent = playing(lambda state: Reply(f"Re: {state.messages[-1].text}"))
    task = asyncio.create_task(agent.call("One"))
    for _ in range(ticks):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert (await agent.call("Two")).text == "Re: Two"


async def test_a_conversation_goes_on_after_its_store_was_away_during_a_turn():
    class Flaky(MemoryStore):
        away = False

        async def write(self, batch):
            if self.away:
                raise Unavailable("Away")
            await super().write(batch)

    def unplug() -> None:
        store.away = True

    def script(state):
        return Reply(calls=[("unplug", {})]) if state.messages[-1].text == "One" else Reply(state.messages[-1].text)

    store = Flaky()
    agent = playing(script, [unplug], entities=EntityRegistry(store))
    with pytest.raises(Unavailable):
        await agent.call("One")
    store.away = False
    assert (await agent.call("Two")).text == "Two"
    assert [message.role for message in agent.messages] == ["user", "assistant", "tool", "user", "assistant"]


@pytest.mark.parametrize(
    ("idempotent", "status", "runs", "total"), [(False, ToolStatus.UNKNOWN, 1, 2), (True, ToolStatus.SUCCEEDED, 2, 12)]
)
async def test_a_new_holder_resumes_from_the_log_and_the_old_one_can_commit_nothing(
    registry, monkeypatch, idempotent, status, runs, total
):
    # The frozen holder shares this process's queues, where it keeps its turn at the counter.
    monkeypatch.setattr("wakeline.registry.read.call_queues.LONGEST_TURN", 0.05)
    gate, asked = Gate(), []

    def script(state):
        asked.append(state.current_step.number)
        return DONE if state.execution.step_count else Reply(calls=[*BUMP.calls, SLOW, *BUMP.calls])

    agent = playing(script, [bump, gate.slow_bump(idempotent=idempotent)], entities=registry)
    frozen = await gate.holding(agent)
    await inside.take_over(agent)
    events = await inside.events(agent)
    assert gate.passes == runs
    gate.opened.set()
    with pytest.raises(inside.TurnTakenOver):
        await frozen
    turn = await inside.last_turn(agent)
    assert [call.status for call in turn.calls] == [ToolStatus.SUCCEEDED, status, ToolStatus.SUCCEEDED]
    assert (turn.status, asked, await value(registry)) == ("COMPLETED", [1, 2], total)
    assert await inside.events(agent) == events


async def test_a_holder_that_was_deposed_while_its_model_thought_runs_no_tool(registry):
    gate, sent = Gate(), []

    def send() -> None:
        sent.append("mail")

    async def script(state):
        if state.execution.step_count == 1:
            await gate.passing()
        return [ECHO, Reply(calls=[("send", {})]), DONE][state.execution.step_count]

    agent = playing(script, [echo, send], entities=registry)
    frozen = await gate.holding(agent)
    await inside.take_over(agent)
    gate.opened.set()
    with pytest.raises(inside.TurnTakenOver):
        await frozen
    assert sent == ["mail"]
    assert [message.text for message in await inside.messages(agent)] == ["Go", "", "hi", "", "Done.", "Done."]
