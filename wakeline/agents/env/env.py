"""`AgentEnv`: an agent's definition, overlaid with its thread's settings and the scopes of the running task."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

from wakeline.agents.define.instructions import render_instructions
from wakeline.agents.env.conversation import Conversation
from wakeline.agents.env.definition import Definition
from wakeline.agents.env.lost_values import LostModel
from wakeline.agents.env.meter import Meter
from wakeline.agents.env.mode_parameters import parameter_values
from wakeline.agents.env.scopes import Kind, Layer, Scope, layered, layers_of, values_of
from wakeline.agents.env.thread_writer import RunningTurn, ThreadWriter
from wakeline.agents.model.language_model import LanguageModel
from wakeline.errors import DefinitionError
from wakeline.records import log
from wakeline.registry.registry import EntityRegistry
from wakeline.tools.call.call import ALWAYS_INJECTABLE
from wakeline.tools.define.tool import Tool
from wakeline.tools.injection import Injectables, Lazy
from wakeline.tools.registry import CallableRegistry


class NamedAgent(Protocol):
    """The one member of `Agent` that a step needs."""

    name: str


T = TypeVar("T")
AgentT = TypeVar("AgentT", default=Any)
"""The agent's class. It is a type variable because `Agent` lies in a higher layer than the code that hands it out."""
_EnvAgentT = TypeVar("_EnvAgentT", default=NamedAgent)
"""The same as `AgentT`, except that a plain `AgentEnv` annotation still knows the type of `agent.name`."""


@dataclass(frozen=True, slots=True)
class TurnContext:
    """A mark on a task that says which turn the task belongs to. The tasks that it starts inherit the mark."""

    env: "AgentEnv[Any]"
    run: RunningTurn
    in_handler: bool
    """Whether the task runs a mode's handler itself, rather than a step or an event handler."""
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)


def turn_contexts() -> list[TurnContext]:
    """Return the turn contexts of the running task, for all agents, outermost first."""
    return values_of("turn")


class StateSaver(Protocol):
    """The part of `StateManager` that a step uses."""

    async def _save_all(self) -> list[log.LogRecord]:
        """Save the changed states of other threads, and return the records that would save this thread's state."""


@dataclass(eq=False)
class AgentEnv(ABC, Generic[_EnvAgentT]):
    """An object that works out which config, context and model apply to one agent in the running task.

    It caches no answer, because each task may have other scopes open. The abstract members are built from accessors,
    which lie in a higher layer, so `EnvWithAccessors` in `accessors/injectables.py` supplies them.
    """

    agent: _EnvAgentT
    definition: Definition
    conversation: Conversation
    key: object = field(default_factory=object)
    """The owner of this agent's scopes. A turn's copy has its original's key, so a scope on either holds for both."""
    stands_for: tuple[object, ...] = ()
    """The keys of the agents that this agent was copied from. In its turns, code that names them acts on it."""
    inherited: Sequence[Layer] = ()
    """For a fork, the scopes that were open when it was made."""
    default_model: LanguageModel | None = None
    """The model to use if neither the agent nor its config names a model."""
    skips_mode_handler: bool = False
    """Whether the agent was forked inside a turn. Its calls then skip the mode's handler, which might fork again."""
    parent_turn_ids: tuple[str, ...] = ()
    """For a sub-agent, the ids of the turns that called it, outermost first."""
    unwrapped_secrets: set[str] = field(default_factory=set, repr=False)
    """The secrets that the template has put into the instructions, which the record of a request masks."""

    @property
    @abstractmethod
    def tools(self) -> CallableRegistry:
        """The tools in force."""

    @property
    @abstractmethod
    def states(self) -> StateSaver:
        """The agent's `StateManager`."""

    @property
    @abstractmethod
    def injectable_types(self) -> list[type]:
        """The types that any of the agent's functions can ask for with `Context()`."""

    @property
    @abstractmethod
    def injectables(self) -> Injectables:
        """The objects and context values that `Context()` can inject in the running task."""

    def scope(self, kind: Kind, value: Any) -> Scope[_EnvAgentT]:
        """Return a `Scope` that adds a layer to this agent for the length of a `with` block."""
        return Scope(self.agent, layered(self.key, kind, value))

    def scoped(self, kind: Kind) -> list[Any]:
        """Return the values of this agent's open scopes of one kind, outermost first."""
        return [layer.value for layer in (*self.inherited, *layers_of(self.key)) if layer.kind == kind]

    def in_turn(self, run: RunningTurn, *, in_handler: bool = False) -> AbstractContextManager[None]:
        """Mark a block, and the tasks that it starts, as part of a turn."""
        return layered(self.key, "turn", TurnContext(self, run, in_handler))

    @property
    def turn_context(self) -> TurnContext | None:
        """The running task's innermost turn context for this agent. It remains after that turn has ended."""
        contexts: list[TurnContext] = self.scoped("turn")
        return contexts[-1] if contexts else None

    @property
    def run(self) -> RunningTurn | None:
        """The turn that the running task is part of, or None if there is no such turn or it is closed."""
        turn_context = self.turn_context
        if turn_context is None or turn_context.run.closed:
            return None
        return turn_context.run

    @property
    def meter(self) -> Meter:
        """The meter of the turn that the running task is part of."""
        assert self.turn_context is not None
        return self.turn_context.run.meter

    def on_loop(self, function: Callable[[], T]) -> T:
        """Call a function on the turn's event loop and return its result, even from the thread of a sync tool."""
        turn_context = self.turn_context
        if turn_context is None or asyncio._get_running_loop() is turn_context.loop:
            return function()

        async def call() -> T:
            return function()

        return asyncio.run_coroutine_threadsafe(call(), turn_context.loop).result()

    @property
    def writer(self) -> ThreadWriter:
        """The object that takes the running task's changes to the thread: its turn, or else the conversation."""
        return self.run or self.conversation

    @property
    def entities(self) -> EntityRegistry:
        """A registry on the thread's data. During a turn, its commits count as part of that turn."""
        if run := self.run:
            return run.entities
        return self.conversation.entities

    @property
    def config(self) -> dict[str, Any]:
        """The settings in force: the agent's own, overridden by the thread's config and then by the open scopes."""
        config = dict(self.definition.config)
        thread_config = self.conversation.projection.settings.config
        for name in thread_config.__slots__:
            if (value := getattr(thread_config, name)) is not None:
                config[name] = value
        for layer in self.scoped("config"):
            config |= layer
        return config

    @property
    def context(self) -> ChainMap[str, Any]:
        """The context values in force. A provider's value is a `Lazy`, so the provider runs only if it is asked for."""
        if turn_context := self.turn_context:
            run = turn_context.run
            # The modes in which the turn started come last, so their parameters win even if the handler has left them.
            parameters = [run.parameters_of(mode) for mode in (*run.modes, *run.turn.modes)]
            turn_values, client_defaults = run.context, run.context_defaults
        else:
            modes = self.conversation.projection.settings.modes
            parameters = [parameter_values(self.definition, mode.mode, mode.parameters) for mode in modes]
            turn_values, client_defaults = {}, {}
        providers = self.definition.providers
        return ChainMap(
            *reversed(self.scoped("context")),
            *reversed(parameters),
            turn_values,
            self.definition.context,
            client_defaults,
            {key: Lazy(partial(self._run_provider, key), provider.is_async) for key, provider in providers.items()},
        )

    @property
    def innermost_context(self) -> dict[str, Any]:
        """The dict that `agent.context[key] = value` writes to: the innermost scope's, the turn's or the agent's."""
        scopes: list[dict[str, Any]] = self.scoped("context")
        if scopes:
            return scopes[-1]
        if run := self.run:
            return run.context
        return self.definition.context

    async def _run_provider(self, key: str) -> Any:
        """Return the value from a context provider. Raise `DefinitionError` if providers need each other."""
        chain = self.scoped("providing")
        if key in chain:
            raise DefinitionError(f"These context providers need each other: {', '.join(chain)}. Break the circle")
        with layered(self.key, "providing", key):
            return await self.definition.providers[key].call(self.injectables)

    @property
    def model(self) -> LanguageModel:
        """The model in force: the config's, else the agent's own, else `default_model`, else `WAKELINE_MODEL`."""
        own = self.definition.model
        wanted = self.config.get("model")
        if isinstance(wanted, LostModel):
            return wanted
        # A subclass of LanguageModel may answer requests itself, so it needs no default.
        if wanted is None and own.model is None and type(own) is LanguageModel:
            if self.default_model:
                return self.default_model
            wanted = os.environ.get("WAKELINE_MODEL")
        return own._using(wanted) if wanted else own

    async def instructions(self) -> str:
        """Return the instructions in force, with their template filled in from the context."""
        text: str = self.config.get("instructions") or ""
        from_scope = any("instructions" in layer for layer in self.scoped("config"))
        if not from_scope and self.conversation.projection.settings.config.instructions is not None:
            return text  # A client may have written the thread's instructions, so they are never run as a template.
        return await render_instructions(text, self.context, self.unwrapped_secrets)

    def prepare_tool(self, tool: Tool[..., Any]) -> Tool[..., Any]:
        """Add a tool's entity classes to the catalog, and return the tool.

        Raise `DefinitionError` if the tool asks for a type that this agent cannot inject.
        """
        tool._contract.check_injectable([*self.injectable_types, *ALWAYS_INJECTABLE])
        self.add_entity_types(tool._entity_types())
        return tool

    def add_entity_types(self, types: Iterable[Any]) -> None:
        """Add entity classes to the conversation's catalog, so that their instances can be stored and loaded."""
        for cls in types:
            self.conversation.view.catalog.add(cls)
