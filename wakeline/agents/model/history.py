"""Any list of messages, as a history that a strict provider accepts."""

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
    """Requests and responses in turn, a request at each end, with every call answered straight away."""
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
            text = well_formed(message.text)
            pending.append(SystemPromptPart(text) if message.role == Role.SYSTEM else UserPromptPart(text))
    return [*history, _request(pending)]


def _request(parts: list[ModelRequestPart]) -> ModelRequest:
    # Several providers let the assistant speak only after a user or a tool.
    if all(isinstance(part, SystemPromptPart) for part in parts):
        return ModelRequest([*parts, UserPromptPart(NO_PROMPT)])
    return ModelRequest(parts)


def _call(call: ToolCall, wire_id: str) -> ToolCallPart:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.tool)[:64] or "unnamed"
    try:
        text = call.arguments if isinstance(call.arguments, str) else provider_json(call.arguments)
        is_object = isinstance(call.arguments, dict)
    except (ValueError, RecursionError):
        text, is_object = "", False
    return ToolCallPart(name, text if is_object else provider_json({"invalid_arguments": text}), wire_id)
