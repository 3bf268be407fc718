"""`CallableRegistry`: tools by name."""

import asyncio
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Unpack

from wakeline.errors import DefinitionError, NotFound
from wakeline.records.executions import ToolExecution
from wakeline.registry.registry import EntityRegistry, view_of
from wakeline.storage.memory import MemoryStore
from wakeline.tools.call.call import INJECTED, CallSite
from wakeline.tools.call.python_arguments import arguments_to_json, models_to_fields
from wakeline.tools.call.standalone import invoke
from wakeline.tools.define.tool import Options, Tool, tool
from wakeline.tools.mcp.toolset import MCPTools

ToolSource = Callable[..., Any] | MCPTools
"""What a list of tools may hold."""


class CallableRegistry(Mapping[str, Tool[..., Any]]):
    """Tools with their schemas. `execute` works on the given `EntityRegistry`, or on one in memory."""

    def __init__(self, tools: Iterable[ToolSource] = (), *, entities: EntityRegistry | None = None) -> None:
        if not isinstance(entities, EntityRegistry | None):
            raise DefinitionError(
                f"entities must be an EntityRegistry(store, types), not {entities!r}. "
                "The types that tools take or give need no listing, and others go in App(entities=[...])"
            )
        self.entities: EntityRegistry = entities or EntityRegistry(MemoryStore())
        self._tools: dict[str, Tool[..., Any]] = {}
        self._servers: list[MCPTools] = []
        """Their tools are here after `connect`."""
        self._unlisted: list[MCPTools] = []
        for each in tools:
            self.add(each)

    def add(self, source: ToolSource) -> None:
        """Add a function or tool under its own name, or an MCP server. Raises `DefinitionError`."""
        if not isinstance(source, MCPTools):
            added = tool(source)
            self.register(added.name, added)
        elif source not in self._servers:
            self._servers.append(source)
            self._unlisted.append(source)

    async def connect(self) -> None:
        """Add the tools of the MCP servers. One that is down is a warning, and is asked again the next time."""
        if not (servers := [*self._unlisted]):
            return
        for server, listed in zip(
            servers, await asyncio.gather(*(each._list_tools() for each in servers)), strict=True
        ):
            if listed is None or server not in self._unlisted:
                continue
            for each in listed:
                if self._tools.get(each.name, each) is not each:
                    raise DefinitionError(
                        f"Two tools are named {each.name}, one of them from the {server!r}. "
                        "Give its MCPTools a prefix, or have agents that use one server share one MCPTools"
                    )
                self.register(each.name, each)
            self._unlisted.remove(server)

    async def close(self) -> None:
        """Disconnect from the MCP servers, and end those that were started. A later call connects again."""
        await asyncio.gather(*(server.close() for server in self._servers))

    def register(self, name: str, function: Callable[..., Any], /, **options: Unpack[Options]) -> Tool[..., Any]:
        """Add a function or tool under a name, with the options of `@tool`. Raises `DefinitionError`."""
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
        """The same tools, in a registry that can be added to apart from this one."""
        other = copy.copy(self)
        other._tools, other._servers, other._unlisted = dict(self._tools), [*self._servers], [*self._unlisted]
        return other

    def _named(self, name: str) -> Tool[..., Any]:
        """The tool with this name. Raises `NotFound` with the names that there are."""
        if name not in self._tools:
            raise NotFound(f"There is no tool {name[:100]!r}. The tools are: {', '.join(self._tools) or 'none'}")
        return self._tools[name]

    async def execute(self, name: str, /, **arguments: Any) -> ToolExecution:
        """Call a tool as a model would. A call that fails does not raise: see the answer's `status` and `error`."""
        await self.connect()
        called, view = self._named(name), view_of(self.entities)
        called._contract.signature.check(INJECTED)
        return await invoke(
            called, await arguments_to_json(models_to_fields(arguments, called), self.entities), CallSite(view)
        )

    def __getitem__(self, name: str) -> Tool[..., Any]:
        return self._tools[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)
