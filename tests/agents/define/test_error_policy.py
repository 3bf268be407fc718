import json
import time

import pytest

from tests.agents import inside
from tests.agents.scripts import CRASH, DONE, ECHO, REFUSE, playing, results
from tests.provider import Answer, Failure
from wakeline import ErrorPolicy, ReActDriver, StopReason, ToolStatus, TurnFailed, Usage


async def test_three_failed_steps_in_a_row_fail_the_turn():
    agent = playing([CRASH] * 5)
    with pytest.raises(TurnFailed, match="3 steps in a row"):
        await agent.call("Go")
    turn = await inside.last_turn(agent)
    assert (turn.status, turn.stop_reason, len(turn.calls)) == ("FAILED", StopReason.RETRY_LIMIT, 3)
    assert "hunter2" not in str(agent.messages)


@pytest.mark.parametrize(
    ("script", "policy"),
    [([CRASH, CRASH, ECHO, CRASH, CRASH], None), ([REFUSE] * 4, None), ([CRASH] * 4, ErrorPolicy(tool="ignore"))],
    ids=["a good step resets the count", "a refusal is no failure", "ignored errors are not counted"],
)
async def test_a_turn_that_recovers_is_completed(script, policy):
    agent = playing([*script, DONE], error_policy=policy)
    assert (await agent.call("Go")).text == "Done."
    assert (await inside.last_turn(agent)).status == "COMPLETED"


async def test_a_policy_can_stop_at_the_first_tool_error():
    agent = playing([CRASH, DONE], error_policy=ErrorPolicy(tool="stop"))
    with pytest.raises(TurnFailed, match="RuntimeError"):
        await agent.call("Go")
    assert (await inside.last_turn(agent)).stop_reason is StopReason.ERROR


async def test_a_rate_limit_is_retried_no_sooner_than_the_provider_asks(served):
    times = []

    def script(_):
        times.append(time.monotonic())
        return Failure(429, headers={"Retry-After": "0.3"}) if len(times) == 1 else "Done."

    agent, _ = served(script)
    assert (await agent.call("Go")).text == "Done."
    assert times[1] - times[0] >= 0.3


@pytest.mark.parametrize(
    ("failure", "requests", "reason"),
    [
        (Failure(503), 5, StopReason.RETRY_LIMIT),
        (Failure(429, headers={"Retry-After": "3600"}), 1, StopReason.RETRY_LIMIT),
        (Failure(401), 1, StopReason.ERROR),
    ],
)
async def test_a_request_that_keeps_failing_fails_the_turn_and_the_conversation_goes_on(
    served, failure, requests, reason
):
    agent, provider = served([*[failure] * requests, "Back."])
    with pytest.raises(TurnFailed):
        await agent.call("Go")
    assert (len(provider.requests), (await inside.last_turn(agent)).stop_reason) == (requests, reason)
    assert (await agent.call("Again")).text == "Back."


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (("send", '{"text": "h'), "not valid JSON"),
        (("send", "null"), "must be a JSON object"),
        (("send", "[]"), "must be a JSON object"),
        (("send", '{"text": NaN}'), "Error"),
        (("no such tool!", {}), "The tools are: send"),
    ],
)
async def test_a_bad_call_runs_nothing_and_the_model_reads_why(served, call, error):
    def send(text: str = "default") -> None:
        sent.append(text)

    sent = []
    agent, provider = served([Answer(calls=[call]), "Sorry."], tools=[send])
    assert (await agent.call("Go")).text == "Sorry."
    assert sent == []
    assert error in provider.requests[1]["messages"][-1]["content"]


async def test_calls_that_share_an_id_each_get_their_own_result(served):
    twice = Answer(calls=[("echo", {"text": "a"}, "same"), ("echo", {"text": "b"}, "same")])
    agent, provider = served([twice, twice, "Done."])
    await agent.call("Go")
    assert [each["content"] for each in provider.requests[-1]["messages"] if each["role"] == "tool"] == [*"abab"]


@pytest.mark.parametrize("arguments", ['{"text": "par', {"text": "partial"}])
async def test_a_stream_without_a_finish_is_retried_and_its_call_does_not_run(served, arguments):
    broken = Answer("Let me see", calls=[("echo", arguments)], cut=True)
    agent, _ = served([broken, Answer("Calling", calls=[("echo", {"text": "whole"})]), "Done."])
    await agent.call("Go")
    assert [message.text for message in await inside.messages(agent)] == ["Go", "Calling", "whole", "Done."]


async def test_odd_dict_keys_in_a_models_call_are_stored_and_sent_back_exactly(served):
    def keep(data: dict[str, int]) -> dict[str, int]:
        return data

    data = {"$ref": 1, "a.b": 2, "a/b": 3, "~": 4, "": 2**70}
    agent, provider = served([Answer(calls=[("keep", {"data": data})]), "Done."], tools=[keep])
    await agent.call("Go")
    [call] = (await inside.last_turn(agent)).calls
    assert (call.status, call.arguments, call.result) == (ToolStatus.SUCCEEDED, {"data": data}, data)
    assert json.loads(provider.requests[1]["messages"][-1]["content"]) == data


async def test_react_asks_again_after_a_bad_decision_and_shows_results_as_observations(served):
    fenced = 'Sure:\n```json\n{"thought": "t", "action": "echo", "arguments": {"text": "hi"}}\n```'
    agent, provider = served(["Hm.", '{"action": "nope"}', fenced, '{"answer": "Done."}'], driver=ReActDriver)
    assert (await agent.call("Go")).text == "Done."
    last = [request["messages"][-1]["content"] for request in provider.requests]
    assert "not a JSON object" in last[1]
    assert "no tool 'nope'" in last[2]
    assert (last[3], results(agent)) == ("Observation: hi", ["hi"])
    assert (await inside.last_turn(agent)).usage == Usage(40, 20)
    assert not any(request.get("tools") for request in provider.requests)


async def test_react_gives_up_after_two_retries(served):
    agent, provider = served(lambda _: "{}", driver=ReActDriver)
    with pytest.raises(TurnFailed, match="no valid decision"):
        await agent.call("Go")
    assert len(provider.requests) == 3
