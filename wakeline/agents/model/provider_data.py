"""A message's `provider_data`: the order, ids and signatures of a reply's parts, which the provider needs sent back.

The message already holds its text and reasoning, so the data keeps only the size of each part.
"""

import json
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import ModelResponse, ModelResponsePart, TextPart, ThinkingPart, ToolCallPart

from wakeline.agents.model.wire import provider_json
from wakeline.records.messages import Message
from wakeline.records.text import well_formed

REASONING_SEPARATOR = "\n\n"


def to_provider_data(response: ModelResponse) -> Any:
    """Return the JSON from which `to_response` rebuilds a response, or None if the provider needs nothing back."""
    parts: list[dict[str, Any]] = []
    for part in response.parts:
        if isinstance(part, TextPart | ThinkingPart | ToolCallPart):
            size = 0 if isinstance(part, ToolCallPart) else len(well_formed(part.content))
            marks = _set_fields(part, "id", "signature", "provider_name", "provider_details")
            parts.append({"kind": part.part_kind, "size": size, "marks": marks})
    # Anthropic refuses reasoning from before a change to the prompt. If the history shows that reasoning was dropped
    # once, the library asks for the drop straight away, so one such entry is enough to keep.
    changes = (response.provider_details or {}).get("input_transformations", ())
    dropped = [change for change in changes if change.get("reason") == "prefix_binding_mismatch"][:1]
    if not (dropped or any(part["marks"] for part in parts)):
        return None
    origin = _set_fields(response, "provider_name", "canonical_system", "model_name")
    if dropped:
        origin["provider_details"] = {"input_transformations": dropped}
    return json.loads(provider_json({"origin": origin, "parts": parts}))


def to_response(message: Message, calls: list[ToolCallPart]) -> ModelResponse:
    """Rebuild an assistant message as its provider sent it, keeping any later edits to its text or calls."""
    data = message.provider_data or {"origin": {}, "parts": []}
    # Each saved part takes its share from the front of these three.
    text = well_formed(message.text)
    reasoning = well_formed(message.reasoning)
    calls = list(calls)
    edited = len(text) != sum(saved["size"] for saved in data["parts"] if saved["kind"] == "text")
    parts: list[ModelResponsePart] = []
    for saved in data["parts"]:
        kind, size, marks = saved["kind"], saved["size"], saved["marks"]
        if kind == "thinking" and size <= len(reasoning):
            parts.append(ThinkingPart(reasoning[:size], **marks))
            if size:  # A part with no text, such as redacted reasoning, has no separator either.
                reasoning = reasoning[size:].removeprefix(REASONING_SEPARATOR)
        elif kind == "text" and text:
            if edited:  # The saved sizes no longer apply, so the first text part takes all of the text.
                size = len(text)
            parts.append(TextPart(text[:size], **marks))
            text = text[size:]
        elif kind == "tool-call" and calls:
            parts.append(replace(calls.pop(0), **marks))
    # Some providers refuse a block of text that is all white space.
    parts = [part for part in parts if not isinstance(part, TextPart) or part.content.strip()]
    # OpenAI and Anthropic refuse reasoning that led to nothing, as when the token limit fell in it.
    while parts and isinstance(parts[-1], ThinkingPart) and not calls:
        parts.pop()
    if text.strip():
        parts.insert(_index_of_first_call(parts), TextPart(text))
    return ModelResponse([*parts, *calls], **data["origin"])


def _index_of_first_call(parts: list[ModelResponsePart]) -> int:
    """Return the index of the first tool call, or the length of the list if it has no call."""
    for index, part in enumerate(parts):
        if isinstance(part, ToolCallPart):
            return index
    return len(parts)


def _set_fields(source: object, *names: str) -> dict[str, Any]:
    """Return the named attributes of an object, leaving out any that are missing or empty."""
    return {name: value for name in names if (value := getattr(source, name, None))}
