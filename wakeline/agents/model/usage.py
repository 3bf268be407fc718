"""Reading the usage of a request from the model library's stream."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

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

from wakeline.agents.model.finish import provider_reason
from wakeline.agents.model.progress import PROGRESS
from wakeline.records.messages import Usage


def usage_of(response: ModelResponse) -> Usage:
    """Return the provider's figures for a response, with its cost if the provider gave one or has published prices."""
    given = response.usage
    cost = given.cost
    if cost is None and given.input_tokens and given.output_tokens:
        with suppress(LookupError, ValueError):
            cost = response.cost().total_price  # This also knows the prices of cache writes and service tiers.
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


def report_other_output(event: object) -> None:
    """Tell the agent of the reasoning or the call's arguments in an event of a stream."""
    progress = PROGRESS.get()
    if progress is None:
        return
    match event:
        case PartStartEvent(part=ThinkingPart(content=text)):
            progress.on_other_output(text)
        case PartDeltaEvent(delta=ThinkingPartDelta(content_delta=more)):
            progress.on_other_output(more or "")
        case PartStartEvent(part=ToolCallPart(tool_name=name, args=arguments)):
            progress.on_other_output(f"{name}{arguments or ''}")
        case PartDeltaEvent(delta=ToolCallPartDelta(args_delta=arguments)):
            progress.on_other_output(str(arguments or ""))
