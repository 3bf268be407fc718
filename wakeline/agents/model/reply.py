"""Reading a provider's stream into a `Reply`."""

import codecs
import json
import sys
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
    """Read a stream into a reply. Raise `ModelError` if the stream ends before the provider says it has finished."""
    pieces = []
    async for piece in _text(stream):
        if piece:
            pieces.append(piece)
            if on_text is not None:
                on_text(piece)
    response = stream.get()
    cut_off = response.finish_reason if response.finish_reason in ("length", "content_filter") else None
    finished = response.state == "complete" and not _lacks_finish_chunk(stream)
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


def _lacks_finish_chunk(stream: StreamedResponse) -> bool:
    """Return whether a Chat Completions stream just ended, which the library reports as an ordinary "stop"."""
    # Only a private flag tells the two apart. It is read with no default, so that a library release without the flag
    # fails every request instead of passing cut-off answers as whole. The public ways fall short: the profile key
    # `openai_chat_streaming_requires_finish_reason` cannot be set on a model that the app has made, and
    # `provider_details` misses the finish reason of a chunk with no delta, which Azure sends.
    openai = sys.modules.get("pydantic_ai.models.openai")  # Importing it would slow the start of other providers.
    return openai is not None and isinstance(stream, openai.OpenAIStreamedResponse) and not stream._has_finish_reason


async def _text(stream: StreamedResponse) -> AsyncIterator[str]:
    """Yield the pieces of the answer's text as they arrive, with any lone surrogate replaced."""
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
    """Return a tool call's arguments as a JSON value, or as the raw text if they are not valid JSON."""
    text = json.dumps(given) if isinstance(given, dict) else well_formed(given or "")
    if not text.strip():
        return {}
    try:
        # Writing the value out again refuses NaN and overflow, and mends surrogates that were escaped.
        return json.loads(provider_json(json.loads(text)))
    except (ValueError, RecursionError):
        return text
