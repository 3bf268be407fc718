"""`Agent`: a configuration and a conversation."""

import asyncio
import copy
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from wakeline.agents.approvals import decide_approval, edits_of, expire_approvals
from wakeline.agents.continuation import Limits
from wakeline.agents.drivers import DriverFactory, ToolCallingDriver
from wakeline.agents.entries import TurnEntry
from wakeline.agents.executor import Setup
from wakeline.agents.history import History
from wakeline.agents.hooks import HookName, Hooks
from wakeline.agents.journal import Journal, read_journal
from wakeline.agents.loop import AgentLoop
from wakeline.agents.model import LanguageModel
from wakeline.agents.policy import ErrorPolicy
from wakeline.agents.threads import BusyPolicy, cancel_turn, create_thread, queue_turn
from wakeline.agents.transcript import Transcript
from wakeline.agents.turn_log import TurnLog
from wakeline.agents.turns import Trace, Turn, trace_of, turn_of
from wakeline.agents.undoing import revert_commit, revert_turn
from wakeline.entities.merge import ConflictPolicy
from wakeline.errors import AlreadyDecided, ApprovalNeeded, Busy, DefinitionError, NotFound, TurnFailed
from wakeline.records.approvals import Approval, ApprovalStatus
from wakeline.records.commits import Commit
from wakeline.records.messages import Message, Role, ToolCall
from wakeline.records.principal import Principal
from wakeline.registry.merging import MergeReport
from wakeline.registry.registry import EntityRegistry, view_of
from wakeline.registry.view import View
from wakeline.tools.arguments import as_given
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
        return self._transcript.history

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
        """Run a turn and return its answer. Raises `TurnFailed`, or `ApprovalNeeded` if it waits for a person."""
        async with self._calling:
            journal = await self._open()
            await expire_approvals(journal)
            if journal.transcript.waiting:
                raise Busy("A turn waits for approval. Pass each of agent.approvals to agent.decide() first")
            # A turn that is still open is from a call that was cancelled or lost its store: nobody waits for it.
            principal = view_of(self.entities).principal
            return await self._run(await queue_turn(journal, principal, prompt, when_busy=BusyPolicy.INTERRUPT))

    @property
    def turns(self) -> list[Turn]:
        """The turns so far, oldest first."""
        return [*map(turn_of, self._transcript.turns.values())]

    @property
    def approvals(self) -> list[Approval]:
        """The calls that wait for `decide`."""
        return [each.approval for turn in self._transcript.open_turns for each in turn.pending_approvals]

    async def decide(
        self,
        approval: Approval,
        approve: bool = True,
        *,
        reason: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> Message:
        """Approve or reject a call, and go on with its turn as `call` does. `arguments` replace its own by name."""
        async with self._calling:
            journal, view, edits = await self._open(), view_of(self.entities), None
            if (entry := journal.transcript.approvals.get(approval.id)) is None:
                raise NotFound(f"This agent has no approval {approval.id}")
            if approve and arguments is not None:
                given, called = await as_given(arguments, view), self.tools.named(approval.call.tool)
                edits = await edits_of(entry, given, called, view, journal)
            try:
                await decide_approval(journal, entry, view.principal.user, approve, reason, edits)
            except AlreadyDecided:
                if entry.approval.status is not ApprovalStatus.EXPIRED:  # That is a rejection, and the turn goes on.
                    raise
            return await self._run(entry.call.step.turn)

    async def revert(
        self, done: Turn | Commit, *, on_conflict: ConflictPolicy = ConflictPolicy.FAIL, dry_run: bool = False
    ) -> MergeReport:
        """Undo a turn or a commit, keeping later edits, and tell the model. To redo, revert the report's commit."""
        journal, view = await self._open(), view_of(self.entities)
        if isinstance(done, Commit):
            return await revert_commit(view, self._journal_of, done, on_conflict, dry_run)
        if done.id not in journal.transcript.turns:
            raise NotFound(f"This agent has no turn {done.id}")
        return await revert_turn(view, journal, journal.transcript.turns[done.id], on_conflict, dry_run)

    def trace(self, commit: Commit) -> Trace | None:
        """The call, step, turn and approval behind a commit, such as a blame's. None if it is not from here."""
        call = self._transcript.calls.get(commit.tool_execution_id or "")
        return trace_of(call) if call else None

    @property
    def _transcript(self) -> Transcript:
        return self._journal.transcript if self._journal else Transcript()

    async def _journal_of(self, thread_id: str) -> Journal | None:
        view, own = view_of(self.entities), await self._open()
        return own if thread_id == own.thread.id else await read_journal(view.store, view.tenant, thread_id)

    async def _open(self) -> Journal:
        view = view_of(self.entities)
        self._journal = self._journal or Journal(view.store, await create_thread(view, self.name))
        return self._journal

    async def _run(self, turn: TurnEntry) -> Message:
        journal = await self._open()
        if self._model.model is None:
            self._model = LanguageModel(os.environ.get("WAKELINE_MODEL"))

        async def run_all() -> None:
            while turn_log := await TurnLog.claim(journal, take_over=True):
                await run_turn(self, turn_log, view_of(self.entities))

        running = asyncio.create_task(run_all())
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:  # The turn is ended properly, so that the conversation can go on.
            await cancel_turn(journal, turn)
            await running
            await run_all()
            raise
        if turn.end is None:
            raise ApprovalNeeded(self.approvals)
        if turn.end.error:
            raise TurnFailed(turn.end.error)
        return turn.answer or Message(Role.ASSISTANT)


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
