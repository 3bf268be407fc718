"""The mutable state that the loop and the executor share while they run a step."""

import asyncio
from dataclasses import replace

from wakeline.agents.define.hooks import HookName
from wakeline.agents.define.state import AgentState, ExecutionState, Failure, HookContext
from wakeline.agents.env.env import AgentEnv
from wakeline.records import log
from wakeline.records.executions import StopReason, StopSignal
from wakeline.records.messages import Message, Usage
from wakeline.records.storable import require_storable
from wakeline.records.text import well_formed
from wakeline.threads.handles import Handles
from wakeline.threads.log.turn_writer import TurnWriter


class StepState:
    """The mutable side of the running step, which keeps the thread log in line with the immutable `AgentState`.

    Hooks and drivers pass an `AgentState` along, and that value is lost when one of them raises. This object outlives
    the exception, so the loop can still tell how far the step got and why the turn should stop.

    A loop uses one `StepState` for all of its steps. Calls that a tool, hook or event handler makes in the middle of a
    step get a `StepState` of their own, with `nested` set.
    """

    def __init__(self, env: AgentEnv, turn_writer: TurnWriter, *, nested: bool = False) -> None:
        self.env = env
        self.turn_writer = turn_writer
        self.nested = nested
        self.view = env.conversation.view
        self.handles = Handles(turn_writer.thread_log.projection)
        self.messages = turn_writer.history
        """The messages last given to a hook or driver. Edits are found by comparing a returned state with these."""
        self.execution = ExecutionState()
        """The execution state as the latest hooks left it. The loop goes on from here if the step breaks off."""
        self.streamed_text: str | None = None
        """The text that subscribers have already been sent for the reply that is about to be recorded."""
        self.hook_error: BaseException | None = None
        """The latest exception that a hook raised. The loop uses it to tell a hook's failure from a driver's."""
        self.failures: list[Failure] = []
        """The step's failures that the error policy has not dealt with. Any that remain stop the turn."""
        self.counted = turn_writer.turn.usage
        """The part of the turn's usage that the `AgentState` has been given."""
        self.asked = Usage()
        """The usage of the replies that the driver has had from the model since a reply was last recorded."""
        self._extra_signals: list[StopSignal] = []

    def with_usage(self, state: AgentState) -> AgentState:
        """Return the state with the usage of the requests that have ended since it was last brought up to date."""
        usage = self.env.meter.usage
        if usage is self.counted or self.nested:
            return state
        state = replace(state, usage=state.usage + (usage - self.counted))
        self.counted = usage
        return state

    def add_signals(self, *signals: StopSignal) -> None:
        """Keep and log stop signals that no `AgentState` carries: those of a hook that raised or of a nested call."""
        if signals:
            self._extra_signals += signals
            requested = self.execution.continuation_requested
            self.turn_writer.add(log.HooksRan(signals=signals, continuation_requested=requested))

    def clear_signals(self) -> None:
        """Forget the signals that `add_signals` kept, because their step is complete."""
        self._extra_signals = []

    def signals(self, state: AgentState) -> list[StopSignal]:
        """Return the stop signals in `state`, followed by the signals that `add_signals` kept."""
        return [*state.execution.signals, *self._extra_signals]

    def signals_and_failures(self, state: AgentState) -> list[StopSignal]:
        """Return all of the step's stop signals, followed by an `ERROR` signal for each remaining failure."""
        signals = self.signals(state)
        for failure in self.failures:
            signals.append(StopSignal(StopReason.ERROR, failure.message, "hook"))
        return signals

    async def run_hooks(
        self, name: HookName, state: AgentState, context: HookContext | None = None, *, about: str | None = None
    ) -> AgentState:
        """Run the hooks called `name`, log their changes, and return the state that they leave.

        `about` is the id of the turn, reply or call that the hooks are run for. It is logged, so that a later holder of
        the turn does not run the same hooks again.
        """
        hooks = self.env.definition.hooks
        if not hooks.has(name):
            self.record_execution(state.execution)
            return self.sync_messages(state)
        if context:
            state = replace(state, hook_context=context)
        state = self.sync_messages(state)
        injectables = self.env.injectables
        if context and context.call:
            injectables = injectables.including(context.call)
        try:
            state = self.sync_messages(await hooks.run(name, state, injectables))
        except (Exception, asyncio.CancelledError) as error:
            self.hook_error = error
            raise
        self.record_execution(state.execution, about)
        return state

    def record_execution(self, execution: ExecutionState, about: str | None = None) -> None:
        """Log the changes that hooks or the driver made to the execution state, for a holder that takes over."""
        before = self.execution
        self.execution = execution
        if self.nested or (execution is before and not about):
            return
        new_signals = tuple(signal for signal in execution.signals if signal not in before.signals)
        new_metadata = None if execution.metadata is before.metadata else dict(execution.metadata)
        requested = execution.continuation_requested
        if about or new_signals or new_metadata is not None or requested != before.continuation_requested:
            self.turn_writer.add(
                log.HooksRan(about=about, signals=new_signals, continuation_requested=requested, metadata=new_metadata)
            )

    def sync_messages(self, state: AgentState) -> AgentState:
        """Log the edits made to `state.messages`, and return the state with the thread's current messages.

        The result includes any message that was added with `agent.append` since the state was handed out.
        """
        if state.messages is not self.messages:
            self._require_storable_messages(state)
        self.messages = self.turn_writer.record_history_edits(state.messages, self.messages)
        return self._with_messages(state)

    def reset_messages(self, state: AgentState) -> AgentState:
        """Return the state with the thread's current messages, dropping any edits made to `state.messages`."""
        self.messages = self.turn_writer.history
        return self._with_messages(state)

    def _with_messages(self, state: AgentState) -> AgentState:
        if state.messages is self.messages:
            return state
        return replace(state, messages=self.messages)

    def _require_storable_messages(self, state: AgentState) -> None:
        """Raise if a message that a hook or driver added to `state` cannot be stored."""
        messages = self.messages._becoming(state.messages)
        for message in messages._after(messages._shared_length(self.messages)):
            # The turn writer refuses anything but a `Message`, and text that is not well formed, with its own errors.
            if isinstance(message, Message):
                stored = replace(message, text=well_formed(message.text), output=None)
                well_formed([stored.provider_data])  # Raises if the data would be nested too deeply inside a record.
                require_storable(stored, "The Message")
