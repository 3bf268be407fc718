"""The parts of an app, checked as a whole when the app is defined."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from wakeline.agents.agent import Agent, definition_of, with_sub_agents
from wakeline.agents.env.definition import Definition, StateSaving
from wakeline.agents.model.language_model import LanguageModel
from wakeline.entities.classes.catalog import stored_name
from wakeline.entities.values.entity import Entity
from wakeline.errors import DefinitionError, NotFound
from wakeline.ledger.budgets import Accounting, Budget, BudgetsOf
from wakeline.ledger.prices import Price
from wakeline.records.principal import Principal
from wakeline.registry.edit.entities import Entities
from wakeline.registry.registry import catalog_of, view_of
from wakeline.registry.secret_places import secrets_of_types
from wakeline.storage.keyring import SecretPlace
from wakeline.tools.call.call import ALWAYS_INJECTABLE
from wakeline.tools.call.secret_arguments import masked_arguments, secrets_of_tools
from wakeline.tools.define.tool import Tool
from wakeline.tools.injection import Signature
from wakeline.tools.registry import CallableRegistry, ToolSource


class AppDefinition:
    """An app's entity types, agents and tools, by name. The public `App` adds the ways to run them."""

    def __init__(
        self,
        *,
        entities: Iterable[type[Entity]] = (),
        agents: Iterable[Agent] = (),
        tools: Iterable[ToolSource] = (),
        seed: Callable[[Entities], Awaitable[None]] | None = None,
        state_saving: StateSaving = "explicit",
        authenticate: Callable[[str], Awaitable[Principal | None]] | None = None,
        budgets: Iterable[Budget] | BudgetsOf = (),
        prices: Mapping[str, Price] | None = None,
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
        self._seed = seed
        self._state_saving = state_saving
        self._authenticate = authenticate
        self._users = 0
        """How many `_connected` blocks are open."""
        listed = list(entities)
        self.agents: dict[str, Agent] = {}
        self.tools: CallableRegistry = CallableRegistry(tools)
        listed_tools = set(self.tools)
        for tool in self.tools.values():
            tool._contract.check_injectable(ALWAYS_INJECTABLE)
        for agent in agents:
            if not isinstance(agent, Agent):
                raise DefinitionError(f"{agent!r} is listed among the app's agents, but is not an Agent")
            if self.agents.setdefault(agent.name, agent) is not agent:
                raise DefinitionError(f"Two agents are named {agent.name}. Give each its own name")
            for name, tool in definition_of(agent).tools.items():
                if name not in self.tools or self.tools[name].function != tool.function:
                    self.tools.register(name, tool)
                elif name not in listed_tools:
                    # The order of the agents must not decide whether `toolInvoke` needs approval.
                    self.tools._tools[name] = max(self.tools[name], tool, key=_strictness)
            for server in agent.tools._servers:
                self.tools.add(server)
        self._types = [*listed, *(cls for tool in self.tools.values() for cls in tool._entity_types())]
        """The entity classes that were listed, then the classes that tools and agents take or give."""
        for agent in self.agents.values():
            self._types += view_of(agent.entities).catalog.entity_types().values()
        catalog_of(self._types)  # Raises now if the classes do not fit together.
        self._roots = {stored_name(cls): cls for cls in listed}
        self._accounting = Accounting.checked(budgets, prices)
        self._require_prices()

    def _require_prices(self, default_model: LanguageModel | None = None) -> None:
        """Raise `DefinitionError` if a listed budget is in dollars, and an agent's model has no price.

        Budgets from a function, and models that a turn or a thread chooses, are checked before each request.
        """
        budgets = self._accounting.budgets
        if callable(budgets) or not budgets:
            return
        for agent in with_sub_agents(self.agents.values()):
            definition = definition_of(agent)
            model = definition.model
            if wanted := definition.config.get("model"):
                model = model._using(wanted)
            labels = [each._label for each in model._chain]
            if labels == [None] and agent in self.agents.values():  # A sub-agent falls back on its caller's model.
                labels = [each._label for each in default_model._chain] if default_model else []
            for label in filter(None, labels):
                self._accounting.require_price(label, budgets)

    async def _connect(self) -> None:
        """Bring the tools of the MCP servers up to date, in the app and in its agents."""
        await asyncio.gather(self.tools.connect(), *(each.tools.connect() for each in self._definitions()))

    def _definitions(self) -> list[Definition]:
        """Return the definitions of the app's agents and of all their sub-agents."""
        return [definition_of(agent) for agent in with_sub_agents(self.agents.values())]

    def _secrets(self) -> set[SecretPlace]:
        """Return the secrets that the app's classes, tools and agents declare."""
        places = {*secrets_of_types(catalog_of(self._types)), *secrets_of_tools(self.tools.values())}
        return places.union(*(definition.secrets() for definition in self._definitions()))

    def _maskers(self) -> dict[str, dict[str, Callable[[Any], Any]]]:
        """Return, by agent and tool, a function that masks the arguments of each tool that takes a secret."""
        maskers: dict[str, dict[str, Callable[[Any], Any]]] = {}
        for agent in with_sub_agents(self.agents.values()):
            for name, tool in definition_of(agent).tools.items():
                if tool._secret_parameters:
                    maskers.setdefault(agent.name, {})[name] = partial(masked_arguments, tools=[tool])
        return maskers

    def _tools_named(self, name: str) -> list[Tool[..., Any]]:
        """Return the tools of this name that the app, its agents and their sub-agents have."""
        registries = [self.tools, *(definition.tools for definition in self._definitions())]
        return [tools[name] for tools in registries if name in tools]

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[None]:
        """Keep the app's MCP servers and models open for a block. The last such block to end closes them."""
        self._users += 1
        try:
            await self._connect()
            yield
        finally:
            self._users -= 1
            if not self._users:
                definitions = self._definitions()
                for definition in definitions:
                    await definition.model.close()
                servers = {server for definition in definitions for server in definition.tools._servers}
                others = servers - set(self.tools._servers)
                await asyncio.gather(self.tools.close(), *(server.close() for server in others))

    def _agent(self, name: str) -> Agent:
        """Return the agent with this name, or raise `NotFound` with the names of the app's agents."""
        if name not in self.agents:
            raise NotFound(f"There is no agent {name[:100]!r}. The agents are: {', '.join(self.agents) or 'none'}")
        return self.agents[name]


def _strictness(tool: Tool[..., Any]) -> tuple[bool, ...]:
    """Return a sort key by which a tool that needs approval, needs it always, or is external comes higher."""
    return bool(tool.approval), not tool._contract.approval_when, tool.external
