"""The secrets among a mode's parameters, which are stored as JSON and reach the agent's code as secret objects."""

from typing import Any

from pydantic import SecretBytes, SecretStr, TypeAdapter, ValidationError

from wakeline.agents.env.definition import Definition
from wakeline.entities.classes.annotations import alternatives, declared_fields
from wakeline.entities.classes.secret_fields import holds_secrets, masked_json
from wakeline.entities.codec.field_errors import FieldError, field_error_of
from wakeline.entities.codec.json_scalars import as_input
from wakeline.records.text import plain_copy
from wakeline.tools.call.secret_arguments import secret_as_json


def secret_parameters(definition: Definition, mode: str | None) -> dict[str, Any]:
    """Return the type of each parameter that the mode's handler or `client_context` declares to hold a secret."""
    fields = declared_fields(definition.client_context) if definition.client_context else None
    declared = {name: annotation for name, annotation in (fields or {}).items() if holds_secrets(annotation)}
    if mode in definition.modes:
        declared |= definition.modes[mode].secret_keys
    return declared


def stored_parameters(definition: Definition, mode: str | None, given: dict[str, Any]) -> dict[str, Any]:
    """Return a mode's parameters with each declared secret as JSON."""
    stored = dict(given)
    for name in secret_parameters(definition, mode):
        if isinstance(given.get(name), SecretStr | SecretBytes):
            stored[name] = secret_as_json(given[name])
    return stored


def parameter_values(definition: Definition, mode: str, stored: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a mode's parameters for the agent's code. Raise `Invalid` for a secret of the wrong type."""
    values: dict[str, Any] = plain_copy(stored)
    if not values:
        return values
    for name, annotation in secret_parameters(definition, mode).items():
        if values.get(name) is None:
            continue
        try:
            values[name] = TypeAdapter(annotation).validate_python(as_input(values[name], alternatives(annotation)))
        except ValidationError as error:
            raise field_error_of(error, values[name], annotation).at(name).within("parameters") from None
        except FieldError as field_error:
            raise field_error.at(name).within("parameters") from None
    return values


def masked_parameters(definition: Definition, mode: str | None, stored: dict[str, Any]) -> dict[str, Any]:
    """Return a mode's parameters, or a client's context, with the secrets masked."""
    declared = secret_parameters(definition, mode)
    return {name: masked_json(value, alternatives(declared.get(name, Any))) for name, value in stored.items()}
