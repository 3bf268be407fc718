"""Sets up where a server's logs and traces are sent."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from wakeline.errors import SetupError
from wakeline.storage.mongo_errors import is_worth_logging
from wakeline.telemetry import LOG_FIELDS


class _TextFormatter(logging.Formatter):
    """A formatter that ends each line with the ids in `LOG_FIELDS`, except for the tenant."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = {name: value for name, value in (LOG_FIELDS.get() or {}).items() if name != "tenant"}
        return " ".join([super().formatMessage(record), *(f"{name}={value}" for name, value in ids.items())])


class _JsonFormatter(logging.Formatter):
    """A formatter that writes each record as one JSON object, including the ids in `LOG_FIELDS`."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": record.getMessage()}
        line.update(LOG_FIELDS.get() or {})
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def log_to_stderr(level: str = "warning", form: str = "text") -> None:
    """Log to standard error, as text or as JSON. Wakeline logs from `level` up, and libraries never below warnings."""
    handler = logging.StreamHandler()
    handler.addFilter(is_worth_logging)
    if form == "json":
        handler.setFormatter(_JsonFormatter())
    else:
        handler.setFormatter(_TextFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=max(logging.WARNING, logging.getLevelNamesMapping()[level.upper()]), handlers=[handler])
    logging.getLogger("wakeline").setLevel(level.upper())


@contextmanager
def exporting_traces() -> Iterator[None]:
    """Send spans over OTLP during the block, if OpenTelemetry's own variables name an endpoint.

    If the app has installed a tracer provider itself, that provider is left in charge.
    """
    if not (os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        yield
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise SetupError(
            "An OTLP endpoint is set, and sending traces needs: "
            "pip install opentelemetry-sdk opentelemetry-exporter-otlp-proto-http"
        ) from None
    os.environ.setdefault("OTEL_SERVICE_NAME", "wakeline")
    provider = TracerProvider()
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()
