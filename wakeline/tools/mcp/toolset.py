"""`MCPTools`, which stands for the tools of one MCP server in a list of tools."""

import asyncio
import importlib
import importlib.util
import logging
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from wakeline.errors import DefinitionError, SetupError
from wakeline.tools.define.tool import Options, Tool
from wakeline.tools.mcp.address import ServerAddress

if TYPE_CHECKING:
    from mcp import types

    from wakeline.tools.mcp.connection import Server

logger = logging.getLogger("wakeline")
_RETRY_WAIT_SECONDS = 5
"""How long a server that was down may hold up a step. After that, the attempt to connect goes on in the background."""
_MOST_NAMES_IN_NOTICE = 50


class MCPTools:
    """The tools of an MCP server, to put in an agent's or an app's `tools`. All its users share one connection.

    Args:
        command: Starts a server that talks over stdio: a list of words, or a line that is split as a shell would.
        url: The address of a server that talks streamable HTTP.
        env: The command's environment variables. It inherits only a few harmless ones, such as `PATH` and `HOME`.
        cwd: The folder that the command runs in.
        headers: The headers to send with each HTTP request.
        prefix: Text to put before each tool's name.
        only: The tools to take, by the server's names for them. The default is all of them.
        per_tool: Options of `@tool` for single tools, by the server's names for them. These override `options`.
        connect_timeout: Seconds for the server to start and list its tools.
        trust_annotations: Believe the server when it marks a tool read-only, which lets the tool run on a branch and be
            run again after a crash.
        options: Options of `@tool` for every tool, such as `approval="call"` or `timeout=10`.
    """

    def __init__(
        self,
        *,
        command: str | Sequence[str | os.PathLike[str]] | None = None,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        prefix: str = "",
        only: Iterable[str] | None = None,
        per_tool: Mapping[str, Options] | None = None,
        connect_timeout: float = 30,
        trust_annotations: bool = False,
        **options: Unpack[Options],
    ) -> None:
        if importlib.util.find_spec("mcp") is None:
            raise SetupError('MCPTools needs the MCP SDK. Run: pip install "mcp>=2.4,<3"')
        if isinstance(command, str):
            command = shlex.split(command)
        self.command: list[str] = [str(word) for word in command or ()]
        self.url: str | None = url
        self.env: dict[str, str] = dict(env or {})
        self.cwd: str | os.PathLike[str] | None = cwd
        self.headers: dict[str, str] = dict(headers or {})
        self.connect_timeout: float = connect_timeout
        if isinstance(only, str):
            raise DefinitionError(f"MCPTools: only must be a list, even of one: only=[{only!r}]")
        self._prefix = prefix
        self._only = None if only is None else set(only)
        self._options = options
        self._trust_annotations = trust_annotations
        self._per_tool = dict(per_tool or {})
        self._address().check()
        self._check_options()
        self._server: Server | None = None
        self._tools: list[Tool[..., Any]] | None = None
        self._listed: list[types.Tool] | None = None
        """The server's list from which `_tools` were made."""
        self._unusable: set[str] = set()
        self._down = False
        self._problem: str | None = None
        """The latest logged reason why the server could not be reached."""

    def __repr__(self) -> str:
        return repr(self._address())

    def _address(self) -> ServerAddress:
        return ServerAddress(self.command, self.env, self.cwd, self.url, self.headers, self.connect_timeout)

    def _check_options(self) -> None:
        """Raise `DefinitionError` for a mistake in the tool options, without waiting for the server's list of tools."""

        def stand_in() -> None: ...

        for name in ("name", "description"):
            if name in self._options:
                raise DefinitionError(f'MCPTools: {name} is for one tool. Write per_tool={{"tool": {{"{name}": ...}}}}')
        for overrides in ({}, *self._per_tool.values()):
            options: Any = {"name": "MCPTools", "external": True, **self._options, **overrides}
            for name in ("isolation", "memory_mb"):
                if name in options:
                    raise DefinitionError(f"MCPTools: {name} does not apply, since the tools run in their server")
            # A condition's parameters can be checked only once the server has listed the parameters of its tools.
            if callable(options.get("approval_when")):
                options["approval_when"] = stand_in
            Tool(stand_in, **options)

    async def _list_tools(self) -> list[Tool[..., Any]] | None:
        """Return the server's tools as it last listed them, or None if it has never answered.

        The result is the same list object until the tools change. Raise `DefinitionError` if the options do not fit
        the first list.
        """
        server = self._server or await self._new_server()
        await server.connection().listing.wait_for_changes()
        connection = server.connection()  # Reading a changed list may have shown that the connection is lost.
        await connection.wait_for_opening(_RETRY_WAIT_SECONDS if self._down else None)
        listed = connection.listing.tools
        self._down = listed is None
        if listed is None:
            if connection.problem not in (None, self._problem):
                self._problem = connection.problem
                logger.warning("The tools of the %r are left out until it answers: %s", self, self._problem)
            return self._tools
        self._problem = None
        if listed is not self._listed:
            if listed != self._listed:
                self._tools = self._make_tools(server, listed)
            self._listed = listed
        return self._tools

    async def _new_server(self) -> "Server":
        # The SDK takes a second to import, which would stall every other turn. So a thread imports it first.
        await asyncio.to_thread(importlib.import_module, "wakeline.tools.mcp.remote_tool")
        from wakeline.tools.mcp.connection import Server

        if self._server is None:  # A concurrent call may have made it during the import.
            self._server = Server(self._address)
        return self._server

    def _make_tools(self, server: "Server", listed: "list[types.Tool]") -> list[Tool[..., Any]]:
        """Return the tools to take from a list. Raise `DefinitionError` if the first list lacks a named tool."""
        from wakeline.tools.mcp.remote_tool import remote_tool

        names = [each.name for each in listed]
        unknown = {*(self._only or ()), *self._per_tool} - set(names)
        if unknown and self._tools is None:
            raise DefinitionError(f"The {self!r} has no tool {min(unknown)!r}. It has: {', '.join(names) or 'none'}")
        return [
            remote_tool(server, each, self._options_of(each.name), trusted=self._trust_annotations)
            for each in listed
            if self._only is None or each.name in self._only
        ]

    def _options_of(self, name: str) -> Options:
        return {"name": _name_for_models(self._prefix + name), **self._options, **self._per_tool.get(name, {})}

    def _warn_of_unusable(self, name: str, error: DefinitionError) -> None:
        """Log, once for each name, that a tool which the server added later is left out."""
        if name not in self._unusable:
            self._unusable.add(name)
            logger.warning("The new tool %s of the %r is left out: %s", name, self, error)

    def _outage_notice(self) -> str | None:
        """Return the message that tells a turn that the server is down, or None. Users see it, so it has no address."""
        if not self._down:
            return None
        names = [each.name for each in self._tools or ()] or sorted(self._prefix + name for name in self._only or ())
        if self._prefix and not names:
            names = [f"{self._prefix}*"]
        which = f" ({', '.join(names[:_MOST_NAMES_IN_NOTICE])})" if names else ""
        return f"An MCP server could not be reached at this point, so its tools{which} were not available."

    async def close(self) -> None:
        """Disconnect, and end the process of a stdio server. The next tool call connects again."""
        if self._server:
            await self._server.close()


def _name_for_models(name: str) -> str:
    """Return an MCP tool's name in a form that model providers accept. They allow fewer characters than MCP does."""
    return re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-]|$)", "_", name)[:64]
