"""Reading a provider's stream into a `Reply`."""

import codecs
import json
from collections.abc import AsyncIterator, Callable
from typing import Any

from pydantic import ValidationError
from pydantic_ai.messages import (
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
)
from pydantic_ai.models import StreamedResponse

from wakeline.agents.define.json_in_prose import without_reasoning
from wakeline.agents.model.finish import as_chat_stream, ending_of, keep_finish_reasons, provider_reason
from wakeline.agents.model.provider_data import REASONING_SEPARATOR, to_provider_data
from wakeline.agents.model.streamed_calls import StreamedCalls
from wakeline.agents.model.unusable_reply import EmptyReply, UnusableReply
from wakeline.agents.model.usage import report_held_output, report_other_output, usage_of
from wakeline.agents.model.wire import provider_json
from wakeline.records.messages import Reply, ToolCall
from wakeline.records.text import well_formed


async def read_reply(stream: StreamedResponse, on_text: Callable[[str], None] | None, max_tokens: int | None) -> Reply:
    """Read a stream into a reply. Raise `UnusableReply` if the provider did not finish the reply, or it is empty."""
    pieces = []

    def add_text(piece: str) -> None:
        if piece:
            pieces.append(piece)
            if on_text is not None:
                on_text(piece)

    keep_finish_reasons(stream)
    report_held_output(stream)
    calls = StreamedCalls()
    async for piece in _text(stream, calls):
        add_text(piece)
    response = calls.mended(stream.get())
    ending = ending_of(stream, response, max_tokens)
    cut_off = ending if ending in ("length", "content_filter") else None
    if not cut_off and (ending == "broken" or _lacks_finish_chunk(stream)):
        reason = well_formed(provider_reason(response)[:100]) or "none"
        raise UnusableReply(f"The model's answer broke off before its end (finish reason: {reason}). Try again.")
    if refusal := _refusal(response):
        add_text(f"\n\n{refusal}" if pieces else refusal)
    if not (cut_off or response.tool_calls or without_reasoning("".join(pieces)).strip()):
        raise EmptyReply("The model's reply had no answer and no tool call. Try again.")
    thoughts = [part.content for part in response.parts if isinstance(part, ThinkingPart) and part.content]
    return Reply(
        text="".join(pieces),
        calls=tuple(ToolCall(well_formed(call.tool_name), _arguments(call.args)) for call in response.tool_calls),
        reasoning=well_formed(REASONING_SEPARATOR.join(thoughts)),
        usage=usage_of(response),
        cut_off=cut_off,
        provider_data=to_provider_data(response),
    )


def _lacks_finish_chunk(stream: StreamedResponse) -> bool:
    """Return whether a Chat Completions stream just ended, which the library reports as an ordinary "stop"."""
    # Only a private flag tells the two apart. It is read with no default, so that a library release without the flag
    # fails every request instead of passing cut-off answers as whole. The public way falls short: the profile key
    # `openai_chat_streaming_requires_finish_reason` cannot be set on a model that the app has made.
    chat = as_chat_stream(stream)
    return chat is not None and not chat._has_finish_reason


def _refusal(response: ModelResponse) -> str:
    """Return the words with which the model or its provider refused, which arrive apart from the answer's text."""
    details = response.provider_details or {}
    return str(well_formed(details.get("refusal") or details.get("block_reason_message") or ""))


async def _text(stream: StreamedResponse, calls: StreamedCalls) -> AsyncIterator[str]:
    """Yield the pieces of the answer's text as they arrive, with any lone surrogate replaced. Feed `calls` too."""
    # A chunk can end between the halves of a surrogate pair: the decoder holds the first half back.
    decoder = codecs.getincrementaldecoder("utf-16-le")("replace")
    async for event in _events(stream):
        report_other_output(event)
        calls.add(event)
        match event:
            case (
                PartStartEvent(part=TextPart(content=piece)) | PartDeltaEvent(delta=TextPartDelta(content_delta=piece))
            ):
                yield decoder.decode(piece.encode("utf-16-le", "surrogatepass"))
    yield decoder.decode(b"", final=True)


async def _events(stream: StreamedResponse) -> AsyncIterator[ModelResponseStreamEvent]:
    """Yield a stream's events. The library lets some providers' lost connections and odd chunks through unmapped."""
    unmapped: tuple[type[BaseException], ...] = (ValidationError, *stream.get_stream_cancel_errors())
    try:
        async for event in stream:
            yield event
    except unmapped as error:
        message = f"The model's answer broke off before its end ({type(error).__name__}). Try again."
        raise UnusableReply(message) from error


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
