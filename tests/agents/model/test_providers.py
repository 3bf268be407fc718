"""OpenAI's Responses API and Anthropic's Messages API, on the wire."""

import json
import sys
import threading

import pytest

from tests.agents import inside
from tests.agents.scripts import results
from tests.dialects import Messages, Responses
from tests.provider import Answer, Failure
from wakeline import ErrorKind, ErrorPolicy, LanguageModel, Message, ModelError, Role, ToolCall, TurnFailed, Usage

both = pytest.mark.parametrize("api", [Responses, Messages])
CALL = [("echo", {"text": "hi"})]
ROUND_TRIP = [Answer("Looking.", CALL, reasoning="Think."), "Done."]
SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}},
    "required": ["text"],
    "additionalProperties": False,
}


async def test_a_call_makes_a_round_trip_through_the_responses_api(served):
    agent, provider = served(ROUND_TRIP, Responses, instructions="Be brief.")
    assert (await agent.call("Go")).text == "Done."
    request = provider.requests[1]
    system, user, reasoning, text, call, result = request["input"]
    assert (system["content"], user["content"], text["content"][0]["text"]) == ("Be brief.", "Go", "Looking.")
    assert (reasoning["id"], reasoning["encrypted_content"]) == ("rs_1", "signed")
    assert (call["id"], call["name"], json.loads(call["arguments"])) == ("fc_0", *CALL[0])
    assert (result["call_id"], result["output"]) == (call["call_id"], "hi")
    assert (request["tools"][0]["parameters"], request["tools"][0]["strict"]) == (SCHEMA, False)
    assert (await inside.last_turn(agent)).usage == Usage(20, 10)


async def test_a_call_makes_a_round_trip_through_the_messages_api(served):
    agent, provider = served(ROUND_TRIP, Messages, instructions="Be brief.")
    assert (await agent.call("Go")).text == "Done."
    request = provider.requests[1]
    [user], [thinking, text, call], [result] = (message["content"] for message in request["messages"])
    assert (request["system"], user["text"], text["text"]) == ("Be brief.", "Go", "Looking.")
    assert thinking == {"type": "thinking", "thinking": "Think.", "signature": "signed"}
    assert (call["name"], call["input"]) == CALL[0]
    assert (result["tool_use_id"], result["content"][0]["text"]) == (call["id"], "hi")
    assert (request["tools"][0]["input_schema"], request["tools"][0].get("strict")) == (SCHEMA, None)
    assert (await inside.last_turn(agent)).usage == Usage(20, 10)


@pytest.mark.filterwarnings("ignore:.*rejected a replayed thinking block")
async def test_anthropic_refuses_reasoning_from_before_a_changed_prompt_only_once(served):
    stale = Failure(400, "The block is bound to a different conversation")
    agent, provider = served([ROUND_TRIP[0], stale, Answer(calls=CALL), "Done."], Messages)
    assert (await agent.call("Go")).text == "Done."
    assert ["block_binding" in request.get("thinking", {}) for request in provider.requests] == [
        False,
        False,
        True,
        True,
    ]


@both
async def test_late_system_messages_keep_their_place_and_part_no_call_from_its_result(served, api):
    _, provider = served(["Done."], api)
    history = [
        Message(Role.USER, "First"),
        Message(Role.ASSISTANT, calls=(ToolCall("echo", {}, "a"),)),
        Message(Role.SYSTEM, "Third"),
        Message(Role.TOOL, "Second", call_id="a"),
        Message(Role.ASSISTANT, "Fourth"),
        Message(Role.SYSTEM, "Fifth"),
    ]
    model = LanguageModel(api.model)
    await model.request("Be brief.", history)
    await model.close()
    sent = json.dumps(provider.requests[0].get("input") or provider.requests[0]["messages"])
    places = [sent.index(word) for word in ("First", "Second", "Third", "Fourth", "Fifth")]
    assert places == sorted(places)


@both
@pytest.mark.parametrize(("status", "kind"), [(429, ErrorKind.RATE_LIMIT), (500, ErrorKind.TIMEOUT)])
async def test_only_the_error_policy_retries_and_it_hears_of_retry_after(served, api, status, kind):
    seen = []

    class Policy(ErrorPolicy):
        def _retry_delay(self, error, retries):
            seen.append((error.kind, super()._retry_delay(error, retries)))
            return 0

    failure = Failure(status, headers={"Retry-After": "7"})
    agent, provider = served(lambda _: failure, api, error_policy=Policy(max_retries=2))
    with pytest.raises(TurnFailed, match=f"HTTP {status}.*tried 3 times"):
        await agent.call("Go")
    assert seen == [(kind, 7), (kind, 7)]
    assert len(provider.requests) == 3


@both
async def test_a_turn_recovers_from_a_rate_limit_and_a_server_error(served, api):
    agent, provider = served([Failure(429, headers={"Retry-After": "0"}), Failure(500), "Done."], api)
    assert (await agent.call("Go")).text == "Done."
    assert provider.requests == [provider.requests[0]] * 3


@both
@pytest.mark.parametrize("how", [{"breaks": "end"}, {"breaks": "reset"}, {"breaks": "error"}, {"cut": True}], ids=str)
async def test_a_call_in_a_broken_stream_does_not_run_and_the_request_is_made_again(served, api, how):
    agent, provider = served([Answer("Looking.", CALL, **how), "Done."], api)
    assert (await agent.call("Go")).text == "Done."
    assert (results(agent), (await inside.last_turn(agent)).calls) == ([], [])
    assert provider.requests == [provider.requests[0]] * 2


@pytest.mark.parametrize(("extra", "package"), [("anthropic", "anthropic"), ("google", "google.genai")])
async def test_a_missing_extra_names_its_install_command(monkeypatch, extra, package):
    for name in [*sys.modules]:
        if name.startswith((package, f"pydantic_ai.providers.{extra}", f"pydantic_ai.models.{extra}")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModelError, match=rf'Run: pip install "pydantic-ai-slim\[{extra}\]"$'):
        await LanguageModel(f"{extra}:any").check()


async def test_prompt_caching_can_be_turned_on(served):
    agent, provider = served(["Done.", "Done."], Messages, instructions="Be brief.")
    await agent.call("Go")
    with agent.config(cache=True):
        await agent.call("Go")
    assert ["cache_control" in json.dumps(request) for request in provider.requests] == [False, True]


async def test_a_request_that_outlasts_its_deadline_is_a_time_out(served):
    endless = Answer("Still going", pause=threading.Event())
    agent, _ = served(lambda _: endless, request_timeout=0.05, error_policy=ErrorPolicy(max_retries=1, backoff=0))
    with pytest.raises(TurnFailed, match="tried 2 times"):
        await agent.call("Go")
