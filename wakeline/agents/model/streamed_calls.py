"""Putting tool calls together from a stream whose server repeats their names, or sends several at one index.

The model library joins all that arrives at one index, which makes a call of `waterwater` out of either habit.
"""

import json
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from pydantic_ai.messages import (
    ModelResponse,
    ModelResponsePart,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    ToolCallPart,
    ToolCallPartDelta,
)

_MADE_UP_ID = "pyd_ai_"
"""The start of the id that the library gives to a call which came without an id."""


@dataclass
class _Call:
    """A call as far as it has arrived."""

    id: str
    name: str
    pieces: list[str]

    def ends_before(self, delta: ToolCallPartDelta) -> bool:
        """Return whether a piece that has a name starts another call.

        In doubt it does not, since half of a call that was wrongly split could run on its defaults.
        """
        text = "".join(self.pieces).strip()
        new_id = delta.tool_call_id != self.id
        if delta.tool_name_delta != self.name:
            return new_id or _is_whole(text)
        if new_id:
            return _is_whole(text)
        return self.id.startswith(_MADE_UP_ID) and bool(delta.args_delta) and _is_whole(text) and bool(json.loads(text))


class StreamedCalls:
    """A reader of a stream's events that keeps the calls at each index apart."""

    def __init__(self) -> None:
        self._calls: dict[int, list[_Call]] = {}
        self._named_again: set[int] = set()

    def add(self, event: ModelResponseStreamEvent) -> None:
        """Take note of an event, if it is a piece of a tool call."""
        match event:
            case PartStartEvent(part=ToolCallPart() as part):
                self._calls[event.index] = [_Call(part.tool_call_id, part.tool_name, [_as_text(part.args)])]
            case PartDeltaEvent(delta=ToolCallPartDelta() as delta) if event.index in self._calls:
                calls = self._calls[event.index]
                if name := delta.tool_name_delta:
                    self._named_again.add(event.index)
                    if calls[-1].ends_before(delta):
                        calls.append(_Call("", name, []))
                    elif name != calls[-1].name:
                        calls[-1].name += name
                calls[-1].id = delta.tool_call_id or calls[-1].id
                calls[-1].pieces.append(_as_text(delta.args_delta))

    def mended(self, response: ModelResponse) -> ModelResponse:
        """Return the stream's response with the calls that the server meant."""
        if not self._named_again or len(self._calls) != len(response.tool_calls):
            return response
        indexes = iter(sorted(self._calls))
        parts: list[ModelResponsePart] = []
        for part in response.parts:
            if isinstance(part, ToolCallPart) and (index := next(indexes)) in self._named_again:
                origin: dict[str, Any] = {
                    "provider_name": part.provider_name,
                    "provider_details": part.provider_details,
                }
                for call in _without_echoes(self._calls[index]):
                    parts.append(ToolCallPart(call.name, "".join(call.pieces), call.id, id=part.id, **origin))
            else:
                parts.append(part)
        return replace(response, parts=parts)


def _without_echoes(calls: list[_Call]) -> list[_Call]:
    """Leave out a call that only repeats the name before it, with no arguments. It would run on its defaults."""
    later = [call for before, call in pairwise(calls) if call.name != before.name or "".join(call.pieces).strip()]
    return [calls[0], *later]


def _as_text(arguments: object) -> str:
    if isinstance(arguments, dict):
        return json.dumps(arguments)
    return str(arguments or "")


def _is_whole(text: str) -> bool:
    """Return whether a text is a whole JSON object."""
    try:
        return text.endswith("}") and isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
