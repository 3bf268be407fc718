"""The checks on the context values and mode parameters that a client sends."""

from collections.abc import Mapping, Sequence
from typing import Any

import pydantic_core
from pydantic import BaseModel, ValidationError

from wakeline.agents.env.definition import Definition
from wakeline.agents.env.mode_parameters import parameter_values
from wakeline.entities.classes.secret_fields import masked_json
from wakeline.entities.codec.field_errors import field_error_of, short_repr
from wakeline.errors import Invalid, without_secrets
from wakeline.records.text import plain_json, require_size
from wakeline.tools.call.secret_arguments import masked_values, spellings


def checked_client_context(
    model: type[BaseModel] | None, given: Any, earlier: Mapping[str, Any] | None = None, field: str = "context"
) -> dict[str, Any]:
    """Return a client's context as it is stored. Raise `Invalid` unless it fits the agent's `client_context` model.

    If `earlier` values are passed, they and the given values together must fill every required field. Otherwise
    required fields may be missing, since the client can still send them with a turn.
    """
    if given is None:
        given = {}
    if not isinstance(given, dict):
        raise Invalid(f"The context must be a JSON object, not {short_repr(given)}", [field])
    allowed = _field_names(model)
    for key in given:
        if key not in allowed:
            fix = f"It can set {', '.join(allowed)}" if allowed else "Its agent declares no client_context"
            raise Invalid(f"A client cannot set the context value {short_repr(key)}. {fix}", [field, key])
    stored: dict[str, Any] = plain_json(given, field)
    require_size("The context", len(pydantic_core.to_json(stored)), field)
    try:
        client_values(model, {**(earlier or {}), **stored})
    except ValidationError as error:
        if earlier is not None:
            field_error = field_error_of(error, given, model)
            raise _invalid([field, *field_error.path], field_error.reason) from None
        for fault in error.errors():
            is_missing_field = fault["type"] == "missing" and len(fault["loc"]) <= 1
            if not is_missing_field:
                raise _invalid([field, *fault["loc"]], safe_reason(fault["msg"], model, stored)) from None
    return stored


def require_mode_parameters(definition: Definition, mode: str, parameters: Mapping[str, Any]) -> None:
    """Raise `Invalid` unless a client may give these parameters to a mode.

    Mode parameters hide the agent's own context values. A client may therefore give only the fields of
    `client_context`, and keys that the mode's handler asks for and that the agent has no value or provider for.
    """
    asked = {marker.key for _, marker in definition.modes[mode].injected.values()}
    free = asked - definition.context.keys() - definition.providers.keys()
    others = {key: value for key, value in parameters.items() if key not in free}
    allowed = _field_names(definition.client_context)
    for key in others:
        if key not in allowed:
            raise Invalid(
                f"A client cannot give the mode {mode} the parameter {short_repr(key)}. It can give the fields of "
                "client_context, and what the handler asks for with Context() if the agent has no such value of its "
                "own",
                ["parameters", key],
            )
    checked_client_context(definition.client_context, others, field="parameters")
    parameter_values(definition, mode, dict(parameters))


def client_values(model: type[BaseModel] | None, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a client's stored context as Python values, with the model's defaults. Raise `ValidationError`."""
    if model is None:
        return {}
    return dict(model.model_validate_json(pydantic_core.to_json(stored), by_name=True))


def safe_reason(reason: str, model: type[BaseModel] | None, stored: Mapping[str, Any]) -> str:
    """Return a validator's message about a client's context without the context's secrets."""
    return without_secrets(reason, spellings(masked_values(stored, masked_json(stored, [model]))))


def _field_names(model: type[BaseModel] | None) -> list[str]:
    return list(model.model_fields) if model else []


def _invalid(path: Sequence[Any], reason: str) -> Invalid:
    return Invalid(f"{'.'.join(map(str, path))}: {reason}", path)
