"""An agent's settings."""

import difflib
from collections.abc import Mapping
from typing import Any

from wakeline.agents.define.instructions import template_of
from wakeline.agents.define.output import adapter_for
from wakeline.errors import DefinitionError

_NUMBERS = ("max_steps", "max_tokens", "max_seconds", "history_limit", "history_tokens")
_OWN = ("model", "instructions", "enabled_tools", "output_type", "summarize", *_NUMBERS)
_FOR_THE_MODEL = (
    *("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty", "logit_bias", "stop_sequences"),
    *("max_output_tokens", "parallel_tool_calls", "thinking", "thinking_summary", "cache", "service_tier"),
    *("idle_timeout", "request_timeout", "first_event_timeout", "extra_headers", "extra_body"),
)
SETTINGS = _OWN + _FOR_THE_MODEL
_LIBRARY_NAMES = {"max_output_tokens": "max_tokens", "idle_timeout": "timeout"}
_FIXED = ("driver", "components", "client_context", "error_policy", "state_saving", "entities")
_PROVIDERS = ("openai_", "anthropic_", "google_", "groq_", "bedrock_", "mistral_", "openrouter_", "xai_")


def checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Some settings as they are kept. Raises `DefinitionError`."""
    for name, value in settings.items():
        if name not in SETTINGS and not name.startswith(_PROVIDERS):
            if name in _FIXED:
                raise DefinitionError(f"{name} is no setting. Give it when the agent is made: Agent({name}=...)")
            fix = next(iter(difflib.get_close_matches(name, SETTINGS, 1)), f"one of {', '.join(SETTINGS)}")
            raise DefinitionError(f"An agent has no setting {name}. Did you mean {fix}?")
        kind = float | int if name == "max_seconds" else int
        if name in _NUMBERS and value is not None and not (isinstance(value, kind) and value > 0):
            raise DefinitionError(f"{name} must be a number above 0, or None for no limit, not {value!r}")
    if not isinstance(instructions := settings.get("instructions", ""), str):
        raise DefinitionError(f"instructions must be text, not {instructions!r}")
    if isinstance(settings.get("enabled_tools"), str):
        raise DefinitionError('enabled_tools must be a list of names, even of one: enabled_tools=["search"]')
    template_of(instructions)
    if settings.get("output_type") is not None:
        adapter_for(settings["output_type"])
    return dict(settings)


def model_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Those that go with a request, by the model library's names."""
    given = {name: value for name, value in config.items() if name not in _OWN and value is not None}
    return {_LIBRARY_NAMES.get(name, name): value for name, value in given.items()}
