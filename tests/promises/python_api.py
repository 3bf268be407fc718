"""A package's public API as lines of text, and what it takes to keep the promise in each.

The names of members come from the source, so nothing shows that a Python version or a library adds to a class.
"""

import ast
import contextlib
import dataclasses
import enum
import inspect
import re
import typing

from tests.promises.python_types import Speller, fits, source_of
from tests.promises.snapshots import Break

_SPECIAL = re.compile(r"__(call|[gsd]e[tl]item|getattr|contains|iter|len|a?enter|a?exit|add|sub|init_subclass)__")
_NO_BASES = (object, typing.Generic, typing.Protocol)
_MANAGERS = {
    contextlib.contextmanager(iter).__code__: contextlib.AbstractContextManager,
    contextlib.asynccontextmanager(iter).__code__: contextlib.AbstractAsyncContextManager,
}
"""By the code of their wrappers, what these decorators return in place of the iterator that is annotated."""
_ANY = ast.Name("Any")


def describe(package, *, received=(), opaque=(), overridable=()):
    """What a package exports, and the classes that those hand out: a description by name.

    Users only get the `received` classes and do not make them, and only pass on the `opaque` ones. They may
    write their own version of the `overridable` methods.
    """
    exported = {name: getattr(package, name) for name in package.__all__}
    api, given = {}, []
    for name in (name for name, it in exported.items() if inspect.isfunction(it)):
        api |= _overloads(name, exported[name], given)
    classes = {it: name for name, it in exported.items() if inspect.isclass(it)}
    api |= {name: f"constant {_value(it)}" for name, it in exported.items() if not callable(it)}

    def is_ours(cls):
        return cls.__module__.partition(".")[0] == package.__name__

    for cls in (pending := list(classes)):
        name, lineage = classes[cls], [each for each in cls.__mro__ if is_ours(each)]
        assert name not in api, f"Two public things are called {name}"
        members = {member: owner for owner in reversed(lineage) for member in _declared(owner)}
        api[name] = _kind(cls, members) if exported.get(name) is cls else f"unexported {_kind(cls, members)}"
        for member, owner in members.items():
            api |= _member(f"{name}.{member}", lineage, owner, given)
        if exported.get(name) is cls and name not in received and (constructor := _constructor(cls, lineage)):
            api[f"{name}.__init__"] = _function(constructor, [], cls)
        foreign = cls.__mro__ if issubclass(cls, BaseException) else [b for each in lineage for b in each.__bases__]
        bases = [each for each in lineage[1:] if each in exported.values()]
        bases += [each for each in foreign if not is_ours(each) and each not in _NO_BASES]
        api |= {f"{name}<{base.__name__}>": "base" for base in bases}
        for each in filter(is_ours, given):
            if each not in classes and each.__name__ not in opaque:
                classes[each] = each.__name__
                pending.append(each)
    api = {
        name: re.sub(r"\w+", lambda word: "Private" if word[0] in opaque else word[0], it) for name, it in api.items()
    }
    return api | {name: f"overridable {api[name]}" for name in overridable}


def breaks(promised, api):
    """Return each promise that an API does not keep."""
    protocols = tuple(f"{name}." for name, was in promised.items() if was.startswith("protocol"))
    # What users implement cannot gain even an optional parameter.
    exact = {name for name, was in promised.items() if name.startswith(protocols) or was.startswith("overridable")}
    return [
        Break(_name_for_users(name), f"{name} was `{was}`, and is " + (f"`{api[name]}`" if name in api else "gone"))
        for name, was in promised.items()
        if api.get(name) != was and (name not in api or name in exact or not _still_serves(was, api[name]))
    ]


def _name_for_users(name):
    """Return `Till` for `Till.__init__` or `Till<Base>`, `Till.find` for an overload, and `seed` for `setting seed`."""
    return re.sub(r"\.__init__$|<.*| \d+$", "", name).split()[-1]


def dumps(api):
    """The text of a snapshot."""
    return "".join(f"{name}: {api[name]}\n" for name in sorted(api))


def loads(text):
    """The API in a snapshot."""
    return dict(line.split(": ", 1) for line in text.splitlines())


def _body(cls):
    (body,) = (it for it in source_of(cls.__module__).body if isinstance(it, ast.ClassDef) and it.name == cls.__name__)
    return body


def _declared(cls):
    """The public names in a class's body, and those that its methods set on `self`."""
    body = _body(cls)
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


def _member(key, lineage, owner, given):
    """The lines for one member. The classes that it hands out are added to `given`."""
    cls, name = lineage[0], key.partition(".")[2]
    if issubclass(cls, enum.Enum) and name in cls.__members__:
        return {key: f"member {cls[name].value!r}"}
    found = inspect.getattr_static(cls, name, None)
    if isinstance(found, classmethod | staticmethod):
        lines = _overloads(key, found.__func__, given, owner if isinstance(found, classmethod) else None)
        return {key: f"class {text}" for key, text in lines.items()}
    if inspect.isfunction(found):
        return _overloads(key, found, given, owner)
    if isinstance(found, str) and not dataclasses.is_dataclass(cls):
        return {key: f"constant {found!r}"}
    if getter := getattr(found, "fget", None) or getattr(found, "func", None):
        annotation = inspect.get_annotations(getter).get("return")
    else:
        owner = next((each for each in lineage if _annotation(each, name)), owner)
        annotation = _annotation(owner, name)
    spell = Speller(owner.__module__, getattr(owner, "__parameters__", ()))
    text = f"attribute -> {spell(annotation)}" if annotation else "attribute"
    given += spell.classes
    return {key: text}


def _annotation(cls, name):
    """That of a field in a class's body, or on `self` in one of its methods."""
    annotated = (it for it in ast.walk(_body(cls)) if isinstance(it, ast.AnnAssign))
    return next(
        (ast.unparse(it.annotation) for it in annotated if ast.unparse(it.target) in (name, f"self.{name}")), None
    )


def _overloads(key, function, given, owner=None):
    """A function's line, and one for each of its overloads."""
    keyed = {f"{key} {number}": it for number, it in enumerate(typing.get_overloads(function), 1)}
    return {key: _function(it, given, owner) for key, it in ({key: function} | keyed).items()}


class _Text(str):
    __repr__ = str.__str__


def _function(function, given, owner=None):
    signature, parameters = inspect.signature(function), []
    spell = Speller(function.__module__, getattr(owner, "__parameters__", ()))

    def spelled(annotation):
        return annotation if annotation is signature.empty else _Text(spell(annotation))

    for each in list(signature.parameters.values())[bool(owner) :]:
        if typing.get_origin(each.annotation) is typing.Unpack:
            (options,) = typing.get_args(each.annotation)
            for key in sorted(options.__annotations__.keys() - {it.name for it in parameters}):
                default = each.empty if key in options.__required_keys__ else _Text("...")
                annotation = _Text(Speller(options.__module__)(options.__annotations__[key]))
                parameters.append(inspect.Parameter(key, each.KEYWORD_ONLY, default=default, annotation=annotation))
        else:
            default = each.empty if each.default is each.empty else _Text(_value(each.default))
            parameters.append(each.replace(annotation=spelled(each.annotation), default=default))
    returns, spell.classes = signature.return_annotation, []
    if manager := _MANAGERS.get(function.__code__):
        returns = manager[typing.get_args(returns)[0]]
    text = f"def{inspect.Signature(parameters, return_annotation=spelled(returns))}"
    given += spell.classes
    return f"async {text}" if inspect.iscoroutinefunction(function) else text


def _value(value):
    """A default as source text. One that has no stable spelling, such as a sentinel, is `...`."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, type):
        return value.__name__
    is_plain = isinstance(value, str | int | float | None) or value in ((), [], {}, frozenset())
    return repr(value) if is_plain else "..."


def _still_serves(was, now):
    """Whether every use of the old thing still works, and means the same."""
    if was == f"unexported {now}":
        return True
    was, now = (re.sub("^attribute", "attribute def()", text) for text in (was, now))
    (old_kind, is_function, old), (new_kind, _, new) = was.partition("def("), now.partition("def(")
    if not is_function or old_kind != new_kind:
        return False
    old, new = (ast.parse(f"def f({text}: pass").body[0] for text in (old, new))
    if not fits(new.returns or _ANY, old.returns or _ANY):
        return False
    old, new = _parameters(old.args), _parameters(new.args)
    matched = []
    for name, position, default, takes in old:
        match = next((it for it in new if name in (None, it[0]) and position in (None, it[1])), None)
        if match is None or default not in (None, match[2]) or not fits(takes, match[3]):
            return False
        matched.append(match)
    return all(it in matched or it[2] is not None for it in new)


def _parameters(arguments):
    """The name, position, default and type of each. None stands for one that it lacks."""
    ordered, named = arguments.posonlyargs + arguments.args, arguments.kwonlyargs
    defaults = [None] * (len(ordered) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    places = [(None if it in arguments.posonlyargs else it.arg, at) for at, it in enumerate(ordered)]
    places += [(it.arg, None) for it in named]
    rest = {"*": arguments.vararg, "**": arguments.kwarg}
    return [
        (*place, default and ast.unparse(default), it.annotation or _ANY)
        for place, default, it in zip(places, defaults, ordered + named, strict=True)
    ] + [(stars, None, "()", it.annotation or _ANY) for stars, it in rest.items() if it]
