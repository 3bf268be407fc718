"""One tool of an MCP server as a `Tool`: JSON in, by the server's schema, and JSON or text out."""

import inspect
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
from wakeline.entities.values.entity import Entity, identity_of
from wakeline.entities.values.node import Node
from wakeline.errors import Invalid, ToolError
from wakeline.tools.define.conditions import Condition
from wakeline.tools.define.tool import Contract, Options, Tool
from wakeline.tools.injection import Parameter, Signature
from wakeline.tools.mcp.connection import Server, ServerFailure

__all__ = ["Server", "remote_tool"]


def remote_tool(server: Server, listed: types.Tool, options: Options) -> Tool[..., Any]:
    """A listed tool. It is external unless the server or the options say otherwise."""
    read_only = bool(listed.annotations and listed.annotations.read_only_hint)
    own: Options = {"description": listed.description or "", "external": not read_only, "idempotent": read_only}
    return _RemoteTool(_Call(server, listed), **(own | options))


class _Call:
    def __init__(self, server: Server, listed: types.Tool) -> None:
        self.server, self.listed = server, listed

    async def __call__(self, /, **arguments: Any) -> Any:
        try:
            result = await self.server.call(self.listed.name, arguments)
        except MCPError as error:
            if error.code == types.INVALID_PARAMS:
                raise Invalid(error.message) from error
            raise ServerFailure(f"The tool's MCP server failed: {error.message}") from error
        text = "\n".join(map(_as_text, result.content))
        if result.is_error:
            raise ToolError(text or str(result.structured_content or "The tool gave no reason."))
        return text or None if result.structured_content is None else result.structured_content


def _as_text(block: types.ContentBlock) -> str:
    """A model reads a tool's result as text, so it is only told of what is not."""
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
    @cached_property
    def _contract(self) -> Contract:
        async def named_freely() -> Any: ...  # Python could not spell a parameter such as `from` or `page-size`.

        listed, signature = cast(_Call, self.function).listed, Signature(named_freely)
        properties = listed.input_schema.get("properties") or {}
        signature.given = [Parameter(name, Any, inspect.Parameter.empty) for name in properties]
        condition = _Condition(self.name, self.approval_when, signature) if self.approval_when else None
        if condition:
            condition.defaults = {n: p.get("default") if isinstance(p, dict) else None for n, p in properties.items()}
        takes, gives = listed.input_schema, listed.output_schema or {}
        return Contract(signature, BaseModel, TypeAdapter(Any), takes, gives, condition, self._validated)

    @cached_property
    def _validator(self) -> Any:
        with suppress(SchemaError):  # The server has the last word anyway.
            cls = validator_for(self.input_schema)
            cls.check_schema(self.input_schema)
            return cls(self.input_schema, registry=Registry())  # An empty one, so that no `$ref` is fetched.

    def _validated(self, given: dict[str, Any]) -> dict[str, Any]:
        def stored(entity: Entity) -> Node:
            self._results.name_of(type(entity))
            return cast(Node, identity_of(entity).node)

        encoded = Encoder(self._results, stored).fields(given)
        arguments = {name: render(value, self._results) for name, value in encoded.items()}
        with suppress(Unresolvable, re.error):
            if self._validator and (error := best_match(self._validator.iter_errors(arguments))):
                where = error.json_path.removeprefix("$").removeprefix(".") or "arguments"
                raise Invalid(f"{where}: {error.message}", error.absolute_path)
        return arguments


class _Condition(Condition):
    defaults: dict[str, Any]
    """What stands for an argument that the call leaves out."""

    async def holds(self, arguments: Mapping[str, Any]) -> bool:
        return await super().holds({**self.defaults, **arguments})
