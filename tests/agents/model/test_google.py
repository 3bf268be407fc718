"""Google's Gemini API, on the wire. It needs the `google` extra."""

import json

import pytest

from tests.agents.scripts import results
from tests.provider import Answer, Failure, Handler
from wakeline import ErrorKind, LanguageModel, Message, ModelError, Role, StopReason, Usage

CALL = [("echo", {"text": "hi"})]
ASKED = [Message(Role.USER, "Go")]


class Gemini(Handler):
    model = "google:gemini-3-flash-preview"

    @staticmethod
    def why_refused(request):
        waiting = []
        for content in request["contents"]:
            parts = content["parts"]
            if [part["functionResponse"]["name"] for part in parts if "functionResponse" in part] != waiting:
                return "calls and responses do not pair up"
            calls = [part for part in parts if "functionCall" in part]
            if calls and not calls[0].get("thoughtSignature"):
                return "a call lacks its signature"
            waiting = [part["functionCall"]["name"] for part in calls]
        return "unanswered call" if waiting else None

    def do_POST(self):
        answer = self.server.provider._answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if not isinstance(answer, Failure):
            self._begin(200, {"Content-Type": "text/event-stream"})
            self._stream(Answer(answer) if isinstance(answer, str) else answer)
            return
        # This API says in the body what others say with a status or a header.
        kind = "type.googleapis.com/google.rpc."
        details = [{"@type": f"{kind}RetryInfo", "retryDelay": delay} for delay in answer.headers.values()]
        details += [{"@type": f"{kind}ErrorInfo", "reason": answer.code}] if answer.code else []
        status = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}.get(
            answer.status, "UNAVAILABLE"
        )
        error = {"code": answer.status, "message": answer.message, "status": status, "details": details}
        self._begin(answer.status, {"Content-Type": "application/json"})
        self.wfile.write(json.dumps({"error": error}).encode())

    def _stream(self, answer):
        parts = [{"text": answer.reasoning, "thought": True}] * bool(answer.reasoning)
        parts += [{"text": answer.text}] * bool(answer.text)
        parts += [
            {"functionCall": {"name": tool, "args": arguments}, "thoughtSignature": "c2lnbmVk"}
            for tool, arguments in answer.calls
        ]
        for part in parts:
            self._chunk({"content": {"role": "model", "parts": [part]}})
        if not answer.cut:
            usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
            self._chunk({"finishReason": answer.finish or "STOP"}, usageMetadata=usage)

    def _chunk(self, candidate, **fields):
        chunk = {"candidates": [candidate], "modelVersion": "gemini-3-flash-preview", **fields}
        self.wfile.write(f"data: {json.dumps(chunk)}\r\n\r\n".encode())


@pytest.fixture
def gemini(served, monkeypatch):
    def start(script, **options):
        agent, provider = served(script, Gemini, **options)
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", provider.env["OPENAI_BASE_URL"].removesuffix("/v1"))
        monkeypatch.setenv("GOOGLE_API_KEY", "scripted-api-key")
        return agent, provider

    return start


async def test_a_call_makes_a_round_trip_with_its_signature(gemini):
    agent, provider = gemini([Answer("Looking.", CALL, reasoning="Think."), "Done."], instructions="Be brief.")
    assert (await agent.call("Go")).text == "Done."
    request = provider.requests[1]
    [user], [thought, text, call], [result] = (content["parts"] for content in request["contents"])
    assert request["systemInstruction"]["parts"] == [{"text": "Be brief."}]
    assert (user["text"], thought["text"], text["text"]) == ("Go", "Think.", "Looking.")
    assert (call["functionCall"]["args"], call["thoughtSignature"]) == ({"text": "hi"}, "c2lnbmVk")
    assert list(result["functionResponse"]["response"].values()) == ["hi"]
    assert request["tools"][0]["functionDeclarations"][0]["name"] == "echo"
    assert agent.turns[-1].usage == Usage(20, 10)


async def test_calls_and_system_messages_that_the_model_did_not_make_are_accepted(gemini):
    agent, provider = gemini(["Done."])
    await agent.invoke("echo", text="hi")
    agent.append("Late")
    assert (await agent.call("Go")).text == "Done."
    assert "Late" in json.dumps(provider.requests[0]["contents"])


@pytest.mark.parametrize(
    "first",
    [Answer("Looking.", CALL, cut=True), Answer(finish="MALFORMED_FUNCTION_CALL"), Failure(429), Failure(503)],
    ids=["cut", "malformed", "429", "503"],
)
async def test_a_request_without_a_whole_answer_is_made_again(gemini, first):
    agent, provider = gemini([first, "Done."])
    assert (await agent.call("Go")).text == "Done."
    assert (results(agent), provider.requests) == ([], [provider.requests[0]] * 2)


@pytest.mark.parametrize("finish", ["MAX_TOKENS", "SAFETY"])
async def test_an_answer_that_is_ended_early_stops_the_turn(gemini, finish):
    agent, _ = gemini([Answer(finish=finish)])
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
async def test_an_error_is_understood_and_not_retried_by_the_client(gemini, failure, kind, words, retry_after):
    _, provider = gemini(lambda _: failure)
    model = LanguageModel(Gemini.model)
    with pytest.raises(ModelError, match=words) as raised:
        await model.request("", ASKED)
    await model.close()
    assert (raised.value.kind, raised.value.retry_after, len(provider.requests)) == (kind, retry_after, 1)
