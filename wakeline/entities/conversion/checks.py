"""Reading a validator's code, to see that it only checks. Any doubt makes it a converter, which is the safe side."""

import dis
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from types import CodeType, ModuleType
from typing import Any

_EDITS = frozenset(
    {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "reverse", "setdefault", "sort"}
    | {"appendleft", "extendleft", "move_to_end", "popitem", "popleft", "rotate", "subtract", "update"}
    | {"difference_update", "intersection_update", "symmetric_difference_update"}
    | {"setattr", "__setattr__", "__setitem__"}
)
_STORES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")


def only_checks(function: Callable[..., Any], *, is_mutable: bool) -> bool:
    """Return whether a function's code shows that it always returns its argument untouched."""
    code = getattr(function, "__code__", None)
    position = int(hasattr(function, "__self__"))
    if code is None or code.co_argcount <= position:
        return False
    if is_mutable and (_edits(code) or _calls_other_code(function, code)):
        return False
    argument = code.co_varnames[position]
    steps = (step for each in codes_in(code) for step in dis.get_instructions(each))
    if any(step.opname.startswith("STORE_") and argument in _names_in(step) for step in steps):
        return False
    for before, step in pairwise(dis.get_instructions(code)):
        name = step.opname
        if name == "RETURN_CONST":
            return False
        if name == "RETURN_VALUE":
            loads_argument = before.opname.startswith(("LOAD_FAST", "LOAD_DEREF")) and before.argval == argument
            if step.is_jump_target or not loads_argument:
                return False
    return True


def closed_over(function: Any) -> list[Any]:
    """Return the values that a function takes from the function which made it."""
    values = []
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The variable is not set yet.
            values.append(cell.cell_contents)
    return values


def _names_in(step: dis.Instruction) -> tuple[Any, ...]:
    return step.argval if type(step.argval) is tuple else (step.argval,)


def codes_in(code: CodeType) -> list[CodeType]:
    """Return a function's code with that of the functions and comprehensions in it."""
    found = [code]
    for each in found:  # The loop appends to `found`.
        found += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
    return found


def _edits(code: CodeType) -> bool:
    return any(
        not _EDITS.isdisjoint(each.co_names) or any(step.opname in _STORES for step in dis.get_instructions(each))
        for each in codes_in(code)
    )


def _calls_other_code(function: Any, code: CodeType) -> bool:
    """Return whether a function names another function or a module, which could edit the argument for it."""
    names = {name for each in codes_in(code) for name in each.co_names}
    owners = getattr(getattr(function, "__self__", None), "__mro__", [type(getattr(function, "__self__", None))])
    scopes = [getattr(function, "__globals__", {}), *(vars(each) for each in owners if each.__module__ != "builtins")]
    named = [scope[name] for scope in scopes for name in names if name in scope] + closed_over(function)
    return any(
        isinstance(each, ModuleType | classmethod) or (callable(each) and not isinstance(each, type)) for each in named
    )
