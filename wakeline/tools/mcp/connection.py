"""The connection to an MCP server, made again when it is lost.

The SDK's contexts must be left by the task that entered them, so each connection has a task of its own. When
`asyncio.run` ends it cancels that task, which stops the server of a script that never closes.
"""

import asyncio
import contextvars
import logging
import math
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import anyio
import httpx2
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from wakeline.errors import WakelineError
from wakeline.limits import limits

if TYPE_CHECKING:
    from wakeline.tools.mcp.toolset import MCPTools

logger = logging.getLogger("wakeline")


class ServerFailure(WakelineError):
    """An MCP server gave no result for a call."""


class Server:
    """An MCP server, behind one connection at a time."""

    def __init__(self, source: "MCPTools") -> None:
        self._source = source
        self._connections: list[MCPConnection] = []
        """The last is the current one. Any before it are still ending."""

    def connection(self) -> "MCPConnection":
        """The current connection, which may still be opening."""
        loop = asyncio.get_running_loop()
        self._connections = [each for each in self._connections if not each.task.done() and each.loop is loop]
        if not (self._connections and self._connections[-1].usable()):
            self._connections.append(MCPConnection(self._source))
        return self._connections[-1]

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Make a call, which the server runs at most once. Raises `ServerFailure`, or the server's `MCPError`."""
        with suppress(SessionNotFoundError):  # The server has restarted, and turned the call away.
            return await self.connection().call(name, arguments)
        return await self.connection().call(name, arguments)

    async def close(self) -> None:
        """End every connection, failing the calls in flight."""
        loop = asyncio.get_running_loop()
        if tasks := [each.stop() for each in self._connections if each.loop is loop]:
            await asyncio.wait(tasks)


class MCPConnection:
    """One session with a server. Once settled it has `listed` the tools, or has a `problem`."""

    def __init__(self, source: "MCPTools") -> None:
        self.listed: list[types.Tool] | None = None
        self.problem: str | None = None
        self.loop = asyncio.get_running_loop()
        self._source, self._began = source, self.loop.time()
        self._client: Client | None = None
        self._settled = asyncio.Event()
        self._calls, self._retired = 0, False
        self._status = 200
        """Of the latest answer over HTTP, which the SDK's errors leave out."""
        self._exited: Callable[[], bool] = lambda: False
        # Unlike `Task.cancel`, a scope does not cut short the SDK's stopping of the process.
        self._scope = anyio.CancelScope(deadline=self._began + source.connect_timeout)
        self.task = asyncio.create_task(self._hold(), name=repr(source), context=contextvars.Context())
        self.task.add_done_callback(lambda _: self._settled.set())

    def usable(self) -> bool:
        """Whether a new call may be made on it."""
        if self._client and self._exited():
            self._retire()
        return not self._retired

    def _retire(self) -> None:
        """Take no new call, and end with the last one."""
        self._retired = True
        if not self._calls:
            self._scope.cancel()

    def stop(self) -> asyncio.Task[None]:
        """Begin to end it, and return the task to wait for."""
        self._retired = True
        self._scope.cancel()
        return self.task

    async def settled(self, patience: float | None = None) -> None:
        """Wait until it is open or has failed, or until it is `patience` seconds old."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(patience and self._began + patience):
                await self._settled.wait()

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """See `Server.call`."""
        self._calls += 1
        try:
            await self.settled()
            if self._client is None:
                logger.warning("The %r cannot be reached: %s", self._source, self.problem or "it was closed")
                raise ServerFailure("The tool's MCP server cannot be reached, so the call was not made.")
            return await self._client.call_tool(name, arguments)
        except SessionNotFoundError:
            self._retired = True
            raise
        except ConnectionClosedError as error:
            self._retired = True
            logger.warning("The %r was lost during a call of %s: %s", self._source, name, error)
            raise ServerFailure(
                "The connection to the tool's MCP server was lost. The call may or may not have taken effect."
            ) from error
        finally:
            self._calls -= 1
            if self._retired:
                self._retire()

    async def _hold(self) -> None:
        try:
            async with self._http_client() if self._source.url else nullcontext() as http:
                with self._scope:
                    await self._serve(http)
            if self.listed is None and not self._retired:
                self.problem = f"it did not answer in {self._source.connect_timeout:g} seconds (connect_timeout)"
        except Exception as error:
            self.problem = self._explained(error)

    async def _serve(self, http: httpx2.AsyncClient | None) -> None:
        async with AsyncExitStack() as stack:
            streams = await stack.enter_async_context(self._transport(http))
            if http is None:
                pipe: Any = streams[0]
                self._exited = lambda: pipe.statistics().open_send_streams == 0
            client = await stack.enter_async_context(Client(nullcontext(streams), cache=None))
            page = await client.list_tools()
            listed = [*page.tools]
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                listed += page.tools
            self._client, self.listed, self._scope.deadline = client, listed, math.inf
            self._settled.set()
            try:
                await anyio.sleep_forever()
            finally:
                self._client = None
                self.stop()  # However it was cancelled: the SDK limits its goodbye only inside a cancelled scope.

    def _transport(self, http: httpx2.AsyncClient | None) -> Any:
        source = self._source
        if source.url:
            # Kept open, or else one call's network error would end the other threads' calls.
            return streamable_http_client(
                source.url,
                http_client=http,
                keep_open_on_network_error=True,
                max_sse_event_size=4 * limits().max_value_bytes,
            )
        program, *arguments = source.command
        cwd = str(source.cwd) if source.cwd else None
        parameters = StdioServerParameters(command=program, args=arguments, env=source.env, cwd=cwd)
        return stdio_client(parameters, sys.__stderr__ or sys.stderr)  # A notebook's stderr is no file.

    def _http_client(self) -> httpx2.AsyncClient:
        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self._status = response.status_code
                # Many servers answer 400 for a session that they have lost, where the protocol says 404.
                if self._status == 400 and "mcp-session-id" in response.request.headers:
                    self._retire()

        # No time limit of its own: each tool has one.
        return httpx2.AsyncClient(
            headers=self._source.headers,
            timeout=httpx2.Timeout(None, connect=self._source.connect_timeout),
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [note]},
        )

    def _explained(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if self._status >= 400:
            return f"it answered HTTP {self._status}. Check the url and the headers"
        if isinstance(error, ConnectionClosedError):
            return f"{error}. Check that it runs" if self._source.url else "it exited. See what it wrote to stderr"
        return f"{type(error).__name__}: {error}"
