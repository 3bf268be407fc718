"""`agent.tools`: an agent's tools, as the thread's config and the open scopes have changed them."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, Literal, Unpack

from wakeline.agents.env.env import AgentEnv, AgentT
from wakeline.agents.env.scopes import Scope
from wakeline.errors import DefinitionError
from wakeline.registry.registry import EntityRegistry
from wakeline.tools.define.tool import Options, Tool
from wakeline.tools.mcp.toolset import MCPTools
from wakeline.tools.registry import CallableRegistry, ToolSource

Tools = dict[str, Tool[..., Any]]


class AgentTools(CallableRegistry, Generic[AgentT]):
    """The tools that the model is offered, by name."""

    def __init__(self, env: AgentEnv[AgentT]) -> None:
        self._env = env

    @property
    def entities(self) -> EntityRegistry:  # type: ignore[override]
        """The registry of the data that the tools work on."""
        return self._env.entities

    @property
    def _tools(self) -> Tools:  # type: ignore[override]
        tools = self._env.definition.tools._tools
        enabled = self._env.config.get("enabled_tools")
        if enabled is not None:
            tools = {name: each for name, each in tools.items() if name in enabled}
        for _, change in self._env.scoped("tools"):
            tools = change(tools)
        return tools

    @property
    def _registries(self) -> list[CallableRegistry]:
        """The agent's own tool registry, and the registry of each open scope."""
        return [self._env.definition.tools, *(given for given, _ in self._env.scoped("tools"))]

    @property
    def _servers(self) -> list[MCPTools]:  # type: ignore[override]
        """The MCP servers of the agent and of its open scopes."""
        return [server for each in self._registries for server in each._servers]

    async def connect(self) -> None:
        """Connect to the MCP servers of the agent and of its open scopes, and add their tools."""
        for registry in self._registries:
            await registry.connect()

    def add(self, source: ToolSource) -> None:
        """Add a tool or an MCP server to the agent. It stays after any open scope has ended."""
        if isinstance(source, MCPTools):
            self._env.definition.tools.add(source)
        else:
            super().add(source)

    def register(self, name: str, function: Callable[..., Any], /, **options: Unpack[Options]) -> Tool[..., Any]:
        """Add a tool under a name. It stays after any open scope has ended. Raises `DefinitionError`."""
        return self._env.prepare_tool(self._env.definition.tools.register(name, function, **options))

    def __call__(
        self,
        tools: Iterable[ToolSource] = (),
        *,
        mode: Literal["replace", "append", "filter"] = "replace",
        filter_fn: Callable[[str, Tool[..., Any]], bool] | None = None,
    ) -> Scope[AgentT]:
        """Change the agent's tools for the length of a `with` block.

        The mode "replace" offers only `tools`, "append" offers them as well, and "filter" keeps the tools for which
        `filter_fn(name, tool)` is true.
        """
        if isinstance(tools, str) or not isinstance(tools, Iterable):
            raise DefinitionError('Give a list, even of one, and the mode by name: agent.tools([f], mode="append")')
        if mode not in ("replace", "append", "filter") or (mode == "filter") != (filter_fn is not None):
            raise DefinitionError(
                'Write agent.tools(mode="filter", filter_fn=...), or mode="append" or "replace" with tools=[...]'
            )
        given = CallableRegistry(tools)
        for tool in given.values():
            self._env.prepare_tool(tool)

        def change(outer: Tools) -> Tools:
            if filter_fn:
                return {name: each for name, each in outer.items() if filter_fn(name, each)}
            if mode == "append":
                return {**outer, **given}
            return dict(given)

        return self._env.scope("tools", (given, change))
