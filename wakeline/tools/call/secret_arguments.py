"""The secrets among a call's arguments: masking them for everyone but the tool, and keeping them out of errors."""

import base64
import json
import traceback
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel, SecretBytes, SecretStr

from wakeline.entities.classes.annotations import alternatives
from wakeline.entities.classes.secret_fields import is_secret, masked_json, options_within
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node
from wakeline.entities.values.scalars import BY_TAG, MASK, secrets_in
from wakeline.limits import limits
from wakeline.storage.keyring import SecretPlace
from wakeline.tools.define.tool import Tool

_SHORTEST = 4
"""A shorter secret is not looked for in an error, where it would match ordinary words and numbers."""


def secrets_of_tools(tools: Iterable[Tool[..., Any]]) -> Iterator[SecretPlace]:
    """Yield each parameter of these tools that is a secret or holds one."""
    for tool in tools:
        for name in tool._secret_parameters:
            yield SecretPlace(f"{tool.name}({name})")


def masked_arguments(arguments: Any, tools: Iterable[Tool[..., Any]]) -> Any:
    """Return a call's JSON arguments with a mask for whatever any of these tools would take as a secret.

    For a tool with secrets, an argument that it does not have is masked too, and so is text that is not JSON.
    """
    for tool in tools:
        if not tool._secret_parameters:
            continue
        if not isinstance(arguments, dict):
            return MASK
        arguments = {name: masked_json(value, _options(tool, name)) for name, value in arguments.items()}
    return arguments


def _options(tool: Tool[..., Any], name: str) -> list[Any]:
    for parameter in tool._contract.signature.given:
        if parameter.name == name:
            return alternatives(parameter.annotation)
    return [SecretStr]


def secret_as_json(secret: SecretStr | SecretBytes) -> str:
    """Return the JSON from which a tool gets this secret."""
    value = secret.get_secret_value()
    return value if isinstance(value, str) else base64.b64encode(value).decode()


def with_secrets_as_json(arguments: Any, tool: Tool[..., Any] | None) -> Any:
    """Return a driver's or hook's arguments with each secret object that the tool declares replaced by its JSON."""

    def convert(value: Any, options: list[Any], depth: int) -> Any:
        if isinstance(value, SecretStr | SecretBytes) and is_secret(options):
            return secret_as_json(value)
        if depth > limits().max_nesting:
            return value
        if type(value) is dict:
            return {key: convert(item, options_within(options, key), depth + 1) for key, item in value.items()}
        if type(value) in (list, tuple):
            return [convert(item, options_within(options, at), depth + 1) for at, item in enumerate(value)]
        return value

    if not (tool and tool._secret_parameters and isinstance(arguments, dict)):
        return arguments
    return {name: convert(value, _options(tool, name), 0) for name, value in arguments.items()}


def secret_texts(tool: Tool[..., Any], given: Any, values: Mapping[str, Any], roots: Iterable[Node]) -> list[str]:
    """Return the ways in which an error could spell a secret of a call, longest first.

    `given` are the call's JSON arguments, `values` are its Python arguments, and `roots` are the trees that it read.
    """
    shown = masked_arguments(given, [tool])
    secrets = [*masked_values(given, shown), *secret_values(values.values(), in_entities=False)]
    for node in (node for root in roots for node in root.walk()):
        secrets += [BY_TAG[tag].decode(payload).get_secret_value() for tag, payload in secrets_in(node.data)]
    public = json.dumps(shown, ensure_ascii=False, default=str)  # To mask a caller's own text would confirm a guess.
    return [text for text in spellings(secrets) if text not in public]


def spellings(secrets: Iterable[Any]) -> list[str]:
    """Return the ways in which an error could spell these secrets, longest first."""
    texts = set()
    for secret in secrets:
        if isinstance(secret, bytes):
            texts |= {repr(secret)[2:-1], secret.decode(errors="replace")}
        else:
            texts |= {str(secret), repr(str(secret))[1:-1], json.dumps(str(secret))[1:-1]}
    return sorted((text for text in texts if len(text) >= _SHORTEST), key=len, reverse=True)


def masked_values(given: Any, shown: Any) -> Iterator[Any]:
    """Yield the values in some JSON for which the `shown` JSON has a mask."""
    if shown == MASK:
        yield given
    elif isinstance(given, dict) and isinstance(shown, dict):
        for key, item in given.items():
            yield from masked_values(item, shown.get(key))
    elif isinstance(given, list) and isinstance(shown, list):
        for pair in zip(given, shown, strict=False):
            yield from masked_values(*pair)


def secret_values(values: Iterable[Any], *, in_entities: bool = True) -> Iterator[str | bytes]:
    """Yield what each secret object holds in some Python values, and in the containers and models among them."""
    waiting, seen = list(values), set()
    for value in waiting:  # The loop appends to `waiting`.
        if type(value) in (str, int, float, bool) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, SecretStr | SecretBytes):
            yield value.get_secret_value()
        elif isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, list | tuple | set | frozenset):
            waiting += value
        elif (isinstance(value, BaseModel) or is_dataclass(value)) and (in_entities or not isinstance(value, Entity)):
            waiting += getattr(value, "__dict__", {}).values()


def values_of_frames(error: BaseException | None) -> list[Any]:
    """Return the local variables of the app's functions that an error, or any of its causes, was raised through."""
    values: list[Any] = []
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if not frame.f_globals.get("__name__", "").startswith("wakeline."):
                values += frame.f_locals.values()
        error = error.__cause__ or error.__context__
    return values
