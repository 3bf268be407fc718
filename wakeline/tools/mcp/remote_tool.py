"""Wraps one tool of an MCP server as a `Tool`, which takes JSON by the server's schema and returns JSON or text."""

import inspect
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, cast

from jsonschema import SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from mcp import MCPError, types
from pydantic import BaseModel, TypeAdapter
from referencing import Registry
from referencing.exceptions import Unresolvable

from wakeline.entities.codec.codec import Encoder
from wakeline.entities.codec.render import render
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.values.entity import Entity, identity_of
from wakeline.entities.values.node import Node, children_of
from wakeline.errors import Invalid, ToolError
from wakeline.records.text import compact
from wakeline.tools.define.conditions import Condition
from wakeline.tools.define.tool import Contract, Noted, Options, Tool
from wakeline.tools.injection import Injectables, Parameter, Signature
from wakeline.tools.mcp.connection import Server, ServerFailure


def remote_tool(server: Server, listed: types.Tool, options: Options, *, trusted: bool) -> Tool[..., Any]:
    """Return a `Tool` that calls a tool which an MCP server listed.

    The tool is idempotent if a `trusted` server marks it read-only, and external if not. `options` override both.
    """
    read_only = trusted and bool(listed.annotations and listed.annotations.read_only_hint)
    defaults: Options = {"description": listed.description or "", "external": not read_only, "idempotent": read_only}
    return _RemoteTool(_RemoteFunction(server, listed), **(defaults | options))


class _RemoteFunction:
    """The function of a remote tool, which sends the call to the MCP server and translates the reply or error."""

    def __init__(self, server: Server, listed: types.Tool) -> None:
        self.server = server
        self.listed = listed

    async def __call__(self, /, **arguments: Any) -> Any:
        try:
            result = await self.server.call(self.listed.name, arguments)
        except MCPError as error:
            if error.code == types.INVALID_PARAMS:
                raise Invalid(error.message) from error
            raise ServerFailure(f"The tool's MCP server failed: {error.message}") from error
        data = result.structured_content
        texts = [_as_text(block) for block in result.content]
        if data is not None:
            texts = _without_copies(data, texts)
        text = "\n".join(texts)
        if result.is_error:
            reason = text if data is None else f"{text}\n{compact(data)}".strip()
            raise ToolError(reason or "The tool gave no reason.")
        if data is None:
            return text or None
        return Noted(data, text)


def _without_copies(data: Any, texts: list[str]) -> list[str]:
    """Return the texts of a result's blocks, without those that only repeat its structured content.

    The protocol asks a server to repeat that content as text. Servers wrap a value that is not an object in `result`,
    and then repeat the bare value, or each item of a list.
    """
    copies = [data]
    if isinstance(data, dict) and list(data) == ["result"]:
        copies.append(data["result"])
        if isinstance(data["result"], list):
            copies += data["result"]
    spellings = {_spelling(copy) for copy in copies}

    def is_copy(text: str) -> bool:
        with suppress(ValueError, RecursionError):
            if _spelling(json.loads(text)) in spellings:
                return True
        return _spelling(text) in spellings

    return [text for text in texts if not is_copy(text)]


def _spelling(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _as_text(block: types.ContentBlock) -> str:
    """Return a block of an MCP result as text for a model. A link, image or other binary block is only mentioned."""
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[Link to {block.name}: {block.uri}]"
        case types.EmbeddedResource():
            return f"[Not shown: {block.resource.mime_type or 'binary data'} from {block.resource.uri}]"
        case _:
            return f"[Not shown: {block.mime_type}]"


class _RemoteTool(Tool[..., Any]):
    """A tool whose schemas come from an MCP server, and not from a Python signature."""

    @cached_property
    def _contract(self) -> Contract:
        # The parameters are added to an empty signature, since Python cannot spell names such as `from` or `page-size`.
        async def no_parameters() -> Any: ...

        listed = cast(_RemoteFunction, self.function).listed
        properties = listed.input_schema.get("properties") or {}
        signature = Signature(no_parameters)
        signature.given = [Parameter(name, Any, inspect.Parameter.empty) for name in properties]
        condition = None
        if self.approval_when:
            condition = _ConditionWithDefaults(self.name, self.approval_when, signature)
            condition.defaults = {name: _default_in(schema) for name, schema in properties.items()}
        output_schema = listed.output_schema or {}
        return Contract(
            signature, BaseModel, TypeAdapter(Any), listed.input_schema, output_schema, condition, self._validate
        )

    @cached_property
    def _validator(self) -> Any:
        """A validator for the server's input schema. It is None if that schema is invalid: the server checks anyway."""
        with suppress(SchemaError):
            cls = validator_for(self.input_schema)
            cls.check_schema(self.input_schema)
            return cls(self.input_schema, registry=Registry())  # The registry is empty, so that no `$ref` is fetched.

    def _validate(self, given: dict[str, Any], visibility: Visibility) -> dict[str, Any]:
        """Return resolved arguments as JSON. Raise `Invalid` if they do not fit the server's input schema."""

        def stored_node(entity: Entity) -> Node:
            return cast(Node, identity_of(entity).node)

        encoded = Encoder(visibility.catalog, stored_node).fields(given)
        visibility = visibility.granting(node.lineage_id for node in children_of(encoded))  # The caller has read these.
        arguments = {name: render(value, visibility) for name, value in encoded.items()}
        if self._validator is None:
            return arguments
        with suppress(Unresolvable, re.error):  # A `$ref` or a pattern that cannot be used here is left to the server.
            if error := best_match(self._validator.iter_errors(arguments)):
                where = error.json_path.removeprefix("$").removeprefix(".") or "arguments"
                raise Invalid(f"{where}: {error.message}", error.absolute_path)
        return arguments


def _default_in(schema: Any) -> Any:
    """Return the default that a property's JSON Schema declares, or None."""
    if isinstance(schema, dict):  # A schema may also be just `true` or `false`.
        return schema.get("default")
    return None


class _ConditionWithDefaults(Condition):
    """An `approval_when` function that receives the schema's default, or None, for an argument that a call omits."""

    defaults: dict[str, Any]

    async def holds(self, arguments: Mapping[str, Any], injectables: Injectables) -> bool:
        return await super().holds({**self.defaults, **arguments}, injectables)
