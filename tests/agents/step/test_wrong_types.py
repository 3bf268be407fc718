"""A value of the wrong type from the app's code fails its turn, and never reaches the log."""

from dataclasses import replace

import pytest

from tests.agents.scripts import DONE, echo, playing
from wakeline import (
    DefinitionError,
    Invalid,
    Message,
    Principal,
    Reply,
    Role,
    StopSignal,
    ThreadConfig,
    ToolCall,
    TurnFailed,
    Usage,
    tool,
)
from wakeline.agents.accessors.thread_state import config_record
from wakeline.records import log

# Pydantic only warns of these, and outside the tests a warning stops nothing.
pytestmark = pytest.mark.filterwarnings("ignore")


async def fails_and_goes_on(agent, said):
    with pytest.raises(TurnFailed, match=said):
        await agent.call("Go")
    assert (await agent.call("Again")).text == "Done."


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Reply(42), "text must be str, not this int"),
        (Reply(reasoning=None), "reasoning must be str, not this NoneType"),
        (Reply(cut_off=True), r"cut_off must be str \| None, not this bool"),
        (Reply(usage=Usage(1.5, 2)), "input_tokens must be int, not this float"),
        (Reply(usage=None), "usage must be Usage"),
        (Reply(provider_data=object()), "provider_data must be JSON"),
        (Reply(calls=[(echo, {})]), "tool must be str, not this function"),
    ],
)
async def test_a_reply_is_refused(reply, said):
    replies = [DONE, reply]
    await fails_and_goes_on(playing(lambda state: replies.pop()), said)


def adding(message):
    return lambda state: state.with_(messages=[*state.messages, message])


@pytest.mark.parametrize("hook", ["before_step", "after_step"])
@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda state: state.add_signal(StopSignal(message=42)), "message must be str"),
        (lambda state: state.add_signal(StopSignal(message=KeyError("x"))), "not this KeyError"),
        (lambda state: state.with_(usage=Usage(1.5, 2)), "input_tokens must be int"),
        (lambda state: replace(state, usage=3), "usage must be a Usage"),
        (lambda state: replace(state, execution=replace(state.execution, step_count=0.5)), "step_count must be int"),
        (lambda state: state.add_message(42), "text must be str"),
        (adding(Message("robot", "Hi")), "role must be Role"),
        (adding(Message(Role.USER, "Hi", reasoning=None)), "reasoning must be str"),
        (adding(Message(Role.ASSISTANT, calls=[ToolCall("echo", object())])), "arguments must be JSON"),
    ],
)
async def test_what_a_hook_made_is_refused(hook, change, said):
    agent, changes = playing([DONE]), [change]
    agent.hook(hook)(lambda state: changes.pop()(state) if changes else None)
    await fails_and_goes_on(agent, said)


async def test_a_message_may_name_its_role_in_text():
    agent = playing([DONE])
    agent.hook("before_step")(adding(Message("user", "Hi")))
    await agent.call("Go")
    assert agent.messages[1].role is Role.USER


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: Principal(42), DefinitionError),
        (lambda: tool(echo, approval="call", approver=["boss"]), DefinitionError),
        (lambda: config_record(ThreadConfig(model=0)), Invalid),
        (lambda: config_record(ThreadConfig(enabled_tools=[echo])), Invalid),
    ],
)
def test_other_values_are_refused_where_they_are_given(make, error):
    with pytest.raises(error, match="must"):
        make()


@pytest.mark.parametrize(
    "record",
    [
        log.Renamed(title=42),
        log.StateUpdated(step_count=1, usage=Usage(1.5, 2)),
        log.MessageAdded(message=Message(Role.USER, reasoning=None)),
    ],
)
def test_a_record_that_does_not_fit_is_not_encoded(record):
    with pytest.raises(ValueError, match=r"Expected|valid string"):
        log.round_trip(record)
