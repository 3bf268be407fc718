import asyncio

import pytest

from tests.agents.chats import Trap, gated, in_script, obeying, on_server
from tests.agents.scripts import Counter, bump, echo, playing
from tests.serving import WAIT_SECONDS, until
from wakeline import Agent, Context, Entity, StateManager, ThreadContext, ThreadState, tool


async def begin(chat, handler, parameters=None, **options):
    """Put a new agent's thread in a mode with this handler."""
    agent = playing(obeying, [bump, gated, echo], **options)
    agent.modes("m")(handler)
    agent.modes("other")(lambda: "other")
    await chat.start(agent)
    await chat.set_mode("m", **parameters or {})
    return agent


@pytest.mark.parametrize("stop", ["approval", "crash"])
async def test_what_a_handler_has_done_happens_once(chat, stop):
    runs, trap, pings = [], Trap(), []

    async def handler(agent: Agent = Context(), states: StateManager = Context()):
        agent.append("Note")
        count = (await states.load_thread_context(agent.thread_id)).state.data
        await states.set_thread_state(agent.thread_id, ThreadState(count + 1))
        async with agent.entities.edit() as entities:
            (await entities.get(Counter, "c")).value += 100
        await agent.apply("Ping")
        pings.append(count)
        bumped, answer = await agent.invoke(bump, counter="c"), await agent.call("Hi")
        runs.append((bumped.result, answer.text, [message.text for message in agent.messages]))
        await (agent.call("!gated") if stop == "approval" else trap())
        agent.append("End")
        return "Over."

    await begin(chat, handler)
    await chat.set_state(0)
    if stop == "approval":
        assert (await chat.say("Go")).approvals == [("gated", {"counter": "c"})]
    turn = await (chat.decide() if stop == "approval" else chat.crash_in(trap, "Go"))
    before, asked = ["Go", "Note", "", "101", "Hi", "Re: Hi"], ["!gated", "", "111", "Re: 111"] * (stop == "approval")
    assert (turn.status, turn.reply, runs, pings) == ("COMPLETED", "Over.", [(101, "Re: Hi", before)] * 2, [0, 0])
    assert await chat.texts() == [*before, *asked, "End", "Over."]
    assert (await chat.value(), await chat.state()) == (111 if asked else 101, ThreadState(1))
    assert (await chat.events()).count("CustomEvent") == 1


async def test_implicit_state_counts_each_edit_once_over_several_approvals(chat):
    def mark(thread: ThreadContext = Context()) -> None:
        thread.state.data["marks"].append("tool")

    async def handler(agent: Agent = Context(), thread: ThreadContext = Context()):
        marks = thread.state.data["marks"]
        for round in "ab":
            marks.append(round)
            await agent.invoke(mark)
            await agent.invoke(gated, counter="c")
        marks.append("end")
        return "Over."

    await begin(chat, handler, state_saving="implicit")
    await chat.set_state({"marks": []})
    await chat.say("Go")
    await chat.decide()
    assert (await chat.decide(False)).reply == "Over."
    assert ((await chat.state()).data, await chat.value()) == ({"marks": ["a", "tool", "b", "tool", "end"]}, 10)


async def test_state_that_is_set_while_a_turn_waits_is_not_overwritten_with_the_old(chat):
    async def handler(agent: Agent = Context(), thread: ThreadContext = Context()):
        await agent.invoke(gated, counter="c")
        thread.state.data["done"] = True
        return "Over."

    await begin(chat, handler, state_saving="implicit")
    await chat.set_state({"theme": "light"})
    await chat.say("Go")
    await chat.set_state({"theme": "dark"})
    await chat.decide()
    assert (await chat.state()).data == {"theme": "dark", "done": True}


async def test_a_replayed_handler_sees_the_modes_and_parameters_that_it_first_saw(chat):
    async def handler(agent: Agent = Context(), level: int = Context("level")):
        if "other" not in agent.modes.stack:
            await agent.modes.enter("other", level=level + 1)
        await agent.invoke(gated, counter="c")
        return f"{level} {agent.modes.stack}"

    await begin(chat, handler, {"level": 1})
    await chat.say("Go")
    assert (await chat.decide()).reply == "1 ['m', 'other']"


@pytest.mark.parametrize("stop", ["approval", "crash"])
async def test_a_finally_block_acts_when_the_handler_is_over_and_not_when_it_is_set_aside(chat, stop):
    trap = Trap()

    async def handler(agent: Agent = Context()):
        try:
            await (agent.invoke(gated, counter="c") if stop == "approval" else trap())
            await agent.invoke(bump, counter="c")
            return "Over."
        finally:
            await agent.modes.exit()

    await begin(chat, handler)
    if stop == "approval":
        await chat.say("Go")
        assert await chat.modes() == ["m"]
    turn = await (chat.decide() if stop == "approval" else chat.crash_in(trap, "Go"))
    assert (turn.reply, turn.error, await chat.modes()) == ("Over.", None, [])


@in_script
async def test_a_handler_that_swallows_the_wait_still_waits_and_says_nothing_early(chat):
    async def handler(agent: Agent = Context()):
        (result,) = await asyncio.gather(agent.invoke(gated, counter="c"), return_exceptions=True)
        return "Failed." if isinstance(result, BaseException) else "Over."

    await begin(chat, handler)
    assert (await chat.say("Go")).status == "WAITING"
    await chat.decide()
    assert await chat.texts() == ["Go", "", "10", "Over."]


async def test_concurrent_tasks_of_a_handler_each_get_their_own_results_back(chat):
    async def handler(agent: Agent = Context()):
        async def chain(name):
            results = [(await agent.invoke(echo, text=f"{name}{n}")).result for n in (1, 2)]
            return [*results, (await agent.invoke(gated, counter="c")).result]

        return await asyncio.gather(chain("a"), chain("b"))

    await begin(chat, handler)
    await chat.say("Go")
    await chat.decide()
    assert (await chat.decide()).output == [["a1", "a2", 10], ["b1", "b2", 20]]


@in_script
async def test_a_message_that_is_added_beside_a_call_outlasts_the_wait_for_its_approval(chat):
    async def handler(agent: Agent = Context()):
        async def note():
            await asyncio.wait_for(running.wait(), WAIT_SECONDS)
            agent.append("Note")
            noted.set()

        await asyncio.gather(agent.invoke(proposing, counter="c"), note())
        return "Over."

    running, noted = asyncio.Event(), asyncio.Event()

    @tool(approval="changes")
    async def proposing(counter: Counter) -> None:
        counter.value += 1
        running.set()
        await noted.wait()

    await begin(chat, handler)
    await chat.say("Go")
    await chat.decide()
    assert (await chat.texts()).count("Note") == 1


@pytest.mark.parametrize("second", ["append", "other tool", "return"])
@in_script
async def test_a_handler_that_takes_another_path_fails_with_the_reason(chat, second):
    paths = iter(["first", second])

    async def handler(agent: Agent = Context()):
        match next(paths):
            case "first":
                await agent.invoke(gated, counter="c")
            case "append":
                agent.append("Note")
            case "other tool":
                await agent.invoke(bump, counter="c")
        return "Over."

    await begin(chat, handler)
    await chat.say("Go")
    turn = await chat.decide()
    assert (turn.status, await chat.value()) == ("FAILED", 0)
    assert "must do the same each time" in turn.error


class Receipt(Entity):
    total: int


async def test_the_answer_is_given_once_if_the_server_dies_just_after_it(chat):
    trap = Trap()

    async def handler(thread: ThreadContext = Context()):
        thread.state.data += 1
        return Receipt(total=3)

    agent = await begin(chat, handler, state_saving="implicit", output_type=Receipt)

    @agent.hook("after_turn")
    async def linger(state, agent: Agent = Context(), states: StateManager = Context()):
        await states.save_state_if_modified(agent.thread_id)
        await trap()
        return state

    await chat.set_state(0)
    turn = await chat.crash_in(trap, "Go")
    assert (turn.output["total"], turn.commits, len(await chat.texts())) == (3, 1, 2)
    assert await chat.state() == ThreadState(1)


async def test_entities_that_a_handler_made_or_edited_are_the_same_ones_after_an_approval(chat):
    async def handler(agent: Agent = Context()):
        async with agent.entities.edit() as entities:
            counters = [Counter(name="x", value=20), Counter(name="y", value=30), await entities.get(Counter, "c")]
            counters[2].value += 100
            for new in counters[:2]:
                entities.add(new)
        await agent.invoke(gated, counter="c")
        return [(await agent.invoke(bump, counter=counter)).result for counter in counters]

    await begin(chat, handler)
    await chat.say("Go")
    turn = await chat.decide()
    assert (turn.output, turn.commits) == ([21, 31, 111], 5)


@on_server
async def test_a_stopping_server_hands_a_handler_over_between_its_calls(chat):
    reached, go_on, runs = asyncio.Event(), asyncio.Event(), []

    async def handler(agent: Agent = Context(), thread: ThreadContext = Context()):
        runs.append(chat.server)
        for _ in range(3):
            thread.state.data += 1
            await agent.invoke(bump, counter="c")
            reached.set()
            await go_on.wait()
        return "Over."

    await begin(chat, handler, state_saving="implicit")
    await chat.set_state(0)
    await chat.send("Go")
    await asyncio.wait_for(reached.wait(), WAIT_SECONDS)
    stopping = asyncio.create_task(chat.server.runtime.scheduler.stop(WAIT_SECONDS))
    await until(lambda: chat.server.runtime.scheduler.stopping)
    go_on.set()
    await stopping
    assert await chat.value() == 1
    await chat.restart()
    assert ((await chat.ended()).reply, await chat.value(), await chat.state()) == ("Over.", 3, ThreadState(3))
    assert len(runs) == 2


@on_server
async def test_cancelling_a_handler_that_waits_ends_its_approval(chat):
    async def handler(agent: Agent = Context()):
        await agent.invoke(gated, counter="c")

    await begin(chat, handler)
    await chat.say("Go")
    turn = await chat.cancel()
    assert (turn.reason, turn.approvals, await chat.value(), len(await chat.texts())) == ("USER_REQUESTED", [], 0, 3)
