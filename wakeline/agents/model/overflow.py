"""Recognising a provider's error that says that a request is longer than its model can read."""

import re

from pydantic_ai.exceptions import ModelContextWindowExceededError

_UNTYPED = re.compile(
    r"exceed_context_size_error|exceeds the available context size"  # llama.cpp
    r"|loaded with context length of only|greater than the context length"  # LM Studio
    r"|longer than the model's context length|longer than the maximum model length"  # SGLang, vLLM
    r"|context length is only|max_tokens must be at least 1, got -"  # vLLM
    r"|input length exceeds the context length"  # Ollama
    r"|'(messages|input)(\[\d+\]\.(content|output)[^']*)?': (string|array) too long"  # OpenAI
    r"|input token count.{0,20} exceeds the maximum|request payload size exceeds|input is too long"  # Gemini, Bedrock
    r"|`inputs` tokens \+ `max_new_tokens` must be"  # Text Generation Inference
    r"|exceeds? (the )?context (window|limit)|prompt is too long|maximum prompt length"  # Hosted models, via gateways
    r"|context[_ ]length[_ ]exceeded|exceeded model token limit",
    re.IGNORECASE,
)
"""The wordings for which the model library has no type, as it knows only some of the OpenAI-compatible servers.

llama.cpp's "Context size has been exceeded" is not among them: parallel requests have filled its cache, which passes.
"""
_OVER_RATE = re.compile(r"Request too large for .* tokens per min")
"""OpenAI's 429 for one request that is larger than the account may send in a minute, which no wait can mend."""
_WINDOW = re.compile(
    r"(?:maximum (?:context|prompt|model) length (?:is|of)|context length of only|n_ctx['\"]?:|tokens >"
    r"|context length is only|\(TPM\): Limit|context (?:size|length) \(|number of tokens allowed \() ?(\d{3,9})\b",
    re.IGNORECASE,
)


def is_overflow(error: Exception) -> bool:
    """Return whether a shorter request would not have met this error."""
    status = getattr(error, "status_code", None)
    if isinstance(error, ModelContextWindowExceededError) or status == 413:
        return True
    if status == 429:
        return bool(_OVER_RATE.search(_text(error)))
    return status not in (401, 402, 403) and bool(_UNTYPED.search(_text(error)))


def stated_window(error: Exception) -> int | None:
    """Return the model's window in tokens, if the error names it."""
    found = _WINDOW.search(_text(error))
    return int(found[1]) if found else None


def _text(error: Exception) -> str:
    return f"{error} {getattr(error, 'body', '')}"
