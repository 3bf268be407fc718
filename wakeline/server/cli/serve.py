"""One server process, from its start to a clean stop."""

import asyncio
import errno
import gc
import signal
import socket
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import uvicorn
from uvicorn.loops.auto import auto_loop_factory
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from wakeline.agents.agent import definition_of
from wakeline.agents.model import NO_MODEL, LanguageModel
from wakeline.agents.step.drivers import is_scripted
from wakeline.errors import SetupError
from wakeline.runtime.declaration import Declaration
from wakeline.runtime.runtime import GRACE_SECONDS, Runtime
from wakeline.server.cli.observability import exporting_traces
from wakeline.server.database import database
from wakeline.server.http.asgi import authenticator_for, create_asgi
from wakeline.server.http.auth import HOW_TO
from wakeline.server.http.local_only import is_loopback
from wakeline.server.preflight import check_data_dir, check_models
from wakeline.server.settings import Settings

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
DROPPED_FIELDS = r"coroutine '(Executor\.|GraphQLCoreConverter\.|Link\.show').*was never awaited"
"""When a client leaves in mid-answer, graphql-core drops the fields that it had not begun. Nothing is lost."""


class HttpServer(uvicorn.Server):
    """Uvicorn, leaving signals to its owner."""

    def __init__(self, app: Any, frame_bytes: int) -> None:
        options: dict[str, Any] = {"log_config": None, "access_log": False, "lifespan": "off"}
        # A frame just past the limit gets through to where its refusal can name that limit.
        options |= {"ws_max_size": frame_bytes + 2**16, "ws_per_message_deflate": False}
        # A proxy that keeps idle connections for longer than we do, often for 60 s, sends requests into closed ones.
        super().__init__(uvicorn.Config(app, timeout_graceful_shutdown=2, timeout_keep_alive=75, **options))

    def capture_signals(self) -> Any:
        return nullcontext()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for each in self.server_state.connections:
            if isinstance(each, WebSocketsSansIOProtocol) and each.conn.state.name == "CLOSING":
                each.close_sent = True  # Or Uvicorn tries to close what its client is closing, and raises.
        await super().shutdown(sockets)


def stop_signals() -> list[signal.Signals]:
    """Those that stop a server. One that the parent has us ignore, as nohup does, stays ignored."""
    return [each for each in _STOP_SIGNALS if each is not signal.SIGHUP or signal.getsignal(each) is not signal.SIG_IGN]


def serve(app: Declaration, settings: Settings, say: Callable[[str], None], *, demo: bool = False) -> None:
    """Serve until a signal says stop. What is likely to fail is tried before the database is started."""
    signals = stop_signals()
    for each in signals:
        signal.signal(each, signal.default_int_handler)
    check_data_dir(app, settings)
    model, authenticator = LanguageModel(settings.model), authenticator_for(app, settings)
    with bound(settings.host, settings.port) as listener:
        if not (authenticator.enabled or is_loopback(listener.getsockname()[0])):
            raise SetupError(f"Whoever can reach {settings.host} could read and change all the data. {HOW_TO}")
        asyncio.run(check_models(app, settings))
        with exporting_traces(), database(settings, demo=demo) as store:
            try:
                runtime = Runtime(
                    app, store, model, settings.lease_seconds, limits=settings, thread_cache_mb=settings.thread_cache_mb
                )
                server = HttpServer(create_asgi(runtime, settings, authenticator), settings.max_request_bytes)
                _spare_the_collector()
                warnings.filterwarnings("ignore", DROPPED_FIELDS, RuntimeWarning)
                with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
                    runner.run(_run(runtime, server, listener, signals, lambda: say(_banner(app, settings, listener))))
            finally:
                for each in signals:  # The embedded mongod is being stopped, and must not be left half way.
                    signal.signal(each, signal.SIG_IGN)


def _spare_the_collector() -> None:
    """Threads and versions are many small objects that stay, which the default would go through far too often.

    A thread that has left the cache holds cycles, so full collections must not become too rare either.
    """
    gc.freeze()
    gc.set_threshold(10_000, 2, 10)


@contextmanager
def bound(host: str, port: int) -> Iterator[socket.socket]:
    """A socket that has the address, and does not listen yet. Raises `SetupError`."""
    try:
        family, kind, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError):
        raise SetupError(
            f"{host!r} is not an address of this machine. Give --host an address such as 127.0.0.1"
        ) from None
    with socket.socket(family, kind, protocol) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with _port_errors(host, port):
            listener.bind(address)
        yield listener


@contextmanager
def _port_errors(host: str, port: int) -> Iterator[None]:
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
    try:
        async with runtime.running():
            asked: asyncio.Queue[None] = asyncio.Queue()
            for each in signals:
                asyncio.get_running_loop().add_signal_handler(each, asked.put_nowait, None)
            with _port_errors(*listener.getsockname()[:2]):
                listener.listen()
            serving = asyncio.create_task(server.serve([listener]))
            ready()
            await _first(serving, asyncio.create_task(asked.get()))
            # Subscribers stay connected while the running steps finish. A second signal cuts that short.
            await _first(asyncio.create_task(runtime.scheduler.stop(GRACE_SECONDS)), asyncio.create_task(asked.get()))
            await runtime.scheduler.stop(0)
            runtime.hub.close()
            server.should_exit = True
            await serving
    finally:
        await runtime.store.close()


async def _first(task: "asyncio.Task[Any]", rival: "asyncio.Task[Any]") -> None:
    await asyncio.wait([task, rival], return_when=asyncio.FIRST_COMPLETED)
    rival.cancel()


def _banner(app: Declaration, settings: Settings, listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    data = "your MongoDB" if settings.mongo_url else settings.data_dir.resolve()
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    lines = [f"Wakeline is serving {url}/graphql", f"Inspector: {url}/", f"Data: {data}"]
    if settings.model:
        lines.append(f"Model: {settings.model}")
    elif any(it.model.model is None and not is_scripted(it.driver) for it in map(definition_of, app.agents.values())):
        lines.append(NO_MODEL)
    return "\n".join([*lines, "Press Ctrl-C to stop."])
