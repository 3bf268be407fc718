"""Fills the `Context()` parameters of a user's function, such as a tool, a hook, a handler or a context provider."""

import inspect
import typing
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from wakeline.entities.classes.annotations import alternatives
from wakeline.entities.classes.secret_fields import holds_secrets
from wakeline.errors import DefinitionError
from wakeline.records.text import plain_copy
from wakeline.registry.edit.entities import Entities

_REQUIRED: Any = object()


@dataclass(frozen=True)
class _Marker:
    """The object that `Context()` returns, by which `Signature` recognises an injected parameter."""

    key: str | None
    default: Any
    default_factory: Callable[[], Any] | None


def Context(
    key: str | None = None, *, default: Any = _REQUIRED, default_factory: Callable[[], Any] | None = None
) -> Any:
    """Mark a parameter as injected: by its type, or with a `key` from the agent's context.

    Write `Context()` as the parameter's default or inside `Annotated`. The model cannot see or set the parameter.
    """
    return _Marker(key, default, default_factory)


def mentions_context(parameter: inspect.Parameter) -> bool:
    """Return whether a parameter looks injected, without evaluating an annotation that is written as text."""
    annotation = parameter.annotation
    if isinstance(annotation, str) and f"{Context.__name__}(" in annotation:
        return True
    return any(each is Context or isinstance(each, _Marker) for each in (parameter.default, *get_args(annotation)))


class MissingContext(KeyError):
    """A context value that a function asks for is not set."""

    def __str__(self) -> str:
        return str(self.args[0])  # `KeyError` would put quotes around the message.


class UndefinedName(DefinitionError):
    """An annotation uses a name that is not defined, or is not defined yet."""


class Lazy(NamedTuple):
    """An injectable value that is computed only when a function asks for it."""

    make: Callable[[], Awaitable[Any]]
    is_async: bool = False
    """Whether the value comes from an async context provider, and so cannot be read without awaiting."""


@dataclass(frozen=True, slots=True)
class Injectables:
    """The values that `Context()` parameters can receive, looked up by type or by context key."""

    by_type: Mapping[type, Any] = field(default_factory=dict)
    by_key: Mapping[str, Any] = field(default_factory=dict)
    edit: Callable[[], AbstractAsyncContextManager[Entities]] | None = None
    """Opens a unit of work for a function that asks for `Entities` and is not a tool, such as a hook."""

    def including(self, *objects: Any) -> "Injectables":
        """Return a copy that can also inject each of `objects` by its class."""
        added = {type(value): value for value in objects}
        return replace(self, by_type={**self.by_type, **added})


class Parameter(NamedTuple):
    """A parameter whose value the caller gives. A missing annotation or default is `inspect.Parameter.empty`."""

    name: str
    annotation: Any
    default: Any

    @property
    def has_default(self) -> bool:
        """Whether the caller may leave the argument out."""
        return self.default is not inspect.Parameter.empty


class Signature:
    """A function's parameters, split into the `given` ones, which a caller passes, and the `injected` ones.

    A `variadic` function may also take `*args` and `**kwargs`, which are in neither group.
    """

    def __init__(self, function: Callable[..., Any], *, variadic: bool = False) -> None:
        self.function = function
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self.given: list[Parameter] = []
        self.injected: dict[str, tuple[Any, _Marker]] = {}
        """The wanted type and the `Context()` marker of each injected parameter, by the parameter's name."""
        try:
            signature = inspect.signature(function, eval_str=True)
            hints = typing.get_type_hints(function, include_extras=True) if inspect.isroutine(function) else {}
        except NameError as error:
            raise UndefinedName(f"{self.name}: {error}. Define or import it at the top of the module") from None
        self.returns = hints.get("return", signature.return_annotation)
        for name, parameter in signature.parameters.items():
            if variadic and parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise DefinitionError(f"{self.name}({parameter}): it is called with named arguments. Name each one")
            self._add(Parameter(name, hints.get(name, parameter.annotation), parameter.default))

    def _add(self, parameter: Parameter) -> None:
        """Add a parameter to `injected` if it has a `Context()` marker, and otherwise to `given`."""
        name, annotation, default = parameter
        candidates = [default]
        if get_origin(annotation) is Annotated:
            candidates += get_args(annotation)[1:]
        if any(each is Context for each in candidates):
            raise DefinitionError(f"{self.name}({name}): Context must be called. Write Context()")
        markers = [each for each in candidates if isinstance(each, _Marker)]
        if not markers:
            self.given.append(parameter)
            return
        marker = markers[0]
        if parameter.has_default and default is not marker:  # As in `locale: Annotated[str, Context("locale")] = "en"`.
            marker = _Marker(marker.key, default, None)
        options = [option for option in alternatives(annotation) if option is not type(None)]
        wanted = options[0] if len(options) == 1 else annotation
        self.injected[name] = wanted, marker

    @cached_property
    def secret_keys(self) -> dict[str, Any]:
        """The type of each context value that the function asks for as a secret, or as a value that holds one."""
        found = {}
        for wanted, marker in self.injected.values():
            with suppress(NameError):  # Any object can be injected, even if its class's annotations do not resolve.
                if marker.key and holds_secrets(wanted):
                    found[marker.key] = wanted
        return found

    def wants(self, cls: type) -> str | None:
        """Return the name of the first parameter that asks to have `cls` injected by type, or None."""
        for name, (wanted, marker) in self.injected.items():
            if wanted is cls and not marker.key:
                return name
        return None

    def check_can_await(self) -> None:
        """Raise `DefinitionError` if the function is sync and asks for `Entities`, whose methods must be awaited."""
        if not self.is_async and (name := self.wants(Entities)):
            raise DefinitionError(
                f"{self.name}({name}) asks for Entities, whose calls are awaited. Make it an async def"
            )

    def check(self, available: Collection[type]) -> None:
        """Raise `DefinitionError` if the function asks for a type that is not `available`, or that it cannot await."""
        self.check_can_await()
        for name, (wanted, marker) in self.injected.items():
            if marker.key is None and _matching_class(wanted, available) is None:
                kinds = ", ".join(sorted(cls.__name__ for cls in available))
                if wanted is inspect.Parameter.empty:
                    type_name = "no annotation"
                else:
                    type_name = getattr(wanted, "__name__", wanted)
                raise DefinitionError(
                    f"{self.name}({name}): Context() cannot inject {type_name} here. It can inject {kinds}. "
                    f'For a value of the agent\'s context, write Context("{name}")'
                )

    def require_injected(self, what: str, given: int = 0) -> None:
        """Raise `DefinitionError` if the function has a required parameter that nothing will fill.

        Wakeline passes the first `given` parameters itself. `what` names the function's role for the error message.
        """
        for parameter in self.given[given:]:
            if not parameter.has_default:
                raise DefinitionError(
                    f"{self.name}({parameter.name}): nothing gives this to {what}. Write {parameter.name}: Agent = "
                    f'Context() for a type, or {parameter.name} = Context("{parameter.name}") for a context value'
                )

    async def call(self, injectables: Injectables, given: Mapping[str, Any] = {}) -> Any:
        """Call the function with the `given` arguments and the injected ones, and return its result.

        If the function asks for `Entities`, its edits are committed when it returns.
        """
        if injectables.edit and self.wants(Entities):
            async with injectables.edit() as entities:
                return await self.function(**given, **await self.inject(injectables.including(entities)))
        result = self.function(**given, **await self.inject(injectables))
        if inspect.isawaitable(result):
            return await result
        return result

    async def inject(self, injectables: Injectables) -> dict[str, Any]:
        """Return the injected arguments by name. Raise `MissingContext` for a parameter with no value or default."""
        values = {}
        for name, (wanted, marker) in self.injected.items():
            if marker.key is None and (cls := _matching_class(wanted, injectables.by_type)):
                value = injectables.by_type[cls]
            elif marker.key is not None and marker.key in injectables.by_key:
                value = injectables.by_key[marker.key]
            elif marker.default_factory:
                value = marker.default_factory()
            elif marker.default is not _REQUIRED:
                value = plain_copy(marker.default)
            else:
                missing = f"the context value {marker.key!r}" if marker.key else f"a {wanted.__name__}"
                raise MissingContext(f"{self.name} needs {missing}, and there is none here")
            if isinstance(value, Lazy):
                value = await value.make()
            values[name] = value
        return values


def _matching_class(wanted: Any, available: Collection[type]) -> type | None:
    """Return `wanted` if it is available, or else the first available subclass of it, or None."""
    if wanted in available:
        return typing.cast(type, wanted)
    if not isinstance(wanted, type) or wanted in (object, Any):
        return None
    for cls in available:
        if wanted in cls.__mro__:
            return cls
    return None
