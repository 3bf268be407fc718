"""`AgentLoop`, which takes the steps of one turn."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from wakeline.agents.accessors.tools import Tools
from wakeline.agents.define.hooks import HookName
from wakeline.agents.define.state import AgentState, Failure, HookContext, Step, StepExecution
from wakeline.agents.env.env import AgentEnv
from wakeline.agents.env.meter import LimitReached, Meter
from wakeline.agents.step.answers import check_answer
from wakeline.agents.step.continuation import TurnLimits, evaluate, strongest_stop
from wakeline.agents.step.executor import Executor
from wakeline.agents.step.progress import state_from_log, with_progress
from wakeline.agents.step.run_calls import run_calls, run_direct_calls, run_missed_hooks
from wakeline.agents.step.step_state import StepState
from wakeline.errors import (
    DefinitionError,
    ErrorKind,
    Invalid,
    ModelError,
    Unavailable,
    WakelineError,
    masked,
    safe_text,
)
from wakeline.records import log
from wakeline.records.executions import Continuation, StopReason, StopSignal, ToolExecution
from wakeline.records.messages import Role, ToolCall
from wakeline.records.record import now
from wakeline.records.text import cut_for_model
from wakeline.telemetry import span
from wakeline.threads.abort import cancelled_outcome, close_step
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.log.turn_writer import Interrupted, TurnTakenOver, TurnWriter, Waiting
from wakeline.tools.injection import MissingContext

CANCELLED = StopSignal(StopReason.USER_REQUESTED, "The turn was cancelled", "user")
FAILING = (StopReason.ERROR, StopReason.RETRY_LIMIT)
"""The stop reasons that make a turn count as failed."""
Work = Callable[[AgentState], Awaitable[AgentState]]


class AgentLoop:
    """A loop that takes the steps of one turn, going on from the point that the thread log has reached.

    A step is `by_model` when the driver gets its reply. In any other step the app's own code chooses the calls, and
    the error policy, the turn's limits and the `on_stop` hooks do not apply.
    """

    def __init__(self, env: AgentEnv, turn_writer: TurnWriter, meter: Meter) -> None:
        turn = turn_writer.turn
        self._env = env
        self._turn_writer = turn_writer
        self._turn = turn
        self._meter = meter
        self.state = state_from_log(turn_writer)
        self._step_state = StepState(env, turn_writer)
        self._executor = Executor(self._step_state)
        self._before_turn_ran = (
            turn.id in turn.hooks_ran_for or bool(turn.operations) or any(step.replies for step in turn.steps)
        )
        self._first_step_lock: asyncio.Lock | None = None
        """Set while the `before_turn` hooks run outside any step, so that their calls start only one step."""

    async def run_before_turn(self) -> Continuation | None:
        """Run the `before_turn` hooks ahead of a mode's handler. Return a stop if the handler must not run, else None.

        The hooks get a step of their own only if they make a call, fail or stop the turn.
        """
        if self._turn.operations or not self._env.definition.hooks.has("before_turn"):
            return None
        lock = self._first_step_lock = asyncio.Lock()
        state = await self._guarded(self.state, self._before_turn, interruptible=True)
        async with lock:
            self._first_step_lock = None
            state = replace(state, current_step=self.state.current_step)  # A hook's call may have started a step.
        self.state = await self._guarded(state, self.save_state)
        ending = self._turn.steps[-1].continuation if self._turn.steps else None
        failures = self._step_state.failures

        async def restore_failures(state: AgentState) -> AgentState:
            self._step_state.failures = failures  # A step starts with none, and this step is to report them.
            return state

        if failures or state.execution.signals or state.current_step:
            ending = await self._traced_step(restore_failures, by_model=False)
        if ending and ending.stop_reason is not StopReason.COMPLETED:
            return ending
        return None

    async def run(self, hand_over: Callable[[], bool]) -> Continuation:
        """Take steps until the model has answered or something stops the turn.

        Raise `Waiting` if a call needs approval, or if `hand_over` says between steps that this server should let go.
        """
        while True:
            continuation = await self._traced_step(self._run_driver, by_model=True)
            if not continuation.should_continue:
                return continuation
            if hand_over():
                raise Waiting(())

    async def invoke(self, calls: Sequence[ToolCall], tools: Tools) -> Continuation:
        """Take one step that makes the given calls without a model. Raise `Waiting` if a call needs approval."""

        async def make_calls(state: AgentState) -> AgentState:
            await self._env.tools.connect()
            return await run_direct_calls(self._step_state, await self._before_turn(state), calls, tools)

        return await self._traced_step(make_calls, by_model=False)

    async def invoke_nested(self, calls: Sequence[ToolCall], tools: Tools) -> list[ToolExecution]:
        """Make the calls of a tool, hook or event handler as part of the latest step, and return their executions."""
        if lock := self._first_step_lock:
            async with lock:
                if self._first_step_lock and self.state.current_step is None:
                    await self._start_step()
        outer_step = self.state.current_step
        if outer_step is None:
            raise DefinitionError("This turn has no step yet to make a call in. Invoke from a hook or a mode's handler")
        # The calls take their ids from this step's id, which must not clash with any other nested step's.
        step = Step(f"{outer_step.id}.{secrets.token_hex(4)}i", outer_step.number, now())
        execution = replace(self._step_state.execution, signals=())
        state = AgentState(self._turn_writer.history, self.state.usage, execution, step)
        nested = StepState(self._env, self._turn_writer, nested=True)
        try:
            state = await run_direct_calls(nested, state, calls, tools)
        except Exception as error:
            # A hook that raises fails the turn, even if the code that made the calls catches the exception.
            if error is nested.hook_error and not isinstance(error, Interrupted | TurnTakenOver | Unavailable):
                self._step_state.add_signals(StopSignal(StopReason.ERROR, failure_of(error, "a hook").message, "hook"))
            raise
        self._step_state.add_signals(*state.execution.signals)
        return list(state.current_tool_executions)

    async def close_open_step(self) -> None:
        """Complete the step that was left open, if there is one, by cancelling its unfinished calls."""

        async def interrupt(_: AgentState) -> AgentState:
            raise Interrupted

        if self.state.current_step and not self.state.current_step_execution:
            await self._traced_step(interrupt, by_model=False)

    def limit_reached(self) -> Continuation | None:
        """Return a stop if the turn has used up its steps, tokens, time or budget, and otherwise None."""
        self.state = self._step_state.with_usage(self.state)
        signals = [*self._limits.reached(self.state, self._seconds), self._meter.outer_stop(), self._meter.budget_stop]
        return strongest_stop([signal for signal in signals if signal])

    async def finish_turn(self, continuation: Continuation) -> log.TurnFinished:
        """Run the `after_turn` hooks, save the thread's state, and return the record that ends the turn."""
        self._step_state.failures = []
        state = await self._guarded_hooks("after_turn", self.state)
        self.state = await self._guarded(state, self.save_state)
        if failures := self._step_state.failures:
            return log.TurnFinished(turn_id=self._turn.id, stop_reason=StopReason.ERROR, error=failures[0].message)
        reason = continuation.stop_reason or StopReason.COMPLETED
        if reason in FAILING:
            return log.TurnFinished(turn_id=self._turn.id, stop_reason=reason, error=continuation.message)
        return log.TurnFinished(turn_id=self._turn.id, stop_reason=reason, message=continuation.message)

    async def pause(self, approval_ids: Sequence[str]) -> None:
        """Stop holding the turn, which then waits until one of the approvals in `approval_ids` is decided.

        A server that shuts down passes no ids, so that another server can resume the turn at once.
        """
        execution = self.state.execution
        paused = log.TurnPaused(
            turn_id=self._turn.id,
            seconds=self._seconds,
            signals=tuple(self._step_state.signals(self.state)),
            continuation_requested=execution.continuation_requested,
            metadata=dict(execution.metadata),
        )

        def decide(projection: ThreadProjection) -> list[log.LogRecord]:
            # A decision or a cancel may have arrived already, and then nothing would wake a turn that waits.
            decided = any(id in projection.approvals and not projection.approvals[id].pending for id in approval_ids)
            return [replace(paused, waiting=bool(approval_ids) and not decided and not self._turn.cancel_requested)]

        self._turn_writer.append()  # Writes the messages that were held back while a call ran.
        with suppress(Invalid):  # Thread state that cannot be saved fails the step once the turn resumes.
            await self.save_state(self.state)
        await self._turn_writer.flush(decide)

    async def save_state(self, state: AgentState) -> AgentState:
        """Queue the thread's state for the next append, if it is saved implicitly and has changed. Return `state`."""
        for record in await self._env.states._save_all():
            self._turn_writer.add(record)
        return state

    @property
    def _seconds(self) -> float:
        """The time for which the turn has been running, without its pauses."""
        return self._meter.seconds

    @property
    def _limits(self) -> TurnLimits:
        config = self._env.config
        return TurnLimits(config.get("max_steps"), config.get("max_tokens"), config.get("max_seconds"))

    async def _traced_step(self, work: Work, *, by_model: bool) -> Continuation:
        """Take a step inside a telemetry span."""
        number = self.state.execution.step_count + 1
        with span("step", self._env.agent.name, {"wakeline.step.number": number}) as traced:
            try:
                continuation = await self._take_step(work, by_model)
            except Waiting:
                traced.outcome = "waiting"
                raise
            execution = self.state.current_step_execution
            traced.outcome = "failed" if execution and execution.failure else "ok"
        return continuation

    async def _take_step(self, work: Work, by_model: bool) -> Continuation:
        """Start a step or resume the open step, run `work` in it, complete it, and return whether the turn goes on."""
        self._step_state.failures = []
        if self.state.current_step is None or self.state.current_step_execution:
            await self._start_step()
        try:
            state = await self._guarded(self.state, work, interruptible=True)
        except Waiting:
            self.state = replace(self.state, execution=self._step_state.execution)
            raise
        state, execution = await self._after_work(state, by_model)
        state = self._step_state.with_usage(state)
        continuation = self._evaluate(state, by_model)
        if not continuation.should_continue and by_model:
            state = await self._guarded_hooks("on_stop", state)
            continuation = self._evaluate(state, by_model)
            ends_well = not execution.failure and continuation.stop_reason not in (None, *FAILING)
            if ends_well and self._env.config.get("output_type") is not None:
                state, execution = await self._store_answer(state, execution)
                continuation = self._evaluate(state, by_model)
        failure = execution.failure or _first(self._step_state.failures)
        self._complete_step(state, replace(execution, continuation=continuation, failure=failure), continuation)
        return continuation

    async def _start_step(self) -> None:
        number = self.state.execution.step_count + 1
        new_versions = await self._step_state.handles.begin_step(self._step_state.view)
        started = log.StepStarted(turn_id=self._turn.id, step_number=number, shown=new_versions)
        self._turn_writer.add(started)
        step = Step(f"{self._turn.id}.{number}", number, started.at)
        self.state = replace(self.state, current_step=step, current_step_execution=None, current_tool_executions=())
        if self._turn_writer.has_results:  # A tool's result must be durable before the model acts on it.
            await self._turn_writer.flush()

    async def _before_turn(self, state: AgentState) -> AgentState:
        """Run the `before_turn` hooks, unless they have already run in this turn."""
        if self._before_turn_ran:
            return state
        self._before_turn_ran = True
        return await self._step_state.run_hooks("before_turn", state, about=self._turn.id)

    async def _run_driver(self, state: AgentState) -> AgentState:
        """Do the work of a `by_model` step: have the driver get a reply, run the reply's calls, and check an answer."""
        assert state.current_step is not None
        step_state = self._step_state
        await self._env.tools.connect()
        if state.current_step.replies:  # An earlier holder stored the reply, so the model is not asked again.
            state = await run_missed_hooks(step_state, state, by_model=True)
        else:
            state = await step_state.run_hooks("before_step", await self._before_turn(state))
            if state.execution.signals:
                return state
            state = self._tell_of_outages(state)
            state = await self._env.definition.driver(self._env.tools, self._executor).use_tools(state)
            if not isinstance(state, AgentState) or state.current_step is None:
                raise DefinitionError("A driver's use_tools must return the state that the executor gave it")
        # Every call gets a result, even if the driver left some out.
        state = step_state.sync_messages(await run_calls(step_state, state))
        step_state.record_execution(state.execution)
        return await self._check_answer(state, final=False)

    def _tell_of_outages(self, state: AgentState) -> AgentState:
        """Add a message for each MCP server that is down, once in a turn, so that the model and the user both know."""
        for server in self._env.tools._servers:
            notice = server._outage_notice()
            if notice and not any(each.text == notice and each.id.startswith(self._turn.id) for each in state.messages):
                state = self._step_state.sync_messages(state.add_message(notice))
        return state

    async def _after_work(self, state: AgentState, by_model: bool) -> tuple[AgentState, StepExecution]:
        """Apply the error policy to the step's failures, run the `on_error` and `after_step` hooks, and save state."""
        step = state.current_step
        assert step is not None
        failures = list(self._step_state.failures)
        for tool_execution in state.current_tool_executions:
            outcome = tool_execution.outcome
            if outcome and outcome.error_kind:
                failures.append(Failure(outcome.error_kind, outcome.error or ""))
        execution = StepExecution(step, state.current_tool_executions, _first(failures), now())
        state = state.with_(current_step_execution=execution, step_count=step.number)
        if by_model:  # Code that makes a call directly is handed the call's failure, and the policy has no say.
            state = self._env.definition.policy._apply(state, failures)
            self._step_state.failures = []
        for failure in failures:
            state = await self._guarded_hooks("on_error", state, HookContext(failure=failure))
        state = await self._guarded_hooks("after_step", state)
        return await self._guarded(state, self.save_state), execution

    async def _check_answer(self, state: AgentState, *, final: bool) -> AgentState:
        """Check the step's answer against the output type. If it does not fit, note a failure and tell the model."""
        try:
            await check_answer(self._env, self._turn_writer, state, final=final)
        except Invalid as error:
            failure = Failure(ErrorKind.VALIDATION, cut_for_model(str(error)))
            self._step_state.failures.append(failure)
            advice = f"{failure.message}. Answer again, with JSON that fits the schema."
            return self._step_state.sync_messages(state.add_message(advice, Role.USER))
        return state

    async def _store_answer(self, state: AgentState, execution: StepExecution) -> tuple[AgentState, StepExecution]:
        """Record the typed answer at which the loop stops. If the answer cannot be stored, fail its step after all."""
        state = await self._guarded(state, partial(self._check_answer, final=True))
        if failures := self._step_state.failures:
            self._step_state.failures = []
            execution = replace(execution, failure=failures[0])
            # The policy has just reset the count of failed steps, so go back to the count from before this step.
            state = state.with_(current_step_execution=execution, failed_steps=self.state.execution.failed_steps)
            state = self._env.definition.policy._apply(state, failures)
            state = await self._guarded_hooks("on_error", state, HookContext(failure=failures[0]))
        return state, execution

    def _evaluate(self, state: AgentState, by_model: bool) -> Continuation:
        """Decide whether the turn goes on after this step, from the step's stop signals and any request to cancel."""
        signals = self._step_state.signals_and_failures(state)
        if self._turn.cancel_requested:
            signals.append(CANCELLED)
        if not by_model:
            return strongest_stop(signals) or Continuation(False, StopReason.COMPLETED)
        if signals:
            state = state.with_(signals=signals)
        return evaluate(state, self._limits, self._seconds)

    def _complete_step(self, state: AgentState, execution: StepExecution, continuation: Continuation) -> None:
        """Log the three events that end a step, and keep `state` for the next step."""
        number = execution.step.number
        error = execution.failure.message if execution.failure else None
        failed = bool(state.execution.failed_steps)
        shared: dict[str, Any] = {"turn_id": self._turn.id, "at": now()}
        add = self._turn_writer.add
        add(log.ContinuationEvaluated(**shared, step_number=number, continuation=continuation))
        add(log.StateUpdated(**shared, step_count=number, usage=state.usage))
        add(log.StepCompleted(**shared, step_number=number, kind=execution.kind, error=error, failed=failed))
        self.state = state.with_(current_step_execution=execution, continuation_requested=False)
        self._step_state.clear_signals()

    async def _guarded_hooks(self, name: HookName, state: AgentState, context: HookContext | None = None) -> AgentState:
        """Run the hooks called `name`, noting an exception as a failure of the step instead of raising it."""
        state = await self._guarded(state, lambda state: self._step_state.run_hooks(name, state, context))
        if context:
            state = replace(state, hook_context=HookContext())
        return state

    async def _guarded(self, state: AgentState, work: Work, *, interruptible: bool = False) -> AgentState:
        """Run `work`, which calls the app's own code, and return the state that it leaves.

        If `work` raises or the turn is cancelled, cancel the step's unfinished calls and rebuild the state from the
        thread log. An exception is noted as a failure. Only `interruptible` work is cut short by a cancel or take-over.
        """
        step_state = self._step_state
        step_state.execution = state.execution
        try:
            if not interruptible:
                return await work(state)
            async with self._turn_writer.interruptible():
                return await work(state)
        except (TurnTakenOver, Unavailable):
            raise
        except LimitReached as reached:
            step_state.add_signals(reached.signal)
            reason = "The turn reached a limit before this call ran."
        except Interrupted:
            reason = "The turn was cancelled before this call finished."
        except (Exception, asyncio.CancelledError) as error:
            # The app's code can also raise `CancelledError` by awaiting a cancelled task, which is a plain failure.
            if isinstance(error, asyncio.CancelledError) and _this_task_is_cancelled():
                raise
            failure = failure_of(error, "the agent's step")
            step_state.failures.append(failure)
            if error is step_state.hook_error:  # The hook may be a safety check, so no error policy may ignore it.
                step_state.add_signals(StopSignal(StopReason.ERROR, failure.message, "hook"))
            reason = "The step failed before this call finished."
        await close_step(self._turn_writer, cancelled_outcome(reason))
        state = with_progress(replace(state, execution=step_state.execution), self._turn_writer)
        step_state.counted = state.usage
        return step_state.reset_messages(state)


def failure_of(error: BaseException, where: str) -> Failure:
    """Return an exception from the app's code as a `Failure` whose message is safe to show to a client or a model."""
    kind = error.kind if isinstance(error, ModelError) else ErrorKind.UNKNOWN
    message = safe_text(error, error) if isinstance(error, WakelineError | MissingContext) else masked(error, where)
    return Failure(kind, cut_for_model(message), error)


def _first(failures: list[Failure]) -> Failure | None:
    return failures[0] if failures else None


def _this_task_is_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
