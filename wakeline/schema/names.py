"""How Python's names are spelled in GraphQL."""

import re

from strawberry.utils.str_converters import to_camel_case

from wakeline.entities.values.locations import entry
from wakeline.entities.values.node import Node, Value, fields_of, tag_of
from wakeline.entities.values.paths import parse_pointer, pointer


def graphql_name(text: str) -> str:
    """Turn any text into a valid GraphQL name, replacing the characters and prefixes that GraphQL forbids."""
    name = re.sub(r"[^\w]+", "_", text)
    name = re.sub(r"[^\x00-\x7f]", lambda match: f"u{ord(match[0]):04x}", name)
    return re.sub(r"^(__+|(?=[0-9])|$)", "_", name)


def field_name(name: str) -> str:
    """Return the GraphQL name of a Python field: `line_items` becomes `lineItems`."""
    return graphql_name(to_camel_case(name))


def capitalised(name: str) -> str:
    """Turn `lineItems` into `LineItems`."""
    return name[:1].upper() + name[1:]


def uncapitalised(name: str) -> str:
    """Turn `LineItem` into `lineItem`, and `HTTPCheck` into `httpCheck`."""
    return re.sub(r"^[A-Z]+?(?=[A-Z][a-z]|[^A-Z]|$)", lambda match: match[0].lower(), name)


def data_pointer(node: Node, path: str) -> str:
    """Rewrite a JSON Pointer into a node so that fields have their Python names in place of their GraphQL names.

    Raise `Invalid` if `path` is not a JSON Pointer.
    """
    value: Value = node
    segments = []
    for segment in parse_pointer(path):
        if isinstance(value, Node):
            value = value.data
        if tag_of(value) == "model" and segment not in fields_of(value):
            for name in fields_of(value):
                if field_name(name) == segment:
                    segment = name
                    break
        segments.append(segment)
        value = entry(value, segment)
    return pointer(segments)
