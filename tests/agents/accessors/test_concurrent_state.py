import asyncio
from dataclasses import replace

import pytest

from tests.agents.chats import Trap, gated, obeying, on_server
from tests.agents.scripts import DONE, echo, playing
from tests.serving import serving
from wakeline import Agent, Context, LanguageModel, Reply, StateManager, ThreadConfig, ThreadContext, ThreadState

pytestmark = on_server
both = pytest.mark.parametrize("saving", ["explicit", "implicit"])
SET = "mutation($id: ID!, $data: JSON) { threadSetState(threadId: $id, data: $data) { errors { code } } }"


async def meanwhile(chat, trap, write):
    """Run a turn, and await `write` while the turn is in the trap."""
    await chat.send("Go")
    await trap.sprung.wait()
    await write
    trap.released.set()
    assert (await chat.ended()).status == "COMPLETED"


async def set_state(server, id, data):
    assert await server.one(SET, id=id, data=data) == {"errors": []}


async def other_thread(chat, data):
    id = (await chat.server.one('mutation { threadCreate(agent: "agent") { thread { id } } }'))["thread"]["id"]
    await set_state(chat.server, id, data)
    return id


async def data_of(chat, id):
    return (await chat.thread("state { data }", id))["state"]["data"]


def calling(*tools, **options):
    """An agent that calls each tool in a step of its own."""
    return playing([*(Reply(calls=[(each.__name__, {})]) for each in tools), DONE], set(tools), **options)


async def in_mode(chat, handler, **options):
    agent = playing(obeying, [gated], **options)
    agent.modes("m")(handler)
    await chat.start(agent)
    await chat.set_mode("m")


@both
async def test_a_clients_write_through_another_server_is_merged_and_holds_over_later_steps(chat, saving):
    trap, held = Trap(), []

    async def work(thread: ThreadContext = Context(), states: StateManager = Context()) -> None:
        held.append(thread)
        await trap()
        state = held[0].state
        state.data["count"] += 1
        state.data["log"].append("turn")
        state.data["calls"] = len(held)
        if saving == "explicit":
            await states.set_thread_state(thread.thread_id, state)

    await chat.start(calling(work, work, work, state_saving=saving))
    await chat.set_state({"theme": "light", "count": 0, "log": [], "gone": 1})
    async with serving(chat.app, chat.store, chat.tenant) as other:
        write = set_state(other, chat.id, {"theme": "dark", "count": 2, "log": ["client"]})
        await meanwhile(chat, trap, write)
    assert (await chat.state()).data == {"theme": "dark", "count": 2, "log": ["client", *["turn"] * 3], "calls": 3}


@both
@pytest.mark.parametrize("loads", [True, False])
async def test_a_new_state_object_keeps_a_clients_first_state_and_version(chat, saving, loads):
    trap = Trap()

    async def work(agent: Agent = Context(), states: StateManager = Context()) -> None:
        if loads:
            await states.load_thread_context(agent.thread_id)
        await trap()
        await states.set_thread_state(agent.thread_id, ThreadState({"draft": 1}, 1))
        await states.set_thread_state(agent.thread_id, ThreadState({"calls": 1}, 1))

    await chat.start(calling(work, state_saving=saving))
    await meanwhile(chat, trap, chat.set_state({"theme": "dark"}, 2))
    assert await chat.state() == ThreadState({"theme": "dark", "calls": 1}, 2)


async def test_each_save_rests_on_the_load_that_its_own_task_made(chat):
    trap = Trap()

    async def count(thread: ThreadContext = Context(), states: StateManager = Context()) -> None:
        await states.set_thread_state(
            thread.thread_id, ThreadState(thread.state.data | {"n": thread.state.data["n"] + 1})
        )

    async def work(thread: ThreadContext = Context(), states: StateManager = Context()) -> None:
        await trap()
        await asyncio.create_task(states.load_thread_context(thread.thread_id))
        await states.set_thread_state(thread.thread_id, ThreadState(thread.state.data | {"done": True}))

    await chat.start(calling(work, count))
    await chat.set_state({"n": 0})
    await meanwhile(chat, trap, chat.set_state({"n": 100}))
    assert (await chat.state()).data == {"n": 101, "done": True}


@pytest.mark.parametrize("way", ["explicit", "implicit", "without a load"])
async def test_a_turn_keeps_a_clients_write_to_another_thread(chat, way):
    trap = Trap()

    async def work(states: StateManager = Context()) -> None:
        state = ThreadState({"theme": "light", "log": []})
        if way != "without a load":
            state = (await states.load_thread_context(other)).state
        await trap()
        for word in "ab":
            state.data["log"].append(word)
            await (states.save_state_if_modified(other) if way == "implicit" else states.set_thread_state(other, state))

    await chat.start(calling(work, state_saving="implicit" if way == "implicit" else "explicit"))
    other = await other_thread(chat, {"theme": "light", "log": []})
    await meanwhile(chat, trap, set_state(chat.server, other, {"theme": "dark", "log": []}))
    assert await data_of(chat, other) == {"theme": "dark", "log": ["a", "b"]}


async def test_a_replayed_handler_keeps_what_a_client_set_while_it_waited(chat):
    async def handler(agent: Agent = Context(), thread: ThreadContext = Context(), states: StateManager = Context()):
        thread.state.data["before"] = True
        await states.set_thread_state(agent.thread_id, thread.state)
        await agent.invoke(gated, counter="c")
        thread.state.data |= {"theme": "blue", "after": True}
        await states.set_thread_state(agent.thread_id, thread.state)
        return "Over."

    await in_mode(chat, handler)
    await chat.set_state({"theme": "light"})
    await chat.say("Go")
    await chat.set_state({"theme": "dark", "before": False})
    await chat.decide()
    assert (await chat.state()).data == {"theme": "dark", "before": False, "after": True}


@both
async def test_a_replayed_handler_does_not_write_to_another_thread_again(chat, saving):
    async def handler(agent: Agent = Context(), states: StateManager = Context()):
        for word in ("before", "after"):
            state = (await states.load_thread_context(other)).state
            state.data[word] = "turn"
            state.data["log"].append(word)
            if saving == "explicit":
                await states.set_thread_state(other, state)
            if word == "before":
                await agent.invoke(gated, counter="c")
        return "Over."

    await in_mode(chat, handler, state_saving=saving)
    other = await other_thread(chat, {"log": []})
    await chat.say("Go")
    await set_state(chat.server, other, await data_of(chat, other) | {"before": "client"})
    await chat.decide()
    assert await data_of(chat, other) == {"before": "client", "after": "turn", "log": ["before", "after"]}


@both
async def test_a_turns_config_keeps_the_fields_that_a_client_changed(chat, saving):
    trap = Trap()

    async def work(thread: ThreadContext = Context(), states: StateManager = Context()) -> None:
        await trap()
        await states.set_thread_config(thread.thread_id, replace(thread.config, instructions="Turn", history_limit=9))

    await chat.start(calling(work, state_saving=saving))
    await meanwhile(chat, trap, chat.configure(ThreadConfig(enabled_tools=[], history_limit=5)))
    config = (await chat.thread("config { instructions enabledTools historyLimit }"))["config"]
    assert config == {"instructions": "Turn", "enabledTools": [], "historyLimit": 5}


async def test_two_clients_that_change_different_fields_of_the_config_both_hold(chat, monkeypatch):
    trap = Trap()
    monkeypatch.setattr(LanguageModel, "check", lambda _: trap())
    await chat.start(calling(echo))
    slow = asyncio.create_task(chat.mutate("threadUpdate", 'config: {model: "openai-chat:slow"}'))
    await trap.sprung.wait()
    assert not await chat.mutate("threadUpdate", "config: {historyLimit: 5}")
    trap.released.set()
    assert not await slow
    assert await chat.thread("config { model historyLimit }") == {
        "config": {"model": "openai-chat:slow", "historyLimit": 5}
    }
