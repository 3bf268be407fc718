"""Reading the arguments that a model wrote in a way of its own, where the tool's schema leaves only one reading.

The habits are an object or list sent as JSON text, and `null` for something that is optional and cannot be null.
"""

import json
from typing import Any

Schema = dict[str, Any]
_TYPE_NAMES = {str: "string", dict: "object", list: "array", type(None): "null"}


def as_meant(arguments: Any, schema: Schema) -> Any:
    """Return a call's arguments as the model meant them. Anything else that is wrong is left for validation."""
    try:
        return _read(arguments, [{"type": "object", **schema}], schema)
    except RecursionError:
        return arguments


def _read(value: Any, schemas: list[Any], root: Schema) -> Any:
    """Return the one reading of a value that is to fit any of `schemas`."""
    if type(value) not in (str, dict, list):
        return value
    options = _options(schemas, root)
    if isinstance(value, str) and not _allowing(options, value):
        decoded = _decoded(value)
        if isinstance(decoded, dict | list) and _allowing(options, decoded):
            value = decoded
    options = _allowing(options, value)
    if not options or isinstance(value, str):
        return value
    if isinstance(value, list):
        return [_read(item, [_item(each, index) for each in options], root) for index, item in enumerate(value)]
    return {
        key: _read(item, [_property(each, key) for each in options], root)
        for key, item in value.items()
        if item is not None or not _null_means_default(key, options, root)
    }


def _null_means_default(key: str, objects: list[Schema], root: Schema) -> bool:
    """Return whether a key is a declared property that may be left out, and that cannot be null."""
    declaring = [each for each in objects if key in each.get("properties", ())]
    if not declaring or any(key in each.get("required", ()) for each in declaring):
        return False
    return not _allowing(_options([_property(each, key) for each in objects], root), None)


def _options(schemas: list[Any], root: Schema) -> list[Schema]:
    """Return the members of the schemas' unions, with references followed. An empty schema allows any value."""
    found: list[Schema] = []
    for schema in schemas:
        if not isinstance(schema, dict):
            found += [{}] if schema else []
        elif schema.get("nullable"):  # This is OpenAPI's way to allow null, which MCP servers pass on.
            found += _options([{"type": "null"}, {**schema, "nullable": False}], root)
        elif "$ref" in schema:
            found += _options([_target(str(schema["$ref"]), root)], root)
        elif "type" not in schema and (members := schema.get("anyOf") or schema.get("oneOf")):
            found += _options(members, root)
        else:
            found.append(schema)
    return found


def _target(reference: str, root: Schema) -> Any:
    """Return the schema that a reference names, or one that allows any value if the reference leads elsewhere."""
    target: Any = root
    for name in reference.removeprefix("#").split("/")[1:]:
        target = target.get(name, {}) if isinstance(target, dict) else {}
    return target if reference.startswith("#") else {}


def _allowing(options: list[Schema], value: Any) -> list[Schema]:
    """Return the options that allow a value of this value's JSON type."""
    name = _TYPE_NAMES[type(value)]
    return [each for each in options if name in _types_of(each)]


def _types_of(schema: Schema) -> list[Any]:
    if "type" in schema:
        return schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    if "enum" in schema:
        return [_TYPE_NAMES.get(type(member)) for member in schema["enum"]]
    return list(_TYPE_NAMES.values())


def _property(schema: Schema, key: str) -> Any:
    """Return the schema of one key of an object, or False if the object has no use for that key."""
    properties = schema.get("properties", {})
    if key in properties:
        return properties[key]
    return schema.get("additionalProperties", not properties)


def _item(schema: Schema, index: int) -> Any:
    first_items = schema.get("prefixItems", ())
    if index < len(first_items):
        return first_items[index]
    return schema.get("items", True)


def _decoded(text: str) -> Any:
    """Return the JSON value in a text, however often it was encoded, or None if the text is not JSON."""
    value: Any = text
    try:
        while isinstance(value, str):
            value = json.loads(value)
        json.dumps(value, allow_nan=False)
    except ValueError:
        return None
    return value
