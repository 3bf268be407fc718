"""A driver for models without tool calls: thought, action and observation as JSON in plain text."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ValidationError

from wakeline.agents.define.state import AgentState
from wakeline.agents.step.executor import Executor
from wakeline.entities.codec.validation import field_error_of
from wakeline.errors import Invalid, ModelError
from wakeline.records.messages import Message, Reply, Role, ToolCall, Usage
from wakeline.records.text import compact, well_formed
from wakeline.tools.registry import CallableRegistry

RETRIES = 2
_FORMAT = """Reply with one JSON object and nothing else. To use a tool:
{"thought": "why", "action": "the tool's name", "arguments": {...}}
Its result comes back as an observation. To give your final answer:
{"thought": "why", "answer": "your answer"}"""


class _Decision(BaseModel):
    thought: str = ""
    action: str | None = None
    arguments: dict[str, Any] | None = None
    answer: Any = None
    """Text, or the JSON that an `output_type` asks for."""


class ReActDriver:
    """Has the model decide each step in JSON, and asks twice more if a decision is not valid."""

    def __init__(self, tools: CallableRegistry, executor: Executor) -> None:
        self._tools, self._executor = tools, executor

    async def use_tools(self, state: AgentState) -> AgentState:
        return await self._executor.execute_tools(await self._executor.reply(state, self._decide))

    async def _decide(self, state: AgentState) -> Reply:
        listed = (
            compact({"name": t.name, "description": t.description, "arguments": t.input_schema})
            for t in self._tools.values()
        )
        instructions = "\n".join([_FORMAT, "The tools:", *listed])
        messages, usage = list(_as_text(state.messages)), Usage()
        for _ in range(1 + RETRIES):
            answer = await self._executor.ask_model(state, messages=messages, instructions=instructions, stream=False)
            usage += answer.usage
            try:
                return replace(self._parse(answer.text), usage=usage)
            except Invalid as error:
                fault = str(error)
            messages += [
                Message(Role.ASSISTANT, answer.text),
                Message(Role.USER, f"That is not valid: {fault}.\n{_FORMAT}"),
            ]
        raise ModelError(f"The model gave no valid decision in {1 + RETRIES} tries: {fault}")

    def _parse(self, text: str) -> Reply:
        try:
            # Models wrap JSON in prose and code fences.
            data = well_formed(json.JSONDecoder().raw_decode(text, max(text.find("{"), 0))[0])
            decision = _Decision.model_validate(data)
        except ValidationError as error:
            raise field_error_of(error, data).within("decision") from None
        except (ValueError, RecursionError):
            raise Invalid("it is not a JSON object") from None
        if (decision.action is None) == (decision.answer is None):
            raise Invalid('it must have either an "action" or an "answer"')
        if decision.action is None:
            text = decision.answer if isinstance(decision.answer, str) else compact(decision.answer)
            return Reply(text, reasoning=decision.thought)
        if decision.action not in self._tools:
            raise Invalid(f"there is no tool {decision.action!r}. The tools are: {', '.join(self._tools)}")
        return Reply(calls=[ToolCall(decision.action, decision.arguments or {})], reasoning=decision.thought)


def _as_text(messages: Iterable[Message]) -> Iterator[Message]:
    """The history as the model would have written and read it."""
    for message in messages:
        if message.role is Role.TOOL:
            yield Message(Role.USER, f"Observation: {message.text}")
        elif message.role is Role.ASSISTANT:
            decisions = [{"action": call.tool, "arguments": call.arguments} for call in message.calls]
            for decision in decisions or [{"answer": message.text}]:
                yield Message(Role.ASSISTANT, compact({"thought": message.reasoning, **decision}))
        else:
            yield message
