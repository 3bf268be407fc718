"""Converting any list of messages into a history that even a strict provider accepts."""

import itertools
import re
from collections.abc import Iterable

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    SystemPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from wakeline.agents.model.provider_data import to_response
from wakeline.agents.model.wire import provider_json
from wakeline.records.messages import Message, Role, ToolCall
from wakeline.records.text import well_formed

NO_RESULT = "This call has no result."
NO_PROMPT = "(continue)"


def to_history(instructions: str, messages: Iterable[Message]) -> list[ModelMessage]:
    """Return the instructions and messages as the model library's history.

    Requests and responses alternate, with a request at each end. Every tool call is followed at once by its result, or
    by a placeholder if it has no result.
    """
    messages = [Message(Role.SYSTEM, instructions), *messages]
    results = {message.call_id: message.text for message in messages if message.role == Role.TOOL}
    # Numbering by position keeps ids stable as the history grows. Nine letters and digits suit every provider.
    wire_ids = (f"call{number:05}" for number in itertools.count(1))
    history: list[ModelMessage] = []
    pending: list[ModelRequestPart] = []
    for message in messages:
        if message.role == Role.ASSISTANT and (message.calls or message.text.strip()):
            calls = [_call(call, next(wire_ids)) for call in message.calls]
            history += [_request(pending), to_response(message, calls)]
            pending = [
                ToolReturnPart(sent.tool_name, well_formed(results.get(call.id, NO_RESULT)), sent.tool_call_id)
                for call, sent in zip(message.calls, calls, strict=True)
            ]
        elif message.role in (Role.SYSTEM, Role.USER) and message.text.strip():
            part_type = SystemPromptPart if message.role == Role.SYSTEM else UserPromptPart
            pending.append(part_type(well_formed(message.text)))
    return [*history, _request(pending)]


def _request(parts: list[ModelRequestPart]) -> ModelRequest:
    # Several providers let the assistant speak only after a user or a tool.
    if all(isinstance(part, SystemPromptPart) for part in parts):
        return ModelRequest([*parts, UserPromptPart(NO_PROMPT)])
    return ModelRequest(parts)


def _call(call: ToolCall, wire_id: str) -> ToolCallPart:
    """Return a call as providers accept it: with a name of safe characters, and a JSON object for its arguments."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.tool)[:64] or "unnamed"
    try:
        text = call.arguments if isinstance(call.arguments, str) else provider_json(call.arguments)
    except (ValueError, RecursionError):
        return ToolCallPart(name, provider_json({"invalid_arguments": ""}), wire_id)
    if not isinstance(call.arguments, dict):
        text = provider_json({"invalid_arguments": text})
    return ToolCallPart(name, text, wire_id)
