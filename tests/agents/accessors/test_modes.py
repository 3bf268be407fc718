import asyncio
from contextlib import suppress

import pytest

from tests.agents.chats import Trap, gated, in_script, obeying, on_server
from tests.agents.scripts import BUMP, Counter, bump, crash, playing
from wakeline import Agent, Context, DefinitionError, Invalid, NotFound, Reply, Role, ToolError, TurnFailed


def with_modes(*names, tools=(bump, gated), **options):
    """Return an agent whose modes answer with their name and their parameter."""
    agent = playing(obeying, tools, **options)
    for name in names:

        @agent.modes(name)
        async def handler(name: str = Context("unset", default=name), topic: str = Context("topic", default="-")):
            return f"{name} {topic}"

    return agent


async def test_the_mode_on_top_answers_with_its_parameters_until_it_is_left(chat):
    await chat.start(with_modes("a", "b"))
    await chat.set_mode("a", topic="cats")
    await chat.set_mode("b", topic="dogs")
    assert ((await chat.say("1")).reply, await chat.modes()) == ("b dogs", ["a", "b"])
    await chat.set_mode(None)
    assert (await chat.say("2")).reply == "a cats"
    await chat.set_mode("a", topic="cows")
    assert ((await chat.say("3")).reply, await chat.modes()) == ("a cows", ["a"])
    await chat.set_mode(None)
    await chat.set_mode(None)
    assert (await chat.say("4")).reply == "Re: 4"
    assert await chat.texts() == ["1", "b dogs", "2", "a cats", "3", "a cows", "4", "Re: 4"]
    events = [name[4:] for name in await chat.events() if name.startswith("Mode")]
    assert events == ["Entered", "Entered", "Exited", "Exited", "Entered", "Exited"]


async def test_a_handler_that_returns_none_carries_on_and_its_messages_stay(chat):
    agent = with_modes()

    @agent.modes("brief")
    def brief():
        agent.append("Be brief.")

    await chat.start(agent)
    await chat.set_mode("brief")
    await chat.say("Hi")
    await chat.set_mode(None)
    await chat.say("Bye")
    assert await chat.texts() == ["Hi", "Be brief.", "Re: Hi", "Bye", "Re: Bye"]


async def test_a_scheduled_switch_waits_for_the_next_turn_and_replaces_the_top(chat):
    agent = with_modes("second")

    @agent.modes("first")
    async def first(agent: Agent = Context()):
        agent.modes.schedule("second", topic="later")
        return await agent.call(__skip_mode_handler__=True)

    await chat.start(agent)
    await chat.set_mode("first")
    assert ((await chat.say("1")).reply, await chat.modes()) == ("Re: 1", ["first"])
    assert ((await chat.say("2")).reply, await chat.modes()) == ("second later", ["second"])


async def test_a_mode_that_a_tool_enters_takes_the_next_turn(chat):
    async def focus(counter: Counter, agent: Agent = Context()) -> str:
        await agent.modes.enter("a", topic=counter.name)
        return "in"

    await chat.start(with_modes("a", tools=[focus]))
    assert [(await chat.say(text)).reply for text in ("!focus", "next")] == ["Re: in", "a c"]


async def test_handlers_of_events_hear_of_modes():
    agent, heard = with_modes("a"), []
    for name in ("ModeEntered", "ModeExited"):
        agent.on(name)(lambda event: heard.append((event.name, event.mode)))
    await agent.modes.enter("a")
    assert (await agent.call("Hi", __skip_mode_handler__=True)).text == "Re: Hi"
    agent.modes.schedule(None)
    assert (await agent.call("Hi")).text == "Re: Hi"
    assert heard == [("ModeEntered", "a"), ("ModeExited", "a")]


async def test_a_mistake_about_a_mode_is_named():
    agent = with_modes("a")
    with pytest.raises(NotFound, match="The modes are: a"):
        await agent.modes.enter("b")
    with pytest.raises(Invalid, match="parameters"):
        await agent.modes.enter("a", topic=object())
    with pytest.raises(DefinitionError, match="has a handler already"):
        agent.modes("a")(lambda: None)
    with pytest.raises(DefinitionError, match="Name the mode"):
        agent.modes(lambda: None)
    with pytest.raises(DefinitionError, match="topic"):
        agent.modes("c")(lambda topic: None)


@on_server
async def test_a_client_is_told_of_a_mode_that_does_not_exist_or_is_gone(chat):
    await chat.start(with_modes("a"))
    assert await chat.mutate("threadSetMode", 'mode: "b"') == [{"code": "NOT_FOUND", "field": ["mode"]}]
    errors = await chat.mutate("threadSetMode", 'mode: "a", parameters: [1]')
    assert errors == [{"code": "INVALID", "field": ["parameters"]}]
    await chat.set_mode("a")
    chat.app.agents["agent"] = with_modes()
    assert "no longer has" in (await chat.say("Hi")).error
    await chat.set_mode(None)
    assert (await chat.say("Hi")).reply == "Re: Hi"


@pytest.mark.parametrize(("error", "shown"), [(RuntimeError("hunter2"), "RuntimeError"), (ToolError("No"), "No")])
@in_script
async def test_a_handler_that_raises_fails_its_turn_and_keeps_what_it_did(chat, error, shown):
    agent = with_modes()

    @agent.modes("m")
    async def handler():
        await agent.invoke(bump, counter="c")
        raise error

    await chat.start(agent)
    await chat.set_mode("m")
    turn = await chat.say("Go")
    assert (turn.status, await chat.value(), await chat.modes()) == ("FAILED", 1, ["m"])
    assert shown in turn.error and "hunter2" not in turn.error


@pytest.mark.parametrize(("caught", "status"), [((TurnFailed,), "COMPLETED"), ((), "FAILED")])
@in_script
async def test_a_call_that_fails_fails_the_turn_unless_the_handler_recovers(chat, caught, status):
    agent = playing(lambda state: Reply(calls=[("crash", {})]), [crash])

    @agent.modes("m")
    async def handler():
        with suppress(*caught):
            await agent.call()
        return "Sorry."

    await chat.start(agent)
    await chat.set_mode("m")
    turn = await chat.say("Go")
    assert (turn.status, turn.reason) == (status, "COMPLETED" if caught else "RETRY_LIMIT")


async def test_the_limits_of_a_turn_stop_a_handler_that_would_never_end(chat):
    agent = playing(lambda state: BUMP if state.execution.step_count % 2 else Reply("More"), max_steps=4)

    @agent.modes("m")
    async def handler():
        while True:
            with suppress(Exception):
                await agent.call("Again")

    await chat.start(agent)
    await chat.set_mode("m")
    turn = await chat.say("Go")
    assert (turn.status, turn.reason, await chat.value()) == ("STOPPED", "STEPS_LIMIT", 2)


@pytest.mark.parametrize("where", ["handler", "tool"])
async def test_a_cancel_unwinds_a_handler_through_its_finally_blocks(chat, where):
    async def slow(counter: Counter) -> None:
        counter.value += 100
        await trap()

    agent, trap = with_modes(), Trap()

    @agent.modes("m")
    async def handler():
        try:
            await agent.invoke(bump, counter="c")
            await (trap() if where == "handler" else agent.invoke(slow, counter="c"))
            await agent.invoke(bump, counter="c")
        finally:
            await agent.modes.exit()

    await chat.start(agent)
    await chat.set_mode("m")
    turn = await chat.cancel_in(trap, "Go")
    assert (turn.status, turn.reason, await chat.value()) == ("STOPPED", "USER_REQUESTED", 1)
    assert (await chat.say("Next")).reply == "Re: Next"


@in_script
async def test_a_call_that_its_handler_gave_up_on_has_its_result_before_the_answer(chat):
    async def slow() -> None:
        scope.reschedule(0)
        await asyncio.Event().wait()

    agent, scope = with_modes(), None

    @agent.modes("m")
    async def handler():
        nonlocal scope
        try:
            async with asyncio.timeout(None) as scope:
                await agent.invoke(slow)
        except TimeoutError:
            return "Too slow."

    await chat.start(agent)
    await chat.set_mode("m")
    assert (await chat.say("Go")).reply == "Too slow."
    assert [message.role for message in agent.messages] == [Role.USER, Role.ASSISTANT, Role.TOOL, Role.ASSISTANT]


@pytest.mark.parametrize("fails", [False, True])
@in_script
async def test_a_call_that_its_handler_leaves_running_ends_with_it(chat, fails):
    async def slow(counter: Counter) -> None:
        counter.value += 100
        await trap()

    agent, trap, left = with_modes(), Trap(), []

    @agent.modes("m")
    async def handler():
        left.extend(asyncio.create_task(agent.invoke(each, counter="c")) for each in (slow, bump))
        await trap.sprung.wait()
        if fails:
            raise ToolError("No")
        return "Done."

    await chat.start(agent)
    await chat.set_mode("m")
    turn = await chat.say("Go")
    assert (turn.status, await chat.value()) == ("FAILED" if fails else "COMPLETED", 0)
    assert all(task.cancelled() for task in left)
    assert [message.role for message in agent.messages][:3] == [Role.USER, Role.ASSISTANT, Role.TOOL]
    assert (await chat.events()).count("StepCompleted") == 1
