"""Where a server's logs and traces go."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from wakeline.errors import SetupError
from wakeline.storage.mongo_errors import is_news
from wakeline.telemetry import LOG_FIELDS


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = {name: value for name, value in (LOG_FIELDS.get() or {}).items() if name != "tenant"}
        return " ".join([super().formatMessage(record), *(f"{name}={value}" for name, value in ids.items())])


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": record.getMessage()}
        error = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps({**line, **(LOG_FIELDS.get() or {}), **error})


def log_to_stderr(level: str = "warning", form: str = "text") -> None:
    """Show our lines from a level on, and the libraries' warnings."""
    handler = logging.StreamHandler()
    handler.addFilter(is_news)
    handler.setFormatter(_Json() if form == "json" else _Text("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=max(logging.WARNING, logging.getLevelNamesMapping()[level.upper()]), handlers=[handler])
    logging.getLogger("wakeline").setLevel(level.upper())


@contextmanager
def exporting_traces() -> Iterator[None]:
    """Send spans over OTLP if OpenTelemetry's own variables name an endpoint, and the app has set up nothing."""
    if not (os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        yield
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise SetupError('An OTLP endpoint is set, and sending traces needs: pip install "wakeline[otel]"') from None
    os.environ.setdefault("OTEL_SERVICE_NAME", "wakeline")
    provider = TracerProvider()
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()
