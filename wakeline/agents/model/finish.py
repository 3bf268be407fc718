"""Judging how a provider's stream ended: finished, cut off by a limit or a filter, or broken."""

import sys
from collections.abc import Iterator
from typing import Any, Literal

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import StreamedResponse

Ending = Literal["finished", "length", "content_filter", "broken"]

_CALLED = ("tool_call", "tool_calls", "tool_use", "function_call")
_REASONS: dict[Ending, tuple[str, ...]] = {
    "finished": ("stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", *_CALLED),
    "length": ("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
    "content_filter": ("content_filter", "content_filtered", "guardrail_intervened", "refusal", "safety", "sensitive"),
    "broken": ("error", "abort", "other", "malformed_function_call"),
}
"""The library's finish reasons, and the words that compatible servers and gateways pass on from their own models."""
_ENDINGS = {reason: ending for ending, reasons in _REASONS.items() for reason in reasons}
_SCRIPTED = ("pydantic_ai.models.function", "pydantic_ai.models.test")


def ending_of(stream: StreamedResponse, response: ModelResponse, max_tokens: int | None) -> Ending:
    """Return how a stream ended. Only a reason that is known to mean so counts as finished."""
    own_reason = provider_reason(response)
    endings = {_meaning(own_reason), _meaning(response.finish_reason or "")}
    if "content_filter" in endings:
        return "content_filter"
    if "length" in endings:
        return "length"
    if "broken" in endings or response.state != "complete":
        return "broken"
    if own_reason in _CALLED and not response.tool_calls:  # The server could not read the call, and dropped it.
        return "broken"
    # vLLM, among others, says "tool_calls" for any reply in which a call began, even one that the limit ended.
    if as_chat_stream(stream) and response.tool_calls and response.usage.output_tokens == max_tokens:
        return "length"
    if "finished" in endings or not (own_reason or _gives_reasons(stream)):
        return "finished"
    return "broken"


def _meaning(reason: str) -> Ending | None:
    """Return what a reason is known to mean. Gemini's compatible API adds a cause, as in `content_filter: OTHER`."""
    return _ENDINGS.get(reason.partition(":")[0].lower())


def provider_reason(response: ModelResponse) -> str:
    """Return the finish reason in the provider's own words, which is empty if the provider gave none."""
    return str((response.provider_details or {}).get("finish_reason") or "")


def keep_finish_reasons(stream: StreamedResponse) -> None:
    """Make a Chat Completions stream keep the finish reasons that the library would lose.

    It skips a chunk that has no delta, which Azure sends. It also lets a gateway's closing "stop" replace "length".
    """
    chat = as_chat_stream(stream)
    if chat is None:
        return
    from openai.types.chat.chat_completion_chunk import ChoiceDelta

    map_chunk = chat._map_chunk
    unfinished = None

    def map_with_reason(chunk: Any) -> Iterator[Any]:
        nonlocal unfinished
        for choice in (chunk.choices or ())[:1]:
            if choice.finish_reason:
                choice.delta = choice.delta or ChoiceDelta()
                if _meaning(str(choice.finish_reason)) != "finished":
                    unfinished = choice.finish_reason
                choice.finish_reason = unfinished or choice.finish_reason
        yield from map_chunk(chunk)

    chat._map_chunk = map_with_reason


def as_chat_stream(stream: StreamedResponse) -> Any:
    """Return the stream if it comes from a Chat Completions API, and otherwise None."""
    openai = sys.modules.get("pydantic_ai.models.openai")  # Importing it would slow the start of other providers.
    if openai and isinstance(stream, openai.OpenAIStreamedResponse):
        return stream
    return None


def _gives_reasons(stream: StreamedResponse) -> bool:
    """Return whether a stream is a provider's. A scripted model, or one that the app wrote, may never give a reason."""
    modules = [cls.__module__ for cls in type(stream).__mro__]
    return any(module.startswith("pydantic_ai.models.") and module not in _SCRIPTED for module in modules)
