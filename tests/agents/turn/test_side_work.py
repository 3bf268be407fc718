"""A handler's work in forks and other agents is replayed."""

import asyncio
from dataclasses import replace

import pytest

from tests.agents.chats import Trap, gated, obeying, on_server
from tests.agents.scripts import Counter, bump, playing
from tests.agents.threads import texts
from wakeline import Agent, ApprovalNeeded, Context, StateManager, ThreadState
from wakeline.agents.turn.requests import Request
from wakeline.records.commits import Branch
from wakeline.storage.store import Query


def counting(requests, *tools, **options):
    """An agent whose model notes the last message of each request."""

    def model(state):
        requests.append(state.messages[-1].text)
        return obeying(state)

    return playing(model, [bump, gated, *tools], **options)


async def begin(chat, agent):
    await chat.start(agent)
    await chat.set_mode("m")


async def value_in(agent):
    return (await agent.entities.of_type(Counter))[0].value


async def test_a_fork_is_made_once_and_its_work_is_not_repeated(chat):
    requests, seen = [], []
    agent = counting(requests)

    @agent.modes("m")
    async def handler():
        fork = agent.fork()
        fork.append("Note")
        await fork[StateManager].set_thread_state(fork.thread_id, ThreadState(1))
        answer = await fork.call("!bump")
        view = [fork.thread_id, fork.entities.id, answer.text, texts(fork), len(fork.turns), await value_in(fork)]
        async with fork.entities.edit() as entities:
            (await entities.get(Counter, "c")).value += 100
        view += [(await fork.invoke(bump, counter="c")).result, len(await fork.entities.changes())]
        seen.append([*view, (await fork.entities.merge()).commit.id])
        fork.append("Later")
        await agent.invoke(gated, counter="c")
        await fork.call("Bye")
        return texts(fork)

    await begin(chat, agent)
    await chat.say("Go")
    turn = await chat.decide()
    assert turn.output == ["Go", "Note", "!bump", "", "1", "Re: 1", "", "102", "Later", "Bye", "Re: Bye"]
    assert (seen[0], requests, await chat.value()) == (seen[1], ["!bump", "1", "Bye"], 112)


@on_server
async def test_a_forks_call_goes_on_after_a_crash(chat):
    requests, trap = [], Trap()
    agent = counting(requests)

    @agent.hook("before_step")
    async def linger(state):
        if state.execution.step_count == 1:
            await trap()

    @agent.modes("m")
    async def handler():
        fork = agent.fork()
        fork.append("Note")
        return [(await fork.call("!bump")).text, await value_in(fork), texts(fork).count("Note")]

    await begin(chat, agent)
    assert ((await chat.crash_in(trap, "Go")).output, requests) == (["Re: 1", 1, 1], ["!bump", "1"])
    assert len(await chat.store.find(Branch, Query(chat.tenant))) == 1


async def test_concurrent_forks_return_in_their_first_order(chat):
    requests, second_is_done = [], asyncio.Event()

    async def slow(counter: str) -> None:
        await second_is_done.wait()

    agent = counting(requests, slow)

    @agent.modes("m")
    async def handler():
        async def chain(prompt):
            agent.append((await agent.fork().call(prompt)).text)
            second_is_done.set()

        await asyncio.gather(chain("!slow"), chain("Quick"))
        await asyncio.gather(agent.invoke(gated, counter="c"), agent.fork().call("Beside"))
        return "Over."

    await begin(chat, agent)
    await chat.say("Go")
    assert ((await chat.decide()).error, (await chat.texts())[1:3]) == (None, ["Re: Quick", "Re: Done."])
    assert sorted(requests) == ["!slow", "Beside", "Done.", "Quick"]


@pytest.mark.parametrize("kind", ["module", "made inside", "fork_context"])
async def test_another_agents_calls_are_not_repeated_and_it_remembers_them(chat, kind):
    requests = []
    agent, clerk = counting(requests), counting(requests, name="clerk")
    first = "Hi" if kind == "fork_context" else "!bump"

    @agent.modes("m")
    async def handler():
        with agent.fork_context() as scratch:
            other = {"module": clerk, "made inside": counting(requests), "fork_context": scratch}[kind]
            other.append("Note")
            agent.append((await other.call(first)).text)
            await agent.invoke(gated, counter="c")
            await other.call("Bye")
            return [text for text in texts(other) if text in ("Note", first, "Bye")]

    await begin(chat, agent)
    await chat.say("Go")
    turn = await chat.decide()
    edits = int(first == "!bump")
    assert (turn.output, len(requests)) == (["Note", first, "Bye"], 2 + edits)
    assert (turn.commits, await chat.value()) == (1 + edits, 10 + edits)


async def test_a_handlers_decision_in_a_fork_is_replayed(chat):
    agent = counting([])

    @agent.modes("m")
    async def handler():
        fork = agent.fork()
        with pytest.raises(ApprovalNeeded) as waiting:
            await fork.call("!gated")
        answer = await fork.decide(waiting.value.approvals[0], True)
        await agent.invoke(gated, counter="c")
        return answer.text

    await begin(chat, agent)
    await chat.say("Go")
    assert (await chat.decide()).reply == "Re: 10"


@on_server
async def test_a_crash_during_a_guests_call_fails_it_and_repeats_no_tool(chat):
    trap, agent, clerk = Trap(), counting([]), counting([], name="clerk")

    @clerk.hook("after_tool")
    async def linger(state):
        await trap()

    @agent.modes("m")
    async def handler():
        return await clerk.call("!bump")

    await begin(chat, agent)
    turn = await chat.crash_in(trap, "Go")
    assert (turn.status, turn.commits, await chat.value()) == ("FAILED", 1, 1)
    assert "server stopped while the mode's handler was calling clerk" in turn.error


async def test_a_turn_that_began_without_recorded_requests_or_forks_goes_on(chat, monkeypatch):
    agent, record = counting([]), Request.record

    @agent.modes("m")
    async def handler(agent: Agent = Context()):
        if not old:
            await agent.fork().call("Hi")
        agent.append(f"Old: {old}")
        await agent.invoke(gated, counter="c")
        await agent.invoke(gated, counter="c")
        return "Over."

    await begin(chat, agent)
    with monkeypatch.context() as patch:
        old = True
        patch.setattr(Request, "record", lambda *given: replace(record(*given), digest=None, ids=()))
        await chat.say("Go")
    old = False
    await chat.decide()
    assert ((await chat.decide()).reply, await chat.value()) == ("Over.", 20)
