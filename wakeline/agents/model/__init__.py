"""Requests to language models. Only this package knows the model library, which it loads on first use."""

from wakeline.agents.model.language_model import NO_MODEL, LanguageModel, ToolSpec

__all__ = ["NO_MODEL", "LanguageModel", "ToolSpec"]
