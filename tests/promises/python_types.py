"""Annotations as text, and which of two such types can stand for the other.

The text has no aliases, module paths or names of type variables, and is the same on every version of Python.
"""

import ast
import builtins
import collections.abc
import functools
import importlib
import sys
import types
import typing
from pathlib import Path

_CLASSES = vars(builtins) | vars(collections.abc)
_COVARIANT = {
    *("AbstractAsyncContextManager", "AbstractContextManager", "AsyncIterable", "AsyncIterator", "Awaitable"),
    *("Collection", "Iterable", "Iterator", "Mapping", "Sequence", "Set", "frozenset", "tuple", "type", "[]"),
}


@functools.cache
def source_of(module):
    return ast.parse(Path(sys.modules[module].__file__).read_text(encoding="utf-8"))


class Speller:
    """Spells the annotations of one definition. `classes` gathers those that they name."""

    def __init__(self, module, variables=()):
        self.module, self.variables, self.classes = module, list(variables), []

    def __getitem__(self, name):
        """What a name means in the module, even if that imports it only for type checkers."""
        for each in ast.walk(source_of(self.module)) if name not in vars(sys.modules[self.module]) else ():
            for alias in each.names if isinstance(each, ast.ImportFrom) else ():
                if name == (alias.asname or alias.name):
                    return getattr(importlib.import_module(each.module), alias.name)
        return vars(sys.modules[self.module])[name]

    def __call__(self, annotation):
        return " | ".join(sorted(set(self._members(annotation)), key=lambda text: (text == "None", text)))

    def _members(self, it):
        origin, parts = typing.get_origin(it), typing.get_args(it)
        if isinstance(it, str | typing.ForwardRef):
            return self._members(eval(getattr(it, "__forward_arg__", it), {}, self))
        if origin in (typing.Union, types.UnionType):
            return [member for part in parts for member in self._members(part)]
        if origin in (typing.Annotated, typing.ClassVar, typing.Final, typing.Required, typing.NotRequired):
            return self._members(parts[0])
        return [repr(part) for part in parts] if origin is typing.Literal else [self._single(it, origin, parts)]

    def _single(self, it, origin, parts):
        if isinstance(it, list):
            return f"[{', '.join(map(self, it))}]"
        if isinstance(it, typing.ParamSpecArgs | typing.ParamSpecKwargs):
            return self(origin)
        if isinstance(it, typing.TypeVar | typing.ParamSpec):
            self.variables += [it] * (it not in self.variables)
            bound = isinstance(it, typing.TypeVar) and it.__bound__
            return f"T{self.variables.index(it) + 1}" + (f"[{Speller(it.__module__)(bound)}]" if bound else "")
        if it is ... or it in (None, types.NoneType):
            return "..." if it is ... else "None"
        self.classes += [cls for cls in [origin or it] if isinstance(cls, type)]
        return (origin or it).__name__ + (f"[{', '.join(map(self, parts))}]" if parts else "")


def fits(narrow, wide):
    """Whether each value of one parsed type is a value of the other. When in doubt, it is not."""
    if isinstance(narrow, ast.BinOp):
        return fits(narrow.left, wide) and fits(narrow.right, wide)
    if isinstance(wide, ast.BinOp):
        return fits(narrow, wide.left) or fits(narrow, wide.right)
    if ast.unparse(wide) in ("Any", "object", ast.unparse(narrow)):
        return True
    if isinstance(narrow, ast.Constant):
        return ast.unparse(wide) == type(narrow.value).__name__
    (name, parts), (wide_name, wide_parts) = _split(narrow), _split(wide)
    if name == wide_name == "Callable":
        return fits(wide_parts[0], parts[0]) and fits(parts[1], wide_parts[1])
    if name == "tuple" != wide_name and ast.unparse(narrow).endswith(", ...]"):
        parts = parts[:1]
    if wide_name not in _COVARIANT or len(parts) != len(wide_parts):
        return False
    is_kind = name == wide_name or issubclass(_CLASSES.get(name, object), _CLASSES.get(wide_name, ()))
    return is_kind and all(map(fits, parts, wide_parts))


def _split(node):
    """A type's name and arguments. The parameters of a callable have the name `[]`."""
    if isinstance(node, ast.Subscript):
        return ast.unparse(node.value), node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return ("[]", node.elts) if isinstance(node, ast.List) else (ast.unparse(node), [])
