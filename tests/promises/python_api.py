"""A package's public API as lines of text, and what it takes to keep the promise in each.

The names of members come from the source, so nothing shows that a Python version or a library adds to a class.
"""

import ast
import dataclasses
import enum
import functools
import importlib
import inspect
import re
import sys
import typing
from pathlib import Path

_SPECIAL = re.compile(r"__(call|[gsd]e[tl]item|getattr|contains|iter|len|a?enter|a?exit|add|sub|init_subclass)__")
_NO_BASES = (object, typing.Generic, typing.Protocol)


def describe(package, *, received=(), opaque=(), overridable=()):
    """What a package exports, and the classes that those hand out: a description by name.

    Users only get the `received` classes and do not make them, and only pass on the `opaque` ones. They may
    write their own version of the `overridable` methods.
    """
    exported = {name: getattr(package, name) for name in package.__all__}
    api = {name: _function(it) for name, it in exported.items() if inspect.isfunction(it)}
    classes = {it: name for name, it in exported.items() if inspect.isclass(it)}
    api |= {name: f"constant {_value(it)}" for name, it in exported.items() if not callable(it)}

    def is_ours(cls):
        return cls.__module__.partition(".")[0] == package.__name__

    for cls in (pending := list(classes)):
        name, lineage = classes[cls], [each for each in cls.__mro__ if is_ours(each)]
        assert name not in api, f"Two public things are called {name}"
        members = {member: owner for owner in reversed(lineage) for member in _declared(owner)}
        api[name] = _kind(cls, members) if exported.get(name) is cls else f"unexported {_kind(cls, members)}"
        api |= {f"{name}.{member}": _member(cls, member) for member in members}
        if exported.get(name) is cls and name not in received and (constructor := _constructor(cls, lineage)):
            api[f"{name}.__init__"] = _function(constructor, bound=True)
        foreign = cls.__mro__ if issubclass(cls, BaseException) else [b for each in lineage for b in each.__bases__]
        bases = [each for each in lineage[1:] if each in exported.values()]
        bases += [each for each in foreign if not is_ours(each) and each not in _NO_BASES]
        api |= {f"{name}<{base.__name__}>": "base" for base in bases}
        for member, owner in members.items():
            for given in filter(is_ours, _classes_in(_gives(owner, member), owner.__module__)):
                if given not in classes and given.__name__ not in opaque:
                    classes[given] = given.__name__
                    pending.append(given)
    return api | {name: f"overridable {api[name]}" for name in overridable}


def breaks(promised, api):
    """Each promise that an API does not keep, in words."""
    protocols = tuple(f"{name}." for name, was in promised.items() if was.startswith("protocol"))
    # What users implement cannot gain even an optional parameter.
    exact = {name for name, was in promised.items() if name.startswith(protocols) or was.startswith("overridable")}
    return [
        f"{name} was `{was}`, and is " + (f"`{api[name]}`" if name in api else "gone")
        for name, was in promised.items()
        if api.get(name) != was and (name not in api or name in exact or not _still_serves(was, api[name]))
    ]


def dumps(api):
    """The text of a snapshot."""
    return "".join(f"{name}: {api[name]}\n" for name in sorted(api))


def loads(text):
    """The API in a snapshot."""
    return dict(line.split(": ", 1) for line in text.splitlines())


@functools.cache
def _source(module):
    return ast.parse(Path(sys.modules[module].__file__).read_text(encoding="utf-8"))


def _declared(cls):
    """The public names in a class's body, and those that its methods set on `self`."""
    (body,) = (it for it in _source(cls.__module__).body if isinstance(it, ast.ClassDef) and it.name == cls.__name__)
    names = [it.name for it in body.body if isinstance(it, ast.FunctionDef | ast.AsyncFunctionDef)]
    names += [it.target.id for it in body.body if isinstance(it, ast.AnnAssign)]
    names += [target.id for it in body.body if isinstance(it, ast.Assign) for target in it.targets]
    stores = (it for it in ast.walk(body) if isinstance(it, ast.Attribute) and isinstance(it.ctx, ast.Store))
    names += [it.attr for it in stores if ast.unparse(it.value) == "self"]
    return [name for name in names if not name.startswith("_") or _SPECIAL.fullmatch(name)]


def _kind(cls, members):
    # Users implement a protocol and unpack a tuple, so neither can grow.
    if typing.Protocol in cls.__bases__:
        return f"protocol of {', '.join(sorted(members))}"
    return f"tuple of {', '.join(cls._fields)}" if issubclass(cls, tuple) else "class"


def _constructor(cls, lineage):
    if typing.Protocol not in cls.__bases__ and not issubclass(cls, enum.Enum):
        return next((vars(each)["__init__"] for each in lineage if "__init__" in vars(each)), None)
    return None


def _member(cls, name):
    if issubclass(cls, enum.Enum) and name in cls.__members__:
        return f"member {cls[name].value!r}"
    found = inspect.getattr_static(cls, name, None)
    if isinstance(found, classmethod | staticmethod):
        return f"class {_function(found.__func__, bound=isinstance(found, classmethod))}"
    if inspect.isfunction(found):
        return _function(found, bound=True)
    return f"constant {found!r}" if isinstance(found, str) and not dataclasses.is_dataclass(cls) else "attribute"


class _Text(str):
    __repr__ = str.__str__


def _function(function, *, bound=False):
    parameters = []
    for each in list(inspect.signature(function).parameters.values())[bound:]:
        if typing.get_origin(each.annotation) is typing.Unpack:
            keys = sorted(typing.get_args(each.annotation)[0].__annotations__.keys() - {it.name for it in parameters})
            parameters += [inspect.Parameter(key, each.KEYWORD_ONLY, default=_Text("...")) for key in keys]
        else:
            default = each.empty if each.default is each.empty else _Text(_value(each.default))
            parameters.append(each.replace(annotation=each.empty, default=default))
    return f"{'async ' * inspect.iscoroutinefunction(function)}def{inspect.Signature(parameters)}"


def _value(value):
    """A default as source text. One that has no stable spelling, such as a sentinel, is `...`."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, type):
        return value.__name__
    is_plain = isinstance(value, str | int | float | None) or value in ((), [], {}, frozenset())
    return repr(value) if is_plain else "..."


def _gives(cls, name):
    """The annotation of a field, or of what a method or property returns."""
    found = vars(cls).get(name)
    function = getattr(found, "fget", None) or getattr(found, "func", None) or getattr(found, "__func__", found)
    if inspect.isfunction(function):
        return inspect.get_annotations(function).get("return")
    return inspect.get_annotations(cls).get(name)


def _classes_in(annotation, module):
    if isinstance(annotation, str | typing.ForwardRef):
        for name in re.findall(r"\w+", getattr(annotation, "__forward_arg__", annotation)):
            yield from _classes_in(_resolved(name, module), module)
    elif typing.get_origin(annotation) is not typing.Literal:
        parts = annotation if isinstance(annotation, list) else typing.get_args(annotation)
        yield from filter(inspect.isclass, [typing.get_origin(annotation) or annotation])
        for part in parts:
            yield from _classes_in(part, module)


def _resolved(name, module):
    """What a name means in a module, even if that imports it only for type checkers."""
    if hasattr(sys.modules[module], name):
        return getattr(sys.modules[module], name)
    for each in ast.walk(_source(module)):
        is_own = isinstance(each, ast.ImportFrom) and each.module.partition(".")[0] == module.partition(".")[0]
        if is_own and name in (alias.name for alias in each.names):
            return getattr(importlib.import_module(each.module), name)
    return None


def _still_serves(was, now):
    """Whether every use of the old thing still works, and means the same."""
    if was == f"unexported {now}":
        return True
    (old_kind, is_function, old), (new_kind, _, new) = was.partition("def("), now.partition("def(")
    if not is_function or old_kind != new_kind:
        return False
    old, new = (ast.parse(f"def f({text}: pass").body[0].args for text in (old, new))
    if (old.vararg and not new.vararg) or (old.kwarg and not new.kwarg):
        return False
    old, new = _parameters(old), _parameters(new)
    matched = []
    for name, position, default in old:
        match = next((it for it in new if name in (None, it[0]) and position in (None, it[1])), None)
        if match is None or default not in (None, match[2]):
            return False
        matched.append(match)
    return all(it in matched or it[2] is not None for it in new)


def _parameters(arguments):
    """The name, position and default of each. None stands for one that it lacks."""
    names = [None] * len(arguments.posonlyargs) + [each.arg for each in arguments.args]
    defaults = [None] * (len(names) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    places = [*((name, at) for at, name in enumerate(names)), *((each.arg, None) for each in arguments.kwonlyargs)]
    return [(*place, default and ast.unparse(default)) for place, default in zip(places, defaults, strict=True)]
