"""`Agent`: a configuration and a conversation."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import BaseModel

from wakeline.agents.accessors.config import AgentConfig
from wakeline.agents.accessors.context import AgentContext
from wakeline.agents.accessors.message_versions import Versioning
from wakeline.agents.accessors.modes import Modes
from wakeline.agents.accessors.tools import AgentTools
from wakeline.agents.copies import AGENT_COPIES, AgentCopies
from wakeline.agents.define.component import AgentComponent
from wakeline.agents.define.error_policy import ErrorPolicy
from wakeline.agents.define.events import Event, EventRouter, Route
from wakeline.agents.define.hooks import HookName
from wakeline.agents.define.output import as_json
from wakeline.agents.define.settings import checked
from wakeline.agents.define.tasks import Tasks
from wakeline.agents.env.conversation import Conversation
from wakeline.agents.env.definition import Definition, StateSaving
from wakeline.agents.env.env import AgentEnv, TurnContext
from wakeline.agents.env.scopes import Layer, Scope, layers_of, values_of
from wakeline.agents.model import LanguageModel
from wakeline.agents.step.drivers import DriverFactory, ToolCallingDriver
from wakeline.agents.step.window import hidden_by, without
from wakeline.agents.turn.dispatch import BUILT_IN
from wakeline.agents.turn.script_runner import ScriptRunner
from wakeline.agents.turn.sub_agents import SubAgent
from wakeline.entities.merge.conflicts import ConflictPolicy
from wakeline.entities.values.entity import Entity
from wakeline.errors import DefinitionError, Invalid
from wakeline.records import log
from wakeline.records.approvals import Approval
from wakeline.records.commits import Commit
from wakeline.records.executions import ToolExecution
from wakeline.records.messages import Message, Role, ToolCall
from wakeline.records.text import compact, plain_copy, require_size, require_text
from wakeline.registry.branches.merge_plan import MergeReport
from wakeline.registry.format.loader import Loader
from wakeline.registry.read.locks import RootLocks
from wakeline.registry.read.view import View
from wakeline.registry.registry import EntityRegistry, view_of
from wakeline.storage.memory import MemoryStore
from wakeline.threads.fold.entries import message_id
from wakeline.threads.fold.history import History
from wakeline.threads.fold.turn import Trace, Turn, trace_of, turn_of
from wakeline.threads.log.thread_log import ThreadLog
from wakeline.tools.define.tool import Tool
from wakeline.tools.injection import Injectables, Lazy, Signature
from wakeline.tools.registry import CallableRegistry, ToolSource

if TYPE_CHECKING:
    from pydantic_ai.models import Model

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
ToolOrName = str | Callable[..., Any]


class Agent(EventRouter):
    """Instructions, tools and a model. In a script it is also one conversation; in an `App`, each turn has a copy.

    Args:
        name: How clients ask for it.
        instructions: A sandboxed Jinja template over its context.
        examples: Messages that GraphiQL and other clients suggest to a new user.
        model: A pydantic-ai model or its name, such as `"openai:gpt-6.1-terra"`. The default is `WAKELINE_MODEL`.
        driver: Makes the driver from the tools and the executor: `ReActDriver`, or `DeterministicDriver.playing(...)`.
        context: Values for the instructions, and for parameters that are marked `Context("key")`.
        client_context: A model whose fields are the only context values that a client can set.
        max_steps: With `max_tokens` and `max_seconds`, the limits of one turn, checked after each step.
        state_saving: How thread state is saved. The default is the app's, or `"explicit"`.
        entities: In a script, the registry that its tools work on. The default is a new one in memory.
        config: `output_type`, `history_limit`, `history_tokens`, `summarize`, and the model's, such as `temperature`.
    """

    def __init__(
        self,
        name: str = "agent",
        *,
        instructions: str = "",
        tools: Iterable[ToolSource] = (),
        description: str | None = None,
        examples: Iterable[str] = (),
        model: "str | Model | None" = None,
        driver: DriverFactory = ToolCallingDriver,
        components: Iterable[AgentComponent] = (),
        context: Mapping[str, Any] | None = None,
        client_context: type[BaseModel] | None = None,
        max_steps: int | None = 50,
        error_policy: ErrorPolicy | None = None,
        state_saving: StateSaving | None = None,
        entities: EntityRegistry | None = None,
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
        components, config = tuple(components), config if model is None else config | {"model": model}
        definition = Definition(
            config=checked({"instructions": instructions, "max_steps": max_steps, **config}),
            context=dict(context or {}),
            client_context=client_context,
            tools=CallableRegistry(tools, entities=entities),
            model=next((each for each in components if isinstance(each, LanguageModel)), None) or LanguageModel(model),
            components=tuple(each for each in components if not isinstance(each, LanguageModel)),
            driver=driver,
            policy=error_policy or ErrorPolicy(),
            state_saving=state_saving,
            given_entities=entities is not None,
        )
        definition.check(name)
        self._bind(AgentEnv(self, definition, Conversation.new(view_of(definition.tools.entities), name)))
        self._env.conversation.entities = definition.tools.entities
        if isinstance(output_type := config.get("output_type"), type) and issubclass(output_type, Entity):
            self._env.know([output_type])
        for each in definition.tools.values():
            self._env.usable(each)
        for component in components:
            component.install(self)

    def _bind(self, env: AgentEnv, *, lasting: bool = True) -> None:
        self._own, self._made_in = ScriptRunner(env, self._handle, lasting=lasting), AGENT_COPIES.get()

    @property
    def _runner(self) -> ScriptRunner:
        """Inside a turn, even the prototype stands for that turn's copy, so code that names it leaks nothing."""
        key = self._own.env.key
        envs: Iterable[AgentEnv] = (place.run.env for place in reversed(values_of("place")))
        if running := next((each for each in envs if key is each.key or key in each.stands_for), None):
            return running.agent._own
        if (copies := AGENT_COPIES.get()) is None or copies is self._made_in:
            return self._own
        return copies.copies.get(key) or copies.copies.setdefault(key, self._copy_for(copies))

    def _copy_for(self, copies: AgentCopies) -> ScriptRunner:
        own = self._own.env
        view = view_of(own.definition.tools.entities)
        if not own.definition.given_entities:
            store, catalog = MemoryStore(), own.conversation.view.catalog
            view = View(store, catalog, Loader(store, catalog), RootLocks(), copies.principal)
        original = next((each for each in copies.agents if each._own.env.key is own.key), self)
        return bound(original, Conversation.new(view, self.name), copies.default_model, lasting=True)

    @property
    def _env(self) -> AgentEnv:
        return self._runner.env

    @property
    def _routes(self) -> list[Route]:
        return self._env.definition.routes

    def _injectable_types(self) -> Collection[type]:
        return self._env.injectable_types

    def _injectables(self) -> Injectables:
        return self._env.injectables

    def _publish(self, event: Event) -> bool:
        if event.name in BUILT_IN:
            return True
        require_text(event.name, "event")
        data = as_json(dict(event.data))
        require_size(f"The event {event.name}", len(compact(data).encode()))
        return self._env.writer.note("event", log.CustomEvent(name=event.name, data=data))

    async def _handle_apart(self, event: Event) -> None:
        """Handlers that nobody awaits act at no fixed position, so they cannot be replayed as part of a mode's."""
        with self._env.placed(TurnContext(run)) if (run := self._env.run) else nullcontext():
            await self._handle(event)

    @property
    def config(self) -> AgentConfig:
        """Its settings. Call it to change them for a block: `with agent.config(temperature=0.2)`."""
        return AgentConfig(self._env)

    @property
    def context(self) -> AgentContext:
        """Its context. Call it to add values for a block: `with agent.context(city="Rome")`."""
        return AgentContext(self._env)

    @property
    def tools(self) -> AgentTools:
        """Its tools. Call it to change them for a block: `with agent.tools([...], mode="append")`."""
        return self._env.tools

    @property
    def modes(self) -> Modes:
        """Its modes. Call it to register one: `@agent.modes("research")`."""
        return Modes(self._env)

    @property
    def versioning(self) -> Versioning:
        """The versions of its messages."""
        return Versioning(self._env)

    @property
    def tasks(self) -> Tasks:
        """Its background work."""
        return place.run.tasks if (place := self._env.place) else self._env.conversation.tasks

    @property
    def entities(self) -> EntityRegistry:
        """The data that its tools work on. What is committed through this in a turn is part of that turn."""
        return self._env.entities

    @property
    def thread_id(self) -> str:
        """The id of its conversation."""
        return self._env.conversation.thread_id

    @property
    def messages(self) -> History:
        """The conversation so far."""
        return without(self._env.writer.messages, self._env.scoped("hidden"))

    @property
    def turns(self) -> list[Turn]:
        """The turns so far, oldest first."""
        return [*map(turn_of, self._env.conversation.projection.turns.values())]

    @property
    def approvals(self) -> list[Approval]:
        """The calls that wait for `decide`."""
        turns = self._env.conversation.projection.open_turns
        return [each.approval for turn in turns for each in turn.pending_approvals]

    def __getitem__(self, cls: type[T]) -> T:
        """Its component of a type, such as `LanguageModel`, or its `StateManager`. Raises `KeyError`."""
        for each in self._env.injectables.by_type.values():
            if isinstance(each, cls):
                return each
        raise KeyError(f"{self.name} has no {cls.__name__}. Give it one with Agent(components=[...])")

    def hook(self, name: HookName, *, priority: int = 0) -> Callable[[F], F]:
        """Register a function that takes an `AgentState` and returns one. Higher priorities run first."""
        if not isinstance(name, str):
            raise DefinitionError('Name the hook, as in @agent.hook("before_step")')

        def register(function: F) -> F:
            definition, call = self._env.definition, [ToolCall] if name.endswith("_tool") else []
            definition.hooks = definition.hooks.adding(name, priority, function, [*self._env.injectable_types, *call])
            return function

        return register

    def context_provider(self, key: str) -> Callable[[F], F]:
        """Register a function that gives a context value, each time that it is asked for and no layer has it."""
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
        """Run the loop and return its answer. Raises `TurnFailed`, or `ApprovalNeeded` if it waits for a person."""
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
        """Start background work. What is started in a turn is cancelled when the turn ends or waits."""
        return self._env.on_loop(partial(super().create_task, work, name=name))

    async def invoke(self, tool: ToolOrName, /, **arguments: Any) -> ToolExecution:
        """Call a tool, recorded as if the model had. A call that fails does not raise: see its `status`."""
        return (await self.invoke_many([(tool, arguments)]))[0]

    async def invoke_many(self, calls: Iterable[tuple[ToolOrName, Mapping[str, Any]]]) -> list[ToolExecution]:
        """Make calls at the same time, and answer in their order. One that fails spares the rest."""
        for each in (calls := list(calls)):
            if not _is_call(each):
                raise Invalid(f'invoke_many takes pairs such as ("search", {{"text": "tea"}}), not {each!r}')
        return await self._runner.invoke(calls)

    def invoke_func(self, tool: ToolOrName, /, **bound: Any) -> Callable[..., Awaitable[ToolExecution]]:
        """A function that invokes a tool with these arguments, and with any more that it is given."""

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
        """Approve or reject a call, and go on with its turn as `call` does. `arguments` replace its own by name."""
        if not isinstance(approval, Approval):
            raise Invalid(f"decide takes one of agent.approvals, not a {type(approval).__name__}", ["approval"])
        if not isinstance(approve, bool):
            raise Invalid(f"approve must be True or False, not a {type(approve).__name__}", ["approve"])
        return await self._runner.decide(approval, approve, reason, arguments)

    async def revert(
        self, done: Turn | Commit, *, on_conflict: ConflictPolicy = ConflictPolicy.FAIL, dry_run: bool = False
    ) -> MergeReport:
        """Undo a turn or a commit, keeping later edits, and tell the model. To redo, revert the report's commit."""
        if not isinstance(done, Turn | Commit):
            raise Invalid(f"revert takes one of agent.turns or a Commit, not a {type(done).__name__}", ["done"])
        return await self._runner.revert(done, on_conflict, dry_run)

    def trace(self, commit: Commit) -> Trace | None:
        """The call, step, turn and approval behind a commit, such as a blame's. None if no call here made it."""
        turn = self._env.conversation.projection.turns.get(commit.turn_id or "")
        calls = (call for step in (turn.steps if turn else ()) for call in step.calls)
        return next((trace_of(call) for call in calls if commit.id in call.commit_ids), None)

    def thread_context(self, truncate_at: int | None = None) -> "Scope[Agent]":
        """For a block, hide the messages from a position on. Afterwards they are back, with the new ones after them."""
        return self._env.scope("hidden", set() if truncate_at is None else hidden_by(self.messages, truncate_at))

    def fork_context(self) -> "Scope[Self]":
        """For a block, an agent that goes on from here and of which nothing remains: no message, state or edit."""
        return Scope(self._forked(self._env.conversation.scratch(self.messages, self.name)), nullcontext())

    def fork(self) -> Self:
        """An agent that goes on from here with a thread of its own, and edits entities on a branch of its own."""
        return self._forked(self._env.conversation.fork(self.messages))

    def copy(self) -> Self:
        """An agent with the same configuration and data, and no messages. Each can be changed apart from the other."""
        return self._copy(Conversation.new(self._env.conversation.view, self.name))

    def as_tool(
        self, *, name: str | None = None, description: str | None = None, parallel: bool = False
    ) -> Tool[..., Any]:
        """A tool that gives this agent a prompt. What it commits and uses counts for the turn that calls it."""

        async def run(caller: AgentEnv, thread_log: ThreadLog, turn_id: str) -> None:
            default = caller.default_model if caller.default_model and caller.default_model.model else caller.model
            key = object() if self._own.env.place else None  # An agent that calls itself leaves its scopes behind.
            child = bound(self, Conversation.of(caller.conversation.view, thread_log), default, key)
            definition, parents = child.env.definition, (*caller.parent_turn_ids, turn_id)
            inherited = {name: it for name, it in caller.context.items() if name not in definition.providers}
            definition.context, child.env.parent_turn_ids = plain_copy(inherited) | definition.context, parents
            definition.state_saving = definition.state_saving or caller.definition.state_saving
            if caller.definition.imposes_driver:
                definition.driver, definition.imposes_driver = caller.definition.driver, True
            for each in definition.tools.values():
                child.env.usable(each)
            await child.run_open_turns()

        about = description or self.description or f"Ask {self.name}, another agent, to do something."
        types = self._env.conversation.view.catalog.entity_types().values()
        return SubAgent(self, types, run, name=name or self.name, description=about, parallel=parallel)

    def _forked(self, conversation: Conversation) -> Self:
        env = self._env
        turn = [Layer(None, "context", _values(env.context))] if env.place else []
        kept = ("config", "context", "tools")
        scopes = [each for each in (*env.inherited, *layers_of(env.key)) if each.kind in kept]
        return self._copy(
            conversation,
            stands_for=(*env.stands_for, env.key),
            inherited=[each._replace(value=plain_copy(each.value)) for each in scopes + turn],
            plain=bool(env.place) or env.plain,
        )

    def _copy(self, conversation: Conversation, **options: Any) -> Self:
        env, other = self._env, copy.copy(self)
        options = {"default_model": env.default_model} | options
        other._bind(AgentEnv(other, env.definition.copy(), conversation, **options))
        return other


def _is_call(given: object) -> bool:
    return isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[1], Mapping)


def _values(context: Mapping[str, Any]) -> dict[str, Any]:
    return {key: plain_copy(value) for key, value in context.items() if type(value) is not Lazy}


def definition_of(agent: Agent) -> Definition:
    """What an agent was made with."""
    return agent._own.env.definition


def with_sub_agents(agents: Iterable[Agent]) -> list[Agent]:
    """These agents and those among their tools, at any depth."""
    found = [*agents]
    for agent in found:
        tools = definition_of(agent).tools.values()
        found += [each.agent for each in tools if isinstance(each, SubAgent) and each.agent not in found]
    return found


def bound(
    prototype: Agent,
    conversation: Conversation,
    default_model: LanguageModel,
    key: object = None,
    *,
    lasting: bool = False,
) -> ScriptRunner:
    """What runs a copy of an agent on a conversation."""
    own, agent = prototype._own.env, copy.copy(prototype)
    env = AgentEnv(agent, own.definition.copy(), conversation, key or own.key, (own.key,), default_model=default_model)
    agent._bind(env, lasting=lasting)
    return agent._own
