"""Deciding when a request can have the provider hold its answer to a JSON Schema."""

import copy
import re
from dataclasses import replace
from typing import Any

from pydantic_ai.exceptions import ModelContextWindowExceededError, UserError
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition

from wakeline.agents.model.chat_templates import is_openai_model

_ABOUT_SCHEMAS = re.compile(r"schema|format|grammar|structured|json|output_config", re.I)


def with_schema(
    model: Model, parameters: ModelRequestParameters, schema: dict[str, Any]
) -> ModelRequestParameters | None:
    """Return the parameters with structured output turned on, or None if that would not work for this request."""
    if model.provider is None or not model.profile.get("supports_json_schema_output"):
        return None
    if schema.get("type") != "object" or _has_free_keys(schema):
        return None
    if parameters.function_tools and not _still_calls_tools(model):
        return None
    answer = OutputObjectDefinition(copy.deepcopy(schema), name="answer")
    # The instructions have the schema already, so the library is not to add it.
    return replace(parameters, output_mode="native", output_object=answer, prompted_output_template=False)


def refuses_schema(error: Exception) -> bool:
    """Return whether an error may mean that the server lacks structured output, or cannot use this schema."""
    if isinstance(error, UserError):
        return True
    if isinstance(error, ModelContextWindowExceededError) or getattr(error, "in_stream", False):
        return False
    return getattr(error, "status_code", None) in (400, 422, 500, 501) and bool(_ABOUT_SCHEMAS.search(str(error)))


def _still_calls_tools(model: Model) -> bool:
    """Return whether a model can call a tool under a schema. Servers such as vLLM force it to answer at once."""
    combines = model.profile.get("google_supports_tool_combination")
    return bool(combines) or model.system == "anthropic" or is_openai_model(model)


def _has_free_keys(schema: Any) -> bool:
    """Return whether a schema has a dict, which a provider's strict mode would leave empty."""
    if isinstance(schema, list):
        return any(map(_has_free_keys, schema))
    if not isinstance(schema, dict):
        return False
    if schema.get("additionalProperties") or (schema.get("type") == "object" and "properties" not in schema):
        return True
    return any(map(_has_free_keys, schema.values()))
