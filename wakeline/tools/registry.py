"""`CallableRegistry`, which holds tools by name."""

import asyncio
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Unpack

from wakeline.errors import DefinitionError, NotFound
from wakeline.records.executions import ToolExecution
from wakeline.registry.registry import EntityRegistry, view_of
from wakeline.storage.memory import MemoryStore
from wakeline.tools.call.call import ALWAYS_INJECTABLE
from wakeline.tools.call.python_arguments import arguments_to_json, models_to_fields
from wakeline.tools.call.site import CallSite
from wakeline.tools.call.standalone import invoke
from wakeline.tools.define.tool import Options, Tool, tool
from wakeline.tools.mcp.toolset import MCPTools

ToolSource = Callable[..., Any] | MCPTools
"""An item in a list of tools: a plain function, a `Tool`, or an MCP server."""


class CallableRegistry(Mapping[str, Tool[..., Any]]):
    """A mapping from names to tools.

    `execute` runs a tool on the data in `entities`, which is a new registry in memory unless one is given.
    """

    def __init__(self, tools: Iterable[ToolSource] = (), *, entities: EntityRegistry | None = None) -> None:
        if not isinstance(entities, EntityRegistry | None):
            raise DefinitionError(
                f"entities must be an EntityRegistry(store, types), not {entities!r}. "
                "The types that tools take or give need no listing, and others go in App(entities=[...])"
            )
        self.entities: EntityRegistry = entities or EntityRegistry(MemoryStore())
        self._tools: dict[str, Tool[..., Any]] = {}
        self._servers: list[MCPTools] = []
        self._listings: dict[MCPTools, list[Tool[..., Any]]] = {}
        """The list of tools that `connect` last took from each MCP server."""
        for source in tools:
            self.add(source)

    def add(self, source: ToolSource) -> None:
        """Add a function or a tool under its own name, or add an MCP server, whose tools appear after `connect`.

        Raise `DefinitionError` if the name is taken or the function cannot be a tool.
        """
        if not isinstance(source, MCPTools):
            added = tool(source)
            self.register(added.name, added)
        elif source not in self._servers:
            self._servers.append(source)

    async def connect(self) -> None:
        """Bring the MCP servers' tools up to date. A server that is down causes a warning, and is asked next time."""
        if not self._servers:
            return
        servers = list(self._servers)
        await asyncio.gather(*(server._list_tools() for server in servers))
        for server in servers:
            if server._tools is not None and server._tools is not self._listings.get(server):
                self._take_listing(server, server._tools)

    def _take_listing(self, server: MCPTools, listing: list[Tool[..., Any]]) -> None:
        """Replace a server's tools. Only its first list can raise `DefinitionError`, and no list displaces a tool."""
        previous = self._listings.get(server)
        for remote in previous or ():
            if self._tools.get(remote.name) is remote:
                del self._tools[remote.name]
        for remote in listing:
            try:
                if self._tools.get(remote.name, remote) is not remote:
                    raise DefinitionError(
                        f"Two tools are named {remote.name}, one of them from the {server!r}. "
                        "Give its MCPTools a prefix, or have agents that use one server share one MCPTools"
                    )
                self.register(remote.name, remote)
            except DefinitionError as error:
                if previous is None:
                    raise
                server._warn_of_unusable(remote.name, error)
        self._listings[server] = listing

    async def close(self) -> None:
        """Disconnect from the MCP servers, and end any that Wakeline started. A later tool call connects again."""
        await asyncio.gather(*(server.close() for server in self._servers))

    def register(self, name: str, function: Callable[..., Any], /, **options: Unpack[Options]) -> Tool[..., Any]:
        """Add a function or a tool under `name`, with the options of `@tool`, and return the added tool.

        Raise `DefinitionError` if the name is taken or the function cannot be a tool.
        """
        if not (isinstance(function, Tool) and function.name == name):
            options["name"] = name
        added = tool(function, **options)
        if self._tools.get(name, added) is not added:
            raise DefinitionError(f'Two tools are named {name}. Rename one, or give it @tool(name="...")')
        if added._isolated:
            added._isolated.check_runnable()
        for cls in added._entity_types():
            view_of(self.entities).catalog.add(cls)
        self._tools[name] = added
        return added

    def _copy(self) -> "CallableRegistry":
        """Return a registry with the same tools. Adding to either registry leaves the other unchanged."""
        other = copy.copy(self)
        other._tools = dict(self._tools)
        other._servers = list(self._servers)
        other._listings = dict(self._listings)
        return other

    def _named(self, name: str) -> Tool[..., Any]:
        """Return the tool with this name, or raise a `NotFound` that lists the names of all the tools."""
        if name not in self._tools:
            raise NotFound(f"There is no tool {name[:100]!r}. The tools are: {', '.join(self._tools) or 'none'}")
        return self._tools[name]

    async def execute(self, name: str, /, **arguments: Any) -> ToolExecution:
        """Call a tool as a model would. A failed call does not raise: see the returned `status` and `error`."""
        await self.connect()
        called = self._named(name)
        site = CallSite(view_of(self.entities))
        called._contract.check_injectable(ALWAYS_INJECTABLE)
        json_arguments = await arguments_to_json(models_to_fields(arguments, called), self.entities)
        return await invoke(called, json_arguments, site)

    def __getitem__(self, name: str) -> Tool[..., Any]:
        return self._tools[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)
