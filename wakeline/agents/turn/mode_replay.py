"""Running a mode's handler, and replaying it after an approval or a crash.

A suspended Python function cannot be stored, so each new holder of the turn runs the handler again from its top. Each
thing that the handler does through its agent is a numbered operation (`operations.py`). If the thread log has an
operation already, the handler gets the recorded result and the work is not done twice.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from wakeline.agents.accessors.injectables import EnvWithAccessors
from wakeline.agents.accessors.tools import Tools
from wakeline.agents.define.nested import entities_within
from wakeline.agents.define.output import as_json
from wakeline.agents.env import assignments
from wakeline.agents.env.thread_writer import RunningTurn
from wakeline.agents.step.answers import answer_of, output_record, store_output
from wakeline.agents.step.loop import FAILING
from wakeline.agents.turn.earlier_data import view_before
from wakeline.agents.turn.operations import Operations, Slot, entities_in
from wakeline.agents.turn.turn_edit import TurnEdit
from wakeline.agents.turn.turn_steps import TurnSteps
from wakeline.entities.values.entity import NEW_IDS, Entity, identity_of
from wakeline.errors import NotFound, TurnFailed, Unavailable
from wakeline.records.executions import Continuation, StopReason, ToolExecution
from wakeline.records.messages import Message, Role, ToolCall
from wakeline.records.text import compact, require_text, well_formed
from wakeline.registry.read.view import View
from wakeline.registry.registry import registry_on
from wakeline.threads.fold.entries import OperationEntry, StepEntry, message_id
from wakeline.threads.log.turn_writer import Interrupted, TurnTakenOver, TurnWriter, Waiting
from wakeline.tools.injection import Signature

CANCEL_SECONDS = 5
"""How long a turn waits for a task that it has cancelled."""

TakeSteps = Callable[[Sequence[StepEntry]], Awaitable[None]]
"""A function that takes an operation's remaining steps, given the steps that the log has."""


class HandlerStopped(BaseException):
    """An exception that unwinds a mode's handler when a limit or a stop request allows its turn no more steps."""


class ModeRun:
    """One holder's run of a mode's handler. It skips the operations that earlier holders have recorded."""

    def __init__(
        self,
        env: EnvWithAccessors,
        run: RunningTurn,
        turn_writer: TurnWriter,
        steps: TurnSteps,
    ) -> None:
        self._env = env
        self._run = run
        self._turn = turn_writer.turn
        self._writer = turn_writer
        self._steps = steps
        self.step_lock = asyncio.Lock()
        """Makes the handler's concurrent calls take their steps one call after another."""
        self._stepping_tasks: set[asyncio.Task[Any] | None] = set()
        """The tasks that hold the step lock or wait for it."""
        self._side_tasks: set[asyncio.Task[Any] | None] = set()
        """The tasks that wait for a fork or another agent."""
        self._earlier_views: dict[str, View] = {}
        self._unwinding: BaseException | None = None
        """The exception that must end the handler. It is kept because the handler might catch it."""
        self.operations = Operations(turn_writer)
        self.answer: Message | None = None
        """The handler's answer, once the handler has returned."""

    @property
    def in_handler(self) -> bool:
        """Whether the running task is the handler's own code, rather than a step or an event handler."""
        turn_context = self._env.turn_context
        return turn_context is not None and turn_context.in_handler

    @property
    def upcoming(self) -> OperationEntry | None:
        """The next recorded operation, if the running task is a handler that has not yet caught up with the log."""
        return self.operations.upcoming if self.in_handler else None

    @property
    def is_waiting(self) -> bool:
        """Whether the handler is being set aside because its turn waits."""
        return isinstance(self._unwinding, Waiting)

    def is_set_aside(self) -> bool:
        """Return whether this run of the handler is ending, and the turn's next holder will run the handler again."""
        return self._unwinding is not None and not isinstance(self._unwinding, Interrupted | HandlerStopped)

    def as_first_read(self, view: View) -> View:
        """Return a view in which a replayed handler reads the data without the edits that its turn made later."""
        if self.upcoming is None:
            return view
        if view.branch_id not in self._earlier_views:
            self._earlier_views[view.branch_id] = view_before(view, self._later_commits)
        return self._earlier_views[view.branch_id]

    def _later_commits(self) -> list[str]:
        return self.operations.later_commits() if self.in_handler and not self._run.closed else []

    def _require_not_set_aside(self) -> None:
        # A handler that is to run again must leave no trace on its way out, such as from a `finally` block.
        if self._unwinding and self.is_set_aside():
            raise self._unwinding

    def next_slot(self, kind: str, asked: object, *, on_the_side: bool = False) -> Slot:
        """Return the slot of the operation that the handler is starting. Raise if the log has another operation."""
        self._require_not_set_aside()
        slot = self.operations.next_slot(kind, on_the_side=on_the_side)
        self.operations.require_same(slot, asked)
        return slot

    def next_edit_slot(self, *, on_the_side: bool = False) -> Slot:
        """Return the slot of an edit. Its `TurnEdit` compares the changes with the log."""
        self._require_not_set_aside()
        return self.operations.next_slot("edit", on_the_side=on_the_side)

    def begin_once(self, kind: str, asked: object, *, compare: bool = True) -> bool:
        """Count an operation that takes no steps, and return whether to do it: False if the log has it already.

        Only the handler is ever replayed, so for any other code this counts nothing and returns True.
        """
        if not self.in_handler:
            return True
        self._require_not_set_aside()
        slot = self.operations.next_slot(kind)
        if slot.recorded is None:
            self.operations.record_start(slot.position, kind, asked)
        elif compare:
            self.operations.require_same(slot, asked)
        return slot.recorded is None

    @contextmanager
    def working_on_the_side(self) -> Iterator[None]:
        """Note that the running task waits for a fork or another agent, which must end before the handler does."""
        task = asyncio.current_task()
        self._side_tasks.add(task)
        try:
            yield
        finally:
            self._side_tasks.discard(task)

    async def run(self, mode: str) -> None:
        """Run the `before_turn` hooks, and then the mode's handler unless those hooks have ended the turn."""
        handler = self._env.definition.modes.get(mode)
        if handler is None:
            raise NotFound(f"This thread is in the mode {mode}, which its agent no longer has. Leave the mode")
        if ending := await self._steps.loop.run_before_turn():
            self._steps.ending = ending
        else:
            self._run.note_context_edits()
            self._run.context_watch.active = False
            await self._supervise(handler)

    async def _supervise(self, handler: Signature) -> None:
        """Run the handler in a task of its own, and cancel that task if the turn is cancelled or taken over."""
        self._writer.check()
        task = asyncio.create_task(self._run_handler(handler))
        try:
            async with self._writer.interruptible():
                await asyncio.wait([task])
        except asyncio.CancelledError as shutdown:  # The server is going down.
            self._unwinding = shutdown
            raise
        except (Interrupted, TurnTakenOver) as ending:
            if isinstance(ending, TurnTakenOver):
                self._unwinding = ending
            async with self.step_lock:  # A running step notices this itself, and must be left to end properly.
                raise
        finally:
            task.cancel()
            await asyncio.wait([task], timeout=CANCEL_SECONDS)
            # The exception is read on every path, or asyncio would log it as never retrieved.
            error = task.exception() if task.done() and not task.cancelled() else None
        if task.cancelled():
            raise TurnFailed(f"{handler.name} was cancelled by something that it awaited")
        if self._unwinding:  # The handler may have caught it.
            raise self._unwinding
        if error:
            raise error

    async def _run_handler(self, handler: Signature) -> None:
        """Call the handler and record its answer. If the handler returns None, the model answers instead."""
        NEW_IDS.set(self.operations.new_ids if self.operations.upcoming else None)
        with self._env.in_turn(self._run, in_handler=True):
            try:
                result = await handler.call(self._env.injectables)
                if result is None:
                    result = await self.call(None)
            finally:
                await self._cancel_stepping_tasks()
            answer = _as_message(result)
            await self._record_answer(answer)
        self.answer = answer
        if self._steps.ending.stop_reason in FAILING:  # The handler has recovered from a call that failed.
            self._steps.ending = Continuation(False, StopReason.COMPLETED)

    async def _cancel_stepping_tasks(self) -> None:
        """Cancel the calls that the handler left running, as `asyncio.gather` does when one of its tasks raises."""
        cancelled = [task for task in self._stepping_tasks if task and task.cancel()]
        if cancelled:
            await asyncio.wait(cancelled, timeout=CANCEL_SECONDS)
        # If the turn is to wait, these tasks first finish their work, so that it need not be done again.
        await asyncio.gather(*(task for task in self._side_tasks if task and task.cancel()), return_exceptions=True)

    async def _record_answer(self, answer: Message) -> None:
        """Make the handler's answer the turn's output, and the last assistant message if it is not that already."""
        require_text(answer.text, "answer")
        entities = [entity for _, entity in entities_within(answer.output)]
        is_models = answer.id and all(identity_of(entity).node for entity in entities)  # Its entities are stored.
        upcoming = self.operations.upcoming
        storing = bool(entities) and not is_models and not (upcoming and upcoming.start.kind == "answer")
        if storing:
            await store_output(self._env, answer.output)
        if not self.begin_once("answer", answer.text if answer.id or answer.output is None else answer.output):
            return
        last = next((each for each in reversed(self._writer.history) if each.role is Role.ASSISTANT), None)
        already_said = last and (last.id, last.text) == (answer.id, answer.text)
        if answer.text and not already_said:
            self._writer.append(Message(Role.ASSISTANT, answer.text, id=message_id(self._turn.id)))
        if not (storing and self._turn.output) and (answer.output is not None or self._turn.output):
            self._writer.add(output_record(answer.output))

    async def call(self, prompt: str | None) -> Message:
        """Run the loop as one operation of the handler, and return the model's answer. Raise `TurnFailed`."""
        require_text(prompt or "", "prompt")
        prompts = [] if prompt is None else [Message(Role.USER, prompt, id=message_id(self._turn.id))]
        operation = await self._operate("call", prompt, prompts, self._steps.ask_model)
        if self._steps.ending.stop_reason in FAILING:
            raise TurnFailed(self._steps.ending.message or "The call failed")
        return await answer_of(self._env, operation.steps[-1])

    async def invoke(self, calls: Sequence[ToolCall], tools: Tools, asked: object) -> list[ToolExecution]:
        """Make tool calls in a step of their own, as one operation of the handler, and return their executions."""
        kind = well_formed(f"invoke of {', '.join(call.tool for call in calls)}"[:200])
        # Saving an entity argument is an operation of its own, or a replay would leave the handler's object unsaved.
        edits = [(self.next_edit_slot(), entity) for entity in entities_in(calls)]
        operation = await self._operate(kind, asked, [], partial(self._steps.make_calls, calls, tools), edits)
        replies = operation.steps[-1].replies
        if not replies:
            raise TurnFailed(self._steps.ending.message or "The calls were not made")
        return [self._writer.thread_log.projection.calls[call.id].execution for call in replies[0].calls]

    async def _operate(
        self,
        kind: str,
        asked: object,
        prompts: list[Message],
        take_steps: TakeSteps,
        edits: Sequence[tuple[Slot, Entity]] = (),
    ) -> OperationEntry:
        """Save the entities in `edits`, then start or replay an operation that takes steps, and return its entry."""
        position, recorded = self.next_slot(kind, asked)
        async with self._holding_step_lock():
            if recorded:  # Steps let the handler's other tasks start their operations, so their replay must too.
                await asyncio.sleep(0)
            if self._unwinding:
                raise self._unwinding
            try:
                await self._env.conversation.open()  # Pending forks are stored first, so that they do not see this.
                for slot, entity in edits:
                    new_edit = partial(TurnEdit, self._env, self._writer, self.operations, slot)
                    await registry_on(self._env.conversation.view, new_edit).register(entity)
                if recorded:
                    await self._replay(recorded, take_steps)
                else:
                    await self._start(position, kind, asked, prompts, take_steps)
                self._writer.check()
            except (Waiting, HandlerStopped, Interrupted, TurnTakenOver, Unavailable) as error:
                self._unwinding = error
                raise
            except asyncio.CancelledError:
                # The handler may go on, as after its own timeout, so the open calls must get their results first.
                if not self._unwinding:
                    await self._steps.close_open_step()
                raise
        return self._turn.operations[position]

    @asynccontextmanager
    async def _holding_step_lock(self) -> AsyncIterator[None]:
        task = asyncio.current_task()
        self._stepping_tasks.add(task)
        try:
            async with self.step_lock:
                yield
        finally:
            self._stepping_tasks.discard(task)

    async def _start(
        self, position: int, kind: str, asked: object, prompts: list[Message], take_steps: TakeSteps
    ) -> None:
        """Record a new operation and take its steps. Raise `HandlerStopped` if the turn may take no more steps."""
        steps = self._steps
        await steps.close_open_step()
        if steps.ending.stop_reason is StopReason.STOP_REQUESTED:
            raise HandlerStopped
        if limit := steps.loop.limit_reached():
            steps.ending = limit
            raise HandlerStopped
        steps.loop.state = steps.loop.state.with_(signals=(), failed_steps=0)
        state_records = await self._env.states._save_all()
        self.operations.record_start(position, kind, asked)
        for record in state_records:
            self._writer.add(record)
        self._writer.append(*prompts)
        if steps.hand_over():
            raise Waiting(())
        await self._take_steps(take_steps, ())

    async def _take_steps(self, take_steps: TakeSteps, taken: Sequence[StepEntry]) -> None:
        """Take an operation's steps, and store them with the edits that their hooks and tools made to the context."""
        with self._run.context_watch.watching(self._run.unkept_context()):
            try:
                await take_steps(taken)
            except Waiting:
                self._run.note_context_edits()
                raise
            await self._writer.flush()

    async def _replay(self, operation: OperationEntry, take_steps: TakeSteps) -> None:
        """Restore the assignments and thread state that a recorded operation left, and take any steps that it lacks."""
        assignments.restore(self._env, operation.assigned)
        await self._env.states._restore(operation.state)
        if operation is self._turn.current_operation:  # Only the latest operation that took steps can be unfinished.
            await self._take_steps(take_steps, operation.steps)
        elif operation.steps and operation.steps[-1].continuation:
            self._steps.ending = operation.steps[-1].continuation


def _as_message(result: object) -> Message:
    """Return a handler's result as a message. A value other than text becomes the output, with its JSON as the text."""
    if isinstance(result, Message):
        return result
    if isinstance(result, str):
        return Message(Role.ASSISTANT, result)
    return Message(Role.ASSISTANT, compact(as_json(result)), output=result)
