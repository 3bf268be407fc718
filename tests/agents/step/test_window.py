from dataclasses import replace

import pytest

from tests.agents import inside
from tests.agents.scripts import DONE, ECHO, playing
from tests.provider import Provider
from wakeline import Agent, Reply, Role

TURN = [ECHO, Reply(calls=[*ECHO.calls] * 3), DONE]


def watched(script=TURN, **options):
    """An agent, and the messages of each of its requests."""

    def play(state):
        requests.append(list(state.messages))
        return script[state.execution.step_count]

    requests = []
    return playing(play, **options), requests


def texts(messages):
    return [message.text for message in messages]


@pytest.mark.parametrize("summarize", [None, len])
@pytest.mark.parametrize(("setting", "limits"), [("history_limit", range(1, 17)), ("history_tokens", range(1, 120, 4))])
async def test_no_trim_parts_a_call_from_its_result_or_touches_the_stored_history(setting, limits, summarize):
    whole, sizes = ["", "hi", "", "hi", "hi", "hi", "Done."], set()
    for limit in limits:
        agent, requests = watched(**{setting: limit}, summarize=summarize)
        for prompt in ("One", "Two"):
            await agent.call(prompt)
        for number, request in enumerate(requests):
            calls = [call.id for message in request for call in message.calls]
            assert calls == [message.call_id for message in request if message.role is Role.TOOL]
            assert texts(request).count("One" if number < 3 else "Two") == 1
            assert request[-1].role is not Role.ASSISTANT
        assert texts(await inside.messages(agent)) == ["One", *whole, "Two", *whole]
        sizes.add(len(requests[-1]))
    assert max(sizes) == 15 and min(sizes) <= 6
    assert summarize or sizes == {5, 7, 8, 12, 14, 15}


async def test_a_request_carries_the_newest_messages_that_fit():
    agent, requests = watched([DONE], history_limit=3)
    for prompt in "abc":
        await agent.call(prompt)
    assert texts(requests[-1]) == ["b", "Done.", "c"]


@pytest.mark.parametrize("limit", [1, 4])
async def test_trimming_brings_back_no_text_that_a_hook_removed(limit):
    agent, requests = watched(history_limit=limit)

    @agent.hook("before_turn")
    def redact(state):
        *earlier, last = state.messages
        return state.with_(messages=[*earlier, replace(last, text="My card is ****")])

    for _ in range(2):
        await agent.call("My card is 4242")
    assert all("My card is ****" in texts(request) and "4242" not in str(request) for request in requests)


async def test_a_turn_without_a_message_keeps_what_the_user_last_asked():
    agent, requests = watched(history_limit=1)
    agent.append("Ask", role="user")
    await agent.call()
    assert [request[0].text for request in requests] == ["Ask"] * 3


async def test_a_summary_stands_for_what_was_dropped_and_is_reused():
    async def summarize(messages):
        given.append([message.text.splitlines()[-1] for message in messages])
        return f"S{len(given)}"

    (agent, requests), given = watched([DONE], history_limit=6, summarize=summarize), []
    for prompt in "abcdef":
        await agent.call(prompt)
    assert given == [["a", "Done.", "b", "Done."], ["S1", "c", "Done.", "d", "Done."]]
    assert requests[4][0].text.endswith("S1") and texts(requests[4][1:]) == ["c", "Done.", "d", "Done.", "e"]
    assert len(agent.messages) == 12


async def test_the_model_writes_the_summary_and_its_tokens_count(monkeypatch):
    with Provider(["A", "The gist", "B"]) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        agent = Agent(history_limit=2, summarize=True)
        await agent.call("One")
        await agent.call("Two")
        await inside.close(agent)
    _, summarising, last = (str(request["messages"]) for request in provider.requests)
    assert "One" in summarising and "The gist" in last and "One" not in last
    assert agent.turns[-1].usage.input_tokens == 20
