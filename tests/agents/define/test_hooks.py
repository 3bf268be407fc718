from dataclasses import replace

import pytest

from tests.agents import inside
from tests.agents.scripts import CRASH, DONE, ECHO, playing, results
from tests.provider import Answer, Failure
from wakeline import (
    AgentState,
    Context,
    DefinitionError,
    ExecutionState,
    StopReason,
    StopSignal,
    ToolCall,
    ToolStatus,
    TurnFailed,
)

ORDER = [
    *("before_turn", "before_step", "before_model", "after_model", "before_tool", "after_tool", "on_error"),
    *("after_step", "before_step", "before_model", "after_model", "after_step", "on_stop", "after_turn"),
]
HOOKS = list(dict.fromkeys(ORDER))


def noting(name):
    return lambda state: state.with_(metadata={"seen": [*state.execution.metadata.get("seen", []), name]})


def note_all(agent):
    """Have every hook note its name in the state. The list that is returned is filled from the final state."""
    seen = []
    for name in HOOKS:
        agent.hook(name)(noting(name))
    agent.hook("after_turn")(lambda state: seen.extend(state.execution.metadata["seen"]))
    return seen


async def test_hooks_run_in_order_and_the_state_that_each_returns_is_kept():
    agent = playing([CRASH, DONE])
    seen = note_all(agent)
    await agent.call("Go")
    assert seen == ORDER


async def test_the_state_that_hooks_returned_outlives_a_step_that_breaks_off(served):
    agent, _ = served([Failure(400)])
    seen = note_all(agent)
    with pytest.raises(TurnFailed):
        await agent.call("Go")
    assert seen == ["before_turn", "before_step", "before_model", "on_error", "after_step", "on_stop", "after_turn"]


async def test_higher_priorities_run_first_and_equal_ones_in_the_order_of_adding():
    agent, seen = playing([DONE]), []
    for label, priority in (("b", 0), ("a", 5), ("c", 0)):
        agent.hook("before_step", priority=priority)(lambda state, label=label: seen.append(label))
    await agent.call("Go")
    assert seen == ["a", "b", "c"]


async def test_a_hook_rewrites_a_call():
    agent = playing([ECHO, DONE], context={"mark": "!"})

    @agent.hook("before_tool")
    async def shout(state, call: ToolCall = Context(), mark: str = Context("mark")):
        return state.with_(arguments={"text": call.arguments["text"] + mark})

    await agent.call("Go")
    assert results(agent) == ["hi!"]


async def test_a_hook_blocks_one_call_and_the_model_reads_why():
    agent = playing([replace(ECHO, calls=[*CRASH.calls, *ECHO.calls]), DONE])
    agent.hook("before_tool")(lambda s: s.with_(blocked="Unsafe") if s.hook_context.call.tool == "crash" else s)
    await agent.call("Go")
    assert results(agent) == ["Blocked: Unsafe", "hi"]
    assert (await inside.last_turn(agent)).calls[0].status is ToolStatus.BLOCKED


async def test_a_hook_rewrites_the_answer_in_the_stored_history_too():
    agent = playing([DONE])
    agent.hook("after_model")(lambda s: s.with_(messages=[*s.messages[:-1], replace(s.messages[-1], text="Redacted")]))
    assert (await agent.call("Go")).text == "Redacted"
    assert [message.text for message in await inside.messages(agent)] == ["Go", "Redacted"]


@pytest.mark.parametrize("name", HOOKS)
async def test_a_message_from_any_hook_reaches_the_model_and_parts_no_call_from_its_result(served, name):
    agent, provider = served([Answer(calls=[*CRASH.calls, *ECHO.calls]), "Done.", "Again."])
    agent.hook(name)(lambda state: state.add_message("Be brief."))
    assert (await agent.call("Go")).text == "Done."
    assert (await agent.call("More")).text == "Again."
    assert "Be brief." in str(provider.requests[-1]["messages"])


async def test_a_signal_before_the_step_spares_the_model_request():
    agent = playing([ECHO, ECHO, DONE])

    @agent.hook("before_step")
    def budget(state):
        return state.add_signal(StopSignal(message="Enough")) if state.execution.step_count else state

    await agent.call("Go")
    turn = await inside.last_turn(agent)
    assert (turn.status, turn.stop_reason, len(turn.calls)) == ("STOPPED", StopReason.STOP_REQUESTED, 1)
    assert (turn.continuations[-1].message, turn.continuations[-1].source) == ("Enough", "budget")


STRONGEST_FIRST = [
    *("ERROR", "STOP_REQUESTED", "USER_REQUESTED", "STEPS_LIMIT", "TOKEN_LIMIT", "TIME_LIMIT", "RETRY_LIMIT"),
    *("FINISH_REASON", "COMPLETED"),
]


@pytest.mark.parametrize("name", STRONGEST_FIRST)
async def test_the_strongest_signal_wins_and_the_earliest_on_a_tie(name):
    weaker = [StopSignal(StopReason[each], "weak") for each in STRONGEST_FIRST[STRONGEST_FIRST.index(name) + 1 :]]
    signals = [*weaker, StopSignal(StopReason[name], "first"), StopSignal(StopReason[name], "second")]
    agent = playing([ECHO, DONE])
    agent.hook("after_tool")(lambda state: state.with_(signals=signals, continuation_requested=True))
    status = {"ERROR": "FAILED", "RETRY_LIMIT": "FAILED", "COMPLETED": "COMPLETED"}.get(name, "STOPPED")
    if status == "FAILED":
        with pytest.raises(TurnFailed, match="first"):
            await agent.call("Go")
    else:
        await agent.call("Go")
    turn = await inside.last_turn(agent)
    assert (turn.status, turn.stop_reason.name, [each.message for each in turn.continuations]) == (
        status,
        name,
        ["first"],
    )


@pytest.mark.parametrize("name", ["after_model", "after_step", "on_stop"])
async def test_a_request_to_continue_gives_one_more_step(name):
    agent = playing([DONE, replace(DONE, text="Checked."), ECHO])
    agent.hook(name)(lambda s: s.with_(continuation_requested=True) if s.current_step.number == 1 else s)
    assert (await agent.call("Go")).text == "Checked."


@pytest.mark.parametrize("name", HOOKS)
async def test_a_hook_that_raises_fails_the_turn_masked_and_leaves_each_call_one_result(name):
    agent = playing([replace(ECHO, calls=[*CRASH.calls, *ECHO.calls]), DONE])

    @agent.hook(name)
    def broken(state):
        raise LookupError("hunter2")

    with pytest.raises(TurnFailed, match=r"^LookupError (?!.*hunter2)"):
        await agent.call("Go")
    stored = await inside.messages(agent)
    assert [each.call_id for each in stored if each.call_id] == [call.id for each in stored for call in each.calls]
    assert (await inside.last_turn(agent)).stop_reason is StopReason.ERROR


async def test_a_hook_that_returns_no_state_is_named():
    agent = playing([DONE])

    @agent.hook("before_step")
    def confused(state):
        return True

    with pytest.raises(TurnFailed, match="confused returned a bool"):
        await agent.call("Go")


def test_a_mistake_in_a_hook_is_refused_when_it_is_added():
    def wants_call(state, call: ToolCall = Context()): ...

    for name, function, advice in (
        ("before_all", lambda state: state, "The hooks are"),
        ("before_step", lambda: None, "takes the state"),
        ("before_step", wants_call, "cannot inject ToolCall"),
    ):
        with pytest.raises(DefinitionError, match=advice):
            playing([]).hook(name)(function)


def test_an_execution_state_changes_through_with_alone_or_inside_its_agent_state():
    stop = StopSignal()
    execution = ExecutionState().with_(signals=[stop], metadata={"seen": (1,)})
    assert (execution.signals, execution.metadata) == ((stop,), {"seen": [1]})
    assert AgentState().with_(execution=execution, step_count=2).execution == execution.with_(step_count=2)
