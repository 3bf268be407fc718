"""Reads the list of an MCP server's tools, and keeps it up to date while a session lasts."""

import asyncio
from contextlib import suppress
from typing import Any

import anyio
from mcp import Client, MCPError, types
from mcp.client.subscriptions import ListenNotSupportedError

_CHANGED = "notifications/tools/list_changed"
_WAIT_SECONDS = 5
"""How long steps wait for a changed list. After that they go on with the list from before."""
_LONGEST_PAUSE_SECONDS = 60


class Listing:
    """The tools of one session. `tools` is None until they have been read, and then a new list after each change."""

    def __init__(self) -> None:
        self.tools: list[types.Tool] | None = None
        self._outdated = asyncio.Event()
        self._settled = asyncio.Event()
        self._settled.set()
        self._wait_until = 0.0

    def notice(self, message: Any) -> Any:
        """Note a notification that the tools have changed, and return any notification as it is.

        The SDK calls this before it delivers later results, so the step after a call sees the changes of that call.
        """
        if message.method == _CHANGED:
            self._mark_outdated()
        return message

    def _mark_outdated(self) -> None:
        self._outdated.set()
        if self._settled.is_set():
            self._settled.clear()
            self._wait_until = asyncio.get_running_loop().time() + _WAIT_SECONDS

    async def wait_for_changes(self) -> None:
        """Wait, for a few seconds at most, until the changes that the server has announced have been read."""
        if not self._settled.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._wait_until):
                    await self._settled.wait()

    async def read(self, client: Client) -> None:
        """Read every page of the list. Only a missing or repeated cursor ends it, since an empty cursor is valid."""
        self._outdated.clear()
        tools: dict[str, types.Tool] = {}
        followed: set[str | None] = set()
        cursor = None
        while cursor not in followed:
            followed.add(cursor)
            try:
                page = await client.list_tools(cursor=cursor)
            except MCPError as error:
                if cursor == "" and error.code == types.INVALID_PARAMS:  # This server did mean the end.
                    break
                raise
            tools |= {tool.name: tool for tool in page.tools}
            cursor = page.next_cursor
        self.tools = list(tools.values())
        if not self._outdated.is_set():
            self._settled.set()

    async def follow(self, client: Client) -> None:
        """Read the list again whenever it changes. Return only once it cannot be read."""
        async with anyio.create_task_group() as tasks:
            capability = client.server_capabilities.tools
            if capability and capability.list_changed:
                tasks.start_soon(self._subscribe, client)
            with suppress(Exception):  # The next connection reports the cause, if that lasts.
                while True:
                    await self._outdated.wait()
                    await self.read(client)
            tasks.cancel_scope.cancel()

    def end(self) -> None:
        """Release the steps that wait for changes, because the session takes no more calls."""
        self._settled.set()

    async def _subscribe(self, client: Client) -> None:
        """Keep a subscription open, without which a server of the protocol of 2026 announces no changes."""
        pause = 1
        while True:
            try:
                async with client.listen(tools_list_changed=True) as events:
                    self._mark_outdated()  # Changes from before the subscription are not announced.
                    async for _ in events:
                        pass  # `notice` has seen the event.
            except ListenNotSupportedError:
                return
            except Exception:
                self._mark_outdated()  # Reading the list shows whether the server is down.
            await anyio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
