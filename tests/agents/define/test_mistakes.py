"""A newcomer's slip is answered with the fix."""

from functools import partial

import pytest

from tests.agents.scripts import echo, playing
from wakeline import (
    Agent,
    DefinitionError,
    DeterministicDriver,
    Invalid,
    Reply,
    StopReason,
    StopSignal,
    TurnFailed,
    tool,
)


def signalling(signal):
    agent = playing([Reply("Hi")])
    agent.hook("after_step")(lambda state: state.add_signal(signal))
    return agent


@pytest.mark.parametrize(
    ("mistake", "error", "advice"),
    [
        (lambda: Agent().call(["Hi"]), Invalid, "must be text, not a list"),
        (lambda: Agent().decide("id", approve=True), Invalid, "one of agent.approvals"),
        (lambda: Agent().revert("id"), Invalid, "one of agent.turns"),
        (lambda: Agent().invoke_many([echo]), Invalid, "takes pairs"),
        (lambda: Agent(context=["city"]), DefinitionError, "must be a dict"),
        (lambda: DeterministicDriver.playing(Reply("Hi")), DefinitionError, "A script is a list"),
        (lambda: DeterministicDriver.playing(["Hi"]), DefinitionError, "A script is a list"),
        (lambda: Agent(model=object()).call("Hi"), TurnFailed, "or a pydantic-ai Model"),
        (lambda: playing([Reply(calls=("echo", {}))]).call("Hi"), TurnFailed, "a list of pairs"),
        (lambda: signalling(StopSignal("Too dear")).call("Hi"), TurnFailed, r"StopSignal\(message="),
    ],
)
async def test_a_slip_names_its_fix(mistake, error, advice):
    with pytest.raises(error, match=advice):
        await mistake()


async def test_a_stop_reason_can_be_given_as_text():
    await (agent := signalling(StopSignal("token_limit"))).call("Hi")
    assert agent.turns[-1].stop_reason is StopReason.TOKEN_LIMIT


def test_a_method_is_made_a_tool_from_its_object():
    class Till:
        def total(self) -> int: ...

    with pytest.raises(DefinitionError, match=r"is a method.*tool\(it.total\)"):
        tool(Till.total)
    assert tool(Till().total).input_schema["properties"] == {}


def test_a_partial_is_described_by_its_function():
    def ship(city: str, rush: bool) -> None:
        """Send the parcel."""

    assert tool(partial(ship, rush=True), name="ship").description == "Send the parcel."
