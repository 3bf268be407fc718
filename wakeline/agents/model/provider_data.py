"""What a provider needs back with its own answer: the order of the parts, with their ids and signatures.

A message already holds its text and reasoning, so only the size of each part is kept here.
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
    """Plain JSON for `to_response`, or `None` where the provider marked no part."""
    parts: list[dict[str, Any]] = [
        {
            "kind": part.part_kind,
            "size": 0 if isinstance(part, ToolCallPart) else len(well_formed(part.content)),
            "marks": _fields(part, "id", "signature", "provider_name", "provider_details"),
        }
        for part in response.parts
        if isinstance(part, TextPart | ThinkingPart | ToolCallPart)
    ]
    # Anthropic refuses reasoning from before a change to the prompt. Told of one drop, the library asks for it at once.
    changes = (response.provider_details or {}).get("input_transformations", ())
    dropped = [change for change in changes if change.get("reason") == "prefix_binding_mismatch"][:1]
    if not (dropped or any(part["marks"] for part in parts)):
        return None
    origin = _fields(response, "provider_name", "canonical_system", "model_name")
    origin |= {"provider_details": {"input_transformations": dropped}} if dropped else {}
    return json.loads(provider_json({"origin": origin, "parts": parts}))


def to_response(message: Message, calls: list[ToolCallPart]) -> ModelResponse:
    """An assistant message as its provider sent it, with any edits made since to its text or calls."""
    data = message.provider_data or {"origin": {}, "parts": []}
    text, reasoning, calls = well_formed(message.text), well_formed(message.reasoning), list(calls)
    edited = len(text) != sum(saved["size"] for saved in data["parts"] if saved["kind"] == "text")
    parts: list[ModelResponsePart] = []
    for saved in data["parts"]:
        kind, size, marks = saved["kind"], saved["size"], saved["marks"]
        if kind == "thinking" and size <= len(reasoning):
            parts.append(ThinkingPart(reasoning[:size], **marks))
            reasoning = reasoning[size:].removeprefix(REASONING_SEPARATOR)
        elif kind == "text" and text:
            size = len(text) if edited else size
            parts.append(TextPart(text[:size], **marks))
            text = text[size:]
        elif kind == "tool-call" and calls:
            parts.append(replace(calls.pop(0), **marks))
    if text:
        first_call = next((index for index, part in enumerate(parts) if isinstance(part, ToolCallPart)), len(parts))
        parts.insert(first_call, TextPart(text))
    # Some providers refuse a block of text that is all white space.
    parts = [part for part in parts if not isinstance(part, TextPart) or part.content.strip()]
    return ModelResponse([*parts, *calls], **data["origin"])


def _fields(source: object, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(source, name, None))}
