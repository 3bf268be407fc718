"""A provider's stream, read into a `Reply`."""

import codecs
import json
from collections.abc import AsyncIterator, Callable
from typing import Any

from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta, ThinkingPart
from pydantic_ai.models import StreamedResponse

from wakeline.agents.model.provider_data import REASONING_SEPARATOR, to_provider_data
from wakeline.agents.model.wire import provider_json
from wakeline.errors import ErrorKind, ModelError
from wakeline.records.messages import Reply, ToolCall, Usage
from wakeline.records.text import well_formed


async def read_reply(stream: StreamedResponse, on_text: Callable[[str], None] | None) -> Reply:
    """Read the stream to its end. Raises `ModelError` if that comes before the provider says it has finished."""
    pieces = []
    async for piece in _text(stream):
        if piece:
            pieces.append(piece)
            if on_text is not None:
                on_text(piece)
    response = stream.get()
    cut_off = response.finish_reason if response.finish_reason in ("length", "content_filter") else None
    # Chat Completions streams report "stop" when they just end; only this private flag tells the two apart.
    finished = response.state == "complete" and getattr(stream, "_has_finish_reason", True)
    if not cut_off and (not finished or response.finish_reason == "error"):
        raise ModelError("The model's answer broke off before its end. Try again.", ErrorKind.TIMEOUT)
    thoughts = [part.content for part in response.parts if isinstance(part, ThinkingPart) and part.content]
    return Reply(
        text="".join(pieces),
        calls=tuple(ToolCall(well_formed(call.tool_name), _arguments(call.args)) for call in response.tool_calls),
        reasoning=well_formed(REASONING_SEPARATOR.join(thoughts)),
        usage=Usage(response.usage.input_tokens, response.usage.output_tokens),
        cut_off=cut_off,
        provider_data=to_provider_data(response),
    )


async def _text(stream: StreamedResponse) -> AsyncIterator[str]:
    # A chunk can end between the halves of a surrogate pair: the decoder holds the first half back.
    decoder = codecs.getincrementaldecoder("utf-16-le")("replace")
    async for event in stream:
        match event:
            case (
                PartStartEvent(part=TextPart(content=piece)) | PartDeltaEvent(delta=TextPartDelta(content_delta=piece))
            ):
                yield decoder.decode(piece.encode("utf-16-le", "surrogatepass"))
    yield decoder.decode(b"", final=True)


def _arguments(given: str | dict[str, Any] | None) -> Any:
    text = json.dumps(given) if isinstance(given, dict) else well_formed(given or "")
    try:
        # Writing it out again refuses NaN and overflow, and mends surrogates that were escaped.
        return json.loads(provider_json(json.loads(text))) if text.strip() else {}
    except (ValueError, RecursionError):
        return text
