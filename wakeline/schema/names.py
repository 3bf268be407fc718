"""How Python's names are spelled in GraphQL."""

import re

from strawberry.utils.str_converters import to_camel_case

from wakeline.entities.values.locations import entry
from wakeline.entities.values.node import Node, Value, fields_of, tag_of
from wakeline.entities.values.paths import parse_pointer, pointer


def graphql_name(text: str) -> str:
    """A text as a GraphQL name."""
    name = re.sub(r"[^\w]+", "_", text)
    name = re.sub(r"[^\x00-\x7f]", lambda match: f"u{ord(match[0]):04x}", name)
    return re.sub(r"^(__+|(?=[0-9])|$)", "_", name)


def field_name(name: str) -> str:
    """The GraphQL name of a Python field."""
    return graphql_name(to_camel_case(name))


def capitalised(name: str) -> str:
    """`lineItems` as `LineItems`."""
    return name[:1].upper() + name[1:]


def uncapitalised(name: str) -> str:
    """`LineItem` as `lineItem`, and `HTTPCheck` as `httpCheck`."""
    return re.sub(r"^[A-Z]+?(?=[A-Z][a-z]|[^A-Z]|$)", lambda match: match[0].lower(), name)


def data_pointer(node: Node, path: str) -> str:
    """A JSON Pointer with the Python name of each field that it gives by its GraphQL name. Raises `Invalid`."""
    value: Value = node
    segments = []
    for segment in parse_pointer(path):
        value = value.data if isinstance(value, Node) else value
        if tag_of(value) == "model" and segment not in fields_of(value):
            segment = next((name for name in fields_of(value) if field_name(name) == segment), segment)
        segments.append(segment)
        value = entry(value, segment)
    return pointer(segments)
