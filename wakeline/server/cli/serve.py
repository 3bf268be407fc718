"""`wakeline serve`: runs one server process, from its start to a clean stop."""

import asyncio
import errno
import gc
import os
import signal
import socket
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import uvicorn
from uvicorn.loops.auto import auto_loop_factory
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.protocol import State

from wakeline.agents.agent import definition_of
from wakeline.agents.model.language_model import NO_MODEL, LanguageModel
from wakeline.agents.step.drivers import is_scripted
from wakeline.errors import SetupError
from wakeline.runtime.app_definition import AppDefinition
from wakeline.runtime.runtime import GRACE_SECONDS, Runtime
from wakeline.server.cli.observability import exporting_traces
from wakeline.server.database import database
from wakeline.server.http.asgi import authenticator_for, create_asgi
from wakeline.server.http.auth import HOW_TO
from wakeline.server.http.local_only import is_loopback
from wakeline.server.preflight import check_data_dir, check_models
from wakeline.server.settings import Settings

DROPPED_FIELDS = r"coroutine '(Executor\.|GraphQLCoreConverter\.|Link\.show').*was never awaited"
"""Matches a harmless warning: when a client leaves in mid-answer, graphql-core drops the fields it had not begun."""


class HttpServer(uvicorn.Server):
    """A Uvicorn server that installs no signal handlers, so that its owner decides how to stop."""

    def __init__(self, app: Any, frame_bytes: int) -> None:
        options: dict[str, Any] = {"log_config": None, "access_log": False, "lifespan": "off"}
        # The margin lets a frame just over the limit reach `Guard`, whose refusal names the limit.
        options |= {"ws_max_size": frame_bytes + 2**16, "ws_per_message_deflate": False}
        # A proxy that keeps idle connections for longer than we do, often for 60 s, sends requests into closed ones.
        super().__init__(uvicorn.Config(app, timeout_graceful_shutdown=2, timeout_keep_alive=75, **options))

    def capture_signals(self) -> Any:
        return nullcontext()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for connection in self.server_state.connections:
            if isinstance(connection, WebSocketsSansIOProtocol) and connection.conn.state is State.CLOSING:
                # Otherwise Uvicorn tries to close a socket that the client is closing already, and raises.
                connection.close_sent = True
        await super().shutdown(sockets)


def stop_signals() -> list[signal.Signals]:
    """Return the signals that stop a server. SIGHUP is left out if it is being ignored, as it is under nohup."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals


def run_server(app: AppDefinition, settings: Settings, say: Callable[[str], None], *, demo: bool = False) -> None:
    """Serve an app until a stop signal arrives. The port and the settings are checked before the database starts."""
    signals = stop_signals()
    for signum in signals:
        signal.signal(signum, signal.default_int_handler)
    check_data_dir(app, settings)
    model = LanguageModel(settings.model)
    authenticator = authenticator_for(app, settings)
    with bound_socket(settings.host, settings.port) as listener:
        if not (authenticator.enabled or is_loopback(listener.getsockname()[0])):
            raise SetupError(f"Whoever can reach {settings.host} could read and change all the data. {HOW_TO}")
        asyncio.run(check_models(app, settings))
        with exporting_traces(), database(settings, demo=demo) as store:
            try:
                runtime = Runtime(
                    app, store, model, settings.lease_seconds, limits=settings, thread_cache_mb=settings.thread_cache_mb
                )
                server = HttpServer(create_asgi(runtime, settings, authenticator), settings.max_request_bytes)
                _tune_garbage_collector()
                warnings.filterwarnings("ignore", DROPPED_FIELDS, RuntimeWarning)
                with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
                    runner.run(_run(runtime, server, listener, signals, lambda: say(_banner(app, settings, listener))))
            finally:
                for signum in signals:  # The embedded mongod is stopped next, which no signal may interrupt.
                    signal.signal(signum, signal.SIG_IGN)


def _tune_garbage_collector() -> None:
    """Collect garbage less often, since cached threads and versions are many small objects that live long.

    Full collections must not become too rare either, because a thread that has left the cache holds reference cycles.
    """
    gc.freeze()
    gc.set_threshold(10_000, 2, 10)


@contextmanager
def bound_socket(host: str, port: int) -> Iterator[socket.socket]:
    """Yield a socket that is bound to the address but not listening yet. Raise `SetupError` if it cannot be bound."""
    try:
        family, kind, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError):
        raise SetupError(
            f"{host!r} is not an address of this machine. Give --host an address such as 127.0.0.1"
        ) from None
    with socket.socket(family, kind, protocol) as listener:
        if os.name == "posix":  # On Windows this option would let two servers share a port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with _port_errors(host, port):
            listener.bind(address)
        yield listener


@contextmanager
def _port_errors(host: str, port: int) -> Iterator[None]:
    """Turn an `OSError` from binding or listening into a `SetupError` that names the flag to change."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(f"Port {port} is taken. Stop what is using it, or choose another with --port") from None
        raise SetupError(f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port") from None


async def _run(
    runtime: Runtime,
    server: HttpServer,
    listener: socket.socket,
    signals: list[signal.Signals],
    ready: Callable[[], None],
) -> None:
    """Run the runtime and the HTTP server until a signal arrives. Then stop the turns, subscriptions and server."""
    try:
        async with runtime.running():
            stop_requests: asyncio.Queue[None] = asyncio.Queue()
            for signum in signals:
                _on_signal(signum, lambda: stop_requests.put_nowait(None))
            with _port_errors(*listener.getsockname()[:2]):
                listener.listen()
            serving = asyncio.create_task(server.serve([listener]))
            ready()
            await _wait_unless_stopped(serving, stop_requests)
            # Subscribers stay connected while the running steps finish. A second signal cuts that short.
            await _wait_unless_stopped(asyncio.create_task(runtime.scheduler.stop(GRACE_SECONDS)), stop_requests)
            await runtime.scheduler.stop(0)
            runtime.hub.close()
            server.should_exit = True
            await serving
    finally:
        await runtime.store.close()


def _on_signal(signum: signal.Signals, handle: Callable[[], None]) -> None:
    """Have the running event loop call `handle` whenever a signal arrives."""
    loop = asyncio.get_running_loop()
    try:
        loop.add_signal_handler(signum, handle)
    except NotImplementedError:  # Windows
        signal.signal(signum, lambda *_: loop.call_soon_threadsafe(handle))


async def _wait_unless_stopped(task: "asyncio.Task[Any]", stop_requests: "asyncio.Queue[None]") -> None:
    """Wait until the task ends or a request to stop arrives. The task is left running."""
    next_request = asyncio.create_task(stop_requests.get())
    await asyncio.wait([task, next_request], return_when=asyncio.FIRST_COMPLETED)
    next_request.cancel()


def _banner(app: AppDefinition, settings: Settings, listener: socket.socket) -> str:
    """Return the text that is printed once the server is listening."""
    host, port = listener.getsockname()[:2]
    if ":" in host:  # IPv6
        host = f"[{host}]"
    url = f"http://{host}:{port}"
    data = "your MongoDB" if settings.mongo_url else settings.data_dir.resolve()
    lines = [f"Wakeline is serving {url}/graphql", f"Inspector: {url}/", f"Data: {data}"]
    definitions = map(definition_of, app.agents.values())
    if settings.model:
        lines.append(f"Model: {settings.model}")
    elif any(definition.model.model is None and not is_scripted(definition.driver) for definition in definitions):
        lines.append(NO_MODEL)
    return "\n".join([*lines, "Press Ctrl-C to stop."])
