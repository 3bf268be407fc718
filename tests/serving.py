"""Real servers for tests: in this process with `serving`, or as `wakeline serve` with `serve_process`.

async with serving(app, mongo_store, tenant) as server:
    data = await server.query("query($id: ID!) { thread(id: $id) { title } }", id=thread_id)
    async with server.subscribe("subscription { commitAdded { id } }") as events:
        first = await events.next()
"""

import asyncio
import inspect
import json
import os
import re
import socket
import sys
import tempfile
from contextlib import asynccontextmanager
from dataclasses import replace
from unittest.mock import patch

import httpx2
from websockets.asyncio.client import connect

from wakeline import LanguageModel
from wakeline.records.principal import LOCAL
from wakeline.records.threads import Lease
from wakeline.resolvers.build_schema import build_schema
from wakeline.runtime.runtime import LEASE_SECONDS, Runtime
from wakeline.server.cli.serve import HttpServer
from wakeline.server.http.asgi import authenticator_for, create_asgi
from wakeline.server.settings import Settings
from wakeline.storage.store import Query

WAIT_SECONDS = 30
"""Seconds after which a wait fails its test."""


async def until(condition):
    """Wait until a function, plain or async, gives something true, and return that."""
    pause = 0.005
    async with asyncio.timeout(WAIT_SECONDS):
        while True:
            result = condition()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await asyncio.sleep(pause := min(1.2 * pause, 0.05))  # A long wait should leave the cores to others.


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


class Events:
    """One subscription. An event is the value of its root field; `async for` runs until the server completes it."""

    def __init__(self, socket):
        self.socket = socket

    async def raw(self):
        """The next message of the protocol: `next`, `error` or `complete`."""
        async with asyncio.timeout(WAIT_SECONDS):
            while (message := json.loads(await self.socket.recv()))["type"] in ("ping", "pong"):
                pass
        return message

    async def next(self):
        """The next event, or None once the subscription is complete. Fails on errors."""
        message = await self.raw()
        if message["type"] == "complete":
            return None
        assert message["type"] == "next" and not message["payload"].get("errors"), message
        (event,) = message["payload"]["data"].values()
        return event

    async def through(self, typename):
        """The events up to and including the next with this `__typename`, which must be selected."""
        events = [await self.next()]
        while events[-1]["__typename"] != typename:
            events.append(await self.next())
        return events

    async def __aiter__(self):
        while (event := await self.next()) is not None:
            yield event


class Client:
    """Talks to one server. `http` is an HTTP client with its base URL, whose headers a test may set."""

    def __init__(self, port):
        self.port = port
        self.http = httpx2.AsyncClient(
            base_url=f"http://127.0.0.1:{port}", timeout=WAIT_SECONDS, trust_env=False, verify=False
        )

    async def raw(self, text, /, **variables):
        """The whole body of the answer."""
        return (await self.http.post("/graphql", json={"query": text, "variables": variables})).json()

    async def query(self, text, /, **variables):
        """The data of a query or mutation. Fails on GraphQL errors, but not on those in a payload."""
        body = await self.raw(text, **variables)
        assert not body.get("errors"), body["errors"]
        return body["data"]

    async def one(self, text, /, **variables):
        """Like `query`, giving the value of the only root field."""
        (value,) = (await self.query(text, **variables)).values()
        return value

    def socket(self, **options):
        """A WebSocket on which nothing has been sent."""
        url = f"ws://127.0.0.1:{self.port}/graphql"
        return connect(url, subprotocols=["graphql-transport-ws"], proxy=None, max_size=None, max_queue=None, **options)

    @asynccontextmanager
    async def subscribe(self, text, /, **variables):
        """`Events` on a socket of their own. The protocol does not say when the server has begun to listen."""
        async with self.socket() as socket:
            events = Events(socket)
            await socket.send(json.dumps({"type": "connection_init"}))
            assert (await events.raw())["type"] == "connection_ack"
            payload = {"query": text, "variables": variables}
            await socket.send(json.dumps({"type": "subscribe", "id": "1", "payload": payload}))
            yield events


_schemas = {}


def _asgi(runtime, settings):
    """Building a schema takes longer than most tests, so apps with the same classes and settings share one."""
    app = runtime.app
    key = (*app._roots.items(), *app._types, repr(settings))  # It remembers which queries were within the limits.
    if key not in _schemas:
        _schemas[key] = build_schema(app)
    with patch("wakeline.server.http.asgi.build_schema", lambda _: _schemas[key]):
        return create_asgi(runtime, settings, authenticator_for(app, settings))


@asynccontextmanager
async def serving(app, store, tenant, *, model=None, lease_seconds=LEASE_SECONDS, **settings):
    """A `Client`, with the `runtime` that it talks to. Servers with one tenant share their data and their turns."""
    # A scheduler takes up lapsed turns of any tenant, so those that earlier tests left must go.
    for other in {lease.tenant for lease in await store.find(Lease, Query(None))} - {tenant}:
        await store.erase(Lease, Query(other))
    runtime = Runtime(
        app, store, LanguageModel(model), lease_seconds, replace(LOCAL, tenant=tenant), settings := Settings(**settings)
    )
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:  # Without the protocol, asyncio leaves Nagle's delay on.
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        async with runtime.running():
            http, leaving = HttpServer(_asgi(runtime, settings), settings.max_request_bytes), asyncio.Event()
            http.main_loop = leaving.wait  # Its own looks for the end only ten times a second.
            task = asyncio.create_task(http.serve([listener]))
            server = Client(listener.getsockname()[1])
            server.runtime, server.uvicorn = runtime, http
            try:
                async with server.http:
                    await until(lambda: http.started)
                    yield server
            finally:
                await runtime.scheduler.stop(0)  # As if killed: `await runtime.scheduler.stop(n)` first to hand over.
                runtime.hub.close()
                leaving.set()
                await task


@asynccontextmanager
async def _command(arguments, cwd, env):
    with tempfile.TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(
            *[sys.executable, "-c", "from wakeline.server.cli import main; main()", *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
        )
        try:
            yield process, lambda: os.pread(log.fileno(), 2**20, 0).decode()
        finally:
            if process.returncode is None:
                process.terminate()
            try:
                await asyncio.wait_for(process.communicate(), 2 * WAIT_SECONDS)
            except TimeoutError:
                process.kill()
                raise


async def run_command(*arguments, cwd, env=None):
    """Run `wakeline` to its end, giving its exit code, stdout and stderr."""
    async with _command(arguments, cwd, env) as (process, stderr):
        stdout, _ = await asyncio.wait_for(process.communicate(), 2 * WAIT_SECONDS)
        return process.returncode, stdout.decode(), stderr()


@asynccontextmanager
async def serve_process(*arguments, cwd, env=None):
    """A `Client` of `wakeline serve` on a free port, with its `process`, its `banner` and its `stderr()` so far."""
    async with _command(["serve", "--port", "0", *arguments], cwd, env) as (process, stderr):
        try:
            banner = (await asyncio.wait_for(process.stdout.readuntil(b"to stop.\n"), 2 * WAIT_SECONDS)).decode()
        except asyncio.IncompleteReadError:
            raise AssertionError(f"The server did not start: {stderr()}") from None
        server = Client(int(re.search(r":(\d+)/graphql", banner)[1]))
        server.process, server.banner, server.stderr = process, banner, stderr
        async with server.http:
            yield server
