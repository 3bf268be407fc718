import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from types import SimpleNamespace

import pytest
from pydantic_ai.messages import TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIStreamedResponse
from pydantic_ai.models.test import TestModel

from tests.provider import Answer, Failure, Provider
from wakeline.agents.model.language_model import NO_MODEL, LanguageModel
from wakeline.errors import ErrorKind, ModelError
from wakeline.records.messages import Message, Reply, Role, ToolCall, Usage

NAME = "openai-chat:scripted"
HELLO = [Message(Role.USER, "Hello")]


@pytest.fixture
def serve(monkeypatch):
    def start(script):
        provider = stack.enter_context(Provider(script))
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        return provider

    with ExitStack() as stack:
        yield start


@pytest.fixture
async def model():
    model = LanguageModel(NAME)
    yield model
    await model.close()


async def failure_of(model, **options):
    with pytest.raises(ModelError) as caught:
        await model.request("", HELLO, **options)
    return caught.value


def calling(*ids):
    return Message(Role.ASSISTANT, calls=tuple(ToolCall("f", {"of": id}, id) for id in ids))


def result(id):
    return Message(Role.TOOL, f"result of {id}", call_id=id)


def stored(reply, **changes):
    data = json.loads(json.dumps(reply.provider_data))
    fields = {"text": reply.text, "calls": reply._tool_calls, "reasoning": reply.reasoning, "provider_data": data}
    return Message(Role.ASSISTANT, **{**fields, **changes})


def projection(request):
    return [(message["role"], message["content"]) for message in request["messages"]]


async def test_text_is_streamed_without_the_reasoning(serve, model):
    serve([Answer("One two three", reasoning="Count.")])
    pieces = []
    reply = await model.request("", HELLO, on_text=pieces.append)
    assert pieces == ["One ", "two ", "three"]
    assert (reply.text, reply.reasoning, reply.usage, reply.cut_off) == ("One two three", "Count.", Usage(10, 5), None)


async def test_instructions_settings_and_lax_tools_are_sent(serve, model):
    provider = serve(["Hi"])
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    schema["additionalProperties"] = False
    tool = SimpleNamespace(name="f", description="Do it.", input_schema=schema)
    reply = await model.request("Be brief.", iter(HELLO), [tool], settings={"temperature": 0.25})
    [request] = provider.requests
    assert projection(request) == [("system", "Be brief."), ("user", "Hello")]
    assert request["tools"][0]["function"] == {"name": "f", "description": "Do it.", "parameters": schema}
    assert request["temperature"] == 0.25
    assert reply == Reply("Hi", usage=Usage(10, 5))


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        (f'{{"n": {2**70 + 1}}}', {"n": 2**70 + 1}),
        ("", {}),
        ("null", None),
        ("[]", []),
        ('{"\\ud800": ["\\udc00", "\\ud83d\\ude00"]}', {"\ufffd": ["\ufffd", "😀"]}),
        ('{"a": "\ud800', '{"a": "\ufffd'),
        *[(text, text) for text in ('{"a": ', '{"a": NaN}', '{"a": -Infinity}', '{"a": 1e999}')],
        pytest.param("[" * 100_000, "[" * 100_000, id="bottomless"),
    ],
)
async def test_arguments_are_parsed_or_left_raw_and_the_next_request_is_valid(serve, model, text, parsed):
    serve([Answer(calls=[("f", text)]), "Done"])
    reply = await model.request("", HELLO)
    assert reply.calls == (ToolCall("f", parsed),)
    assert (await model.request("", [*HELLO, stored(reply)])).text == "Done"


async def test_a_repeated_call_id_gives_separate_calls(serve, model):
    serve([Answer(calls=[("f", {"n": 1}, "same"), ("f", {"n": 2}, "same")])])
    assert (await model.request("", HELLO)).calls == (ToolCall("f", {"n": 1}), ToolCall("f", {"n": 2}))


async def test_split_surrogates_are_joined_and_lone_ones_replaced(serve, model):
    serve([Answer(["a\ud83d", "\ude00b\udc00", "\ud83d"], [("f\ud800", {})], reasoning="\ud800"), "Done"])
    pieces = []
    reply = await model.request("", HELLO, on_text=pieces.append)
    assert "".join(pieces) == reply.text == "a😀b\ufffd\ufffd"
    assert (reply.reasoning, reply.calls[0].tool) == ("\ufffd", "f\ufffd")
    assert (await model.request("\ud800", [Message(Role.USER, "\ud800"), stored(reply)])).text == "Done"


@pytest.mark.parametrize("reason", ["length", "content_filter"])
async def test_an_answer_that_the_provider_ended_early_says_why(serve, model, reason):
    serve([Answer("Once upon", finish=reason)])
    reply = await model.request("", HELLO)
    assert (reply.text, reply.cut_off) == ("Once upon", reason)


@pytest.mark.parametrize("partial", [{}, {"text": "Once upon"}, {"calls": [("f", '{"a"')]}, {"calls": [("f", {})]}])
async def test_a_stream_without_its_finish_chunk_is_broken(serve, model, partial):
    serve([Answer(**partial, cut=True)])
    assert (await failure_of(model)).kind is ErrorKind.TIMEOUT


async def test_a_cut_off_answer_is_not_accepted_if_the_library_drops_its_private_finish_flag(serve, model, monkeypatch):
    get = OpenAIStreamedResponse.get

    def get_and_drop_the_flag(stream):
        monkeypatch.delattr(OpenAIStreamedResponse, "_has_finish_reason", raising=False)
        vars(stream).pop("_has_finish_reason", None)
        return get(stream)

    monkeypatch.setattr(OpenAIStreamedResponse, "get", get_and_drop_the_flag)
    serve([Answer("Once upon", cut=True)])
    with pytest.raises(AttributeError, match="_has_finish_reason") as caught:
        await model.request("", HELLO)
    assert caught.traceback[-1].path.name == "reply.py"


@pytest.mark.parametrize(
    ("failure", "kind", "words"),
    [
        (Failure(429), ErrorKind.RATE_LIMIT, "rate limit"),
        (Failure(429, code="insufficient_quota"), ErrorKind.MODEL, "out of credit"),
        (Failure(401), ErrorKind.MODEL, "OPENAI_API_KEY"),
        (Failure(404, code="model_not_found"), ErrorKind.MODEL, "no such model"),
        (Failure(400, code="context_length_exceeded"), ErrorKind.MODEL, "too long"),
        (Failure(400, "Bad temperature."), ErrorKind.MODEL, "Bad temperature."),
        (Failure(408), ErrorKind.TIMEOUT, "HTTP 408"),
        (Failure(500), ErrorKind.TIMEOUT, "HTTP 500"),
        (Failure(503), ErrorKind.TIMEOUT, "HTTP 503"),
    ],
)
async def test_an_http_error_has_a_kind_and_is_not_retried(serve, model, failure, kind, words):
    provider = serve([failure])
    error = await failure_of(model)
    assert (error.kind, error.retry_after, len(provider.requests)) == (kind, None, 1)
    assert words in str(error)


async def test_retry_after_is_read_as_seconds_or_a_date(serve, model):
    date = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    serve([Failure(429, headers={"Retry-After": value}) for value in ("7", "0.5", date, "soon")])
    waits = [(await failure_of(model)).retry_after for _ in range(4)]
    assert waits == [7, 0.5, pytest.approx(3600, abs=120), None]


@pytest.mark.parametrize("status", [400, 401, 500])
async def test_an_error_shows_no_credentials(serve, model, status):
    serve([Failure(status, "scripted-api-key failed at http://me:hunter2@127.0.0.1/v1?key=hunter3 \ud800")])
    message = str(await failure_of(model)).encode()
    assert b"scripted-api-key" not in message
    assert b"hunter" not in message


async def test_a_refused_connection_can_be_retried(monkeypatch, model):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://me:hunter2@127.0.0.1:{unheard.getsockname()[1]}/v1")
        error = await failure_of(model, settings={"timeout": 1})
    assert error.kind is ErrorKind.TIMEOUT
    assert "hunter2" not in str(error)


async def test_a_silent_stream_times_out(serve, model):
    serve([Answer("One two", pause=threading.Event())])
    assert (await failure_of(model, settings={"timeout": 0.05})).kind is ErrorKind.TIMEOUT


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (None, NO_MODEL),
        ("nobody:model", "`provider:name`"),
        ("bare-name", "`provider:name`"),
        ("openai:any", "OPENAI_API_KEY"),
        ("groq:any", 'pip install "pydantic-ai-slim[groq]"'),
    ],
)
async def test_check_raises_what_a_request_would(monkeypatch, name, words):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setitem(sys.modules, "groq", None)
    model = LanguageModel(name)
    with pytest.raises(ModelError) as caught:
        await model.check()
    assert words in str(caught.value)
    assert caught.value.kind is ErrorKind.MODEL
    assert str(await failure_of(model)) == str(caught.value)


async def test_an_empty_api_key_counts_as_missing(serve, monkeypatch, model):
    serve([])
    monkeypatch.setenv("OPENAI_API_KEY", "")
    with pytest.raises(ModelError, match="OPENAI_API_KEY"):
        await model.check()


async def test_check_sends_nothing(serve, model):
    provider = serve([])
    await model.check()
    assert provider.requests == []


async def test_every_call_is_followed_by_exactly_one_result(serve, model):
    provider = serve(["Done"])
    between = [Message(Role.SYSTEM, "Note"), Message(Role.ASSISTANT, " "), Message(Role.USER, "Go on")]
    await model.request("", [*HELLO, result("x"), calling("a", "b", "c"), result("c"), *between, *[result("a")] * 2])
    assert projection(provider.requests[0]) == [
        ("user", "Hello"),
        ("assistant", None),
        ("tool", "result of a"),
        ("tool", "This call has no result."),
        ("tool", "result of c"),
        ("user", "<system>Note</system>"),
        ("user", "Go on"),
    ]


async def test_a_growing_history_keeps_its_prefix(serve, model):
    provider = serve(lambda request: "Done")
    history = [calling("a" * 80), result("a" * 80), Message(Role.ASSISTANT, "Hm"), calling("b"), result("b")]
    for end in range(len(history) + 1):
        if end == 0 or not history[end - 1].calls:
            await model.request("Be brief.", history[:end])
    longest = provider.requests[-1]["messages"]
    assert all(request["messages"] == longest[: len(request["messages"])] for request in provider.requests)
    assert [message["role"] for message in longest[:3]] == ["system", "user", "assistant"]
    assert all(request["messages"][-1]["role"] in ("user", "tool") for request in provider.requests)


async def test_invalid_names_and_arguments_go_back_in_an_accepted_form(serve, model):
    provider = serve(["Done"])
    calls = (ToolCall("my tool.é" * 20, '{"a": '), ToolCall("", {"a": float("nan")}))
    await model.request("", [*HELLO, Message(Role.ASSISTANT, calls=calls)])
    sent = provider.requests[0]["messages"][1]["tool_calls"][0]["function"]
    assert json.loads(sent["arguments"]) == {"invalid_arguments": '{"a": '}


async def test_a_late_system_message_is_recast_for_a_provider_that_refuses_it(serve):
    provider = serve(["Done"])
    async with OpenAIChatModel("scripted", profile={"supports_inline_system_prompts": False}) as instance:
        await LanguageModel(instance).request("", [*HELLO, calling("a"), result("a"), Message(Role.SYSTEM, "Note")])
    role, text = projection(provider.requests[0])[-1]
    assert role == "user"
    assert "Note" in text


async def test_reasoning_goes_back_in_the_field_that_it_came_in(serve, model):
    provider = serve([Answer("Hi", reasoning="Greet."), "Done"])
    await model.request("", [*HELLO, stored(await model.request("", HELLO))])
    assert provider.requests[1]["messages"][1] == {"role": "assistant", "content": "Hi", "reasoning_content": "Greet."}


@pytest.mark.parametrize("text", ["Looking.", "Rewritten by a hook."])
async def test_signed_reasoning_goes_back_in_its_place(text):
    seen = []

    async def stream(messages, info):
        seen.append(messages)
        yield {0: DeltaThinkingPart(content="First.", signature="one")}
        yield "Looking."
        yield {1: DeltaThinkingPart(content="", signature="hidden")}
        yield {2: DeltaThinkingPart(content="Second.", signature="two")}
        yield {3: DeltaToolCall(name="f", json_args="{}")}

    model = LanguageModel(FunctionModel(stream_function=stream))
    reply = await model.request("", HELLO)
    assert reply.reasoning == "First.\n\nSecond."
    assert "First" not in json.dumps(reply.provider_data)
    await model.request("", [*HELLO, stored(reply, text=text)])
    parts = seen[1][1].parts
    assert [type(part) for part in parts] == [ThinkingPart, TextPart, ThinkingPart, ThinkingPart, ToolCallPart]
    assert [part.content for part in parts[:4]] == ["First.", text, "", "Second."]
    assert [parts[index].signature for index in (0, 2, 3)] == ["one", "hidden", "two"]


async def test_signed_reasoning_goes_back_unchanged_after_redacted_reasoning():
    seen = []

    async def stream(messages, info):
        seen.append(messages)
        for index, content in enumerate(["", "\n\nOne", "Two"]):
            yield {index: DeltaThinkingPart(content=content, signature="signed")}
        yield "Hi"

    model = LanguageModel(FunctionModel(stream_function=stream))
    await model.request("", [*HELLO, stored(await model.request("", HELLO))])
    assert [part.content for part in seen[1][1].parts] == ["", "\n\nOne", "Two", "Hi"]


async def test_a_model_instance_answers():
    model = LanguageModel(TestModel(custom_output_text="Hi there"))
    assert (await model.request("", HELLO)).text == "Hi there"


async def test_a_fallback_model_fails_as_its_last_model_did(serve):
    provider = serve([Failure(500), Failure(429)])
    async with FallbackModel(NAME, NAME) as instance:
        assert (await failure_of(LanguageModel(instance))).kind is ErrorKind.RATE_LIMIT
    assert len(provider.requests) == 2


async def test_closing_spares_the_client_of_a_given_instance(serve):
    serve(["Hi"])
    instance = OpenAIChatModel("scripted")
    model = LanguageModel(instance)
    await model.request("", HELLO)
    await model.close()
    assert not instance.client.is_closed()
    await instance.client.close()


async def test_concurrent_requests_overlap_and_get_their_own_answers(serve, model):
    everyone = threading.Barrier(20, timeout=30)

    def echo(request):
        everyone.wait()
        return request["messages"][-1]["content"]

    serve(echo)
    prompts = [f"I am number {number}" for number in range(20)]
    replies = await asyncio.gather(*(model.request("", [Message(Role.USER, prompt)]) for prompt in prompts))
    assert [reply.text for reply in replies] == prompts


async def test_text_arrives_before_the_stream_ends(serve, model):
    resume = threading.Event()
    serve([Answer("One two", pause=resume)])
    async with asyncio.timeout(30):
        assert (await model.request("", HELLO, on_text=lambda _: resume.set())).text == "One two"


async def test_cancelling_closes_the_stream(serve, model):
    provider = serve([Answer("One two", pause=threading.Event()), "Again"])
    task = asyncio.create_task(model.request("", HELLO, on_text=lambda _: task.cancel()))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await asyncio.to_thread(provider.abandoned.wait, 30)
    assert (await model.request("", HELLO)).text == "Again"


async def test_an_exception_in_on_text_passes_through_and_closes_the_stream(serve, model):
    provider = serve([Answer("One two", pause=threading.Event())])
    with pytest.raises(ZeroDivisionError):
        await model.request("", HELLO, on_text=lambda _: 1 / 0)
    assert await asyncio.to_thread(provider.abandoned.wait, 30)


@pytest.mark.parametrize("closes", [True, False])
def test_a_model_works_on_one_event_loop_after_another(serve, closes):
    serve(lambda request: "Hi")
    model = LanguageModel(NAME)

    async def use():
        replies = await asyncio.gather(model.request("", HELLO), model.request("", HELLO))
        if closes:
            await model.close()
        return [reply.text for reply in replies]

    assert asyncio.run(use()) == asyncio.run(use()) == ["Hi", "Hi"]


def test_the_model_library_is_not_imported_until_it_is_needed():
    code = (
        "import sys; from wakeline.agents.model.language_model import LanguageModel; LanguageModel('openai:any');"
        "assert not {'pydantic_ai', 'openai'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def wire_call(arguments="{}"):
    return {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": arguments}}]}


WIRE_RESULT = {"role": "tool", "tool_call_id": "a", "content": ""}


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        ([wire_call()], "unanswered call"),
        ([wire_call(), {"role": "user", "content": "Hi"}, WIRE_RESULT], "unanswered call"),
        ([WIRE_RESULT], "orphan result"),
        ([wire_call(), WIRE_RESULT] * 2, "repeated call id"),
        ([wire_call("[]"), WIRE_RESULT], "not a JSON object"),
        ([wire_call('{"a": NaN}'), WIRE_RESULT], "not a JSON object"),
    ],
)
def test_the_scripted_provider_refuses_a_broken_history(serve, messages, reason):
    provider = serve(["Hi"])
    body = json.dumps({"messages": messages}).encode()
    with pytest.raises(urllib.error.HTTPError, match="400") as caught:
        urllib.request.urlopen(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body)
    caught.value.close()
    assert reason in provider.refusals[0]
