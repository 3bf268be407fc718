"""An agent as it stands in this task: its definition, under its thread's settings and the open scopes."""

import asyncio
import itertools
import os
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from wakeline.agents.accessors.context import AgentContext
from wakeline.agents.accessors.thread_state import StateManager, ThreadContext
from wakeline.agents.accessors.tools import AgentTools
from wakeline.agents.define.instructions import rendered
from wakeline.agents.define.settings import model_settings
from wakeline.agents.define.state import require_usage
from wakeline.agents.env.assignments import LostModel
from wakeline.agents.env.conversation import Conversation
from wakeline.agents.env.definition import Definition
from wakeline.agents.env.scopes import Kind, Layer, Scope, layered, layers_of
from wakeline.agents.model import LanguageModel, ToolSpec
from wakeline.errors import DefinitionError, ModelError
from wakeline.records.messages import Message, Reply
from wakeline.records.principal import Principal
from wakeline.records.text import plain_copy
from wakeline.registry.edit.unit_of_work import Entities
from wakeline.registry.registry import EntityRegistry, registry_on
from wakeline.telemetry import span
from wakeline.tools.call.call import INJECTED
from wakeline.tools.define.tool import Tool
from wakeline.tools.injection import Injectables, Lazy

if TYPE_CHECKING:
    from wakeline.agents.agent import Agent
    from wakeline.agents.turn.turn_run import TurnRun

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class TurnContext:
    """Where in a turn some code runs."""

    run: "TurnRun"
    in_handler: bool = False
    """In a mode's handler itself, and not in a step or an event handler."""
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)


@dataclass(eq=False)
class AgentEnv:
    """Answers what is in force now. Nothing here is kept from one question to the next."""

    agent: "Agent"
    definition: Definition
    conversation: Conversation
    key: object = field(default_factory=object)
    """Whose scopes apply. A turn's copy shares it with the prototype, so that code which names either finds both."""
    stands_for: tuple[object, ...] = ()
    """For a fork or a sub-agent, the keys of the agents that it comes from. In its turns, naming one means it."""
    inherited: Sequence[Layer] = ()
    default_model: LanguageModel | None = None
    plain: bool = False
    """Whether it was forked inside a mode's handler, which its calls are not to enter again."""
    parent_turn_ids: tuple[str, ...] = ()
    """For a sub-agent, the turns above it, outermost first."""

    def __post_init__(self) -> None:
        self.states = StateManager(self)

    def scope(self, kind: Kind, value: Any) -> "Scope[Agent]":
        """One more layer, for a user's block."""
        return Scope(self.agent, layered(self.key, kind, value))

    def scoped(self, kind: Kind) -> list[Any]:
        """What the open scopes of a kind set, outermost first."""
        return [layer.value for layer in (*self.inherited, *layers_of(self.key)) if layer.kind == kind]

    def placed(self, place: TurnContext) -> AbstractContextManager[None]:
        """Say of a block where it runs."""
        return layered(self.key, "place", place)

    @property
    def place(self) -> TurnContext | None:
        """Where this task runs, if it was started by a turn."""
        places: list[TurnContext] = self.scoped("place")
        return places[-1] if places else None

    @property
    def run(self) -> "TurnRun | None":
        """The turn that this task is part of, while that is held."""
        return place.run if (place := self.place) and not place.run.closed else None

    def on_loop(self, function: Callable[[], T]) -> T:
        """Call a function on the turn's event loop, even from the thread of a sync tool."""
        if (place := self.place) is None or asyncio._get_running_loop() is place.loop:
            return function()

        async def call() -> T:
            return function()

        return asyncio.run_coroutine_threadsafe(call(), place.loop).result()

    @property
    def writer(self) -> "TurnRun | Conversation":
        """What this task's changes to the thread go through."""
        return self.run or self.conversation

    @property
    def entities(self) -> EntityRegistry:
        """A registry on the thread's data. What it commits in a turn is part of that turn."""
        return registry_on(self.conversation.view, run.commit) if (run := self.run) else self.conversation.entities

    @property
    def config(self) -> dict[str, Any]:
        """The settings in force."""
        thread = self.conversation.projection.settings.config
        config = self.definition.config | {n: v for n in thread.__slots__ if (v := getattr(thread, n)) is not None}
        for layer in self.scoped("config"):
            config |= layer
        return config

    @property
    def context(self) -> Mapping[str, Any]:
        """The context's values, with those of providers as `Lazy`."""
        place, providers = self.place, self.definition.providers
        modes = (*place.run.modes, *place.run.turn.modes) if place else self.conversation.projection.settings.modes
        return ChainMap(
            *reversed(self.scoped("context")),
            *(plain_copy(mode.parameters) for mode in reversed(modes)),
            place.run.context if place else {},
            self.definition.context,
            place.run.context_defaults if place else {},
            {key: Lazy(partial(self._provided, key), each.is_async) for key, each in providers.items()},
        )

    @property
    def innermost_context(self) -> dict[str, Any]:
        """The layer that a value is set in."""
        scopes: list[dict[str, Any]] = self.scoped("context")
        return scopes[-1] if scopes else run.context if (run := self.run) else self.definition.context

    async def _provided(self, key: str) -> Any:
        if key in (chain := self.scoped("providing")):
            raise DefinitionError(f"These context providers need each other: {', '.join(chain)}. Break the circle")
        with layered(self.key, "providing", key):
            return await self.definition.providers[key].call(self.injectables)

    @property
    def tools(self) -> AgentTools:
        """The tools in force."""
        return AgentTools(self)

    @property
    def model(self) -> LanguageModel:
        """The model in force."""
        own, wanted = self.definition.model, self.config.get("model")
        if isinstance(wanted, LostModel):
            return wanted
        if wanted is None and own.model is None and type(own) is LanguageModel:
            if self.default_model:
                return self.default_model
            wanted = os.environ.get("WAKELINE_MODEL")
        return own._using(wanted) if wanted else own

    async def instructions(self) -> str:
        """The instructions in force, filled in."""
        text: str = self.config.get("instructions") or ""
        scoped = any("instructions" in layer for layer in self.scoped("config"))
        from_thread = not scoped and self.conversation.projection.settings.config.instructions is not None
        return text if from_thread else await rendered(text, self.context)

    async def ask(
        self,
        instructions: str,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        start_text: Callable[[], Callable[[str], None]] | None = None,
    ) -> Reply:
        """Make a request, again as the error policy says. `start_text` gives what takes each attempt's text."""
        settings, retries = model_settings(self.config), itertools.count()
        while True:
            try:
                model, on_text = self.model, start_text() if start_text else None
                provider, name = model._names
                with span("model", name, {"gen_ai.provider.name": provider}) as traced:
                    reply = await model.request(instructions, messages, tools, on_text=on_text, settings=settings)
                    require_usage(reply.usage)
                    traced.attributes["gen_ai.usage.input_tokens"] = reply.usage.input_tokens
                    traced.attributes["gen_ai.usage.output_tokens"] = reply.usage.output_tokens
                return reply
            except ModelError as error:
                await asyncio.sleep(self.definition.policy._pause(error, next(retries)))

    @property
    def injectable_types(self) -> list[type]:
        """The types that any of the agent's code can ask for."""
        components = map(type, (self.definition.model, *self.definition.components))
        return [type(self.agent), AgentContext, Entities, Principal, StateManager, ThreadContext, *components]

    def usable(self, tool: Tool[..., Any]) -> Tool[..., Any]:
        """A tool, once it is known that this agent can run it. Raises `DefinitionError`."""
        tool._contract.signature.check([*self.injectable_types, *INJECTED])
        self.know(tool._entity_types())
        return tool

    def know(self, types: Iterable[Any]) -> None:
        """Have some entity classes stored and loaded."""
        for cls in types:
            self.conversation.view.catalog.add(cls)

    @property
    def injectables(self) -> Injectables:
        """What can be injected here."""
        thread = Lazy(partial(self.states.load_thread_context, self.conversation.thread_id))
        given = self.agent, AgentContext(self), self.model, self.conversation.view.principal, self.states
        injectables = Injectables({ThreadContext: thread}, self.context, lambda: self.entities.edit())
        return injectables.including(*given, *self.definition.components)
