"""`ScriptRunner`: running an agent's turns in this process, for `call`, `invoke`, `decide` and `revert`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from wakeline.agents.accessors.injectables import EnvWithAccessors
from wakeline.agents.accessors.tools import Tools
from wakeline.agents.define.events import Event
from wakeline.agents.env.env import turn_contexts
from wakeline.agents.env.host import on_host_loop
from wakeline.agents.step.answers import answer_of
from wakeline.agents.turn.dispatch import Dispatcher, masked_event
from wakeline.agents.turn.guest_reports import reporting_to_host, require_host_within_limits
from wakeline.agents.turn.operations import entities_in
from wakeline.agents.turn.secrets_in_use import hiding_secrets
from wakeline.agents.turn.side_work import Attempt
from wakeline.agents.turn.turn_run import TurnRun, calling_handler
from wakeline.entities.merge.conflicts import ConflictPolicy
from wakeline.errors import AlreadyDecided, Busy, DefinitionError, NotFound, TurnFailed
from wakeline.records.approvals import Approval, ApprovalNeeded, ApprovalStatus
from wakeline.records.commits import Commit
from wakeline.records.executions import ToolExecution
from wakeline.records.messages import Message, Role, ToolCall
from wakeline.registry.branches.merge_plan import MergeReport
from wakeline.registry.registry import EntityRegistry
from wakeline.registry.secret_places import secrets_of_types
from wakeline.telemetry import logging_about, span
from wakeline.threads.approvals import decide_approval, edits_of, expire_approvals, refresh_approval
from wakeline.threads.fold.entries import ApprovalEntry, TurnEntry
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.fold.turn import Turn
from wakeline.threads.log.thread_log import ThreadLog, read_thread_log
from wakeline.threads.log.turn_writer import TurnWriter
from wakeline.threads.outdated_approvals import with_todays_data
from wakeline.threads.queue import BusyPolicy, cancel_turn, queue_turn
from wakeline.threads.revert import revert_commit, revert_turn
from wakeline.tools.call.python_arguments import arguments_to_json, models_to_fields
from wakeline.tools.call.secret_arguments import secrets_of_tools
from wakeline.tools.define.tool import Tool, tool

logger = logging.getLogger("wakeline")
_MAX_TURN_DEPTH = 10
T = TypeVar("T")


def _entry_of(thread_log: ThreadLog, approval: Approval) -> ApprovalEntry:
    entry = thread_log.projection.approvals.get(approval.id)
    if entry is None:
        raise NotFound(f"This agent has no approval {approval.id}")
    return entry


class ScriptRunner:
    """An object that queues, claims and runs the turns of one agent's conversation.

    On a server, resolvers queue the turns and the scheduler claims them, so the server itself calls only `run`.
    """

    def __init__(self, env: EnvWithAccessors, handle: Callable[[Event], Awaitable[object]], *, lasting: bool) -> None:
        self.env = env
        self._conversation = env.conversation
        self._handle = handle
        self._dispatcher = Dispatcher(env.definition.routes, self._handle_event, lasting=lasting)
        self._lasting = lasting and not env.skips_mode_handler
        self._direct_tools: Tools = {}
        """The tools that the latest `invoke` was given as functions, kept in case a call waits for approval."""
        self._latest_runner: dict[str, ScriptRunner] = {}
        """The runner that began the thread's latest turn, by the turn's id."""
        self._conversation.after_flush = self._dispatch
        self._conversation.around_flush = self._flush_once

    def share_turns_with(self, other: "ScriptRunner") -> None:
        """Take turns with another runner of the same thread, so that each event is handled once."""
        self._dispatcher = other._dispatcher
        self._latest_runner = other._latest_runner

    @property
    def entities(self) -> EntityRegistry:
        """The agent's registry. The edits that another agent's mode handler makes through it are not repeated."""
        if self.env.run is None and (handler := calling_handler()):
            return handler.entities_of(self.env)
        return self.env.entities

    async def _once(self, kind: str, asked: object, work: Callable[[Attempt], Coroutine[Any, Any, T]]) -> T:
        """Do some work outside this agent's turns. If the caller is a mode's handler, a replay does not repeat it."""
        if handler := calling_handler():
            return await handler.perform(self.env, kind, asked, work)
        return await on_host_loop(work(Attempt()))

    async def _flush_once(self, write: Callable[[], Awaitable[None]]) -> None:
        async def work(attempt: Attempt) -> None:
            if not attempt.replayed:
                await write()

        await self._once("a change to another thread", None, work)

    async def _handle_event(self, event: Event) -> object:
        """Pass a built-in event to its handlers. Some of an approval's fields are not in the log, and are read now."""
        if approval := event.data.get("approval"):
            entry = self._conversation.projection.approvals[approval.id]
            approval = await with_todays_data(entry, self._conversation.view)
            event = Event(event.name, {**event.data, "approval": approval})
        with hiding_secrets(self.env):
            return await self._handle(masked_event(event, self.env.definition))

    async def _dispatch(self, projection: ThreadProjection) -> None:
        self._dispatcher.wake(projection)
        await self._dispatcher.drain()

    async def run(self, turn_writer: TurnWriter, hand_over: Callable[[], bool] = lambda: False) -> Message | None:
        """Run a claimed turn until it ends or waits, or until `hand_over` returns True between two steps.

        Return the answer of a mode's handler or of a call with an `output_type`. Any other answer is in the log.
        """
        self._dispatcher.begin(turn_writer.thread_log.projection)
        run = TurnRun(self.env, turn_writer, self._dispatcher, hand_over, lasting=self._lasting)
        turn, thread = turn_writer.turn, turn_writer.thread_log.thread
        with (
            logging_about(tenant=thread.tenant, thread_id=thread.id, turn_id=turn.id),
            hiding_secrets(self.env),
            span("turn", thread.agent, {"gen_ai.conversation.id": thread.id, "wakeline.turn.id": turn.id}) as traced,
        ):
            answer = await run.run(self._direct_tools)
            traced.outcome = turn.status.value
            logger.info("The turn is %s after %d steps", turn.status.value, len(turn.steps))
        await self._conversation.flush()
        return answer

    async def run_open_turns(self) -> Message | None:
        """Run the thread's turns until none is left or one waits, and return the last result of `run`."""
        answer = None
        thread_log = await self._conversation.open()
        while turn_writer := await TurnWriter.claim(thread_log, take_over=True):
            answer = await self.run(turn_writer)
        return answer

    async def call(self, prompt: str | None, *, plain: bool) -> Message:
        """Run the loop in the running task's turn, or else in a new turn. `plain` skips the handler of a mode."""
        if run := self.env.run:
            return await run.call(prompt)

        async def work(attempt: Attempt) -> Message:
            _, answer = await self._new_turn(prompt, {}, attempt, plain=plain or self.env.skips_mode_handler)
            return answer

        return await self._once("another agent's call", prompt, work)

    async def invoke(self, given: Sequence[tuple[str | Callable[..., Any], Mapping[str, Any]]]) -> list[ToolExecution]:
        """Make tool calls in the running task's turn, or else in a new turn, and return their executions."""
        calls: list[ToolCall] = []
        tools: Tools = {}
        for target, arguments in given:
            if isinstance(target, str):
                name = target
            else:
                direct = self._tool_for(target)
                name = direct.name
                if tools.setdefault(name, direct).function != direct.function:
                    raise DefinitionError(f'Two tools are named {name}. Give one tool(function, name="...")')
            calls.append(ToolCall(name, models_to_fields(arguments, tools.get(name) or self.env.tools.get(name))))
        if not calls:
            return []
        asked = [(call.tool, dict(arguments)) for call, (_, arguments) in zip(calls, given, strict=True)]
        if run := self.env.run:
            return await run.invoke(calls, tools, asked)
        if calling_handler():  # Saving an entity argument is an operation of its own, as in the handler's own calls.
            for entity in entities_in(calls):
                await self.entities.register(entity)
        return await self._once("another agent's invoke", asked, partial(self._invoke_in_new_turn, calls, tools))

    async def _invoke_in_new_turn(self, calls: list[ToolCall], tools: Tools, attempt: Attempt) -> list[ToolExecution]:
        stored = []
        if not attempt.replayed:
            stored = [ToolCall(call.tool, await arguments_to_json(call.arguments, self.env.entities)) for call in calls]
        turn, _ = await self._new_turn(None, tools, attempt, calls=tuple(stored))
        return [self._conversation.projection.calls[call.id].execution for call in turn.steps[0].replies[0].calls]

    def _tool_for(self, function: Callable[..., Any]) -> Tool[..., Any]:
        """Return the agent's tool for a function, with the options that it was registered with, or else a new tool."""
        for registered in self.env.definition.tools.values():
            if registered.function is function:
                return self.env.prepare_tool(tool(registered))
        return self.env.prepare_tool(tool(function))

    async def decide(
        self, approval: Approval, approve: bool, reason: str | None, arguments: Mapping[str, Any] | None
    ) -> Message:
        """Decide an approval, go on with its turn, and return the turn's answer.

        Called from inside a turn, as by an event handler, this only records the decision and returns an empty message.
        """
        runner = self._runner_for(approval)
        work = partial(runner._decide, approval, approve, reason, arguments)
        if self.env.turn_context:
            return await work(Attempt())
        return await runner._once("another agent's decision", [approve, reason, arguments], work)

    async def _decide(
        self,
        approval: Approval,
        approve: bool,
        reason: str | None,
        arguments: Mapping[str, Any] | None,
        attempt: Attempt,
    ) -> Message:
        view = self._conversation.view
        in_turn = self.env.turn_context is not None
        async with nullcontext() if in_turn else self._conversation.turn_lock:
            thread_log = await self._conversation.open()
            entry = _entry_of(thread_log, approval)
            if attempt.key and not entry.pending:  # An earlier run of the calling handler has made this decision.
                return await self._run_to_answer(thread_log, entry.call.step.turn, attempt)
            edits = None
            if approve and arguments is not None:
                tools = {**self.env.tools, **self._direct_tools}
                if isinstance(arguments, Mapping):
                    arguments = models_to_fields(arguments, tools.get(entry.call.call.tool))
                as_json = await arguments_to_json(arguments, self.env.entities)
                edits = await edits_of(entry, as_json, tools, view, thread_log)
            try:
                await decide_approval(thread_log, entry, view.principal, approve, reason, edits, view)
            except AlreadyDecided:
                # An expired approval counts as a rejection, and the turn goes on.
                if entry.approval.status is not ApprovalStatus.EXPIRED:
                    raise
            if in_turn:
                return Message(Role.ASSISTANT)
            return await self._run_to_answer(thread_log, entry.call.step.turn, attempt)

    def _runner_for(self, approval: Approval) -> "ScriptRunner":
        """Return the runner that has the data on which an approval's turn began, which may be a calling turn's data."""
        runner = self._latest_runner.get(".".join(approval.id.split(".")[:2]), self)
        if runner.env.conversation.view.loader is self._conversation.view.loader:
            return self
        return runner

    async def refresh(self, approval: Approval) -> Approval | None:
        """Return the approval for today's data, or None if the call has ended. An outdated approval's turn goes on."""
        if self.env.turn_context or calling_handler():
            raise DefinitionError("A turn's own code cannot refresh an approval. Decide it, which asks anew if need be")
        return await on_host_loop(self._runner_for(approval)._refresh(approval))

    async def _refresh(self, approval: Approval) -> Approval | None:
        view = self._conversation.view
        async with self._conversation.turn_lock:
            thread_log = await self._conversation.open()
            entry = _entry_of(thread_log, approval)
            await refresh_approval(thread_log, entry, view.principal, view)
            with suppress(ApprovalNeeded):
                await self._run_to_answer(thread_log, entry.call.step.turn, Attempt())
            return entry.latest.approval if entry.latest.pending else None

    async def revert(self, done: Turn | Commit, policy: ConflictPolicy, dry_run: bool) -> MergeReport:
        """Undo a turn of this conversation, or any commit."""
        await self.env.writer.flush()
        thread_log = await self._conversation.open()
        view = self._conversation.view

        async def open_thread_log(thread_id: str) -> ThreadLog | None:
            if thread_id == thread_log.thread.id:
                return thread_log
            return await read_thread_log(view.store, view.tenant, thread_id)

        if isinstance(done, Commit):
            report = await revert_commit(view, open_thread_log, done, policy, dry_run)
        elif done.id in thread_log.projection.turns:
            report = await revert_turn(view, thread_log, thread_log.projection.turns[done.id], policy, dry_run)
        else:
            raise NotFound(f"This agent has no turn {done.id}")
        await self.env.writer.flush()
        return report

    async def _new_turn(
        self, prompt: str | None, tools: Tools, attempt: Attempt, **details: Any
    ) -> tuple[TurnEntry, Message]:
        """Queue a turn and run it, and return the turn with its answer. `details` go to `queue_turn`."""
        if self.env.turn_context:
            raise DefinitionError("This code was started by a turn that is over, and cannot start another. Use a mode")
        if len({each.run for each in turn_contexts()}) >= _MAX_TURN_DEPTH:
            raise DefinitionError(
                f"Turns are nested {_MAX_TURN_DEPTH} deep. Does a hook or handler call a fork that has it?"
            )
        conversation = self._conversation
        keyring = conversation.view.store._keyring
        keyring.declare([*secrets_of_types(conversation.view.catalog), *self.env.definition.secrets()])
        keyring.declare(secrets_of_tools([*self.env.tools.values(), *tools.values()]))
        async with conversation.turn_lock:
            if attempt.key and (turn := conversation.projection.turns_by_key.get(attempt.key)):
                self._direct_tools = tools
                return turn, await self._run_to_answer(await conversation.open(), turn, attempt)
            conversation.note("state", *await self.env.states._save_all())
            await conversation.flush()
            thread_log = await conversation.open()
            await expire_approvals(thread_log)
            if thread_log.projection.waiting:
                raise Busy("A turn waits for approval. Pass each of agent.approvals to agent.decide() first")
            self._direct_tools = tools
            # A turn that is still open is from a call that was cancelled or lost its store: nobody waits for it.
            turn = await queue_turn(
                thread_log, conversation.view.principal, prompt, attempt.key, BusyPolicy.INTERRUPT, **details
            )
            self._latest_runner.clear()
            self._latest_runner[turn.id] = self
            return turn, await self._run_to_answer(thread_log, turn, attempt)

    async def _run_to_answer(self, thread_log: ThreadLog, turn: TurnEntry, attempt: Attempt) -> Message:
        """Run the open turns, and return the answer of `turn`. Raise `ApprovalNeeded` if it waits, or `TurnFailed`."""
        if attempt.key and (attempt.replayed or turn.end):
            self._dispatcher.begin(thread_log.projection)
            answer = await self._recorded_answer(turn)
        else:
            async with reporting_to_host(self._conversation):
                answer = await self._run_until_cancelled(thread_log, turn, attempt)
        if turn.end is None:
            for entry in turn.pending_approvals:
                entry.approval = await with_todays_data(entry, self._conversation.view)
            raise ApprovalNeeded([each.approval for each in turn.pending_approvals])
        if turn.end.error:
            raise TurnFailed(turn.end.error)
        require_host_within_limits(turn)
        return answer or turn.answer or Message(Role.ASSISTANT)

    async def _run_until_cancelled(self, thread_log: ThreadLog, turn: TurnEntry, attempt: Attempt) -> Message | None:
        running = asyncio.create_task(self.run_open_turns())
        try:
            await asyncio.wait([running])  # Not `shield`, which from Python 3.14 logs what is raised after a cancel.
            return running.result()
        except asyncio.CancelledError:
            if attempt.is_set_aside():
                running.cancel()
                await asyncio.gather(running, return_exceptions=True)
            else:  # The turn is ended properly, so that the conversation can go on.
                await cancel_turn(thread_log, turn)
                await running
                await self.run_open_turns()
            raise

    async def _recorded_answer(self, turn: TurnEntry) -> Message | None:
        """Return the typed answer of a turn that ran earlier, or None if it has none."""
        if turn.output is None:
            return None
        if turn.steps and turn.steps[-1].output and not turn.operations:
            return await answer_of(self.env, turn.steps[-1])
        return replace(turn.answer or Message(Role.ASSISTANT), output=turn.output.output)
