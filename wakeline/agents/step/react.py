"""A driver for models without tool calls: thought, action and observation as JSON in plain text."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ValidationError

from wakeline.agents.define.json_in_prose import find_json, stated_values, without_reasoning
from wakeline.agents.define.state import AgentState
from wakeline.agents.step.executor import Executor
from wakeline.agents.step.tool_texts import tool_text
from wakeline.entities.codec.field_errors import field_error_of
from wakeline.errors import Invalid, ModelError
from wakeline.records.messages import Message, Reply, Role, ToolCall, Usage
from wakeline.records.text import compact, well_formed
from wakeline.tools.call.habits import as_meant
from wakeline.tools.registry import CallableRegistry

RETRIES = 2
_NOT_AN_OBJECT = "it is not a JSON object"
_FORMAT = """Reply with one JSON object and nothing else. To use a tool:
{"thought": "why", "action": "the tool's name", "arguments": {...}}
Its result comes back as an observation. To give your final answer:
{"thought": "why", "answer": "your answer"}"""

_HABITS = {"properties": {"thought": {"type": "string"}, "arguments": {"type": "object"}}}
"""The part of a decision's schema by which a null thought, or arguments that are JSON text, are understood."""


class _Decision(BaseModel):
    """The JSON object in which the model either names a tool to call or gives its final answer."""

    thought: str = ""
    action: str | None = None
    arguments: dict[str, Any] | None = None
    answer: Any = None
    """The final answer: text, or the JSON that the agent's `output_type` asks for."""


class ReActDriver:
    """A driver that has the model write each step's decision as JSON, and retries an invalid decision twice."""

    def __init__(self, tools: CallableRegistry, executor: Executor) -> None:
        self._tools = tools
        self._executor = executor

    async def use_tools(self, state: AgentState) -> AgentState:
        state = await self._executor.reply(state, self._decide)
        return await self._executor.execute_tools(state)

    async def _decide(self, state: AgentState) -> Reply:
        """Ask the model until it gives a valid decision, and return that as a reply with the usage of every try."""
        tool_lines = [tool_text(tool).text for tool in self._tools.values()]
        instructions = "\n".join([_FORMAT, "The tools:", *tool_lines])
        messages = list(_as_text(state.messages))
        usage = Usage()
        for _ in range(1 + RETRIES):
            answer = await self._executor.ask_model(state, messages=messages, instructions=instructions, stream=False)
            usage += answer.usage
            if answer.cut_off == "content_filter":
                return Reply(answer.text, usage=usage, cut_off=answer.cut_off)
            try:
                if answer.cut_off:
                    raise Invalid("it was cut off at the limit on output tokens (max_output_tokens), so be briefer")
                return replace(self._parse(answer.text), usage=usage)
            except Invalid as error:
                fault = str(error)
            messages += [
                Message(Role.ASSISTANT, answer.text),
                Message(Role.USER, f"That is not valid: {fault}.\n{_FORMAT}"),
            ]
        raise ModelError(f"The model gave no valid decision in {1 + RETRIES} tries: {fault}")

    def _parse(self, text: str) -> Reply:
        """Return the model's text as a reply with one tool call or an answer. Raise `Invalid` if it is neither."""
        decision = _read_decision(text)
        if (decision.action is None) == (decision.answer is None):
            raise Invalid('it must have either an "action" or an "answer"')
        if decision.action is None:
            text = decision.answer if isinstance(decision.answer, str) else compact(decision.answer)
            return Reply(text, reasoning=decision.thought)
        if decision.action not in self._tools:
            raise Invalid(f"there is no tool {decision.action!r}. The tools are: {', '.join(self._tools)}")
        return Reply(calls=[ToolCall(decision.action, decision.arguments or {})], reasoning=decision.thought)


def _read_decision(text: str) -> _Decision:
    """Return the decision that starts at the first brace in the model's text. Raise `Invalid` if there is none."""
    text = without_reasoning(text)
    found = next(find_json(text, start=max(text.find("{"), 0)), None)
    if found is None:
        raise Invalid(_NOT_AN_OBJECT)
    if any(_is_decision(other.value) and other.value != found.value for other in stated_values(text)):
        raise Invalid("it has several decisions, and must have only one")
    try:
        data = well_formed(as_meant(found.value, _HABITS))
        return _Decision.model_validate(data)
    except ValidationError as error:
        raise field_error_of(error, data).within("decision") from None
    except (ValueError, RecursionError):  # The JSON is nested too deeply.
        raise Invalid(_NOT_AN_OBJECT) from None


def _is_decision(value: Any) -> bool:
    return isinstance(value, dict) and ("action" in value or "answer" in value)


def _as_text(messages: Iterable[Message]) -> Iterator[Message]:
    """Yield the history in this driver's format: replies as JSON decisions, and tool results as observations."""
    for message in messages:
        if message.role is Role.TOOL:
            yield Message(Role.USER, f"Observation: {message.text}")
        elif message.role is Role.ASSISTANT:
            decisions = [{"action": call.tool, "arguments": call.arguments} for call in message.calls]
            for decision in decisions or [{"answer": message.text}]:
                yield Message(Role.ASSISTANT, compact({"thought": message.reasoning, **decision}))
        else:
            yield message
