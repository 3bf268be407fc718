"""A scripted OpenAI-compatible streaming endpoint on loopback.

    with Provider([Answer(calls=[("add_stop", {"city": "Oslo"})]), "Done."]) as provider:
        ...  # Run the code under test with `provider.env` in its environment.
    assert provider.requests[0]["messages"][-1]["content"] == "Add Oslo."

Like a hosted provider, it refuses a broken history with status 400.
"""

import json
import re
import select
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Answer:
    """A streamed answer, which counts as 10 input and 5 output tokens. A plain string stands for `Answer(text)`."""

    text: str | Sequence[str] = ""
    """A string is sent a word at a time; a list gives the exact pieces."""
    calls: Sequence[tuple] = ()
    """Each is `(tool, arguments)` or `(tool, arguments, id)`. Arguments given as a string are sent as they are."""
    reasoning: str = ""
    finish: str | None = None
    """A finish reason in place of the usual one, such as "length". `tests.dialects` puts it in each API's words."""
    afterthought: str = ""
    """Reasoning that comes after the text and the calls."""
    refusal: str = ""
    chunks: Sequence[dict] = ()
    """In Chat Completions, choices that are sent as they are, after the text."""
    cut: bool = False
    """End the stream before its finish chunk."""
    breaks: str | None = None
    """In `tests.dialects`, how the stream breaks in the middle of a call: "end", "reset" or "error"."""
    pause: threading.Event | None = None
    """After the first piece of text, wait until this is set or the client leaves."""


@dataclass(frozen=True)
class Failure:
    """An HTTP error."""

    status: int
    message: str = "Scripted failure."
    headers: Mapping[str, str] = field(default_factory=dict)
    code: str | None = None


class Provider:
    """Plays `script`: a list of answers in order, or a function from a request's JSON body to an answer.

    `env` points a client here. `requests` holds every JSON body, and `refusals` the reason for each 400 that the
    script did not ask for, running out of answers included. `paused` is set once a stream has reached its pause,
    and `abandoned` once a client has left during one.
    """

    def __init__(self, script, handler=None):
        self._handler = handler or Handler
        self.requests = []
        self.refusals = []
        self.paused = threading.Event()
        self.abandoned = threading.Event()
        self._script = script if callable(script) else iter(script)
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), self._handler)
        self._server.provider = self
        self.env = {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self._server.server_port}/v1",
            "OPENAI_API_KEY": "scripted-api-key",
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{self._server.server_port}",
            "ANTHROPIC_API_KEY": "scripted-api-key",
            "GOOGLE_GEMINI_BASE_URL": f"http://127.0.0.1:{self._server.server_port}",
            "GOOGLE_API_KEY": "scripted-api-key",
            "WAKELINE_MODEL": self._handler.model,
        }
        threading.Thread(target=self._server.serve_forever, args=[POLL_SECONDS], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        with self._lock:
            self.requests.append(request)
            reason = self._handler.why_refused(request)
            if not reason and not callable(self._script):
                if (answer := next(self._script, None)) is not None:
                    return answer
                reason = "the script has no answer left"
            if reason:
                self.refusals.append(reason)
                return Failure(400, reason)
        return self._script(request)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256  # The default of 5 stalls a burst of clients for seconds.


class Handler(BaseHTTPRequestHandler):
    """Speaks Chat Completions. `tests.dialects` has the other APIs."""

    model = "openai-chat:scripted"
    disable_nagle_algorithm = True

    @staticmethod
    def why_refused(request):
        return _why_refused(request["messages"])

    def do_POST(self):
        with suppress(ConnectionError):
            size = int(self.headers["Content-Length"])
            if len(body := self.rfile.read(size)) < size:
                return  # The client left while sending.
            answer = self.server.provider._answer(json.loads(body))
            if isinstance(answer, Failure):
                self._begin(answer.status, {"Content-Type": "application/json", **answer.headers})
                self.wfile.write(json.dumps({"error": {"message": answer.message, "code": answer.code}}).encode())
            else:
                self._begin(200, {"Content-Type": "text/event-stream"})
                self._stream(Answer(answer) if isinstance(answer, str) else answer)

    def log_message(self, *_):
        pass

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _stream(self, answer):
        pieces = re.findall(r"\S+\s*|\s+", answer.text) if isinstance(answer.text, str) else answer.text
        self._delta(role="assistant")
        if answer.reasoning:
            self._delta(reasoning_content=answer.reasoning)
        for piece in pieces[:1]:
            self._delta(content=piece)
        if answer.pause and not self._wait_for(answer.pause):
            return
        for piece in pieces[1:]:
            self._delta(content=piece)
        for index, (tool, arguments, *chosen) in enumerate(answer.calls):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            # Ids repeat between answers by default, so nothing can come to rely on them.
            opening = {"id": chosen[0] if chosen else f"c{index}", "type": "function", "function": {"name": tool}}
            self._delta(tool_calls=[{"index": index, **opening}])
            for half in (text[: len(text) // 2], text[len(text) // 2 :]):
                self._delta(tool_calls=[{"index": index, "function": {"arguments": half}}])
        if answer.afterthought:
            self._delta(reasoning_content=answer.afterthought)
        if answer.refusal:
            self._delta(refusal=answer.refusal)
        for choice in answer.chunks:
            self._event(choices=[{"index": 0, **choice}])
        if not answer.cut:
            self._delta(finish=answer.finish or ("tool_calls" if answer.calls else "stop"))
            self._event(choices=[], usage={"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15})
            self.wfile.write(b"data: [DONE]\n\n")

    def _wait_for(self, event):
        provider = self.server.provider
        provider.paused.set()
        while not event.wait(POLL_SECONDS):
            # The request has been read whole, so a readable socket is one that the client closed.
            if select.select([self.connection], [], [], 0)[0]:
                provider.abandoned.set()
                return False
            if provider._closed.is_set():
                return False
        return True

    def _delta(self, finish=None, **delta):
        self._event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    def _event(self, **fields):
        chunk = {"id": "answer", "object": "chat.completion.chunk", "created": 1, "model": "scripted", **fields}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())


def _why_refused(messages):
    seen, waiting = set(), set()
    for message in messages:
        calls = message.get("tool_calls", [])
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return f"orphan result {message['tool_call_id']}"
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        elif message["role"] == "assistant" and not calls and not message.get("content"):
            return "empty assistant message"
        for call in calls:
            if call["id"] in seen:
                return f"repeated call id {call['id']}"
            if len(call["id"]) > 40 or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call["function"]["name"]):
                return f"invalid id or tool name in call {call['id']}"
            if not _is_json_object(call["function"]["arguments"]):
                return f"arguments that are not a JSON object in call {call['id']}"
            seen.add(call["id"])
            waiting.add(call["id"])
    return f"unanswered call {min(waiting)}" if waiting else None


def _is_json_object(text):
    constants = []
    with suppress(ValueError):
        return isinstance(json.loads(text, parse_constant=constants.append), dict) and not constants
    return False
