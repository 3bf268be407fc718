"""`TurnRun`: one holder's work on a turn, from its claim until the turn ends or waits."""

import asyncio
import contextvars
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError

from wakeline.agents.accessors.client_context import client_values, safe_reason
from wakeline.agents.accessors.injectables import EnvWithAccessors
from wakeline.agents.accessors.tools import Tools
from wakeline.agents.define.tasks import Tasks
from wakeline.agents.env import assignments
from wakeline.agents.env.context_watch import ContextWatch
from wakeline.agents.env.env import turn_contexts
from wakeline.agents.env.host import host_of_turn, hosting, with_origin
from wakeline.agents.env.meter import LimitReached
from wakeline.agents.env.mode_parameters import parameter_values
from wakeline.agents.model.language_model import LanguageModel, ToolSpec
from wakeline.agents.step.answers import answer_of
from wakeline.agents.step.continuation import strongest_stop
from wakeline.agents.step.loop import CANCELLED, failure_of
from wakeline.agents.step.request_recorder import RequestRecorder
from wakeline.agents.turn.agent_version import agent_version
from wakeline.agents.turn.dispatch import Dispatcher
from wakeline.agents.turn.mode_replay import CANCEL_SECONDS, HandlerStopped, ModeRun
from wakeline.agents.turn.side_work import SideWork
from wakeline.agents.turn.turn_edit import TurnEdit, outermost_turn_id
from wakeline.agents.turn.turn_meter import meter_for
from wakeline.agents.turn.turn_steps import TurnSteps
from wakeline.errors import DefinitionError, Invalid, TurnFailed, Unavailable
from wakeline.records import log
from wakeline.records.executions import Continuation, StopReason, ToolExecution
from wakeline.records.messages import Message, ToolCall
from wakeline.records.record import now
from wakeline.records.threads import ThreadState
from wakeline.registry.registry import EntityRegistry, registry_on
from wakeline.storage.store import Batch
from wakeline.threads.abort import cancelled_outcome, close_calls
from wakeline.threads.fold.history import History
from wakeline.threads.log.turn_writer import Interrupted, TurnTakenOver, TurnWriter, Waiting
from wakeline.threads.revert import roll_back

_MAX_CALL_DEPTH = 8
_call_depth = contextvars.ContextVar("wakeline_call_depth", default=0)


class TurnRun:
    """One holder's run of a turn. `run` does the turn's work, and the agent's methods call the other public members.

    A turn does one of three things: it makes direct tool calls, runs a mode's handler, or lets the model answer.
    """

    def __init__(
        self,
        env: EnvWithAccessors,
        turn_writer: TurnWriter,
        dispatcher: Dispatcher,
        hand_over: Callable[[], bool],
        *,
        lasting: bool,
    ) -> None:
        self.turn = turn_writer.turn
        self.meter = meter_for(env, turn_writer)
        self.tasks = Tasks()
        self.context: dict[str, Any] = {}
        self.context_defaults: dict[str, Any] = {}
        self.context_watch = ContextWatch()
        self.closed = False
        self._mode_parameters: dict[int, dict[str, Any]] = {}
        """Each copy by the `id` of its mode's record, which the projection keeps alive."""
        self._lasting_layers = [env.definition.context, *env.scoped("context")] if lasting else []
        """The layers of the context that a script keeps in memory while the turn waits, with any edits."""
        turn_writer.last_records = self.context_watch.take_edits
        self._env = env
        self._writer = turn_writer
        self._dispatcher = dispatcher
        self._recorder = RequestRecorder(env, turn_writer)
        self._steps = TurnSteps(env, self, turn_writer, hand_over)
        self._mode = ModeRun(env, self, turn_writer, self._steps)
        self.side_work = SideWork(env, self, turn_writer, self._mode)
        self._typed_answer: Message | None = None
        self._invoked_within_step = False

    async def run(self, tools: Tools) -> Message | None:
        """Run the turn until it ends or waits. Its direct calls can name `tools` as well as the agent's own tools.

        Return the answer of a mode's handler or of a call with an `output_type`, since the log keeps only their JSON.
        """
        thread_log = self._writer.thread_log
        host = host_of_turn(self._env.conversation.view, self)
        # Settings that are assigned during the turn go into this empty scope, and so end with the turn.
        with self._env.scope("config", {}), self._env.in_turn(self), hosting(host):
            wake = partial(self._dispatcher.wake, thread_log.projection, contextvars.copy_context())
            thread_log.listeners.add(wake)
            wake()
            try:
                try:
                    await self._work(tools)
                    await self._finish()
                except Waiting as waiting:
                    await self._end_background_work()
                    await self._steps.loop.pause(waiting.approval_ids)
                self.closed = True
                await self._wait_for_event_handlers()
            finally:
                self.closed = True
                thread_log.listeners.discard(wake)
                self._dispatcher.cancel()
                self.tasks.cancel_all()
                self._env.states._forget()
                await self._writer.close()
        return self._mode.answer or self._typed_answer

    async def _work(self, tools: Tools) -> None:
        """Do the work that the turn was queued for. A cancel or an error is not raised, but becomes its ending."""
        turn, steps = self.turn, self._steps
        try:
            if not (turn.agent_version or turn.steps or turn.operations):
                self._writer.add(log.AgentVersioned(version=agent_version(self._env)))
            self._read_client_context()
            assignments.restore(self._env, turn.assigned)
            self.context_watch.start(self.unkept_context())
            if turn.queued.calls:
                await steps.make_calls(turn.queued.calls, tools, turn.steps)
            elif turn.modes and not turn.queued.plain:
                await self._mode.run(turn.modes[-1].mode)
                if self.meter.inner_stop and steps.ending.stop_reason is StopReason.COMPLETED:
                    steps.ending = strongest_stop([self.meter.inner_stop]) or steps.ending
            else:
                await steps.ask_model(turn.steps)
                if self._env.config.get("output_type"):
                    await self._writer.flush()
                    self._typed_answer = await answer_of(self._env, turn.steps[-1])
        except (TurnTakenOver, Unavailable):
            raise
        except LimitReached as reached:
            steps.ending = strongest_stop([reached.signal]) or steps.ending
        except (Interrupted, HandlerStopped):
            if turn.cancel_requested:
                steps.ending = strongest_stop([CANCELLED]) or steps.ending
        except Exception as error:
            # If a handler let a failed call's error pass, the ending says why already, and more exactly.
            from_failed_call = isinstance(error, TurnFailed) and steps.ending.message == str(error)
            if not from_failed_call:
                steps.ending = Continuation(False, StopReason.ERROR, failure_of(error, "the mode's handler").message)

    def _read_client_context(self) -> None:
        """Load the context that the client gave for the thread and the turn. Raise `Invalid` if it no longer fits."""
        given = self._writer.thread_log.projection.settings.context | self.turn.queued.context
        try:
            values = client_values(self._env.definition.client_context, given)
        except ValidationError as error:
            if given:
                reason = safe_reason(error.errors()[0]["msg"], self._env.definition.client_context, given)
                raise Invalid(f"The thread's context no longer fits client_context: {reason}") from None
            values = {}  # A script or a sub-agent has no client to give the required fields.
        self.context = {key: value for key, value in values.items() if key in given}
        self.context_defaults = values

    def unkept_context(self) -> dict[str, Any]:
        """Return the context values in force that the turn's next holder would build afresh."""
        values: dict[str, Any] = {}
        for layer in reversed(self._env.context.maps):
            kept = any(layer is each for each in self._lasting_layers)
            values |= dict.fromkeys(layer) if kept else layer
        return values

    async def _finish(self) -> None:
        """End the turn: run its last hooks, close its open calls, and write `TurnFinished` after any rollback."""
        await self._end_background_work()
        await self._steps.loop.close_open_step()
        end = await self._steps.loop.finish_turn(self._steps.ending)
        self.context_watch.active = False
        self.closed = True  # An event handler's changes would now miss the last append, so they follow the turn.
        self._writer.append()  # Releases any messages that were put aside while a call ran.
        if self._invoked_within_step or self.turn.take_overs:
            await self._writer.flush()
            calls = [call for step in self.turn.steps for call in step.calls]
            await close_calls(self._writer, calls, cancelled_outcome("The turn ended before this call finished."))
        # A rollback can be asked for up to the very append that would end the turn.
        await self._writer.flush(lambda _: [] if self.turn.rollback_by else [end])
        if self.turn.end is None:
            error = await roll_back(self._env.conversation.view, self._writer.thread_log, self.turn)
            await self._writer.flush(lambda _: [replace(end, at=now(), error=end.error or error)])

    async def _end_background_work(self) -> None:
        """Let the event handlers finish, unless the turn is cancelled, and then cancel the turn's other tasks."""
        if self._env.definition.routes:
            await self._writer.flush()  # Handlers see an event only once it is stored.
        with suppress(Interrupted):
            async with self._writer.interruptible():
                await self._wait_for_event_handlers()
        self.tasks.cancel_all()
        if self.tasks.running:
            await asyncio.wait(self.tasks.running, timeout=CANCEL_SECONDS)

    async def _wait_for_event_handlers(self) -> None:
        await self._dispatcher.drain()
        await self.tasks._wait(only_awaited=True)

    # The members below meet the `RunningTurn` protocol.

    @property
    def messages(self) -> History:
        """The thread's messages. A handler that is being replayed sees them as they were at this point."""
        if upcoming := self._mode.upcoming:
            return upcoming.history
        return self._writer.messages

    @property
    def state(self) -> ThreadState | None:
        """The thread's state. A handler that is being replayed sees it as it was at this point."""
        if self._mode.upcoming:
            return self._mode.operations.state
        return self._env.conversation.state

    @property
    def modes(self) -> Sequence[log.ModeEntered]:
        """The thread's stack of modes. A handler that is being replayed sees it as it was at this point."""
        if upcoming := self._mode.upcoming:
            return upcoming.modes
        return self._env.conversation.projection.settings.modes

    @property
    def handler_position(self) -> int | None:
        """The number of operations that the mode's handler has started, or None unless the task runs that handler."""
        return self._mode.operations.next_position if self._mode.in_handler else None

    @property
    def versions(self) -> list[History]:
        """The versions of the thread's messages. A handler that is being replayed sees only those up to this point."""
        versions, current = self._writer.versions, self.messages
        for index in reversed(range(len(versions))):
            if versions[index] is current:
                return versions[: index + 1]
        return versions

    def append(self, message: Message) -> None:
        """Add a message to the thread, unless a replayed handler has added it before."""
        if self._mode.begin_once("append", [message.role, message.text]):
            self._writer.append(message)

    def restore(self, messages: History) -> None:
        """Replace the thread's messages with these. Raise `Invalid` while a tool runs."""
        if self._writer.running_calls:
            raise Invalid("The messages cannot be reverted while a tool runs. Do it in a hook or a mode's handler")
        if self._mode.begin_once("revert_to", len(messages)):
            self._writer.restore(messages)

    def note(self, kind: str, *records: log.LogRecord, asked: object = None) -> bool:
        """Add records that carry no message. Return False, and add nothing, if a replayed handler added them before."""
        if asked is None:
            asked = [_asked_in(record) for record in records]
        if not self._mode.begin_once(kind, asked, compare=kind != "state" or self._state_is_replayed_exactly):
            return False
        for record in records:
            self._writer.add(record)
        return True

    @property
    def _state_is_replayed_exactly(self) -> bool:
        """Whether a replayed handler saves the same state as before. Other writers can change that."""
        writes = self._writer.thread_log.projection.setting_writes
        if any(each.seq > (self.turn.started_seq or 0) and each.writer != self.turn.id for each in writes):
            return False
        return self._env.definition.state_saving != "implicit"

    async def flush(self) -> None:
        """Write the turn's pending records to the thread log."""
        await self._writer.flush()

    @property
    def entities(self) -> EntityRegistry:
        """A registry whose commits are part of this turn. A replayed handler reads without the turn's later edits."""
        return registry_on(self._mode.as_first_read(self._env.conversation.view), self.new_edit)

    async def adopt(self, commit_id: str, batch: Batch) -> None:
        """Store the commit of an agent that this turn's code has called, as a commit of this turn."""
        call_ids = self._env.scoped("call")
        batch = with_origin(batch, outermost_turn_id(self._env, self._writer), call_ids[-1] if call_ids else None)

        def decide(_: object) -> list[log.LogRecord]:
            self._writer.check()
            return [log.Committed(turn_id=self.turn.id, commit_id=commit_id)]

        await self._env.conversation.open()  # The thread's forks are stored before the data that they read changes.
        await self._writer.flush(decide, batch)

    def add_guest_report(self, report: log.GuestReported) -> None:
        """Add the report of an agent that this turn's code has called, naming the tool call that is running."""
        call_ids = self._env.scoped("call")
        self._writer.add(replace(report, call_id=call_ids[-1] if call_ids else None))

    async def record_request(
        self, model: LanguageModel, instructions: str, tools: Sequence[ToolSpec], settings: Mapping[str, Any]
    ) -> None:
        """Put a request that is about to be sent on record, as part of the open step."""
        await self._recorder.record(model, instructions, tools, settings)

    def parameters_of(self, mode: log.ModeEntered) -> dict[str, Any]:
        """Return this turn's own copy of a mode's parameters."""
        if id(mode) not in self._mode_parameters:
            self._mode_parameters[id(mode)] = parameter_values(self._env.definition, mode.mode, mode.parameters)
        return self._mode_parameters[id(mode)]

    def note_context_edits(self) -> None:
        """Log the context values that were edited in place. Every write of the turn does this too."""
        for record in self.context_watch.take_edits():
            self._writer.add(record)

    def new_edit(self, output: object = None) -> TurnEdit:
        """Return the participant that makes a commit part of this turn, and records any `output` as the turn's."""
        slot = self._mode.next_edit_slot() if self._mode.in_handler else None
        return TurnEdit(self._env, self._writer, self._mode.operations, slot, output)

    async def call(self, prompt: str | None) -> Message:
        """Run the loop for a mode's handler, and return the answer. Raise `DefinitionError` for any other caller."""
        if not self._mode.in_handler:
            raise DefinitionError(
                "A tool, hook or event handler cannot call the agent whose turn it is part of. "
                "Use a mode, `with agent.fork_context() as fork`, or another agent"
            )
        return await self._mode.call(prompt)

    async def invoke(self, calls: Sequence[ToolCall], tools: Tools, asked: object) -> list[ToolExecution]:
        """Make tool calls: in a step of their own for a mode's handler, and within the latest step for other code."""
        if self._mode.in_handler:
            return await self._mode.invoke(calls, tools, asked)
        await self._env.conversation.open()  # Pending forks are stored first, so that they do not see these calls.
        depth = _call_depth.get()
        if depth == _MAX_CALL_DEPTH:
            raise DefinitionError(f"Calls are nested {_MAX_CALL_DEPTH} deep. Does a tool, or its hook, invoke itself?")
        self._invoked_within_step = True
        token = _call_depth.set(depth + 1)
        try:
            executions = await self._steps.loop.invoke_nested(calls, tools)
        finally:
            _call_depth.reset(token)
        # An execution's id ends with the index of its call, so this restores the caller's order.
        return sorted(executions, key=lambda execution: int(execution.id.rpartition(".")[2]))


def _asked_in(record: log.LogRecord) -> object:
    """Return the part of a record that the code which asked for it has chosen."""
    if isinstance(record, log.StateSet):
        return record.state
    if isinstance(record, log.ConfigSet):
        return record.config
    return vars(record) | {"at": None}


def calling_handler() -> SideWork | None:
    """Return the side work of the mode's handler whose own code the running task is, or None for any other code."""
    contexts = turn_contexts()
    if contexts and contexts[-1].in_handler and isinstance(run := contexts[-1].run, TurnRun) and not run.closed:
        return run.side_work
    return None
