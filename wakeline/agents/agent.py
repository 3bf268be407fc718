"""`Agent`: a configuration and a conversation."""

import asyncio
import copy
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from wakeline.agents.continuation import Limits
from wakeline.agents.drivers import DriverFactory, ToolCallingDriver
from wakeline.agents.executor import Setup
from wakeline.agents.history import History
from wakeline.agents.hooks import HookName, Hooks
from wakeline.agents.journal import Journal
from wakeline.agents.loop import AgentLoop
from wakeline.agents.model import LanguageModel
from wakeline.agents.policy import ErrorPolicy
from wakeline.agents.threads import cancel_turn, create_thread, queue_turn
from wakeline.agents.turn_log import TurnLog
from wakeline.errors import DefinitionError, TurnFailed
from wakeline.records.messages import Message, Role, ToolCall
from wakeline.records.principal import Principal
from wakeline.registry.registry import EntityRegistry, view_of
from wakeline.registry.view import View
from wakeline.tools.callables import CallableRegistry
from wakeline.tools.calling import INJECTED
from wakeline.tools.injection import Supplies

if TYPE_CHECKING:
    from pydantic_ai.models import Model

F = TypeVar("F", bound=Callable[..., Any])


class Agent:
    """Instructions, tools and a model. In a script it is also one conversation; in an `App`, each thread has a copy.

    Args:
        name: How clients ask for it.
        examples: Messages that GraphiQL and other clients suggest to a new user.
        model: A pydantic-ai model or its name, such as `"openai:gpt-6.1-terra"`. The default is `WAKELINE_MODEL`.
        driver: Makes the driver from the tools and the executor: `ReActDriver`, or `DeterministicDriver.playing(...)`.
        context: Values for parameters that are marked `Context("key")`.
        max_steps: With `max_tokens` and `max_seconds`, the limits of one turn, checked after each step.
        entities: In a script, the registry that its tools work on. The default is a new one in memory.
    """

    def __init__(
        self,
        name: str = "agent",
        *,
        instructions: str = "",
        tools: Iterable[Callable[..., Any]] = (),
        description: str | None = None,
        examples: Iterable[str] = (),
        model: "str | Model | None" = None,
        driver: DriverFactory = ToolCallingDriver,
        context: Mapping[str, Any] | None = None,
        max_steps: int | None = 50,
        max_tokens: int | None = None,
        max_seconds: float | None = None,
        error_policy: ErrorPolicy | None = None,
        entities: EntityRegistry | None = None,
    ) -> None:
        if not (isinstance(name, str) and name):
            raise DefinitionError(f'An agent\'s name must be text, as in Agent("planner"), not {name!r}')
        if not callable(driver):
            raise DefinitionError(f"{name}: driver must be a class or function that takes the tools and the executor")
        self.name, self.instructions, self.description = name, instructions, description
        self.examples = tuple(examples)
        self.tools = CallableRegistry(tools, entities=entities)
        self.context = dict(context or {})
        self._model = LanguageModel(model)
        self._driver, self._policy = driver, error_policy or ErrorPolicy()
        self._limits = Limits(max_steps, max_tokens, max_seconds)
        self._hooks = Hooks()
        self._journal: Journal | None = None
        self._calling = asyncio.Lock()
        for tool in self.tools.values():
            tool.contract.signature.check((*INJECTED, type(self), LanguageModel))

    @property
    def entities(self) -> EntityRegistry:
        """In a script, the registry that its tools work on."""
        return self.tools.entities

    @property
    def messages(self) -> History:
        """The conversation so far."""
        return self._journal.transcript.history if self._journal else History()

    def hook(self, name: HookName, *, priority: int = 0) -> Callable[[F], F]:
        """Register a function that takes an `AgentState` and returns one. Higher priorities run first."""
        if not isinstance(name, str):
            raise DefinitionError('Name the hook, as in @agent.hook("before_step")')

        def register(function: F) -> F:
            injectable = (type(self), LanguageModel, Principal, *([ToolCall] if name.endswith("_tool") else []))
            self._hooks = self._hooks.adding(name, priority, function, injectable)
            return function

        return register

    async def call(self, prompt: str | None = None) -> Message:
        """Run a turn and return its answer. Raises `TurnFailed`."""
        view = view_of(self.entities)
        if self._model.model is None:
            self._model = LanguageModel(os.environ.get("WAKELINE_MODEL"))
        async with self._calling:
            journal = self._journal = self._journal or Journal(view.store, await create_thread(view, self.name))
            turn = await queue_turn(journal, view.principal, prompt)
            running = asyncio.create_task(self._run_last_turn(journal, view))
            try:
                await asyncio.shield(running)
            except asyncio.CancelledError:  # The turn is ended properly, so that the conversation can go on.
                await cancel_turn(journal, turn)
                await running
                raise
        if turn.end and turn.end.error:
            raise TurnFailed(turn.end.error)
        return turn.answer or Message(Role.ASSISTANT)

    async def _run_last_turn(self, journal: Journal, view: View) -> None:
        """Any turn before it is from a call that was cancelled or lost its store, so nobody waits for that one."""
        for abandoned in journal.transcript.open_turns[:-1]:
            await cancel_turn(journal, abandoned)
        while turn_log := await TurnLog.claim(journal, take_over=True):
            await run_turn(self, turn_log, view)


def model_of(agent: Agent, default: LanguageModel | None = None) -> LanguageModel:
    """The model that an agent was given, or else the default."""
    return default if default and agent._model.model is None else agent._model


def supplies_of(agent: Agent, principal: Principal, model: LanguageModel) -> Supplies:
    """What an agent's tools and hooks can have injected."""
    return Supplies(by_key=agent.context).including(agent, model, principal)


async def run_turn(
    prototype: Agent,
    turn_log: TurnLog,
    view: View,
    default_model: LanguageModel | None = None,
    hand_over: Callable[[], bool] = lambda: False,
) -> None:
    """Run a claimed turn on a copy of an agent that is bound to its thread."""
    agent = copy.copy(prototype)
    agent._journal, agent.context = turn_log.journal, dict(prototype.context)
    model = model_of(agent, default_model)
    supplies = supplies_of(agent, view.principal, model)
    setup = Setup(agent.instructions, agent.tools, model, agent._hooks, agent._policy, supplies, view)
    try:
        await AgentLoop(setup, agent._driver, agent._limits, turn_log).run(hand_over)
    finally:
        await turn_log.close()
