"""Measuring an operation, and estimating the size of its answer, before the operation runs."""

from dataclasses import dataclass
from typing import Any

import graphql
from graphql import FieldNode, FragmentDefinitionNode, FragmentSpreadNode, InlineFragmentNode, SelectionSetNode

# The lengths that are assumed where a query gives no size. `answer_size.py` counts the real objects later.
_UNSIZED_PAGE = 50
_UNSIZED_LIST = 2


@dataclass(frozen=True, slots=True)
class Size:
    """The size of a selection on one object. `in_page` counts the objects that each node of a connection adds."""

    depth: int = 0
    aliases: int = 0
    objects: int = 0
    in_page: int = 0

    def __add__(self, other: "Size") -> "Size":
        return Size(
            max(self.depth, other.depth),
            self.aliases + other.aliases,
            self.objects + other.objects,
            self.in_page + other.in_page,
        )


def measure(schema: graphql.GraphQLSchema, document: graphql.DocumentNode, name: str | None, variables: Any) -> Size:
    """Return the size of an operation in a valid document. Each fragment is measured once, however often it is used."""
    operation = graphql.get_operation_ast(document, name)
    assert operation is not None
    fragments = {each.name.value: each for each in document.definitions if isinstance(each, FragmentDefinitionNode)}
    fragment_sizes: dict[str, Size] = {}
    values = {
        each.variable.name.value: graphql.value_from_ast_untyped(each.default_value)
        for each in operation.variable_definitions or ()
        if each.default_value
    }
    if isinstance(variables, dict):
        values |= variables

    def selections(parent_type: Any, selected: SelectionSetNode) -> Size:
        total = Size()
        for node in selected.selections:
            if isinstance(node, FieldNode):
                total += field(parent_type, node)
            elif isinstance(node, InlineFragmentNode):
                narrowed = schema.get_type(node.type_condition.name.value) if node.type_condition else parent_type
                total += selections(narrowed, node.selection_set)
            elif isinstance(node, FragmentSpreadNode):
                key = node.name.value
                if key not in fragment_sizes:
                    narrowed = schema.get_type(fragments[key].type_condition.name.value)
                    fragment_sizes[key] = selections(narrowed, fragments[key].selection_set)
                total += fragment_sizes[key]
        return total

    def field(parent_type: Any, node: FieldNode) -> Size:
        definition = schema.get_field(parent_type, node.name.value)
        aliases = int(node.alias is not None)
        if definition is None or node.selection_set is None:
            return Size(1, aliases)
        inner = selections(graphql.get_named_type(definition.type), node.selection_set)
        objects = 1 + inner.objects + inner.in_page * page_size(node)
        in_connection = parent_type.name.endswith("Connection") and "pageInfo" in parent_type.fields
        if in_connection and node.name.value in ("nodes", "edges"):
            # The page size is an argument of the parent field, which does the multiplying.
            return Size(inner.depth + 1, inner.aliases + aliases, in_page=objects)
        if graphql.is_list_type(graphql.get_nullable_type(definition.type)):
            objects *= _UNSIZED_LIST
        return Size(inner.depth + 1, inner.aliases + aliases, objects)

    def page_size(node: FieldNode) -> int:
        sizes = []
        for argument in node.arguments or ():
            if argument.name.value in ("first", "last"):
                size = graphql.value_from_ast_untyped(argument.value, values)
                if isinstance(size, int | float) and abs(size) < 2**31:  # Variables have not been validated yet.
                    sizes.append(max(int(size), 0))
        return min(sizes, default=_UNSIZED_PAGE)

    return selections(schema.get_root_type(operation.operation), operation.selection_set)
