"""Reading the usage of a request from the model library's stream."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pydantic_ai.exceptions import ModelConnectionError, ModelEmptyResponseError, ModelRequestTimeout
from pydantic_ai.messages import (
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    ThinkingPart,
    ThinkingPartDelta,
    ToolCallPart,
    ToolCallPartDelta,
)
from pydantic_ai.models import StreamedResponse

from wakeline.agents.model.finish import as_chat_stream, provider_reason
from wakeline.agents.model.progress import PROGRESS
from wakeline.records.messages import Usage

_ONE_TOKEN = "...."


def usage_of(response: ModelResponse) -> Usage:
    """Return the provider's figures for a response, with its cost if the provider gave one or has published prices."""
    given = response.usage
    cost = given.cost
    if cost is None and given.input_tokens and given.output_tokens:
        with suppress(LookupError, ValueError):
            # This also knows the prices of cache writes and service tiers. `cost_of` judges a price of 0.
            cost = response.cost().total_price or None
    return Usage(
        given.input_tokens,
        given.output_tokens,
        cached_tokens=given.cache_read_tokens,
        reasoning_tokens=given.output_reasoning_tokens,
        cost=cost,
    )


@contextmanager
def reporting_usage(stream: StreamedResponse) -> Iterator[None]:
    """Tell the agent the provider's figures so far, if reading the stream in this block fails or is cancelled."""
    try:
        yield
    except BaseException:
        if progress := PROGRESS.get():
            response = stream.get()
            progress.reported = usage_of(response)
            progress.finished = bool(response.finish_reason or provider_reason(response))
        raise


def report_unanswered(error: Exception) -> None:
    """Tell the agent if a failed request was sent and not refused, so that the provider has probably read it."""
    broke_off = isinstance(error, ModelConnectionError) and error.phase == "read"
    progress = PROGRESS.get()
    if progress and (broke_off or isinstance(error, ModelEmptyResponseError | ModelRequestTimeout)):
        progress.reported = progress.reported or Usage()


def report_held_output(stream: StreamedResponse) -> None:
    """Make a Chat Completions stream tell the agent of the output for which the library has no event.

    It holds back a refusal, the blank space after reasoning, and the arguments of a call that has no name yet.
    """
    chat, progress = as_chat_stream(stream), PROGRESS.get()
    if chat is None or progress is None:
        return
    map_chunk = chat._map_chunk

    def map_and_report(chunk: Any) -> Iterator[Any]:
        events = list(map_chunk(chunk))
        if not events and chunk.choices and (delta := chunk.choices[0].delta):
            arguments = [call.function.arguments for call in delta.tool_calls or () if call.function]
            progress.on_other_output("".join(str(each or "") for each in (delta.content, delta.refusal, *arguments)))
        yield from events

    chat._map_chunk = map_and_report


def report_other_output(event: object) -> None:
    """Tell the agent of the reasoning or the call's arguments in an event of a stream."""
    progress = PROGRESS.get()
    if progress is None:
        return
    match event:
        case PartStartEvent(part=ThinkingPart(content=text)):
            progress.on_other_output(text)
        case PartDeltaEvent(delta=ThinkingPartDelta(content_delta=more)):
            progress.on_other_output(more or _ONE_TOKEN)  # The library gives no text for a piece of raw reasoning.
        case PartStartEvent(part=ToolCallPart(tool_name=name, args=arguments)):
            progress.on_other_output(f"{name}{arguments or ''}")
        case PartDeltaEvent(delta=ToolCallPartDelta(args_delta=arguments, tool_name_delta=name)):
            progress.on_other_output(str(arguments or name or ""))  # Some servers repeat the name with each piece.
