"""`Agent`: the public class. Its methods check their arguments, and pass the work to its env or its runner."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import BaseModel

from wakeline.agents.accessors.config import AgentConfig
from wakeline.agents.accessors.context import AgentContext
from wakeline.agents.accessors.injectables import EnvWithAccessors
from wakeline.agents.accessors.message_versions import Versioning
from wakeline.agents.accessors.modes import Modes
from wakeline.agents.accessors.tools import AgentTools
from wakeline.agents.copies import (
    bind_sub_agent,
    conversation_of_copy,
    copy_agent,
    first_conversation,
    fork_agent,
    runner_in_force,
)
from wakeline.agents.define.component import AgentComponent
from wakeline.agents.define.error_policy import ErrorPolicy
from wakeline.agents.define.events import Event, EventRouter, Route
from wakeline.agents.define.hooks import HookName
from wakeline.agents.define.output import as_json
from wakeline.agents.define.settings import DEFAULT_LIMITS, checked_settings
from wakeline.agents.define.tasks import Tasks
from wakeline.agents.env.definition import Definition, StateSaving
from wakeline.agents.env.host import Host, host_in_force
from wakeline.agents.env.scopes import Scope
from wakeline.agents.model.language_model import LanguageModel
from wakeline.agents.step.drivers import DriverFactory, ToolCallingDriver
from wakeline.agents.step.window import ids_from, visible_messages
from wakeline.agents.turn.dispatch import BUILT_IN
from wakeline.agents.turn.script_runner import ScriptRunner
from wakeline.agents.turn.sub_agents import SubAgent
from wakeline.agents.turn.turn_run import calling_handler
from wakeline.entities.classes.annotations import classes_within
from wakeline.entities.merge.conflicts import ConflictPolicy
from wakeline.entities.values.entity import Entity
from wakeline.errors import DefinitionError, Invalid
from wakeline.records import log
from wakeline.records.approvals import Approval
from wakeline.records.commits import Commit
from wakeline.records.executions import ToolExecution
from wakeline.records.messages import Message, Role, ToolCall
from wakeline.records.text import compact, require_size, require_text
from wakeline.registry.branches.merge_plan import MergeReport
from wakeline.registry.registry import EntityRegistry, view_of
from wakeline.threads.fold.entries import message_id
from wakeline.threads.fold.history import History
from wakeline.threads.fold.turn import Trace, Turn, trace_of, turn_of
from wakeline.tools.define.tool import Tool
from wakeline.tools.injection import Injectables, Signature
from wakeline.tools.registry import CallableRegistry, ToolSource

if TYPE_CHECKING:
    from pydantic_ai.models import Model

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
ToolOrName = str | Callable[..., Any]


class Agent(EventRouter):
    """Instructions, tools and a model. In a script it also holds a conversation. In an `App`, each turn gets a copy.

    Args:
        name: The name by which clients ask for the agent.
        instructions: A sandboxed Jinja template that is filled in from the agent's context.
        examples: Messages that GraphiQL and other clients suggest to a new user.
        model: A pydantic-ai model or its name, such as `"openai:gpt-6.1-terra"`. The default is `WAKELINE_MODEL`.
            Of a list of models, the next is asked when one is down.
        driver: Makes the driver from the tools and the executor: `ReActDriver`, or `DeterministicDriver.playing(...)`.
        context: Values for the instructions, and for parameters that are marked `Context("key")`.
        client_context: A model whose fields are the only context values that a client can set.
        max_steps: With `max_tokens` and `max_seconds`, the limits of one turn.
        state_saving: How thread state is saved. The default is the app's, or `"explicit"`.
        entities: The registry that the tools work on. The default is the data of the turn that calls the agent, and
            outside any turn a new registry in memory.
        version: The `agent_version` of its turns. By default, a digest of the instructions, model, settings and tools.
        config: Other settings: `output_type`, `history_limit`, `history_tokens`, `summarize`, and the model's settings,
            such as `temperature`.
    """

    def __init__(
        self,
        name: str = "agent",
        *,
        instructions: str = "",
        tools: Iterable[ToolSource] = (),
        description: str | None = None,
        examples: Iterable[str] = (),
        model: "str | Model | Sequence[str | Model] | None" = None,
        driver: DriverFactory = ToolCallingDriver,
        components: Iterable[AgentComponent] = (),
        context: Mapping[str, Any] | None = None,
        client_context: type[BaseModel] | None = None,
        max_steps: int | None = 50,
        error_policy: ErrorPolicy | None = None,
        state_saving: StateSaving | None = None,
        entities: EntityRegistry | None = None,
        version: str | None = None,
        **config: Any,
    ) -> None:
        if not (isinstance(name, str) and name):
            raise DefinitionError(f'An agent\'s name must be text, as in Agent("planner"), not {name!r}')
        for argument, given in (("tools", tools), ("examples", examples), ("components", components)):
            if isinstance(given, str) or not isinstance(given, Iterable):
                raise DefinitionError(f"{name}: {argument} must be a list, even of one: Agent({argument}=[...])")
        if not isinstance(context, Mapping | None):
            raise DefinitionError(f'{name}: context must be a dict, as in Agent(context={{"city": "Oslo"}})')
        self.name: str = name
        self.description: str | None = description
        self.examples: tuple[str, ...] = tuple(examples)
        components = tuple(components)
        models = [each for each in components if isinstance(each, LanguageModel)]
        if model is not None:
            config["model"] = model
        definition = Definition(
            config=checked_settings({"instructions": instructions, "max_steps": max_steps, **DEFAULT_LIMITS, **config}),
            context=dict(context or {}),
            client_context=client_context,
            tools=CallableRegistry(tools, entities=entities),
            model=models[0] if models else LanguageModel(model),
            components=tuple(each for each in components if not isinstance(each, LanguageModel)),
            driver=driver,
            policy=error_policy or ErrorPolicy(),
            state_saving=state_saving,
            given_entities=entities is not None,
            version=version,
            made_in_turn=host_in_force() is not None,
        )
        definition.check(name)
        for cls in classes_within(config.get("output_type")):
            if issubclass(cls, Entity):
                view_of(definition.tools.entities).catalog.add(cls)
        self._bind(EnvWithAccessors(self, definition, first_conversation(name, definition)))
        for tool in definition.tools.values():
            self._env.prepare_tool(tool)
        for component in components:
            component.install(self)

    def _bind(self, env: EnvWithAccessors, *, lasting: bool = True) -> None:
        """Give this object an env, and a runner on that env. A copy is bound again, to an env of its own."""
        self._own_runner = ScriptRunner(env, self._handle, lasting=lasting)
        self._made_in: Host | None = host_in_force()

    @property
    def _runner(self) -> ScriptRunner:
        """The runner of the copy that this object stands for in the running task, which may be the object itself."""
        return runner_in_force(self)

    @property
    def _env(self) -> "EnvWithAccessors[Agent]":
        return runner_in_force(self).env

    @property
    def _routes(self) -> list[Route]:
        return self._env.definition.routes

    def _injectable_types(self) -> Collection[type]:
        return self._env.injectable_types

    def _injectables(self) -> Injectables:
        return self._env.injectables

    def _publish(self, event: Event) -> bool:
        """Write a custom event to the thread log. Return False if a replayed handler has sent the event before."""
        if event.name in BUILT_IN:
            return True
        require_text(event.name, "event")
        data = as_json(dict(event.data))
        require_size(f"The event {event.name}", len(compact(data).encode()))
        return self._env.writer.note("event", log.CustomEvent(name=event.name, data=data))

    async def _handle(self, event: Event) -> list[Any]:
        """Run an event's handlers, and log what they have edited in the context."""
        results = await super()._handle(event)
        if run := self._env.run:
            self._env.on_loop(run.note_context_edits)
        return results

    async def _handle_in_background(self, event: Event) -> None:
        """Run the handlers that `do` started, as code that is not part of any mode's handler.

        Nobody awaits them, so they act at no fixed position, and a replay could not match their operations.
        """
        env = self._env
        with env.in_turn(env.run) if env.run else nullcontext():
            await self._handle(event)

    @property
    def config(self) -> "AgentConfig[Agent]":
        """The agent's settings. Call this to change them for a block: `with agent.config(temperature=0.2)`."""
        return AgentConfig(self._env)

    @property
    def context(self) -> "AgentContext[Agent]":
        """The agent's context. Call this to add values for a block: `with agent.context(city="Rome")`."""
        return AgentContext(self._env)

    @property
    def tools(self) -> "AgentTools[Agent]":
        """The agent's tools. Call this to change them for a block: `with agent.tools([...], mode="append")`."""
        return self._env.tools

    @property
    def modes(self) -> Modes:
        """The agent's modes. Call this to register a mode's handler: `@agent.modes("research")`."""
        return Modes(self._env)

    @property
    def versioning(self) -> Versioning:
        """The versions of the agent's messages, which can be listed and restored."""
        return Versioning(self._env)

    @property
    def tasks(self) -> Tasks:
        """The agent's background tasks. Inside a turn, these are the tasks of that turn."""
        if turn_context := self._env.turn_context:
            return turn_context.run.tasks
        return self._env.conversation.tasks

    @property
    def entities(self) -> EntityRegistry:
        """The registry that the agent's tools work on. During a turn, its commits count as part of that turn."""
        return self._runner.entities

    @property
    def thread_id(self) -> str:
        """The id of the agent's thread."""
        return self._env.conversation.thread_id

    @property
    def messages(self) -> History:
        """The messages so far, without any that `thread_context` is hiding."""
        return visible_messages(self._env.writer.messages, self._env.scoped("hidden"))

    @property
    def turns(self) -> list[Turn]:
        """The turns so far, oldest first."""
        return [turn_of(turn) for turn in self._env.conversation.projection.turns.values()]

    @property
    def approvals(self) -> list[Approval]:
        """The pending approvals. Pass each to `decide`."""
        turns = self._env.conversation.projection.open_turns
        return [each.approval for turn in turns for each in turn.pending_approvals]

    def __getitem__(self, cls: type[T]) -> T:
        """Return the agent's component of a type, such as `LanguageModel` or `StateManager`. Raises `KeyError`."""
        for component in self._env.injectables.by_type.values():
            if isinstance(component, cls):
                return component
        raise KeyError(f"{self.name} has no {cls.__name__}. Give it one with Agent(components=[...])")

    def hook(self, name: HookName, *, priority: int = 0) -> Callable[[F], F]:
        """Register a hook: a function that takes an `AgentState` and returns the next. Higher priorities run first."""
        if not isinstance(name, str):
            raise DefinitionError('Name the hook, as in @agent.hook("before_step")')

        def register(function: F) -> F:
            types = self._env.injectable_types
            if name.endswith("_tool"):
                types = [*types, ToolCall]
            definition = self._env.definition
            definition.hooks = definition.hooks.adding(name, priority, function, types)
            return function

        return register

    def context_provider(self, key: str) -> Callable[[F], F]:
        """Register a function that computes a context value. It runs on each use, unless the key has a set value."""
        if not isinstance(key, str):
            raise DefinitionError('Name the value, as in @agent.context_provider("today")')

        def register(function: F) -> F:
            signature = Signature(function)
            signature.check(self._env.injectable_types)
            signature.require_injected("a context provider")
            self._env.definition.providers[key] = signature
            return function

        return register

    async def call(self, prompt: str | None = None, *, __skip_mode_handler__: bool = False) -> Message:
        """Run the loop and return the answer. Raises `TurnFailed`, or `ApprovalNeeded` if a call waits for a person."""
        if not isinstance(prompt, str | None):
            raise Invalid(f"The prompt must be text, not a {type(prompt).__name__}", ["prompt"])
        return await self._runner.call(prompt, plain=bool(__skip_mode_handler__))

    def append(self, text: str, role: Role | str = Role.SYSTEM) -> Message:
        """Add a message without running the loop."""
        if role not in (Role.SYSTEM, Role.USER, Role.ASSISTANT) or not isinstance(text, str):
            raise Invalid('append takes text, and the role "system", "user" or "assistant". For a result, use invoke')
        require_text(text, "text")
        message = Message(Role(role), text, id=message_id(self.thread_id))
        self._env.on_loop(lambda: self._env.writer.append(message))
        return message

    def do(self, event: str, /, **data: Any) -> None:
        """Start an event's handlers without waiting for them."""
        self._env.on_loop(partial(super().do, event, **data))

    def create_task(self, work: Coroutine[Any, Any, T], *, name: str | None = None) -> "asyncio.Task[T]":
        """Start a background task. A task that is started in a turn is cancelled when the turn ends or waits."""
        return self._env.on_loop(partial(super().create_task, work, name=name))

    async def invoke(self, tool: ToolOrName, /, **arguments: Any) -> ToolExecution:
        """Call a tool, and record the call as if the model had made it. A failure does not raise: see `status`."""
        return (await self.invoke_many([(tool, arguments)]))[0]

    async def invoke_many(self, calls: Iterable[tuple[ToolOrName, Mapping[str, Any]]]) -> list[ToolExecution]:
        """Make tool calls concurrently, and return their executions in order. A failed call does not stop the rest."""
        calls = list(calls)
        for call in calls:
            if not _is_call(call):
                raise Invalid(f'invoke_many takes pairs such as ("search", {{"text": "tea"}}), not {call!r}')
        return await self._runner.invoke(calls)

    def invoke_func(self, tool: ToolOrName, /, **bound: Any) -> Callable[..., Awaitable[ToolExecution]]:
        """Return a function that invokes a tool with these arguments, plus any that the function is called with."""

        async def invoke(**arguments: Any) -> ToolExecution:
            return await self.invoke(tool, **bound | arguments)

        return invoke

    async def decide(
        self,
        approval: Approval,
        approve: bool,
        *,
        reason: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> Message:
        """Approve or reject a call, then go on with its turn and return the answer, as `call` does.

        Each item of `arguments` replaces the call's argument of the same name. If the data that the approval shows has
        changed, approving runs nothing, and `ApprovalNeeded` has a new approval for today's data.
        """
        if not isinstance(approval, Approval):
            raise Invalid(f"decide takes one of agent.approvals, not a {type(approval).__name__}", ["approval"])
        if not isinstance(approve, bool):
            raise Invalid(f"approve must be True or False, not a {type(approve).__name__}", ["approve"])
        return await self._runner.decide(approval, approve, reason, arguments)

    async def refresh_approval(self, approval: Approval) -> Approval | None:
        """Return the approval itself if its data is unchanged, and otherwise a new approval for today's data.

        Return None if the call then ended without asking, as when its tool refuses today's data.
        """
        if not isinstance(approval, Approval):
            raise Invalid(f"Refresh one of agent.approvals, not a {type(approval).__name__}", ["approval"])
        return await self._runner.refresh(approval)

    async def revert(
        self, done: Turn | Commit, *, on_conflict: ConflictPolicy = ConflictPolicy.FAIL, dry_run: bool = False
    ) -> MergeReport:
        """Undo a turn or a commit, keeping later edits, and tell the model. To redo, revert the report's commit."""
        if not isinstance(done, Turn | Commit):
            raise Invalid(f"revert takes one of agent.turns or a Commit, not a {type(done).__name__}", ["done"])
        return await self._runner.revert(done, on_conflict, dry_run)

    def trace(self, commit: Commit) -> Trace | None:
        """Return the call, step, turn and approval behind a commit, or None if no call of this thread made it."""
        turn = self._env.conversation.projection.turns.get(commit.turn_id or "")
        if turn is None:
            return None
        for step in turn.steps:
            for call in step.calls:
                if commit.id in call.commit_ids or commit.tool_execution_id == call.call.id:
                    return trace_of(call)
        return None

    def thread_context(self, truncate_at: int | None = None) -> "Scope[Agent]":
        """Hide the messages from index `truncate_at` on, for a block. Afterwards they return, before any new ones."""
        hidden_ids = set() if truncate_at is None else ids_from(self.messages, truncate_at)
        return self._env.scope("hidden", hidden_ids)

    def fork_context(self) -> "Scope[Self]":
        """Give a `with` block a temporary fork of this agent. None of the fork's messages, state or edits is kept."""
        scratch = self._env.conversation.scratch(self.messages, self.name)
        return Scope(fork_agent(self, scratch), nullcontext())

    def fork(self) -> Self:
        """Return an agent that goes on from these messages in a new thread, and edits entities on a new branch."""
        handler = calling_handler()
        return fork_agent(self, self._env.conversation.fork(self.messages, handler.fork_id() if handler else None))

    def copy(self) -> Self:
        """Return an agent with the same data and no messages, whose configuration starts as a copy of this agent's."""
        return copy_agent(self, conversation_of_copy(self.name, self._env.conversation))

    def as_tool(
        self, *, name: str | None = None, description: str | None = None, parallel: bool = False
    ) -> Tool[..., Any]:
        """Return a tool that gives this agent a prompt. The agent's commits and usage count for the calling turn."""
        description = description or self.description or f"Ask {self.name}, another agent, to do something."
        types = self._env.conversation.view.catalog.entity_types().values()
        bind = partial(bind_sub_agent, self)
        return SubAgent(self, types, bind, name=name or self.name, description=description, parallel=parallel)


def _is_call(given: object) -> bool:
    return isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[1], Mapping)


def definition_of(agent: Agent) -> Definition:
    """Return an agent's own definition, even where the agent stands for a copy."""
    return agent._own_runner.env.definition


def with_sub_agents(agents: Iterable[Agent]) -> list[Agent]:
    """Return these agents, followed by the agents that they use as tools, at any depth."""
    found = list(agents)
    for agent in found:  # The loop also reaches the agents that it adds.
        tools = definition_of(agent).tools.values()
        found += [each.agent for each in tools if isinstance(each, SubAgent) and each.agent not in found]
    return found
