"""What an app consists of, checked as a whole."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any

from wakeline.agents.agent import Agent, definition_of, with_sub_agents
from wakeline.agents.env.definition import Definition, StateSaving
from wakeline.entities.classes.catalog import stored_name
from wakeline.entities.values.entity import Entity
from wakeline.errors import DefinitionError, NotFound
from wakeline.records.principal import Principal
from wakeline.registry.edit.unit_of_work import Entities
from wakeline.registry.registry import catalog_of, view_of
from wakeline.tools.call.call import INJECTED
from wakeline.tools.define.tool import Tool
from wakeline.tools.injection import Signature
from wakeline.tools.registry import CallableRegistry, ToolSource


class Declaration:
    """An app's entity types, agents and tools, by name."""

    def __init__(
        self,
        *,
        entities: Iterable[type[Entity]] = (),
        agents: Iterable[Agent] = (),
        tools: Iterable[ToolSource] = (),
        seed: Callable[[Entities], Awaitable[None]] | None = None,
        state_saving: StateSaving = "explicit",
        authenticate: Callable[[str], Awaitable[Principal | None]] | None = None,
    ) -> None:
        if seed is not None and not inspect.iscoroutinefunction(seed):
            raise DefinitionError("seed must be an async function that takes Entities")
        for name, given in (("entities", entities), ("agents", agents), ("tools", tools)):
            if isinstance(given, type | str) or not isinstance(given, Iterable):
                raise DefinitionError(f"{name} must be a list, even of one: App({name}=[...])")
        if state_saving not in ("explicit", "implicit"):
            raise DefinitionError(f'state_saving must be "explicit" or "implicit", not {state_saving!r}')
        if authenticate is not None and not Signature(authenticate).is_async:
            raise DefinitionError("authenticate must be an async function that takes a token and returns a Principal")
        self._seed, self._state_saving, self._authenticate = seed, state_saving, authenticate
        self._users = 0
        listed = list(entities)
        self.agents: dict[str, Agent] = {}
        self.tools: CallableRegistry = CallableRegistry(tools)
        own = set(self.tools)
        for tool in self.tools.values():
            tool._contract.signature.check(INJECTED)
        for agent in agents:
            if not isinstance(agent, Agent):
                raise DefinitionError(f"{agent!r} is listed among the app's agents, but is not an Agent")
            if self.agents.setdefault(agent.name, agent) is not agent:
                raise DefinitionError(f"Two agents are named {agent.name}. Give each its own name")
            for name, tool in definition_of(agent).tools.items():
                if name not in self.tools or self.tools[name].function != tool.function:
                    self.tools.register(name, tool)
                elif name not in own:  # The order of the agents must not decide whether `toolInvoke` asks.
                    self.tools._tools[name] = max(self.tools[name], tool, key=_strictness)
            for server in agent.tools._servers:
                self.tools.add(server)
        self._types = [*listed, *(cls for tool in self.tools.values() for cls in tool._entity_types())]
        self._types += [
            cls for a in self.agents.values() for cls in view_of(a.entities).catalog.entity_types().values()
        ]
        """Those that were listed, then those that tools and agents take or give."""
        catalog_of(self._types)
        self._roots = {stored_name(cls): cls for cls in listed}

    async def _connect(self) -> None:
        """Add the tools of the MCP servers that have not listed theirs yet, to the app and to its agents."""
        await asyncio.gather(self.tools.connect(), *(each.tools.connect() for each in self._definitions()))

    def _definitions(self) -> list[Definition]:
        return [*map(definition_of, with_sub_agents(self.agents.values()))]

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[None]:
        """Use the app's MCP servers and models for a block. The last block to end closes them."""
        self._users += 1
        try:
            await self._connect()
            yield
        finally:
            self._users -= 1
            if not self._users:
                for definition in (definitions := self._definitions()):
                    await definition.model.close()
                own = {server for each in definitions for server in each.tools._servers} - {*self.tools._servers}
                await asyncio.gather(self.tools.close(), *(server.close() for server in own))

    def _agent(self, name: str) -> Agent:
        """The agent with this name. Raises `NotFound` with the names that there are."""
        if name not in self.agents:
            raise NotFound(f"There is no agent {name[:100]!r}. The agents are: {', '.join(self.agents) or 'none'}")
        return self.agents[name]


def _strictness(tool: Tool[..., Any]) -> tuple[bool, ...]:
    return bool(tool.approval), not tool._contract.approval_when, tool.external
