"""One holder's work on a turn: a plain call, direct calls, or a mode's handler."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError

from wakeline.agents.accessors.client_context import client_values
from wakeline.agents.accessors.tools import Tools
from wakeline.agents.define.output import as_json
from wakeline.agents.define.tasks import Tasks
from wakeline.agents.env import assignments
from wakeline.agents.env.env import AgentEnv, TurnContext
from wakeline.agents.step.answers import Beside, answer_of, answered, store_output
from wakeline.agents.step.continuation import strongest
from wakeline.agents.step.loop import CANCELLED, FAILING, AgentLoop, failure_of
from wakeline.agents.turn.dispatch import Dispatcher
from wakeline.agents.turn.operations import Replay, Slot, committed_before, entities_in
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Forest
from wakeline.errors import DefinitionError, Invalid, NotFound, TurnFailed, Unavailable
from wakeline.records import log
from wakeline.records.executions import Continuation, StopReason, ToolExecution
from wakeline.records.messages import Message, Role, ToolCall
from wakeline.records.record import now
from wakeline.records.text import compact, require_text, well_formed
from wakeline.records.threads import ThreadState
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import CommitResult, commit
from wakeline.registry.registry import registry_on
from wakeline.threads.abort import cancelled, close_calls
from wakeline.threads.fold.entries import OperationEntry, StepEntry, message_id
from wakeline.threads.fold.history import History
from wakeline.threads.log.turn_writer import Interrupted, TurnTakenOver, TurnWriter, Waiting
from wakeline.threads.revert import roll_back
from wakeline.tools.injection import Signature

_TASK_SECONDS = 5
_MOST_NESTED = 8
_nested = contextvars.ContextVar("wakeline_nested_calls", default=0)


class _Stopped(BaseException):
    """Unwinds a handler whose turn is to take no more steps."""


class TurnRun:
    """What the agent's methods act on while a turn runs."""

    def __init__(
        self, env: AgentEnv, turn_writer: TurnWriter, dispatcher: Dispatcher, hand_over: Callable[[], bool]
    ) -> None:
        self.env, self.turn, self._log = env, turn_writer.turn, turn_writer
        self._dispatcher, self._hand_over = dispatcher, hand_over
        self._loop, self._replay = AgentLoop(env, turn_writer), Replay(turn_writer)
        self._stepping = asyncio.Lock()
        self._operating: set[asyncio.Task[Any] | None] = set()
        self._ending = Continuation(False, StopReason.COMPLETED)
        self._unwinding: BaseException | None = None
        self.tasks = Tasks()
        self.context: dict[str, Any] = {}
        self.context_defaults: dict[str, Any] = {}
        self.answer: Message | None = None
        self.closed = self._called_within = False

    async def run(self, tools: Tools) -> None:
        """Run until the turn ends or is let go of. `tools` are for its direct calls, beside the agent's."""
        thread_log = self._log.thread_log
        with self.env.scope("config", {}), self.env.placed(TurnContext(self)):  # What is assigned lasts for the turn.
            wake = partial(self._dispatcher.wake, thread_log.projection, contextvars.copy_context())
            thread_log.listeners.add(wake)
            wake()
            try:
                try:
                    await self._work(tools)
                    await self._finish()
                except Waiting as waiting:
                    await self._quiet_down()
                    await self._loop.pause(waiting.approval_ids)
                self.closed = True
                await self._dispatcher.drain()
                await self.tasks._wait(only_awaited=True)
            finally:
                self.closed = True
                thread_log.listeners.discard(wake)
                self._dispatcher.cancel()
                self.tasks.cancel_all()
                self.env.states._forget()
                await self._log.close()

    async def _work(self, tools: Tools) -> None:
        queued, modes = self.turn.queued, self.env.definition.modes
        try:
            self._read_context()
            assignments.restore(self.env, self.turn.assigned)
            if queued.calls:
                await self._steps(self.turn.steps, partial(self._loop.invoke, queued.calls, tools))
            elif self.turn.modes and not queued.plain:
                if (name := self.turn.modes[-1].mode) not in modes:
                    raise NotFound(f"This thread is in the mode {name}, which its agent no longer has. Leave the mode")
                if ending := await self._loop.introduce():
                    self._ending = ending
                else:
                    await self._supervise(modes[name])
            else:
                await self._steps(self.turn.steps, partial(self._loop.run, self._hand_over))
                self.answer = await self._answer(self.turn.steps) if self.env.config.get("output_type") else None
        except (TurnTakenOver, Unavailable):
            raise
        except (Interrupted, _Stopped):
            self._ending = strongest([CANCELLED] if self.turn.cancel_requested else []) or self._ending
        except Exception as error:
            if not (isinstance(error, TurnFailed) and self._ending.message == str(error)):
                self._ending = Continuation(False, StopReason.ERROR, failure_of(error, "the mode's handler").message)

    def _read_context(self) -> None:
        given = self._log.thread_log.projection.settings.context | self.turn.queued.context
        try:
            values = client_values(self.env.definition.client_context, given)
        except ValidationError as error:
            if given:
                raise Invalid(
                    f"The thread's context no longer fits client_context: {error.errors()[0]['msg']}"
                ) from None
            values = {}  # No client was asked: this is a script, or a sub-agent.
        self.context = {key: value for key, value in values.items() if key in given}
        self.context_defaults = values

    async def _steps(self, taken: Sequence[StepEntry], take: Callable[[], Awaitable[Continuation]]) -> None:
        """Go on from the steps that were taken, unless the last of them was the end."""
        last = taken[-1].continuation if taken and taken[-1].end else None
        with self.env.placed(TurnContext(self)):
            self._ending = last if last and not last.should_continue else await take()

    async def _answer(self, steps: Sequence[StepEntry]) -> Message:
        await self._log.flush()
        return await answer_of(self.env, steps[-1])

    async def _supervise(self, handler: Signature) -> None:
        """Run a handler in a task of its own, to be cancelled between steps. A step sees to its own cancelling."""
        self._log.check()
        task = asyncio.create_task(self._handle(handler))
        try:
            async with self._log.interruptible():
                await asyncio.wait([task])
        except asyncio.CancelledError as stopping:  # The server is going down.
            self._unwinding = stopping
            raise
        except (Interrupted, TurnTakenOver):
            async with self._stepping:
                raise
        finally:
            task.cancel()
            await asyncio.wait([task], timeout=_TASK_SECONDS)
            error = task.exception() if task.done() and not task.cancelled() else None
        if task.cancelled():
            raise TurnFailed(f"{handler.name} was cancelled by something that it awaited")
        if error := self._unwinding or error:  # Even if the handler caught it.
            raise error

    async def _handle(self, handler: Signature) -> None:
        with self.env.placed(TurnContext(self, in_handler=True)):
            try:
                if (answer := await handler.call(self.env.injectables)) is None:
                    answer = await self.call(None)
            finally:  # `gather` leaves the other tasks running when one raises.
                if strays := [task for task in self._operating if task and task.cancel()]:
                    await asyncio.wait(strays, timeout=_TASK_SECONDS)
            if not isinstance(answer, Message):
                text = isinstance(answer, str)
                answer = Message(
                    Role.ASSISTANT, answer if text else compact(as_json(answer)), output=None if text else answer
                )
            await self._give(answer)
        self.answer = answer
        if self._ending.stop_reason in FAILING:  # The handler has recovered.
            self._ending = Continuation(False, StopReason.COMPLETED)

    async def _give(self, answer: Message) -> None:
        """Make a handler's answer the turn's last word and its output, unless its last call did that."""
        require_text(answer.text, "answer")
        if isinstance(answer.output, Entity) and not answer.id:
            await store_output(self.env, answer.output)
        if not self._first_time("answer"):
            return
        last = next((each for each in reversed(self._log.history) if each.role is Role.ASSISTANT), None)
        said = last and (last.id, last.text) == (answer.id, answer.text)
        if answer.text and not said:
            self._log.append(Message(Role.ASSISTANT, answer.text, id=message_id(self.turn.id)))
        if answer.output is not None or self.turn.output:
            self._log.add(answered(answer.output))

    async def _quiet_down(self) -> None:
        if self.env.definition.routes:
            await self._log.flush()
        try:
            async with self._log.interruptible():
                await self._dispatcher.drain()
                await self.tasks._wait(only_awaited=True)
        except Interrupted:
            pass
        self.tasks.cancel_all()
        if self.tasks.running:
            await asyncio.wait(self.tasks.running, timeout=_TASK_SECONDS)

    async def _finish(self) -> None:
        await self._quiet_down()
        await self._loop.wind_up()
        end = await self._loop.conclude(self._ending)
        self.closed = True  # Whatever a handler does from here on would miss the last append, so it follows the turn.
        self._log.append()
        if self._called_within or self.turn.take_overs:
            await self._log.flush()
            calls = [call for step in self.turn.steps for call in step.calls]
            await close_calls(self._log, calls, cancelled("The turn ended before this call finished."))
        # A rollback can be asked for up to the very append that would end the turn.
        await self._log.flush(lambda _: [] if self.turn.rollback_by else [end])
        if self.turn.end is None:
            error = await roll_back(self.env.conversation.view, self._log.thread_log, self.turn)
            await self._log.flush(lambda _: [replace(end, at=now(), error=end.error or error)])

    @property
    def _in_handler(self) -> bool:
        return bool((place := self.env.place) and place.in_handler)

    def _next(self, kind: str) -> Slot:
        # A handler that is to run again must leave no trace on its way out, such as from a `finally` block.
        if self._unwinding and not isinstance(self._unwinding, Interrupted | _Stopped):
            raise self._unwinding
        return self._replay.next(kind)

    def _first_time(self, kind: str) -> bool:
        """False if the handler that is being replayed has done this already."""
        if not self._in_handler:
            return True
        position, recorded = self._next(kind)
        if recorded is None:
            self._replay.start(position, kind)
        return recorded is None

    @property
    def _ahead(self) -> OperationEntry | None:
        return self._replay.ahead if self._in_handler else None

    @property
    def messages(self) -> History:
        """The messages, as they were at this point for a handler that is being replayed."""
        return ahead.history if (ahead := self._ahead) else self._log.messages

    @property
    def state(self) -> ThreadState | None:
        """The thread's state, likewise."""
        return self._replay.state if self._ahead else self.env.conversation.state

    @property
    def modes(self) -> Sequence[log.ModeEntered]:
        """The thread's modes, likewise."""
        return ahead.modes if (ahead := self._ahead) else self.env.conversation.projection.settings.modes

    @property
    def versions(self) -> list[History]:
        """The versions of the messages, likewise."""
        versions, latest = self._log.versions, self.messages
        return next((versions[: at + 1] for at in reversed(range(len(versions))) if versions[at] is latest), versions)

    def append(self, message: Message) -> None:
        """Add a message."""
        if self._first_time("append"):
            self._log.append(message)

    def restore(self, messages: History) -> None:
        """Make these the messages."""
        if self._log.running_calls:
            raise Invalid("The messages cannot be reverted while a tool runs. Do it in a hook or a mode's handler")
        if self._first_time("revert_to"):
            self._log.restore(messages)

    def note(self, kind: str, *records: log.LogRecord) -> bool:
        """Add records that bring no message. False if they were added before, by a handler that is being replayed."""
        if first_time := self._first_time(kind):
            for record in records:
                self._log.add(record)
        return first_time

    async def flush(self) -> None:
        """Write what was done."""
        await self._log.flush()

    async def commit(self, changeset: Changeset, cause: Cause, beside: Beside | None = None) -> Forest:
        """Commit edits that no tool call made, as part of this turn."""
        return await self._commit(self._next("edit") if self._in_handler else None, changeset, cause, beside)

    async def _commit(
        self, slot: Slot | None, changeset: Changeset, cause: Cause, beside: Beside | None = None
    ) -> Forest:
        position, recorded = slot or (None, None)

        async def write(commit_result: CommitResult) -> None:
            def decide(_: object) -> list[log.LogRecord]:
                self._log.check()
                id, turn_id = commit_result.commit.id if commit_result.commit else None, self.turn.id
                made: list[log.LogRecord] = [log.Committed(turn_id=turn_id, commit_id=id)] if id else []
                made += [replace(each, turn_id=turn_id) for each in beside(commit_result.after)] if beside else []
                if position is None:
                    return made
                return [log.OperationStarted(turn_id=turn_id, position=position, kind="edit", commit_id=id), *made]

            await self._log.flush(decide, commit_result.batch)

        if recorded:
            return await committed_before(self.env.conversation.view, recorded, changeset)
        if position is None and not changeset:
            return {}
        await self.env.conversation.open()
        cause = replace(cause, turn_id=next(iter(self.env.parent_turn_ids), self.turn.id))
        return (await commit(self.env.conversation.view, [changeset], cause, write=write)).after

    async def call(self, prompt: str | None) -> Message:
        """Run the loop for a mode's handler."""
        if not self._in_handler:
            raise DefinitionError(
                "A tool, hook or event handler cannot call the agent whose turn it is part of. "
                "Use a mode, `with agent.fork_context() as fork`, or another agent"
            )
        require_text(prompt or "", "prompt")
        asked = [] if prompt is None else [Message(Role.USER, prompt, id=message_id(self.turn.id))]
        operation = await self._operate("call", asked, partial(self._loop.run, self._hand_over))
        if self._ending.stop_reason in FAILING:
            raise TurnFailed(self._ending.message or "The call failed")
        return await answer_of(self.env, operation.steps[-1])

    async def invoke(self, calls: Sequence[ToolCall], tools: Tools) -> list[ToolExecution]:
        """Make calls: as a step of their own for a mode's handler, and within the latest step for any other code."""
        if self._in_handler:
            kind = well_formed(f"invoke of {', '.join(call.tool for call in calls)}"[:200])
            # Saving an argument is an edit of the handler's own, or its replay would leave the object unsaved.
            edits = [(self._next("edit"), entity) for entity in entities_in(calls)]
            step = (await self._operate(kind, [], partial(self._loop.invoke, calls, tools), edits)).steps[-1]
            if not step.replies:
                raise TurnFailed(self._ending.message or "The calls were not made")
            return [self._log.thread_log.projection.calls[call.id].execution for call in step.replies[0].calls]
        if _nested.get() == _MOST_NESTED:
            raise DefinitionError(f"Calls are nested {_MOST_NESTED} deep. Does a tool, or its hook, invoke itself?")
        self._called_within, token = True, _nested.set(_nested.get() + 1)
        try:
            executions = await self._loop.invoke_within(calls, tools)
        finally:
            _nested.reset(token)
        return sorted(executions, key=lambda execution: int(execution.id.rpartition(".")[2]))

    @asynccontextmanager
    async def _steps_to_itself(self) -> AsyncIterator[None]:
        self._operating.add(task := asyncio.current_task())
        try:
            async with self._stepping:
                yield
        finally:
            self._operating.discard(task)

    async def _operate(
        self,
        kind: str,
        asked: list[Message],
        take: Callable[[], Awaitable[Continuation]],
        edits: Sequence[tuple[Slot, Entity]] = (),
    ) -> OperationEntry:
        """Take the steps of one of a handler's operations, or those that it has left."""
        position, operation = self._replay.next(kind)
        async with self._steps_to_itself():
            if operation:  # Steps let the handler's other tasks start their operations, so their replay must too.
                await asyncio.sleep(0)
            if self._unwinding:
                raise self._unwinding
            try:
                for slot, entity in edits:
                    await registry_on(self.env.conversation.view, partial(self._commit, slot)).register(entity)
                if operation is None:
                    await self._begin(position, kind, asked)
                    if self._hand_over():
                        raise Waiting(())
                else:
                    assignments.restore(self.env, operation.assigned)
                if operation is None or operation is self.turn.stepping:
                    if operation:
                        self.env.states._refresh(self.env.conversation.thread_id, operation.state)
                    await self._steps(operation.steps if operation else (), take)
                    await self._log.flush()
                else:
                    self._ending = next((s.continuation for s in operation.steps[-1:] if s.continuation), self._ending)
                    self.env.states._refresh(self.env.conversation.thread_id, operation.state)
                self._log.check()
            except (Waiting, _Stopped, Interrupted, TurnTakenOver, Unavailable) as error:
                self._unwinding = error
                raise
            except asyncio.CancelledError:  # As by a timeout. The calls get their results before the handler goes on.
                if not self._unwinding:
                    with self.env.placed(TurnContext(self)):
                        await self._loop.wind_up()
                raise
        return self.turn.operations[position]

    async def _begin(self, position: int, kind: str, asked: list[Message]) -> None:
        with self.env.placed(TurnContext(self)):
            await self._loop.wind_up()
        if self._ending.stop_reason is StopReason.STOP_REQUESTED:
            raise _Stopped
        if limit := self._loop.limit_reached():
            self._ending = limit
            raise _Stopped
        self._loop.state = self._loop.state.with_(signals=(), failed_steps=0)
        saved = await self.env.states._save_all()
        self._replay.start(position, kind)
        for record in saved:
            self._log.add(record)
        self._log.append(*asked)
