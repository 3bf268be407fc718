"""Asking for a typed answer by the provider's structured output, or else by a tool."""

import copy
import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_ai.exceptions import ModelContextWindowExceededError, UserError
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from wakeline.agents.model.chat_templates import is_openai_model
from wakeline.records.messages import Reply
from wakeline.records.text import compact, well_formed
from wakeline.tools.call.habits import as_meant

_ANSWER_TOOL = "final_answer"
_LIST_KEY = "response"
_ABOUT_SCHEMAS = re.compile(r"schema|format|grammar|structured|json|output_config", re.I)


def with_schema(
    model: Model, parameters: ModelRequestParameters, schema: dict[str, Any]
) -> ModelRequestParameters | None:
    """Return the parameters with structured output turned on, or None if that would not work for this request."""
    if model.provider is None or not model.profile.get("supports_json_schema_output"):
        return None
    schema = _as_object(schema)
    if schema.get("type") != "object" or _has_free_keys(schema):
        return None
    if parameters.function_tools and not _still_calls_tools(model):
        return None
    answer = OutputObjectDefinition(copy.deepcopy(schema), name="answer")
    # The instructions have the schema already, so the library is not to add it.
    return replace(parameters, output_mode="native", output_object=answer, prompted_output_template=False)


def with_answer_tool(parameters: ModelRequestParameters, schema: dict[str, Any]) -> ModelRequestParameters | None:
    """Return the parameters with a tool that takes the answer, or None if that would not work for this request.

    A request without tools gets none, since its server may not have tool calls at all.
    """
    schema = _as_object(schema)
    names = [tool.name for tool in parameters.function_tools]
    if not names or _ANSWER_TOOL in names or "properties" not in schema:
        return None
    description = "Give your final answer, once you need no other tool."
    tool = ToolDefinition(
        name=_ANSWER_TOOL, description=description, parameters_json_schema=copy.deepcopy(schema), strict=False
    )
    return replace(parameters, function_tools=[*parameters.function_tools, tool])


def plain_answer(reply: Reply, sent: ModelRequestParameters, schema: dict[str, Any]) -> Reply:
    """Return the reply to `with_schema` or `with_answer_tool`, with its answer as text in the form of `schema`."""
    if reply.cut_off:
        return reply
    if sent.output_object:
        if schema.get("type") == "array":
            with suppress(ValueError, RecursionError):
                return replace(reply, text=_answer_text(json.loads(reply.text), schema))
        return reply
    calls = [call for call in reply._tool_calls if call.tool != _ANSWER_TOOL]
    if calls or not reply.calls:  # An answer beside other calls was made without their results.
        return replace(reply, calls=tuple(calls))
    answers = [_answer_text(as_meant(call.arguments, _as_object(schema)), schema) for call in reply._tool_calls]
    return replace(reply, text="\n".join(answers), calls=(), provider_data=None)


def _as_object(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a list's schema inside that of an object, which providers demand. Any other is returned as it is."""
    if schema.get("type") != "array":
        return schema
    inner = dict(schema)
    definitions = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
    return {"type": "object", "properties": {_LIST_KEY: inner}, "required": [_LIST_KEY], **definitions}


def _answer_text(value: Any, schema: dict[str, Any]) -> str:
    if schema.get("type") == "array" and isinstance(value, dict) and list(value) == [_LIST_KEY]:
        value = value[_LIST_KEY]
    return compact(well_formed(value))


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
