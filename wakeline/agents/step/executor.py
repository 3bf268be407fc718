"""`Executor`, the public interface through which a driver runs a step."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

from wakeline.agents.define.state import AgentState
from wakeline.agents.model.language_model import LanguageModel, ToolSpec
from wakeline.agents.step.replies import get_reply, request_reply
from wakeline.agents.step.run_calls import run_calls
from wakeline.agents.step.step_state import StepState
from wakeline.records.messages import Message, Reply, ToolCall


class Executor:
    """The object through which a driver gets a reply and runs tool calls, with the hooks run and everything recorded.

    A driver passes in its current `AgentState`, and goes on with the state that it gets back.
    """

    def __init__(self, step_state: StepState) -> None:
        self._step_state = step_state

    @property
    def model(self) -> LanguageModel:
        """The model that the agent is using now."""
        return self._step_state.env.model

    async def reply(self, state: AgentState, produce: Callable[[AgentState], Awaitable[Reply]]) -> AgentState:
        """Get the step's reply from `produce` and record it, between the `before_model` and `after_model` hooks.

        The state that `produce` receives has only the messages to send, cut down to the agent's history limits.
        """
        return await get_reply(self._step_state, state, produce)

    async def ask_model(
        self,
        state: AgentState,
        tools: Iterable[ToolSpec] = (),
        *,
        messages: Iterable[Message] | None = None,
        instructions: str = "",
        stream: bool = True,
    ) -> Reply:
        """Send the model a request with the thread's instructions and attachments, retrying as the error policy says.

        `messages` replace the state's messages, and `instructions` are added to the agent's instructions. With
        `stream`, subscribers see the text as it arrives, so pass that text on to `reply` unchanged.
        """
        return await request_reply(self._step_state, state, tools, messages, instructions, stream=stream)

    async def execute_tool(self, state: AgentState, call: ToolCall) -> AgentState:
        """Run one tool call. Its `ToolExecution` is the last of the returned state's `current_tool_executions`."""
        return await self.execute_tools(state, [call])

    async def execute_tools(self, state: AgentState, calls: Sequence[ToolCall] | None = None) -> AgentState:
        """Run the given tool calls, or by default all of the step's calls that have no result yet.

        Calls run in order, except that consecutive calls to `parallel` tools run together. A call that the model did
        not make is recorded as if the model had made it.
        """
        return await run_calls(self._step_state, state, calls)


def agent_name_of(executor: Executor) -> str:
    """Return the name of the agent whose steps an executor runs."""
    return executor._step_state.env.agent.name
