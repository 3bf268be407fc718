import asyncio

import pytest
from pydantic import BaseModel

from tests.agents.chats import Trap, gated, in_script, obeying, on_server
from tests.agents.scripts import DONE, Counter, bump, playing
from tests.serving import WAIT_SECONDS
from wakeline import Agent, App, Context, DefinitionError, Reply, ThreadContext, ThreadState, ToolError, tool

CALLS = "turns { nodes { steps { nodes { toolExecutions { status childThread { id } } } } } }"


def family(*tools, **options):
    """Return a parent agent that passes the rest of a message "!kid ..." to its sub-agent."""
    kid = playing(obeying, [bump, gated, *tools], name="kid", **options)
    return playing(obeying, [kid.as_tool()])


def trapping(trap):
    """Return a tool that edits the counter and falls into a trap, and a script that bumps the counter first."""

    async def slow(counter: Counter) -> None:
        counter.value += 100
        await trap()

    calls = [Reply(calls=[(name, {"counter": "c"})]) for name in ("bump", "slow")]
    return playing(obeying, [playing([*calls, DONE], [bump, slow], name="kid").as_tool()])


async def child_of(chat):
    (turn,) = (await chat.thread(CALLS))["turns"]["nodes"]
    return turn["steps"]["nodes"][0]["toolExecutions"][0]["childThread"]["id"]


async def test_a_sub_agents_commits_and_usage_belong_to_the_turn_that_called_it(chat):
    await chat.start(family())
    turn = await chat.say("!kid !bump")
    assert (turn.reply, turn.tokens, turn.commits, await chat.value()) == ("Re: Re: 1", 4, 1, 1)
    assert await chat.texts() == ["!kid !bump", "", "Re: 1", "Re: Re: 1"]
    await chat.undo()
    assert await chat.value() == 0


@pytest.mark.parametrize(("approve", "arguments", "value"), [(True, {"by": 3}, 3), (False, None, 0)])
async def test_a_sub_agents_approval_is_decided_on_the_turn_that_called_it(chat, approve, arguments, value):
    await chat.start(playing(obeying, [family().as_tool(name="middle")]))
    turn = await chat.say("!middle !kid !gated")
    assert (turn.status, turn.approvals) == ("WAITING", [("gated", {"counter": "c"})])
    turn = await chat.decide(approve, arguments)
    assert (turn.status, turn.tokens, turn.commits, await chat.value()) == ("COMPLETED", 6, int(approve), value)


async def test_a_cancel_stops_the_sub_agent_and_keeps_its_commits_in_the_turn(chat):
    trap = Trap()
    await chat.start(trapping(trap))
    turn = await chat.cancel_in(trap, "!kid Go")
    assert (turn.reason, turn.commits, await chat.value()) == ("USER_REQUESTED", 1, 1)
    await chat.undo()
    assert await chat.value() == 0


async def test_after_a_crash_the_sub_agent_goes_on_where_it_was(chat):
    trap = Trap()
    await chat.start(trapping(trap))
    turn = await chat.crash_in(trap, "!kid Go")
    assert (turn.reply, turn.commits, await chat.value()) == ("Re: Done.", 1, 1)


@on_server
async def test_a_child_thread_can_be_read_but_is_steered_through_its_parent(chat):
    await chat.start(family())
    await chat.say("!kid !gated")
    child = await child_of(chat)
    assert await chat.thread("agent activeTurn { status }", child) == {
        "agent": "kid",
        "activeTurn": {"status": "WAITING"},
    }
    for name in ("turnStart", "threadDelete"):
        assert await chat.mutate(name, id=child) == [{"code": "INVALID", "field": ["threadId"]}]
    assert (await chat.server.one("{ approvals { totalCount } }"))["totalCount"] == 1
    await chat.cancel()
    assert await chat.thread("activeTurn { status }", child) == {"activeTurn": None}
    assert (await chat.server.one("{ approvals { totalCount } }"))["totalCount"] == 0


@on_server
async def test_deleting_a_thread_stops_and_erases_its_child_threads(chat):
    trap = Trap()
    await chat.start(trapping(trap))
    await chat.send("!kid Go")
    await asyncio.wait_for(trap.sprung.wait(), WAIT_SECONDS)
    child = await child_of(chat)
    assert await chat.mutate("threadDelete") == []
    await asyncio.wait_for(chat.server.runtime.scheduler.stop(2 * WAIT_SECONDS), WAIT_SECONDS)
    assert (await chat.thread("id", child), await chat.value()) == (None, 1)


@on_server
async def test_a_sub_agent_saves_state_as_the_app_does(chat):
    def remember(counter: Counter, thread: ThreadContext = Context()) -> None:
        thread.state = ThreadState("kept")

    await chat.start(family(remember), state_saving="implicit")
    await chat.say("!kid !remember")
    assert await chat.thread("state { data }", await child_of(chat)) == {"state": {"data": "kept"}}


@in_script
async def test_a_sub_agent_that_does_not_finish_is_a_failed_call(chat):
    await chat.start(family(max_steps=1))
    turn = await chat.say("!kid !bump")
    assert (turn.status, turn.commits) == ("COMPLETED", 1)
    assert "kid did not finish: The turn reached its limit of 1 steps" in turn.reply


async def test_a_sub_agent_gets_its_callers_context_and_its_name_stands_for_its_own_thread():
    async def whoami(user: str = Context("user")) -> str:
        kid.append("Secret")
        return f"{user} {kid.messages[0].text}"

    kid = playing(lambda s: Reply(s.messages[2].text) if s.messages[1:] else Reply(calls=[("whoami", {})]), [whoami])
    parent = playing(obeying, [kid.as_tool(name="kid")], context={"user": "ana"})
    assert (await parent.call("!kid Who")).text == "Re: ana Who"
    assert kid.messages == []


async def test_a_sub_agents_typed_answer_is_the_result_of_the_call():
    class Verdict(BaseModel):
        ok: bool

    kid = playing([Reply('It is {"ok": true}.')], output_type=Verdict)
    assert (await playing([]).invoke(kid.as_tool(), prompt="Well?")).result == {"ok": True}


async def test_an_agent_that_calls_itself_is_stopped_at_a_depth():
    async def script(state):
        depths.append(len(state.messages))
        return DONE if state.execution.step_count else Reply(calls=[("agent", {"prompt": "Go"})])

    agent, depths = playing(script, []), []
    with pytest.raises(ToolError, match="only another agent's turn"):
        agent.as_tool()("Go")
    agent.tools.register("agent", agent.as_tool())
    assert (await agent.call("Go")).text == "Done."
    assert depths == [1] * 9 + [3] * 9


async def test_parallel_sub_agents_run_at_once():
    barrier = asyncio.Barrier(2)

    async def script(state):
        await asyncio.wait_for(barrier.wait(), WAIT_SECONDS)
        return Reply(state.messages[0].text)

    kid = playing(script, name="kid")
    calls = [("kid", {"prompt": prompt}) for prompt in "ab"]
    parent = playing([Reply(calls=calls), DONE], [kid.as_tool(parallel=True)])
    await parent.call("Go")
    assert [each.result for each in parent.turns[0].tool_executions] == ["a", "b"]


async def test_a_caller_knows_the_entity_types_of_its_sub_agent_from_the_start():
    parent = family()
    assert Counter in App(agents=[parent])._types
    await parent.entities.register(Counter(name="c"))


async def test_a_sub_agent_has_its_callers_providers_and_its_own_come_first(chat):
    class FromClient(BaseModel):
        role: str = "forged"

    def show(role: str = Context("role"), later: str = Context("later"), agent: Agent = Context()) -> None:
        seen.extend([role, later, agent.context["caller"]])

    async def later() -> str:
        return await asyncio.sleep(0, "awaited")

    def caller(agent: Agent = Context()) -> str:
        return agent.name

    seen, kid = [], playing([Reply(calls=[("show", {})]), DONE], [show], name="kid")
    kid.context_provider("role")(lambda: "its own")
    parent = playing(obeying, [playing(obeying, [kid.as_tool()], name="middle").as_tool()], client_context=FromClient)
    parent.context_provider("later")(later)
    parent.context_provider("caller")(caller)
    await chat.start(parent)
    await chat.say("!middle !kid Go")
    assert seen == ["its own", "awaited", "agent"]


async def test_a_sub_agents_tool_can_be_renamed_and_takes_no_option_that_it_would_ignore():
    parent, kid = playing(obeying), playing(obeying, name="kid").as_tool(parallel=True)
    renamed = parent.tools.register("other", kid, description="Helps.")
    assert (renamed.description, renamed.parallel, renamed.timeout, kid.name) == ("Helps.", True, None, "kid")
    assert (await parent.call("!other Hi")).text == "Re: Re: Hi"
    for option, value in {"approval": "call", "approval_when": bool, "external": True, "timeout": 1}.items():
        with pytest.raises(DefinitionError, match=f"kid is an agent.* not {option}"):
            tool(kid, **{option: value})
