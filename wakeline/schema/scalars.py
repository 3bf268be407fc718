"""The scalars that every app's schema has."""

from typing import Any, NewType

import strawberry
from graphql import GraphQLError, IntValueNode, ListValueNode, ObjectValueNode, Undefined, value_from_ast_untyped

from wakeline.errors import Invalid

Date = NewType("Date", str)
DecimalText = NewType("DecimalText", str)
JSON = NewType("JSON", object)
SafeInt = NewType("SafeInt", int)


def _safe_int(value: Any) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int:
        raise Invalid("A SafeInt is a whole number")
    if abs(value) > 2**53:
        raise Invalid("This number is past 2^53, where JSON clients round. Declare the field Annotated[int, BigInt]")
    return value


def _unchanged(value: Any) -> Any:
    return value


def _parse_json_literal(node: Any, variables: dict[str, Any] | None = None) -> Any:
    """Parse JSON that is written inline in a query.

    As in any GraphQL input, a variable that was not given leaves its field out of an object, and is null in a list.
    """
    if isinstance(node, ObjectValueNode):
        fields = {field.name.value: _parse_json_literal(field.value, variables) for field in node.fields}
        return {name: value for name, value in fields.items() if value is not Undefined}
    if isinstance(node, ListValueNode):
        items = [_parse_json_literal(item, variables) for item in node.values]
        return [None if item is Undefined else item for item in items]
    value = value_from_ast_untyped(node, variables)
    if isinstance(node, IntValueNode) and not isinstance(value, int):  # The number would be stored as NaN.
        raise GraphQLError("This integer has too many digits. Send it as a string", node)
    return value


def text_scalar(name: str, description: str) -> Any:
    """Return a scalar that is written as a string, and whose content the resolver checks."""

    def parse(value: Any) -> str:
        if not isinstance(value, str):
            raise Invalid(f"Give a {name} as a string. {description}")
        return value

    return strawberry.scalar(name=name, description=description, serialize=str, parse_value=parse)


SCALARS: dict[object, Any] = {
    Date: text_scalar("Date", 'A day, like "2030-12-31".'),
    DecimalText: text_scalar("Decimal", 'An exact number, like "19.90".'),
    JSON: strawberry.scalar(
        name="JSON",
        description="Any JSON value.",
        serialize=_unchanged,
        parse_value=_unchanged,
        parse_literal=_parse_json_literal,
    ),
    SafeInt: strawberry.scalar(
        name="SafeInt", description="A whole JSON number of up to 53 bits.", serialize=_safe_int, parse_value=_safe_int
    ),
}
