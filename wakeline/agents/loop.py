"""`AgentLoop`: the steps of one turn, each with its events."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from wakeline.agents.continuation import Limits, evaluate
from wakeline.agents.drivers import DriverFactory
from wakeline.agents.executor import Executor, Setup
from wakeline.agents.hooks import HookName
from wakeline.agents.resuming import close_step, state_of
from wakeline.agents.state import AgentState, Failure, HookContext, Step, StepExecution
from wakeline.agents.transcript import Transcript
from wakeline.agents.turn_log import Deposed, Interrupted, TurnLog, Waiting
from wakeline.agents.undoing import roll_back
from wakeline.errors import DefinitionError, ErrorKind, ModelError, Unavailable, WakelineError, masked
from wakeline.records import log
from wakeline.records.executions import Continuation, StopReason, StopSignal
from wakeline.records.record import now
from wakeline.records.text import cut_for_model, well_formed
from wakeline.tools.injection import MissingContext

_CANCELLED = StopSignal(StopReason.USER_REQUESTED, "The turn was cancelled", "user")


class AgentLoop:
    """Runs a turn from wherever its log has got to, until it ends, waits or is to be handed over."""

    def __init__(self, setup: Setup, driver: DriverFactory, limits: Limits, turn_log: TurnLog) -> None:
        self._setup, self._limits, self._log, self._turn = setup, limits, turn_log, turn_log.turn
        self._executor = Executor(setup, turn_log)
        self._driver = driver
        self._failures: list[Failure] = []
        self._began = time.monotonic() - (self._turn.paused.seconds if self._turn.paused else 0)

    async def run(self, hand_over: Callable[[], bool] = lambda: False) -> AgentState:
        """The final state. Between steps, `hand_over` says whether to leave the rest to another holder."""
        state = state_of(self._log)
        last = self._turn.steps[-1].continuation if self._turn.steps and not self._turn.open_step else None
        continuation = last or Continuation(True)
        while continuation.should_continue:
            try:
                state, continuation = await self._step(state)
            except Waiting as waiting:
                return await self._pause(replace(state, execution=self._executor.kept), waiting.approval_ids)
            if continuation.should_continue and hand_over():
                return await self._pause(state)
        self._failures = []
        state = await self._hooks("after_turn", state)
        reason = StopReason.ERROR if self._failures else continuation.stop_reason or StopReason.COMPLETED
        failed = reason in (StopReason.ERROR, StopReason.RETRY_LIMIT)
        error = self._failures[0].message if self._failures else continuation.message if failed else None
        await self._finish(log.TurnFinished(turn_id=self._turn.id, stop_reason=reason, error=error))
        return state

    async def _finish(self, end: log.TurnFinished) -> None:
        """A rollback can be asked for up to the very append that would end the turn."""
        await self._log.flush(lambda _: [] if self._turn.rollback_by else [end])
        if self._turn.end is None:
            error = await roll_back(self._setup.view, self._log.journal, self._turn)
            await self._log.flush(lambda _: [replace(end, at=now(), error=end.error or error)])

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._began

    async def _step(self, state: AgentState) -> tuple[AgentState, Continuation]:
        self._failures = []
        if state.current_step is None or state.current_step_execution:
            state = await self._start_step(state)
        state = await self._guarded(state, self._act, interruptible=True)
        step, policy = state.current_step, self._setup.policy
        assert step is not None
        outcomes = (execution.outcome for execution in state.current_tool_executions if execution.outcome)
        failures = [*self._failures, *(Failure(o.error_kind, o.error or "") for o in outcomes if o.error_kind)]
        self._failures = []
        execution = StepExecution(step, state.current_tool_executions, failures[0] if failures else None, now())
        state = policy.apply(state.with_(current_step_execution=execution, step_count=step.number), failures)
        for failure in failures:
            state = await self._hooks("on_error", state, HookContext(failure=failure))
        state = await self._hooks("after_step", state)
        continuation = self._evaluate(state)
        if not continuation.should_continue:
            state = await self._hooks("on_stop", state)
            continuation = self._evaluate(state)
        execution = replace(
            execution, continuation=continuation, failure=execution.failure or next(iter(self._failures), None)
        )

        turn_id, error = self._turn.id, execution.failure.message if execution.failure else None
        self._log.add(log.ContinuationEvaluated(turn_id=turn_id, step_number=step.number, continuation=continuation))
        self._log.add(log.StateUpdated(turn_id=turn_id, step_count=step.number, usage=state.usage))
        failed = bool(state.execution.failed_steps)
        self._log.add(
            log.StepCompleted(turn_id=turn_id, step_number=step.number, kind=execution.kind, error=error, failed=failed)
        )
        return state.with_(current_step_execution=execution, continuation_requested=False), continuation

    async def _start_step(self, state: AgentState) -> AgentState:
        number = state.execution.step_count + 1
        started = log.StepStarted(turn_id=self._turn.id, step_number=number, shown=await self._executor.show_entities())
        self._log.add(started)
        if self._log.has_results:  # What a tool did is durable before the model acts on it.
            await self._log.flush()
        step = Step(f"{self._turn.id}.{number}", number, started.at)
        return replace(state, current_step=step, current_step_execution=None, current_tool_executions=())

    async def _act(self, state: AgentState) -> AgentState:
        assert state.current_step is not None
        if state.current_step.replies:  # A reply that was stored is not asked for again.
            return await self._executor.execute_tools(state)
        if state.current_step.number == 1:
            state = await self._executor.run_hooks("before_turn", state)
        state = await self._executor.run_hooks("before_step", state)
        if state.execution.signals:
            return state
        after = await self._driver(self._setup.tools, self._executor).use_tools(state)
        if not isinstance(after, AgentState) or after.current_step is None:
            raise DefinitionError("A driver's use_tools must return the state that the executor gave it")
        # Every call gets a result, even if the driver left some out.
        after = await self._executor.execute_tools(after)
        return replace(after, messages=self._log.follow(after.messages))

    def _evaluate(self, state: AgentState) -> Continuation:
        for failure in self._failures:
            state = state.add_signal(StopSignal(StopReason.ERROR, failure.message, "hook"))
        if self._turn.cancel_requested:
            state = state.add_signal(_CANCELLED)
        return evaluate(state, self._limits, self._seconds)

    async def _hooks(self, name: HookName, state: AgentState, context: HookContext | None = None) -> AgentState:
        after = await self._guarded(state, lambda state: self._executor.run_hooks(name, state, context))
        return replace(after, hook_context=HookContext()) if context else after

    async def _guarded(
        self, state: AgentState, work: Callable[[AgentState], Awaitable[AgentState]], *, interruptible: bool = False
    ) -> AgentState:
        """The state after some of the user's code. If that fails or is cancelled, the log says how far it got."""
        self._executor.kept = state.execution
        try:
            if not interruptible:
                return await work(state)
            async with self._log.interruptible():
                return await work(state)
        except (Deposed, Unavailable):
            raise
        except Interrupted:
            why = "The turn was cancelled before this call finished."
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            self._failures.append(_failure(error))
            why = "The step failed before this call finished."
        return await close_step(self._log, replace(state, execution=self._executor.kept), why)

    async def _pause(self, state: AgentState, approval_ids: Sequence[str] = ()) -> AgentState:
        execution = state.execution
        paused = log.TurnPaused(
            turn_id=self._turn.id,
            seconds=self._seconds,
            signals=execution.signals,
            continuation_requested=execution.continuation_requested,
            metadata=dict(execution.metadata),
        )

        def decide(transcript: Transcript) -> list[log.LogRecord]:
            decided = any(id in transcript.approvals and not transcript.approvals[id].pending for id in approval_ids)
            return [replace(paused, waiting=bool(approval_ids) and not decided and not self._turn.cancel_requested)]

        await self._log.flush(decide)
        return state


def _failure(error: BaseException) -> Failure:
    kind = error.kind if isinstance(error, ModelError) else ErrorKind.UNKNOWN
    message = str(error) if isinstance(error, WakelineError | MissingContext) else masked(error, "the agent's step")
    return Failure(kind, cut_for_model(well_formed(message)), error)
