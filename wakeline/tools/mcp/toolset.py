"""`MCPTools`: the tools of an MCP server, on the same path as any other."""

import asyncio
import importlib
import importlib.util
import logging
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack
from urllib.parse import urlsplit

from wakeline.errors import DefinitionError, SetupError
from wakeline.tools.define.tool import Options, Tool

if TYPE_CHECKING:
    from wakeline.tools.mcp.connection import Server

logger = logging.getLogger("wakeline")
_RETRY_PATIENCE = 5
"""Seconds for which a server that was down may hold up a step. The attempt goes on after that."""


class MCPTools:
    """The tools of an MCP server, for an agent's or an app's tool list. All who list it share one connection.

    Args:
        command: Starts a server that talks over stdio: a list of words, or a line that is split as a shell would.
        url: Of a server that talks streamable HTTP.
        env: The command's environment variables. It inherits only a few harmless ones, such as `PATH` and `HOME`.
        cwd: The folder that the command runs in.
        headers: Sent with each HTTP request.
        prefix: Put before each tool's name.
        only: The server's names of the tools to take, instead of all.
        per_tool: Options of `@tool` by the server's name for a tool. They win over `options`.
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
            raise SetupError('MCPTools needs the MCP SDK. Run: pip install "wakeline[mcp]"')
        self.command: list[str] = shlex.split(command) if isinstance(command, str) else [*map(str, command or ())]
        self.url: str | None = url
        self.env: dict[str, str] = dict(env or {})
        self.cwd: str | os.PathLike[str] | None = cwd
        self.headers: dict[str, str] = dict(headers or {})
        self.connect_timeout: float = connect_timeout
        if isinstance(only, str):
            raise DefinitionError(f"MCPTools: only must be a list, even of one: only=[{only!r}]")
        self._prefix, self._only = prefix, None if only is None else set(only)
        self._options, self._per_tool = options, dict(per_tool or {})
        self._check_address()
        self._check_options()
        self._server: Server | None = None
        self._tools: list[Tool[..., Any]] | None = None
        self._problem: str | None = None

    def __repr__(self) -> str:
        # Credentials tend to be in a URL's path or query, and in a command's later arguments.
        if self.url:
            return f"MCP server at {urlsplit(self.url).netloc.rpartition('@')[2]}"
        shown = re.split(r" --| \S*[:=]", " ".join(self.command[:3]))[0]
        return f"MCP server `{shown}`"

    def _check_address(self) -> None:
        if bool(self.command) == bool(self.url):
            raise DefinitionError('MCPTools takes either command="python server.py" or url="https://example.com/mcp"')
        if self.url and not re.match(r"https?://[^/]", self.url):
            raise DefinitionError("MCPTools: url must start with http:// or https://")
        if self.headers if self.command else self.env or self.cwd:
            raise DefinitionError("MCPTools: env and cwd go with a command, and headers with a url")
        for name, value in (self.env | self.headers).items():
            if not isinstance(value, str):
                raise DefinitionError(f"MCPTools: the value of {name} must be text, not {type(value).__name__}")

    def _check_options(self) -> None:
        def stand_in() -> None: ...

        for own in self._options.keys() & {"name", "description"}:
            raise DefinitionError(f'MCPTools: {own} is for one tool. Write per_tool={{"tool": {{"{own}": ...}}}}')
        for each in ({}, *self._per_tool.values()):
            given: Any = {"name": "MCPTools", "external": True, **self._options, **each}
            for local in given.keys() & {"isolation", "memory_mb"}:
                raise DefinitionError(f"MCPTools: {local} does not apply, since the tools run in their server")
            # A condition's parameters can be checked only once the server has said what its tools take.
            Tool(stand_in, **given | ({"approval_when": stand_in} if callable(given.get("approval_when")) else {}))

    async def _list_tools(self) -> list[Tool[..., Any]] | None:
        """The tools as first listed, or None while the server is down. Raises `DefinitionError`."""
        if self._tools is not None:
            return self._tools
        # The SDK takes a second to import, which would stall every other turn.
        sdk = await asyncio.to_thread(importlib.import_module, "wakeline.tools.mcp.remote_tool")
        server = self._server = self._server or sdk.Server(self)
        connection = server.connection()
        await connection.settled(_RETRY_PATIENCE if self._problem else None)
        if connection.listed is None:
            if connection.problem not in (None, self._problem):
                self._problem = connection.problem
                logger.warning("The tools of the %r are left out until it answers: %s", self, self._problem)
        elif self._tools is None:
            chosen = self._chosen([each.name for each in connection.listed])
            self._tools = [
                sdk.remote_tool(server, each, chosen[each.name]) for each in connection.listed if each.name in chosen
            ]
        return self._tools

    def _chosen(self, names: list[str]) -> dict[str, Options]:
        for unknown in sorted({*(self._only or ()), *self._per_tool} - {*names}):
            raise DefinitionError(f"The {self!r} has no tool {unknown!r}. It has: {', '.join(names) or 'none'}")
        return {
            name: {"name": _for_models(self._prefix + name), **self._options, **self._per_tool.get(name, {})}
            for name in names
            if self._only is None or name in self._only
        }

    async def close(self) -> None:
        """Disconnect, and end the process of a stdio server. The next call connects again."""
        if self._server:
            await self._server.close()


def _for_models(name: str) -> str:
    """MCP allows dots and longer names than model providers do."""
    return re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-]|$)", "_", name)[:64]
