"""`AgentLoop`: the steps of one turn, each with its events."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from wakeline.agents.accessors.tools import Tools
from wakeline.agents.define.hooks import HookName
from wakeline.agents.define.state import AgentState, Failure, HookContext, Step, StepExecution
from wakeline.agents.env.env import AgentEnv
from wakeline.agents.step.answers import check_answer
from wakeline.agents.step.continuation import TurnLimits, evaluate, strongest
from wakeline.agents.step.executor import Executor
from wakeline.agents.step.progress import state_of, with_progress
from wakeline.errors import DefinitionError, ErrorKind, Invalid, ModelError, Unavailable, WakelineError, masked
from wakeline.records import log
from wakeline.records.executions import Continuation, StopReason, StopSignal, ToolExecution
from wakeline.records.messages import Role, ToolCall
from wakeline.records.record import now
from wakeline.records.text import cut_for_model, well_formed
from wakeline.telemetry import span
from wakeline.threads.abort import cancelled, close_step
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.log.turn_writer import Interrupted, TurnTakenOver, TurnWriter, Waiting
from wakeline.tools.injection import MissingContext

CANCELLED = StopSignal(StopReason.USER_REQUESTED, "The turn was cancelled", "user")
FAILING = (StopReason.ERROR, StopReason.RETRY_LIMIT)
Work = Callable[[AgentState], Awaitable[AgentState]]


class AgentLoop:
    """Takes the steps of a turn, from wherever its log has got to."""

    def __init__(self, env: AgentEnv, turn_writer: TurnWriter) -> None:
        self._env, self._log, self._turn = env, turn_writer, turn_writer.turn
        self.state = state_of(turn_writer)
        self._executor = Executor(env, turn_writer)
        self._failures: list[Failure] = []
        self._signals: list[StopSignal] = []
        """From hooks that raised, and from those of calls that were made inside a step."""
        turn = self._turn
        self._introduced = turn.id in turn.hooked or bool(turn.operations) or any(each.replies for each in turn.steps)
        """Whether the `before_turn` hooks have run."""
        self._opening: asyncio.Lock | None = None
        """Set while they run outside a step."""
        self._began = time.monotonic() - (self._turn.paused.seconds if self._turn.paused else 0)

    async def introduce(self) -> Continuation | None:
        """Run the `before_turn` hooks ahead of a mode's handler, and say why it is not to run, if that is so.

        They get a step of their own only if they make a call, fail or stop the turn.
        """
        if self._turn.operations or not self._env.definition.hooks.has("before_turn"):
            return None
        self._opening = opening = asyncio.Lock()
        state = await self._guarded(self.state, self._before_turn, interruptible=True)
        async with opening:
            self._opening, state = None, replace(state, current_step=self.state.current_step)
        self.state = await self._guarded(state, self.save_state)
        ending, failures = self._turn.steps[-1].continuation if self._turn.steps else None, self._failures

        async def report(state: AgentState) -> AgentState:
            self._failures = failures
            return state

        if failures or state.execution.signals or state.current_step:
            ending = await self._step(report, by_model=False)
        return ending if ending and ending.stop_reason is not StopReason.COMPLETED else None

    async def run(self, hand_over: Callable[[], bool]) -> Continuation:
        """Take steps until the model has answered or something stops it. Raises `Waiting`."""
        while (continuation := await self._step(self._ask, by_model=True)).should_continue:
            if hand_over():
                raise Waiting(())
        return continuation

    async def invoke(self, calls: Sequence[ToolCall], tools: Tools) -> Continuation:
        """Take one step that makes these calls. Raises `Waiting`."""

        async def act(state: AgentState) -> AgentState:
            await self._env.tools.connect()
            return await self._executor._invoke(await self._before_turn(state), calls, tools)

        return await self._step(act, by_model=False)

    async def invoke_within(self, calls: Sequence[ToolCall], tools: Tools) -> list[ToolExecution]:
        """Make calls as part of the latest step, for a tool, hook or event handler."""
        if opening := self._opening:
            async with opening:
                if self._opening and self.state.current_step is None:
                    await self._start_step()
        if self.state.current_step is None:
            raise DefinitionError("This turn has no step yet to make a call in. Invoke from a hook or a mode's handler")
        step = Step(f"{self.state.current_step.id}.{secrets.token_hex(4)}i", self.state.current_step.number, now())
        state = AgentState(self._log.history, self.state.usage, replace(self._executor._kept, signals=()), step)
        executor = Executor(self._env, self._log, within_step=True)
        try:
            state = await executor._invoke(state, calls, tools)
        except Exception as error:
            if error is executor._raised and not isinstance(error, Interrupted | TurnTakenOver | Unavailable):
                self._signal(StopSignal(StopReason.ERROR, failure_of(error, "a hook").message, "hook"))
            raise
        self._signal(*state.execution.signals)
        return list(state.current_tool_executions)

    async def wind_up(self) -> None:
        """Complete a step that was left open, without going on with it."""

        async def stop(_: AgentState) -> AgentState:
            raise Interrupted

        if self.state.current_step and not self.state.current_step_execution:
            await self._step(stop, by_model=False)

    def limit_reached(self) -> Continuation | None:
        """Why no further step may be taken, if that is so."""
        return strongest(list(self._limits.reached(self.state, self._seconds)))

    async def conclude(self, continuation: Continuation) -> log.TurnFinished:
        """Run what comes at the end of a turn, and return the record that ends it."""
        self._failures = []
        self.state = await self._guarded(await self._hooks("after_turn", self.state), self.save_state)
        reason = StopReason.ERROR if self._failures else continuation.stop_reason or StopReason.COMPLETED
        error = self._failures[0].message if self._failures else continuation.message if reason in FAILING else None
        return log.TurnFinished(turn_id=self._turn.id, stop_reason=reason, error=error)

    async def pause(self, approval_ids: Sequence[str]) -> None:
        """Let go of the turn: until one of these approvals is decided, or with none for any server to take up."""
        execution = self.state.execution
        paused = log.TurnPaused(
            turn_id=self._turn.id,
            seconds=self._seconds,
            signals=(*execution.signals, *self._signals),
            continuation_requested=execution.continuation_requested,
            metadata=dict(execution.metadata),
        )

        def decide(projection: ThreadProjection) -> list[log.LogRecord]:
            decided = any(id in projection.approvals and not projection.approvals[id].pending for id in approval_ids)
            return [replace(paused, waiting=bool(approval_ids) and not decided and not self._turn.cancel_requested)]

        self._log.append()
        with suppress(Invalid):  # The step fails on it once the turn goes on.
            await self.save_state(self.state)
        await self._log.flush(decide)

    async def save_state(self, state: AgentState) -> AgentState:
        """Have the thread's state written with the next append, if it is saved implicitly and has changed."""
        for record in await self._env.states._save_all():
            self._log.add(record)
        return state

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def _limits(self) -> TurnLimits:
        return TurnLimits(*map(self._env.config.get, TurnLimits.__slots__))

    async def _step(self, act: Work, *, by_model: bool) -> Continuation:
        with span(
            "step", self._env.agent.name, {"wakeline.step.number": self.state.execution.step_count + 1}
        ) as traced:
            try:
                continuation = await self._take_step(act, by_model)
            except Waiting:
                traced.outcome = "waiting"
                raise
            done = self.state.current_step_execution
            traced.outcome = "failed" if done and done.failure else "ok"
        return continuation

    async def _take_step(self, act: Work, by_model: bool) -> Continuation:
        self._failures = []
        if self.state.current_step is None or self.state.current_step_execution:
            await self._start_step()
        try:
            state = await self._guarded(self.state, act, interruptible=True)
        except Waiting:
            self.state = replace(self.state, execution=self._executor._kept)
            raise
        step = state.current_step
        assert step is not None
        outcomes = (execution.outcome for execution in state.current_tool_executions if execution.outcome)
        broken = self._failures
        failures = [*broken, *(Failure(o.error_kind, o.error or "") for o in outcomes if o.error_kind)]
        execution = StepExecution(step, state.current_tool_executions, failures[0] if failures else None, now())
        state = state.with_(current_step_execution=execution, step_count=step.number)
        # Whoever made a call directly is handed its failure, and the policy has no say in that.
        state, self._failures = (
            (self._env.definition.policy._apply(state, failures), []) if by_model else (state, broken)
        )
        for failure in failures:
            state = await self._hooks("on_error", state, HookContext(failure=failure))
        state = await self._guarded(await self._hooks("after_step", state), self.save_state)
        continuation = self._evaluate(state, by_model)
        if not continuation.should_continue and by_model:
            state = await self._hooks("on_stop", state)
            continuation = self._evaluate(state, by_model)
            answers = not execution.failure and continuation.stop_reason not in (None, *FAILING)
            if answers and self._env.config.get("output_type") is not None:
                state, execution = await self._keep_answer(state, execution)
                continuation = self._evaluate(state, by_model)
        failed = execution.failure or next(iter(self._failures), None)
        self._complete(state, replace(execution, continuation=continuation, failure=failed), continuation)
        return continuation

    async def _keep_answer(self, state: AgentState, execution: StepExecution) -> tuple[AgentState, StepExecution]:
        """Record the answer that the loop stops at. One that cannot be stored fails its step after all."""
        state = await self._guarded(state, partial(self._check_answer, final=True))
        if failures := self._failures:
            self._failures, execution = [], replace(execution, failure=failures[0])
            state = state.with_(current_step_execution=execution, failed_steps=self.state.execution.failed_steps)
            state = self._env.definition.policy._apply(state, failures)
            state = await self._hooks("on_error", state, HookContext(failure=failures[0]))
        return state, execution

    async def _start_step(self) -> None:
        number = self.state.execution.step_count + 1
        started = log.StepStarted(
            turn_id=self._turn.id, step_number=number, shown=await self._executor._show_entities()
        )
        self._log.add(started)
        step = Step(f"{self._turn.id}.{number}", number, started.at)
        self.state = replace(self.state, current_step=step, current_step_execution=None, current_tool_executions=())
        if self._log.has_results:  # What a tool did is durable before the model acts on it.
            await self._log.flush()

    def _complete(self, state: AgentState, execution: StepExecution, continuation: Continuation) -> None:
        number, error = execution.step.number, execution.failure.message if execution.failure else None
        failed = bool(state.execution.failed_steps)
        shared: dict[str, Any] = {"turn_id": self._turn.id, "at": now()}
        self._log.add(log.ContinuationEvaluated(**shared, step_number=number, continuation=continuation))
        self._log.add(log.StateUpdated(**shared, step_count=number, usage=state.usage))
        self._log.add(log.StepCompleted(**shared, step_number=number, kind=execution.kind, error=error, failed=failed))
        self.state, self._signals = state.with_(current_step_execution=execution, continuation_requested=False), []

    async def _before_turn(self, state: AgentState) -> AgentState:
        if self._introduced:
            return state
        self._introduced = True
        return await self._executor._run_hooks("before_turn", state, about=self._turn.id)

    async def _ask(self, state: AgentState) -> AgentState:
        assert state.current_step is not None
        await self._env.tools.connect()
        if state.current_step.replies:  # A reply that was stored is not asked for again.
            state = await self._executor._catch_up(state, by_model=True)
        else:
            state = await self._executor._run_hooks("before_step", await self._before_turn(state))
            if state.execution.signals:
                return state
            state = await self._env.definition.driver(self._env.tools, self._executor).use_tools(state)
            if not isinstance(state, AgentState) or state.current_step is None:
                raise DefinitionError("A driver's use_tools must return the state that the executor gave it")
        # Every call gets a result, even if the driver left some out.
        state = self._executor._settled(await self._executor.execute_tools(state))
        self._executor._keep(state.execution)
        return await self._check_answer(state, final=False)

    async def _check_answer(self, state: AgentState, *, final: bool) -> AgentState:
        try:
            await check_answer(self._env, self._log, state, final=final)
        except Invalid as error:
            self._failures.append(Failure(ErrorKind.VALIDATION, cut_for_model(str(error))))
            advice = f"{self._failures[-1].message}. Answer again, with JSON that fits the schema."
            return self._executor._settled(state.add_message(advice, Role.USER))
        return state

    def _signal(self, *signals: StopSignal) -> None:
        if signals:
            self._signals += signals
            more = self._executor._kept.continuation_requested
            self._log.add(log.HooksRan(signals=signals, continuation_requested=more))

    def _evaluate(self, state: AgentState, by_model: bool) -> Continuation:
        signals = [*state.execution.signals, *self._signals]
        signals += [StopSignal(StopReason.ERROR, failure.message, "hook") for failure in self._failures]
        signals += [CANCELLED] if self._turn.cancel_requested else []
        if by_model:
            return evaluate(state.with_(signals=signals) if signals else state, self._limits, self._seconds)
        return strongest(signals) or Continuation(False, StopReason.COMPLETED)

    async def _hooks(self, name: HookName, state: AgentState, context: HookContext | None = None) -> AgentState:
        after = await self._guarded(state, lambda state: self._executor._run_hooks(name, state, context))
        return replace(after, hook_context=HookContext()) if context else after

    async def _guarded(self, state: AgentState, work: Work, *, interruptible: bool = False) -> AgentState:
        """The state after some of the user's code. If that fails or is cancelled, the log says how far it got."""
        self._executor._kept = state.execution
        try:
            if not interruptible:
                return await work(state)
            async with self._log.interruptible():
                return await work(state)
        except (TurnTakenOver, Unavailable):
            raise
        except Interrupted:
            why = "The turn was cancelled before this call finished."
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            self._failures.append(failure_of(error, "the agent's step"))
            if error is self._executor._raised:  # It may be a guard, which no error policy gets past.
                self._signal(StopSignal(StopReason.ERROR, self._failures[-1].message, "hook"))
            why = "The step failed before this call finished."
        await close_step(self._log, cancelled(why))
        state = with_progress(replace(state, execution=self._executor._kept), self._log)
        return self._executor._settled(state, from_log=True)


def failure_of(error: BaseException, where: str) -> Failure:
    """An exception of the user's code, in words that are safe to show."""
    kind = error.kind if isinstance(error, ModelError) else ErrorKind.UNKNOWN
    message = str(error) if isinstance(error, WakelineError | MissingContext) else masked(error, where)
    return Failure(kind, cut_for_model(well_formed(message)), error)
