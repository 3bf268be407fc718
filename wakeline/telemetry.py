"""What turns, steps, model requests and tool calls tell traces, metrics and logs.

Spans follow OpenTelemetry's GenAI conventions, and hold ids and counts but no prompt, argument or result.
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
_NAMES = {
    "turn": "gen_ai.agent.name",
    "step": "gen_ai.agent.name",
    "model": "gen_ai.request.model",
    "tool": "gen_ai.tool.name",
}
_FAILURES = {"error", "failed", "unknown"}


@dataclass(slots=True)
class Span:
    """A piece of work. Whoever does it sets its outcome."""

    kind: Kind
    name: str
    """Of the agent, the model or the tool."""
    attributes: dict[str, Any] = field(default_factory=dict)
    outcome: str = "ok"
    seconds: float = 0


OBSERVER: ContextVar[Callable[[Span], None] | None] = ContextVar("wakeline_observer", default=None)
"""Is told of each span that ends in this task."""
LOG_FIELDS: ContextVar[Mapping[str, str] | None] = ContextVar("wakeline_log_fields", default=None)
"""What each line that this task logs is about."""


@contextmanager
def logging_about(**fields: str) -> Iterator[None]:
    """Add fields to whatever a block logs."""
    token = LOG_FIELDS.set({**(LOG_FIELDS.get() or {}), **fields})
    try:
        yield
    finally:
        LOG_FIELDS.reset(token)


@contextmanager
def span(kind: Kind, name: str, attributes: Mapping[str, Any]) -> Iterator[Span]:
    """Time a block, and trace it if OpenTelemetry's SDK is in use."""
    work, began = Span(kind, name, dict(attributes)), time.perf_counter()
    with _traced(work) if "opentelemetry.sdk.trace" in sys.modules else nullcontext():
        try:
            yield work
        except BaseException as error:
            if isinstance(error, Exception):
                work.outcome, work.attributes["error.type"] = "error", type(error).__name__
            elif work.outcome == "ok":
                work.outcome = "interrupted"
            raise
        finally:
            work.seconds = time.perf_counter() - began
            if observe := OBSERVER.get():
                observe(work)


@contextmanager
def _traced(work: Span) -> Iterator[None]:
    from opentelemetry import trace

    operation = _OPERATIONS.get(work.kind)
    work.attributes |= {_NAMES[work.kind]: work.name} | ({"gen_ai.operation.name": operation} if operation else {})
    with trace.get_tracer("wakeline").start_as_current_span(
        f"{operation or work.kind} {work.name}",
        kind=trace.SpanKind.CLIENT if work.kind == "model" else trace.SpanKind.INTERNAL,
        attributes=work.attributes,
        record_exception=False,  # Its message may hold a secret.
        set_status_on_exception=False,
    ) as traced:
        try:
            yield
        finally:
            if work.outcome in _FAILURES:
                work.attributes.setdefault("error.type", work.outcome)
                traced.set_status(trace.StatusCode.ERROR)
            traced.set_attributes({**work.attributes, "wakeline.outcome": work.outcome})
