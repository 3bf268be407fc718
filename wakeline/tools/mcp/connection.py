"""Keeps a connection to an MCP server, and connects again when the connection is lost.

The SDK's context managers must be left by the task that entered them, so each connection has a task of its own. When
`asyncio.run` ends it cancels that task, which stops the server process even if a script never calls `close`.
"""

import asyncio
import contextvars
import logging
import math
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, nullcontext, suppress
from typing import Any

import anyio
import httpx2
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client import NotificationFilter
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from wakeline.errors import WakelineError
from wakeline.limits import limits
from wakeline.tools.mcp.address import ServerAddress
from wakeline.tools.mcp.listing import Listing

logger = logging.getLogger("wakeline")


class ServerFailure(WakelineError):
    """An MCP server gave no result for a call."""


class Server:
    """The client's side of an MCP server, which sends new calls over one connection at a time."""

    def __init__(self, address: Callable[[], ServerAddress]) -> None:
        self._address = address
        """Returns the address for each new connection, since a user may have changed it, as to renew a token."""
        self._connections: list[MCPConnection] = []
        """The last connection is the current one. Any before it are still closing."""

    def connection(self) -> "MCPConnection":
        """Return the current connection, or start a new one if it is unusable. The connection may not be open yet."""
        loop = asyncio.get_running_loop()
        self._connections = [each for each in self._connections if not each.task.done() and each.loop is loop]
        if not (self._connections and self._connections[-1].usable()):
            self._connections.append(MCPConnection(self._address()))
        return self._connections[-1]

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Call a tool, which the server runs at most once. Raise `ServerFailure`, or the server's own `MCPError`."""
        with suppress(SessionNotFoundError):  # The server has restarted and refused the call, so a retry is safe.
            return await self.connection().call(name, arguments)
        return await self.connection().call(name, arguments)

    async def close(self) -> None:
        """End every connection, failing the calls in flight."""
        loop = asyncio.get_running_loop()
        tasks = [each.stop() for each in self._connections if each.loop is loop]
        if tasks:
            await asyncio.wait(tasks)


class MCPConnection:
    """One session with an MCP server, which opens in a background task.

    Once the session is open, `listing` holds the server's tools. If it cannot be opened, `problem` says why.
    """

    def __init__(self, address: ServerAddress) -> None:
        self.listing = Listing()
        self.problem: str | None = None
        self.loop = asyncio.get_running_loop()
        self._address = address
        self._started_at = self.loop.time()
        self._client: Client | None = None
        self._open_or_failed = asyncio.Event()
        self._calls_in_flight = 0
        self._retired = False
        self._http_status = 200
        """The status of the latest HTTP response, which the SDK's errors leave out."""
        self._exited: Callable[[], bool] = lambda: False
        """Returns whether the process of a stdio server has ended."""
        # Unlike `Task.cancel`, cancelling a scope lets the SDK finish stopping the server's process.
        self._scope = anyio.CancelScope(deadline=self._started_at + address.connect_timeout)
        self.task = asyncio.create_task(self._run(), name=repr(address), context=contextvars.Context())
        self.task.add_done_callback(lambda _: self._open_or_failed.set())

    def usable(self) -> bool:
        """Return whether this connection takes new calls."""
        if self._client and self._exited():
            self._retire()
        return not self._retired

    def _retire(self) -> None:
        """Stop taking new calls, and close the connection as soon as no call is in flight."""
        self._retired = True
        self.listing.end()
        if not self._calls_in_flight:
            self._scope.cancel()

    def stop(self) -> asyncio.Task[None]:
        """Begin to close the connection now, and return the task that ends when it is closed."""
        self._retired = True
        self.listing.end()
        self._scope.cancel()
        return self.task

    async def wait_for_opening(self, max_age: float | None = None) -> None:
        """Wait until the connection is open or has failed, or until `max_age` seconds after it began to open."""
        deadline = None if max_age is None else self._started_at + max_age
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await self._open_or_failed.wait()

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Call a tool once the connection is open. Raise `ServerFailure` if the connection fails to open or is lost."""
        self._calls_in_flight += 1
        try:
            await self.wait_for_opening()
            if self._client is None:
                logger.warning("The %r cannot be reached: %s", self._address, self.problem or "it was closed")
                raise ServerFailure("The tool's MCP server cannot be reached, so the call was not made.")
            return await self._client.call_tool(name, arguments)
        except SessionNotFoundError:
            self._retired = True
            raise
        except ConnectionClosedError as error:
            self._retired = True
            logger.warning("The %r was lost during a call of %s: %s", self._address, name, error)
            raise ServerFailure(
                "The connection to the tool's MCP server was lost. The call may or may not have taken effect."
            ) from error
        finally:
            self._calls_in_flight -= 1
            if self._retired:
                self._retire()

    async def _run(self) -> None:
        """Hold the session open for the connection's whole life, and set `problem` if the session fails."""
        try:
            http_client = self._http_client() if self._address.url else nullcontext()
            async with http_client as http:
                with self._scope:
                    await self._hold_session(http)
            if self.listing.tools is None and not self._retired:
                self.problem = f"it did not answer in {self._address.connect_timeout:g} seconds (connect_timeout)"
        except Exception as error:
            self.problem = self._explain(error)

    async def _hold_session(self, http: httpx2.AsyncClient | None) -> None:
        """Open a session, and keep the list of the server's tools up to date until the connection is cancelled."""
        async with AsyncExitStack() as stack:
            streams = await stack.enter_async_context(self._transport(http))
            if http is None:
                pipe: Any = streams[0]
                self._exited = lambda: pipe.statistics().open_send_streams == 0
            middleware = [NotificationFilter(self.listing.notice)]
            client = await stack.enter_async_context(Client(nullcontext(streams), cache=None, middleware=middleware))
            await self.listing.read(client)
            self._client = client
            self._scope.deadline = math.inf  # The connect timeout no longer applies.
            self._open_or_failed.set()
            try:
                await self.listing.follow(client)
                self._retire()
                await anyio.sleep_forever()  # Until the calls in flight have ended.
            finally:
                self._client = None
                # Cancel the scope even if only the task was cancelled: the SDK limits the time that it spends on
                # closing only inside a cancelled scope.
                self.stop()

    def _transport(self, http: httpx2.AsyncClient | None) -> Any:
        """Return the SDK's context manager that opens streams to the server, over HTTP or to a new process."""
        address = self._address
        if address.url:
            # The transport stays open after a network error, or else one failed call would end all the others.
            return streamable_http_client(
                address.url,
                http_client=http,
                keep_open_on_network_error=True,
                max_sse_event_size=4 * limits().max_value_bytes,
            )
        program, *arguments = address.command
        cwd = str(address.cwd) if address.cwd else None
        parameters = StdioServerParameters(command=program, args=arguments, env=address.env, cwd=cwd)
        return stdio_client(parameters, sys.__stderr__ or sys.stderr)  # A notebook's stderr is not a real file.

    def _http_client(self) -> httpx2.AsyncClient:
        async def note_status(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self._http_status = response.status_code
                # Many servers answer 400 for a session that they have lost, where the protocol says 404.
                if self._http_status == 400 and "mcp-session-id" in response.request.headers:
                    self._retire()

        # Only connecting has a time limit here, since each tool has its own.
        return httpx2.AsyncClient(
            headers=self._address.headers,
            timeout=httpx2.Timeout(None, connect=self._address.connect_timeout),
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [note_status]},
        )

    def _explain(self, error: BaseException) -> str:
        """Return the reason why the connection failed, in words for the operator's log."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if self._http_status >= 400:
            return f"it answered HTTP {self._http_status}. Check the url and the headers"
        if not isinstance(error, ConnectionClosedError):
            return f"{type(error).__name__}: {error}"
        if self._address.url:
            return f"{error}. Check that it runs"
        return "it exited. See what it wrote to stderr"
