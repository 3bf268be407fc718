"""Logs, metrics and traces, from one real server whose model and OTLP collector are mocks on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE
from prometheus_client.parser import text_string_to_metric_families

from tests.provider import Answer, Failure, Provider
from tests.server.library import new_thread, send
from tests.serving import serve_process, until
from tests.storage.test_mongo import in_database
from wakeline import LanguageModel, telemetry
from wakeline.runtime.metrics import Metrics

APP = """
import logging
from wakeline import Agent, App, ErrorPolicy, tool

def note(text: str) -> str:
    logging.getLogger("shop").warning("Two\\nlines")
    return "private result"

def crash() -> None:
    raise RuntimeError("private cause")

tools = [note, crash, tool(note, name="guarded", approval="call"), Agent("helper").as_tool()]
app = App(agents=[Agent("clerk", instructions="private rules", tools=tools, error_policy=ErrorPolicy(backoff=0.001))])
"""
SCRIPT = [
    Failure(500, "private excuse"),
    Answer(calls=[("note", {"text": "private argument"}), ("crash", {}), ("helper", {"prompt": "private errand"})]),
    "private report",
    "private answer",
    Answer(calls=[("guarded", {"text": "private argument"})]),
]


@contextmanager
def collector():
    """Gives its address, and the path and body of each request."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", posts
        finally:
            server.shutdown()


def values(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


@pytest.fixture(scope="module")
async def seen(tmp_path_factory, mongo_url):
    """What a server told of a turn that ended and of one that waits."""
    (folder := tmp_path_factory.mktemp("observing")).joinpath("app.py").write_text(APP)
    flags = ["--mongo-url", in_database(mongo_url, "observing"), "--log-format", "json", "--log-level", "info"]
    with Provider(SCRIPT) as provider, collector() as (endpoint, posts):
        env = {**provider.env, "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "no_proxy": "127.0.0.1"}
        async with serve_process("app.py", *flags, "--mongo-driver", "pymongo", cwd=folder, env=env) as server:
            thread = await new_thread(server)
            turns = [await send(server, thread, "private question", "id status") for _ in range(2)]
            assert [turn["status"] for turn in turns] == ["COMPLETED", "WAITING"]

            async def idle():
                text = (await server.http.get("/metrics")).text
                return "wakeline_running_turns 0" in text and text

            metrics = await until(idle)
            server.process.terminate()
            assert await server.process.wait() == 0
            lines = [*map(json.loads, server.stderr().splitlines())]
    batches = [each for _, body in posts for each in ExportTraceServiceRequest.FromString(body).resource_spans]
    spans = [span for batch in batches for scope in batch.scope_spans for span in scope.spans]
    spans.sort(key=lambda span: span.start_time_unix_nano)
    return SimpleNamespace(**locals())


def named(seen, name):
    return [span for span in seen.spans if span.name == name]


async def test_each_log_line_is_json_and_names_its_thread_and_turn(seen):
    about = {"tenant": "default", "thread_id": seen.thread, "turn_id": seen.turns[0]["id"]}
    (own,) = [line for line in seen.lines if line["logger"] == "shop"]
    assert own == {"time": own["time"], "level": "warning", "logger": "shop", "message": "Two\nlines", **about}
    (error,) = [line for line in seen.lines if line["level"] == "error"]
    assert error.items() >= about.items() and error["exception"].endswith("RuntimeError: private cause")
    helper, *ends = [line for line in seen.lines if line["message"].startswith("The turn is")]
    assert [line["turn_id"] for line in ends] == [turn["id"] for turn in seen.turns]
    assert helper["thread_id"] != seen.thread


async def test_metrics_count_work_by_outcome_and_tokens_by_direction(seen):
    samples = [sample for family in text_string_to_metric_families(seen.metrics) for sample in family.samples]

    def figures(name):
        return {" ".join(each.labels.values()): each.value for each in samples if each.name == f"wakeline_{name}"}

    assert figures("turn_seconds_count") == {"clerk completed": 1, "helper completed": 1, "clerk waiting": 1}
    assert figures("step_seconds_count") == {"clerk failed": 1, "clerk ok": 1, "helper ok": 1, "clerk waiting": 1}
    assert figures("model_seconds_count") == {"scripted error": 1, "scripted ok": 4}
    tools = {"succeeded note", "failed crash", "succeeded helper", "waiting guarded"}
    assert figures("tool_seconds_count") == dict.fromkeys(tools, 1)
    assert figures("tokens_total") == {"input scripted": 40, "output scripted": 20}
    assert figures("take_overs_total") == {"": 0} and seen.thread not in seen.metrics


def test_model_names_that_clients_make_up_do_not_grow_the_metrics_without_end():
    metrics = Metrics()
    for number in range(1000):
        metrics.observe(telemetry.Span("model", f"model{number}"))
    counts = [line for line in metrics.text().decode().splitlines() if line.startswith("wakeline_model_seconds_count")]
    assert len(counts) == 101 and counts[-1].endswith('{model="other",outcome="ok"} 900.0')


async def test_spans_nest_from_turn_to_step_to_model_and_tool_and_on_into_a_sub_agent(seen):
    def below(id):
        return [(span.name, *below(span.span_id)) for span in seen.spans if span.parent_span_id == id]

    chat = ("chat scripted",)
    helper = ("execute_tool helper", ("invoke_agent helper", ("step helper", chat)))
    first = ("step clerk", chat, chat, ("execute_tool note",), ("execute_tool crash",), helper)
    assert below(b"") == [
        ("invoke_agent clerk", first, ("step clerk", chat)),
        ("invoke_agent clerk", ("step clerk", chat, ("execute_tool guarded",))),
    ]
    assert len({span.trace_id for span in seen.spans}) == 2


async def test_spans_have_the_attributes_of_the_genai_conventions(seen):
    known = {value for name, value in vars(gen_ai).items() if name.startswith("GEN_AI_")} | {ERROR_TYPE}
    assert {key for span in seen.spans for key in values(span.attributes) if not key.startswith("wakeline.")} <= known
    operations, operation = gen_ai.GenAiOperationNameValues, gen_ai.GEN_AI_OPERATION_NAME
    turn, chat, call = (named(seen, name)[-1] for name in ("invoke_agent clerk", "chat scripted", "execute_tool note"))
    assert values(turn.attributes) == {
        operation: operations.INVOKE_AGENT.value,
        gen_ai.GEN_AI_AGENT_NAME: "clerk",
        gen_ai.GEN_AI_CONVERSATION_ID: seen.thread,
        "wakeline.turn.id": seen.turns[1]["id"],
        "wakeline.outcome": "waiting",
    }
    assert chat.kind == Span.SPAN_KIND_CLIENT and values(chat.attributes) == {
        operation: operations.CHAT.value,
        gen_ai.GEN_AI_PROVIDER_NAME: gen_ai.GenAiProviderNameValues.OPENAI.value,
        gen_ai.GEN_AI_REQUEST_MODEL: "scripted",
        gen_ai.GEN_AI_USAGE_INPUT_TOKENS: 10,
        gen_ai.GEN_AI_USAGE_OUTPUT_TOKENS: 5,
        "wakeline.outcome": "ok",
    }
    found = values(call.attributes)
    assert (found[operation], found[gen_ai.GEN_AI_TOOL_NAME]) == (operations.EXECUTE_TOOL.value, "note")
    assert found[gen_ai.GEN_AI_TOOL_CALL_ID].startswith(seen.turns[0]["id"])


@pytest.mark.parametrize(
    "prefix", ["anthropic", "google", "google-cloud", "bedrock", "mistral", "xai", "azure", "groq"]
)
def test_a_provider_goes_by_its_name_in_the_conventions(prefix):
    provider, _ = LanguageModel(f"{prefix}:some")._names
    assert provider in {each.value for each in gen_ai.GenAiProviderNameValues}


async def test_only_what_failed_is_marked_as_an_error(seen):
    failed = [span for span in seen.spans if span.status.code == Status.STATUS_CODE_ERROR]
    assert [(span.name, values(span.attributes)[ERROR_TYPE]) for span in failed] == [
        ("step clerk", "failed"),
        ("chat scripted", "ModelError"),
        ("execute_tool crash", "failed"),
    ]


async def test_the_collector_gets_no_prompt_argument_result_cause_or_key(seen):
    assert {path for path, _ in seen.posts} == {"/v1/traces"}
    assert values(seen.batches[0].resource.attributes)["service.name"] == "wakeline"
    assert not any(secret in body for _, body in seen.posts for secret in (b"private", b"scripted-api-key"))
