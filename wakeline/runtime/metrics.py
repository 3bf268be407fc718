"""One server's Prometheus metrics."""

from collections.abc import Callable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from wakeline.telemetry import Span

_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)
_SUBJECTS = {"turn": "agent", "step": "agent", "model": "model", "tool": "tool"}
_MOST_MODELS = 100


class Metrics:
    """The Prometheus metrics of one server. Labels hold names from the app, and never a tenant, a user or an id."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._models: set[str] = set()
        self._seconds = {
            kind: Histogram(
                f"wakeline_{kind}_seconds",
                f"How long each {kind} ran on this server.",
                [subject, "outcome"],
                buckets=_BUCKETS,
                registry=registry,
            )
            for kind, subject in _SUBJECTS.items()
        }
        self._histogram = cache(lambda kind, *labels: self._seconds[kind].labels(*labels))
        self._tokens = Counter("wakeline_tokens", "Tokens read and written.", ["model", "direction"], registry=registry)
        self.take_overs = Counter("wakeline_take_overs", "Turns taken over from a lapsed lease.", registry=registry)

    def gauge(self, name: str, description: str, read: Callable[[], float]) -> None:
        """Add a gauge whose value comes from calling `read` at each scrape."""
        Gauge(f"wakeline_{name}", description, registry=self._registry).set_function(read)

    def observe(self, span: Span) -> None:
        """Record how long a finished turn, step, model request or tool call took, and a model request's tokens."""
        name = span.name
        if span.kind == "model":
            # A client can name any model for its thread, so the number of labels needs a bound.
            if len(self._models) < _MOST_MODELS:
                self._models.add(name)
            if name not in self._models:
                name = "other"
            for direction in ("input", "output"):
                self._tokens.labels(name, direction).inc(span.attributes.get(f"gen_ai.usage.{direction}_tokens", 0))
        self._histogram(span.kind, name, span.outcome).observe(span.seconds)

    def text(self) -> bytes:
        """Return all the metrics in Prometheus's text format."""
        return generate_latest(self._registry)
