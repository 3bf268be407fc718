"""TODO."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pydantic_core
from pydantic import BaseModel, ValidationError

from wakeline.entities.codec.validation import field_error_of, short_repr
from wakeline.errors import Invalid
from wakeline.records.text import plain_json, require_size

if TYPE_CHECKING:
    from wakeline.agents.env.definition import Definition


def from_client(
    model: type[BaseModel] | None, given: Any, earlier: Mapping[str, Any] | None = None, field: str = "context"
) -> dict[str, Any]:
    """A client's context as it is stored. With what came `earlier`, it must be complete. Raises `Invalid`."""
    if not isinstance(given := {} if given is None else given, dict):
        raise Invalid(f"The context must be a JSON object, not {short_repr(given)}", [field])
    allowed = list(model.model_fields) if model else []
    for key in given.keys() - allowed:
        fix = f"It can set {', '.join(allowed)}" if allowed else "Its agent declares no client_context"
        raise Invalid(f"A client cannot set the context value {short_repr(key)}. {fix}", [field, key])
    stored: dict[str, Any] = plain_json(given, field)
    require_size("The context", len(pydantic_core.to_json(stored)), field)
    try:
        client_values(model, {**(earlier or {}), **stored})
    except ValidationError as error:
        faults = [each for each in error.errors() if each["type"] != "missing" or len(each["loc"]) > 1]
        if earlier is not None or faults:
            field_error = field_error_of(error, given) if earlier is not None else None
            path = field_error.path if field_error else faults[0]["loc"]
            reason = field_error.reason if field_error else faults[0]["msg"]
            raise Invalid(f"{'.'.join(map(str, [field, *path]))}: {reason}", [field, *path]) from None
    return stored


def require_settable(definition: "Definition", mode: str, parameters: Mapping[str, Any]) -> None:
    """Raise `Invalid` unless a client may give a mode these parameters, which would hide the agent's own values.

    It may give those that the handler asks for and the agent has no value for, and the fields of `client_context`.
    """
    asked = {marker.key for _, marker in definition.modes[mode].injected.values()}
    free = asked - definition.context.keys() - definition.providers.keys()
    others = {key: value for key, value in parameters.items() if key not in free}
    for key in others.keys() - (definition.client_context.model_fields if definition.client_context else ()):
        raise Invalid(
            f"A client cannot give the mode {mode} the parameter {short_repr(key)}. It can give the fields of "
            "client_context, and what the handler asks for with Context() if the agent has no such value of its own",
            ["parameters", key],
        )
    from_client(definition.client_context, others, field="parameters")


def client_values(model: type[BaseModel] | None, stored: Mapping[str, Any]) -> dict[str, Any]:
    """A client's context as Python values, with the model's defaults."""
    return dict(model.model_validate_json(pydantic_core.to_json(stored), by_name=True)) if model else {}
