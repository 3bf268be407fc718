"""How large an operation is, and how large its answer could be, before it runs."""

from dataclasses import dataclass
from typing import Any

import graphql
from graphql import FieldNode, FragmentDefinitionNode, FragmentSpreadNode, InlineFragmentNode, SelectionSetNode

_UNSIZED_PAGE, _UNSIZED_LIST = 50, 2
"""What is assumed where a query gives no size. The objects are counted as well, as the answer is built."""


@dataclass(frozen=True, slots=True)
class Size:
    """Of a selection on one object. `in_page` are the objects that each node of a connection adds."""

    depth: int = 0
    aliases: int = 0
    objects: int = 0
    in_page: int = 0

    def __add__(self, other: "Size") -> "Size":
        sums = self.aliases + other.aliases, self.objects + other.objects, self.in_page + other.in_page
        return Size(max(self.depth, other.depth), *sums)


def measure(schema: graphql.GraphQLSchema, document: graphql.DocumentNode, name: str | None, variables: Any) -> Size:
    """The size of an operation in a valid document. Each fragment is worked out once, however often it is spread."""
    operation = graphql.get_operation_ast(document, name)
    assert operation is not None
    fragments = {each.name.value: each for each in document.definitions if isinstance(each, FragmentDefinitionNode)}
    defaults = {
        each.variable.name.value: graphql.value_from_ast_untyped(each.default_value)
        for each in operation.variable_definitions or ()
        if each.default_value
    }
    values, known = defaults | (variables if isinstance(variables, dict) else {}), dict[str, Size]()

    def selections(on: Any, selected: SelectionSetNode) -> Size:
        total = Size()
        for each in selected.selections:
            if isinstance(each, FieldNode):
                total += field(on, each)
            elif isinstance(each, InlineFragmentNode):
                total += selections(
                    schema.get_type(each.type_condition.name.value) if each.type_condition else on, each.selection_set
                )
            elif isinstance(each, FragmentSpreadNode):
                if (key := each.name.value) not in known:
                    fragment = fragments[key]
                    known[key] = selections(schema.get_type(fragment.type_condition.name.value), fragment.selection_set)
                total += known[key]
        return total

    def field(on: Any, node: FieldNode) -> Size:
        definition, alias = schema.get_field(on, node.name.value), int(node.alias is not None)
        if definition is None or node.selection_set is None:
            return Size(1, alias)
        inner = selections(graphql.get_named_type(definition.type), node.selection_set)
        objects = 1 + inner.objects + inner.in_page * page(node)
        if on.name.endswith("Connection") and "pageInfo" in on.fields and node.name.value in ("nodes", "edges"):
            return Size(inner.depth + 1, inner.aliases + alias, 0, objects)
        listed = graphql.is_list_type(graphql.get_nullable_type(definition.type))
        return Size(inner.depth + 1, inner.aliases + alias, objects * (_UNSIZED_LIST if listed else 1))

    def page(node: FieldNode) -> int:
        given = (
            graphql.value_from_ast_untyped(a.value, values)
            for a in node.arguments or ()
            if a.name.value in ("first", "last")
        )
        return min(
            (max(int(size), 0) for size in given if isinstance(size, int | float) and abs(size) < 2**31),
            default=_UNSIZED_PAGE,
        )

    return selections(schema.get_root_type(operation.operation), operation.selection_set)
