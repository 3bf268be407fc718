"""An agent's tools, as scopes and the thread's config leave them."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, Unpack

from wakeline.agents.env.scopes import Scope
from wakeline.errors import DefinitionError
from wakeline.registry.registry import EntityRegistry
from wakeline.tools.define.tool import Options, Tool
from wakeline.tools.mcp.toolset import MCPTools
from wakeline.tools.registry import CallableRegistry, ToolSource

if TYPE_CHECKING:
    from wakeline.agents.agent import Agent
    from wakeline.agents.env.env import AgentEnv

Tools = dict[str, Tool[..., Any]]


class AgentTools(CallableRegistry):
    """The tools that the model is offered, by name."""

    def __init__(self, env: "AgentEnv") -> None:
        self._env = env

    @property
    def entities(self) -> EntityRegistry:  # type: ignore[override]
        """The data that they work on."""
        return self._env.entities

    @property
    def _tools(self) -> Tools:  # type: ignore[override]
        tools, enabled = self._env.definition.tools._tools, self._env.config.get("enabled_tools")
        if enabled is not None:
            tools = {name: each for name, each in tools.items() if name in enabled}
        for _, change in self._env.scoped("tools"):
            tools = change(tools)
        return tools

    @property
    def _registries(self) -> list[CallableRegistry]:
        return [self._env.definition.tools, *(given for given, _ in self._env.scoped("tools"))]

    @property
    def _servers(self) -> list[MCPTools]:  # type: ignore[override]
        """The MCP servers among them."""
        return [server for each in self._registries for server in each._servers]

    async def connect(self) -> None:
        """Add the tools of the MCP servers."""
        for each in self._registries:
            await each.connect()

    def add(self, source: ToolSource) -> None:
        """Give the agent a tool or an MCP server for good."""
        if isinstance(source, MCPTools):
            self._env.definition.tools.add(source)
        else:
            super().add(source)

    def register(self, name: str, function: Callable[..., Any], /, **options: Unpack[Options]) -> Tool[..., Any]:
        """Give the agent one more tool for good. Raises `DefinitionError`."""
        return self._env.usable(self._env.definition.tools.register(name, function, **options))

    def __call__(
        self,
        tools: Iterable[ToolSource] = (),
        *,
        mode: Literal["replace", "append", "filter"] = "replace",
        filter_fn: Callable[[str, Tool[..., Any]], bool] | None = None,
    ) -> "Scope[Agent]":
        """For a block: only these tools, these as well, or those that `filter_fn` keeps."""
        if isinstance(tools, str) or not isinstance(tools, Iterable):
            raise DefinitionError('Give a list, even of one, and the mode by name: agent.tools([f], mode="append")')
        if mode not in ("replace", "append", "filter") or (mode == "filter") != (filter_fn is not None):
            raise DefinitionError(
                'Write agent.tools(mode="filter", filter_fn=...), or mode="append" or "replace" with tools=[...]'
            )
        given = CallableRegistry(tools)
        for each in given.values():
            self._env.usable(each)

        def change(outer: Tools) -> Tools:
            if filter_fn:
                return {name: each for name, each in outer.items() if filter_fn(name, each)}
            return {**outer, **given} if mode == "append" else dict(given)

        return self._env.scope("tools", (given, change))
