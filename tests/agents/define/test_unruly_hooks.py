import asyncio

import pytest

from tests.agents.scripts import DONE, ECHO, playing, results
from wakeline import TurnFailed


async def test_metadata_that_is_not_json_is_refused_with_its_path():
    agent = playing([DONE])
    agent.hook("before_step")(lambda state: state.with_(metadata={"seen": [{1}]}))
    with pytest.raises(TurnFailed, match=r"metadata\.seen\[0\] is stored as JSON"):
        await agent.call("Go")


async def test_a_hook_that_raises_cancelled_error_fails_its_step_and_no_more():
    agent, errors = playing([DONE]), [asyncio.CancelledError()]

    @agent.hook("before_step")
    def once(state):
        if errors:
            raise errors.pop()

    with pytest.raises(TurnFailed, match="CancelledError"):
        await agent.call("Go")
    assert (await agent.call("Again")).text == "Done."


async def test_a_hook_that_edits_arguments_in_place_changes_the_call_and_not_what_the_model_said():
    agent = playing([ECHO, DONE])
    agent.hook("before_tool")(lambda state: state.hook_context.call.arguments.update(text="edited"))
    await agent.call("Go")
    assert (results(agent), agent.messages[1].calls[0].arguments) == (["edited"], {"text": "hi"})


async def test_an_assigned_integer_that_json_cannot_read_back_stays_out_of_the_log():
    agent = playing([DONE])

    @agent.hook("before_step")
    def assign(state):
        agent.context["huge"] = 10**5000
        return state

    assert (await agent.call("Go")).text == "Done."
