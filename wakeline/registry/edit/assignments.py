"""This module reads from a tool's source code which parameter the tool assigns to which field.

Python has one object for `1`, for `True` and for each member of an enum, so only the code can show where they went.
"""

import ast
import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple


class Assignment(NamedTuple):
    """A place in a function that sets an attribute, as in `line.quantity = count`."""

    holder: tuple[str, ...]
    """The parameter and the attributes that lead to the object. It is empty if the code names the object otherwise."""
    field: str
    parameter: str | None
    """The parameter that is assigned, or None if the value is anything else."""


class Construction(NamedTuple):
    """A call that may build a model, as in `Line(quantity=count)`."""

    class_name: str
    parameters: dict[str, str | None]
    """For each keyword, the parameter that is passed, or None if the value is anything else."""


class Writes(NamedTuple):
    """The places in one function that can give a field its value."""

    assignments: list[Assignment]
    constructions: list[Construction]


def writes_of(function: Callable[..., Any]) -> Writes:
    """Return the places where a function sets fields. There are none if its source code cannot be read."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return Writes([], [])
    return _writes_in(code)


@lru_cache(maxsize=1024)
def _writes_in(code: CodeType) -> Writes:
    try:
        # `textwrap.dedent` would give up on a method that has a string or a comment at the margin.
        source = inspect.getsource(code)
        indent = source[: len(source) - len(source.lstrip())]
        definition = ast.parse("\n".join(line.removeprefix(indent) for line in source.split("\n"))).body[0]
    except (OSError, SyntaxError):
        return Writes([], [])
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef) or definition.name != code.co_name:
        return Writes([], [])
    parameters = _constant_parameters(definition)

    def parameter_of(value: ast.expr | None) -> str | None:
        if isinstance(value, ast.Name) and value.id in parameters:
            return value.id
        return None

    nodes = list(ast.walk(definition))
    assigned = dict(pair for node in nodes for pair in _assigned_values(node))
    writes = Writes([], [])
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            holder = _names(node.value)
            if holder and holder[0] not in parameters:
                holder = ()
            writes.assignments.append(Assignment(holder, node.attr, parameter_of(assigned.get(node))))
        elif isinstance(node, ast.Call) and (names := _names(node.func)):
            keywords = {each.arg: parameter_of(each.value) for each in node.keywords if each.arg}
            writes.constructions.append(Construction(names[-1], keywords))
    return writes


def _constant_parameters(definition: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    """Return the parameters of a function whose names are never given another value inside it."""
    bindings: Counter[str] = Counter()
    for node in ast.walk(definition):
        if isinstance(node, ast.arg):
            bindings[node.arg] += 1
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bindings[node.id] += 1
        elif isinstance(node, ast.MatchAs) and node.name:
            bindings[node.name] += 1
    names = [each.arg for each in (*definition.args.args, *definition.args.kwonlyargs)]
    return {name for name in names if bindings[name] == 1}


def _assigned_values(statement: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yield each target of a plain assignment with the expression that it gets. Any other statement has none."""
    if not isinstance(statement, ast.Assign):
        return
    for target in statement.targets:
        if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
            yield from zip(target.elts, statement.value.elts, strict=False)
        else:
            yield target, statement.value


def _names(expression: ast.expr) -> tuple[str, ...]:
    """Return the names in a dotted expression such as `order.address`, or nothing for any other expression."""
    if isinstance(expression, ast.Name):
        return (expression.id,)
    if isinstance(expression, ast.Attribute) and (start := _names(expression.value)):
        return (*start, expression.attr)
    return ()
