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
    from wakeline.tools.mcp.connection import Server

logger = logging.getLogger("wakeline")
_RETRY_WAIT_SECONDS = 5
"""How long a server that was down may hold up a step. After that, the attempt to connect goes on in the background."""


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
        self._per_tool = dict(per_tool or {})
        self._address().check()
        self._check_options()
        self._server: Server | None = None
        self._tools: list[Tool[..., Any]] | None = None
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
        """Return the server's tools as it first listed them, or None if the server has not answered yet.

        Raise `DefinitionError` if the options do not fit the listed tools.
        """
        if self._tools is not None:
            return self._tools
        # The SDK takes a second to import, which would stall every other turn. So a thread imports it first.
        await asyncio.to_thread(importlib.import_module, "wakeline.tools.mcp.remote_tool")
        from wakeline.tools.mcp.connection import Server
        from wakeline.tools.mcp.remote_tool import remote_tool

        if self._server is None:
            self._server = Server(self._address)
        connection = self._server.connection()
        await connection.wait_for_opening(_RETRY_WAIT_SECONDS if self._problem else None)
        if connection.listed is None:
            if connection.problem not in (None, self._problem):
                self._problem = connection.problem
                logger.warning("The tools of the %r are left out until it answers: %s", self, self._problem)
        elif self._tools is None:  # A concurrent call may have made the tools during the wait.
            options = self._options_by_tool([listed.name for listed in connection.listed])
            self._tools = [
                remote_tool(self._server, listed, options[listed.name])
                for listed in connection.listed
                if listed.name in options
            ]
        return self._tools

    def _options_by_tool(self, names: list[str]) -> dict[str, Options]:
        """Return the options of each tool to take, given the `names` of all the server's tools.

        Raise `DefinitionError` if `only` or `per_tool` names a tool that the server lacks.
        """
        unknown = {*(self._only or ()), *self._per_tool} - set(names)
        if unknown:
            raise DefinitionError(f"The {self!r} has no tool {min(unknown)!r}. It has: {', '.join(names) or 'none'}")
        return {
            name: {"name": _name_for_models(self._prefix + name), **self._options, **self._per_tool.get(name, {})}
            for name in names
            if self._only is None or name in self._only
        }

    async def close(self) -> None:
        """Disconnect, and end the process of a stdio server. The next tool call connects again."""
        if self._server:
            await self._server.close()


def _name_for_models(name: str) -> str:
    """Return an MCP tool's name in a form that model providers accept. They allow fewer characters than MCP does."""
    return re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-]|$)", "_", name)[:64]
