"""The spans and log fields by which turns, steps, model requests and tool calls reach traces, metrics and logs.

Spans follow OpenTelemetry's GenAI conventions. They hold ids and counts, but no prompt, argument or result.
"""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["turn", "step", "model", "tool"]
_OPERATIONS = {"turn": "invoke_agent", "model": "chat", "tool": "execute_tool"}
_NAME_ATTRIBUTES = {
    "turn": "gen_ai.agent.name",
    "step": "gen_ai.agent.name",
    "model": "gen_ai.request.model",
    "tool": "gen_ai.tool.name",
}
_FAILURES = {"error", "failed", "unknown"}


@dataclass(slots=True)
class Span:
    """One timed turn, step, model request or tool call. The code that does the work sets `outcome`."""

    kind: Kind
    name: str
    """The name of the agent, the model or the tool."""
    attributes: dict[str, Any] = field(default_factory=dict)
    outcome: str = "ok"
    seconds: float = 0


OBSERVER: ContextVar[Callable[[Span], None] | None] = ContextVar("wakeline_observer", default=None)
"""The function, if any, that is called with each span that ends in the current task."""
LOG_FIELDS: ContextVar[Mapping[str, str] | None] = ContextVar("wakeline_log_fields", default=None)
"""The fields that are added to each line that the current task logs."""


@contextmanager
def logging_about(**fields: str) -> Iterator[None]:
    """Add fields to every line that is logged inside the block."""
    token = LOG_FIELDS.set({**(LOG_FIELDS.get() or {}), **fields})
    try:
        yield
    finally:
        LOG_FIELDS.reset(token)


@contextmanager
def span(kind: Kind, name: str, attributes: Mapping[str, Any]) -> Iterator[Span]:
    """Time the block as a span and report it to the observer. Trace it too if OpenTelemetry's SDK is in use."""
    work = Span(kind, name, dict(attributes))
    began = time.perf_counter()
    # An app that has not imported the SDK collects no traces, and need not have OpenTelemetry installed.
    tracing = _traced(work) if "opentelemetry.sdk.trace" in sys.modules else nullcontext()
    with tracing:
        try:
            yield work
        except BaseException as error:
            if isinstance(error, Exception):
                work.outcome = "error"
                work.attributes["error.type"] = type(error).__name__
            elif work.outcome == "ok":
                work.outcome = "interrupted"
            raise
        finally:
            work.seconds = time.perf_counter() - began
            if observe := OBSERVER.get():
                observe(work)


@contextmanager
def _traced(work: Span) -> Iterator[None]:
    """Open an OpenTelemetry span around the block, and give it the final outcome and attributes of `work`."""
    from opentelemetry import trace

    operation = _OPERATIONS.get(work.kind)
    work.attributes[_NAME_ATTRIBUTES[work.kind]] = work.name
    if operation:
        work.attributes["gen_ai.operation.name"] = operation
    with trace.get_tracer("wakeline").start_as_current_span(
        f"{operation or work.kind} {work.name}",
        kind=trace.SpanKind.CLIENT if work.kind == "model" else trace.SpanKind.INTERNAL,
        attributes=work.attributes,
        record_exception=False,  # An exception's message may hold a secret.
        set_status_on_exception=False,
    ) as traced:
        try:
            yield
        finally:
            if work.outcome in _FAILURES:
                work.attributes.setdefault("error.type", work.outcome)
                traced.set_status(trace.StatusCode.ERROR)
            traced.set_attributes({**work.attributes, "wakeline.outcome": work.outcome})
