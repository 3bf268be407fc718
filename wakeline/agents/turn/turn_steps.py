"""`TurnSteps`: the agent loop as a turn and its mode's handler share it."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from wakeline.agents.accessors.tools import Tools
from wakeline.agents.env.env import AgentEnv
from wakeline.agents.env.thread_writer import RunningTurn
from wakeline.agents.step.loop import AgentLoop
from wakeline.records.executions import Continuation, StopReason
from wakeline.records.messages import ToolCall
from wakeline.threads.fold.entries import StepEntry
from wakeline.threads.log.turn_writer import TurnWriter


class TurnSteps:
    """A wrapper of a turn's `AgentLoop` that goes on after the recorded steps, and remembers why the steps stopped."""

    def __init__(self, env: AgentEnv, run: RunningTurn, turn_writer: TurnWriter, hand_over: Callable[[], bool]) -> None:
        self._env = env
        self._run = run
        self.loop = AgentLoop(env, turn_writer, run.meter)
        self.hand_over = hand_over
        """Returns whether this server wants to let go of the turn between steps, for any server to take up."""
        self.ending = Continuation(False, StopReason.COMPLETED)
        """The stop reason and message that the turn would have if it ended now."""

    async def ask_model(self, taken: Sequence[StepEntry]) -> None:
        """Take steps until the model answers or is stopped, unless the steps already `taken` got that far."""
        await self._resume(taken, partial(self.loop.run, self.hand_over))

    async def make_calls(self, calls: Sequence[ToolCall], tools: Tools, taken: Sequence[StepEntry]) -> None:
        """Take one step that makes these calls, unless the steps already `taken` have completed it."""
        await self._resume(taken, partial(self.loop.invoke, calls, tools))

    async def close_open_step(self) -> None:
        """Complete a step that was left open, without going on with its work."""
        with self._env.in_turn(self._run):
            await self.loop.close_open_step()

    async def _resume(self, taken: Sequence[StepEntry], take_more: Callable[[], Awaitable[Continuation]]) -> None:
        last = taken[-1].continuation if taken and taken[-1].end else None
        if last and not last.should_continue:
            self.ending = last
            return
        # A mode's handler may be the caller, but the hooks and tools of a step are not part of that handler.
        with self._env.in_turn(self._run):
            self.ending = await take_more()
