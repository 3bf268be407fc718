"""Google's Gemini API, on the wire. It needs the `google` extra."""

import json

import pytest

from tests.agents.scripts import results
from tests.dialects import Gemini
from tests.provider import Answer, Failure
from wakeline import ErrorKind, LanguageModel, Message, ModelError, Role, StopReason, Usage

CALL = [("echo", {"text": "hi"})]
ASKED = [Message(Role.USER, "Go")]


async def test_a_call_makes_a_round_trip_with_its_signature(served):
    agent, provider = served([Answer("Looking.", CALL, reasoning="Think."), "Done."], Gemini, instructions="Be brief.")
    assert (await agent.call("Go")).text == "Done."
    request = provider.requests[1]
    [user], [thought, text, call], [result] = (content["parts"] for content in request["contents"])
    assert request["systemInstruction"]["parts"] == [{"text": "Be brief."}]
    assert (user["text"], thought["text"], text["text"]) == ("Go", "Think.", "Looking.")
    assert (call["functionCall"]["args"], call["thoughtSignature"]) == ({"text": "hi"}, "c2lnbmVk")
    assert list(result["functionResponse"]["response"].values()) == ["hi"]
    assert request["tools"][0]["functionDeclarations"][0]["name"] == "echo"
    assert agent.turns[-1].usage == Usage(20, 10)


async def test_calls_and_system_messages_that_the_model_did_not_make_are_accepted(served):
    agent, provider = served(["Done."], Gemini)
    await agent.invoke("echo", text="hi")
    agent.append("Late")
    assert (await agent.call("Go")).text == "Done."
    assert "Late" in json.dumps(provider.requests[0]["contents"])


@pytest.mark.parametrize(
    "first",
    [Answer("Looking.", CALL, cut=True), Answer(finish="MALFORMED_FUNCTION_CALL"), Failure(429), Failure(503)],
    ids=["cut", "malformed", "429", "503"],
)
async def test_a_request_without_a_whole_answer_is_made_again(served, first):
    agent, provider = served([first, "Done."], Gemini)
    assert (await agent.call("Go")).text == "Done."
    assert (results(agent), provider.requests) == ([], [provider.requests[0]] * 2)


@pytest.mark.parametrize("finish", ["MAX_TOKENS", "SAFETY"])
async def test_an_answer_that_is_ended_early_stops_the_turn(served, finish):
    agent, _ = served([Answer(finish=finish)], Gemini)
    await agent.call("Go")
    assert agent.turns[-1].stop_reason is StopReason.FINISH_REASON


@pytest.mark.parametrize(
    ("failure", "kind", "words", "retry_after"),
    [
        (Failure(429, headers={"delay": "7.5s"}), ErrorKind.RATE_LIMIT, "rate limit", 7.5),
        (Failure(400, "API key not valid.", code="API_KEY_INVALID"), ErrorKind.MODEL, "Check GOOGLE_API_KEY", None),
        (Failure(404), ErrorKind.MODEL, "no such model", None),
        (Failure(503), ErrorKind.TIMEOUT, "HTTP 503", None),
    ],
    ids=["429", "400", "404", "503"],
)
async def test_an_error_is_understood_and_not_retried_by_the_client(served, failure, kind, words, retry_after):
    _, provider = served(lambda _: failure, Gemini)
    model = LanguageModel(Gemini.model)
    with pytest.raises(ModelError, match=words) as raised:
        await model.request("", ASKED)
    await model.close()
    assert (raised.value.kind, raised.value.retry_after, len(provider.requests)) == (kind, retry_after, 1)
