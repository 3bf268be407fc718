"""The names of an agent's settings, with the checks on their values."""

import difflib
from collections.abc import Mapping
from typing import Any

from wakeline.agents.define.instructions import template_of
from wakeline.agents.define.output import answer_format
from wakeline.errors import DefinitionError

_NUMBERS = ("max_steps", "max_tokens", "max_seconds", "history_limit", "history_tokens")
DEFAULT_LIMITS = {"max_tokens": 10_000_000, "max_seconds": 3600}
"""Bounds that only a turn which has run away should meet."""
_OWN = ("model", "instructions", "enabled_tools", "output_type", "summarize", *_NUMBERS)
"""The settings that Wakeline acts on itself. Every other setting is sent with each model request."""
_FOR_THE_MODEL = (
    *("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty", "logit_bias", "stop_sequences"),
    *("max_output_tokens", "parallel_tool_calls", "thinking", "thinking_summary", "cache", "service_tier"),
    *("idle_timeout", "request_timeout", "first_event_timeout", "extra_headers", "extra_body"),
)
SETTINGS = _OWN + _FOR_THE_MODEL
_LIBRARY_NAMES = {"max_output_tokens": "max_tokens", "idle_timeout": "timeout"}
"""The model library's name for each setting that Wakeline names differently."""
_FIXED = ("driver", "components", "client_context", "error_policy", "state_saving", "entities", "version")
"""The arguments of `Agent(...)` that look like settings but cannot be changed later."""
PROVIDER_PREFIXES = ("openai_", "anthropic_", "google_", "groq_", "bedrock_", "mistral_", "openrouter_", "xai_")
"""The prefixes of providers' own settings, which are passed on unchecked."""


def checked_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the settings. Raise `DefinitionError` for an unknown name or an invalid value."""
    for name, value in settings.items():
        _require_known(name)
        if name in _NUMBERS and value is not None:
            _require_positive(name, value)
    instructions = settings.get("instructions", "")
    if not isinstance(instructions, str):
        raise DefinitionError(f"instructions must be text, not {instructions!r}")
    if isinstance(settings.get("enabled_tools"), str):
        raise DefinitionError('enabled_tools must be a list of names, even of one: enabled_tools=["search"]')
    template_of(instructions)  # Compiled now so that a mistake is raised here, and not during a turn.
    if settings.get("output_type") is not None:
        answer_format(settings["output_type"])
    return dict(settings)


def _require_known(name: str) -> None:
    if name in SETTINGS or name.startswith(PROVIDER_PREFIXES):
        return
    if name in _FIXED:
        raise DefinitionError(f"{name} is no setting. Give it when the agent is made: Agent({name}=...)")
    similar = difflib.get_close_matches(name, SETTINGS, 1)
    suggestion = similar[0] if similar else f"one of {', '.join(SETTINGS)}"
    raise DefinitionError(f"An agent has no setting {name}. Did you mean {suggestion}?")


def _require_positive(name: str, value: Any) -> None:
    number_type = float | int if name == "max_seconds" else int
    if not (isinstance(value, number_type) and value > 0):
        raise DefinitionError(f"{name} must be a number above 0, or None for no limit, not {value!r}")


def model_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that are sent with a model request, under the model library's names for them."""
    given = {name: value for name, value in config.items() if name not in _OWN and value is not None}
    if "extra_headers" in given:
        given["extra_headers"] = dict(given["extra_headers"])  # Headers that were lost raise here.
    return {_LIBRARY_NAMES.get(name, name): value for name, value in given.items()}


def named_as_config(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a request's settings under the names that they have in an agent's config."""
    own_names = {theirs: ours for ours, theirs in _LIBRARY_NAMES.items()}
    return {own_names.get(name, name): value for name, value in settings.items()}
