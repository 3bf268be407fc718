"""`Context()`: parameters that Wakeline fills, in tools, hooks, handlers and providers alike."""

import inspect
import typing
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from wakeline.entities.classes.annotations import alternatives
from wakeline.errors import DefinitionError
from wakeline.records.text import plain_copy
from wakeline.registry.edit.unit_of_work import Entities

_REQUIRED: Any = object()


@dataclass(frozen=True)
class _Marker:
    key: str | None
    default: Any
    default_factory: Callable[[], Any] | None


def Context(
    key: str | None = None, *, default: Any = _REQUIRED, default_factory: Callable[[], Any] | None = None
) -> Any:
    """Mark a parameter as injected: by its type, or with a `key` from the agent's context.

    Use it as the default or inside `Annotated`. The model neither sees such a parameter nor can set it.
    """
    return _Marker(key, default, default_factory)


class MissingContext(KeyError):
    """A context value that a function asks for is not set."""

    def __str__(self) -> str:
        return str(self.args[0])


class Lazy(NamedTuple):
    """A supply that is made only when something asks for it."""

    make: Callable[[], Awaitable[Any]]
    is_async: bool = False
    """Set for an async provider's value, which cannot be read without awaiting."""


@dataclass(frozen=True, slots=True)
class Injectables:
    """What can be injected at some moment."""

    by_type: Mapping[type, Any] = field(default_factory=dict)
    by_key: Mapping[str, Any] = field(default_factory=dict)
    edit: Callable[[], AbstractAsyncContextManager[Entities]] | None = None
    """Gives a function that is no tool its unit of work."""

    def including(self, *objects: Any) -> "Injectables":
        """These supplies and some more objects, each under its class."""
        return replace(self, by_type={**self.by_type, **{type(each): each for each in objects}})


class Parameter(NamedTuple):
    """A parameter that the caller gives. What it lacks is `inspect.Parameter.empty`."""

    name: str
    annotation: Any
    default: Any

    @property
    def has_default(self) -> bool:
        """Whether the caller can leave it out."""
        return self.default is not inspect.Parameter.empty


class Signature:
    """A function's parameters, split into those that are given and those that are injected."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self.given: list[Parameter] = []
        self.injected: dict[str, tuple[Any, _Marker]] = {}
        try:
            signature = inspect.signature(function, eval_str=True)
            hints = typing.get_type_hints(function, include_extras=True) if inspect.isroutine(function) else {}
        except NameError as error:
            raise UndefinedName(f"{self.name}: {error}. Define or import it at the top of the module") from None
        self.returns = hints.get("return", signature.return_annotation)
        for name, parameter in signature.parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise DefinitionError(f"{self.name}({parameter}): it is called with named arguments. Name each one")
            self._add(Parameter(name, hints.get(name, parameter.annotation), parameter.default))

    def _add(self, parameter: Parameter) -> None:
        name, annotation, default = parameter
        extras = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
        if any(each is Context for each in (default, *extras)):
            raise DefinitionError(f"{self.name}({name}): Context must be called. Write Context()")
        marker = next((each for each in (default, *extras) if isinstance(each, _Marker)), None)
        if marker is None:
            self.given.append(parameter)
            return
        if default is not marker and default is not inspect.Parameter.empty:
            marker = _Marker(marker.key, default, None)
        wanted = [option for option in alternatives(annotation) if option is not type(None)]
        self.injected[name] = wanted[0] if len(wanted) == 1 else annotation, marker

    def wants(self, cls: type) -> str | None:
        """The name of a parameter that asks for this type."""
        return next(
            (name for name, (wanted, marker) in self.injected.items() if wanted is cls and not marker.key), None
        )

    def check_can_await(self) -> None:
        """Raise `DefinitionError` if it is not async and asks for something whose calls are awaited."""
        if not self.is_async and (asking := self.wants(Entities)):
            raise DefinitionError(
                f"{self.name}({asking}) asks for Entities, whose calls are awaited. Make it an async def"
            )

    def check(self, available: Collection[type]) -> None:
        """Raise `DefinitionError` unless everything that is asked for by type is among these."""
        self.check_can_await()
        for name, (wanted, marker) in self.injected.items():
            if marker.key is None and _provider(wanted, available) is None:
                kinds = ", ".join(sorted(cls.__name__ for cls in available))
                what = "no annotation" if wanted is inspect.Parameter.empty else getattr(wanted, "__name__", wanted)
                raise DefinitionError(
                    f"{self.name}({name}): Context() cannot inject {what} here. It can inject {kinds}. "
                    f'For a value of the agent\'s context, write Context("{name}")'
                )

    def require_injected(self, what: str, given: int = 0) -> None:
        """Raise `DefinitionError` if it needs more than the first few of its parameters to be given."""
        for parameter in self.given[given:]:
            if not parameter.has_default:
                raise DefinitionError(
                    f"{self.name}({parameter.name}): nothing gives this to {what}. Write {parameter.name}: Agent = "
                    f'Context() for a type, or {parameter.name} = Context("{parameter.name}") for a context value'
                )

    async def call(self, injectables: Injectables, given: Mapping[str, Any] = {}) -> Any:
        """What the function returns. If it asks for `Entities`, its edits are committed when it does."""
        if injectables.edit and self.wants(Entities):
            async with injectables.edit() as entities:
                return await self.function(**given, **await self.inject(injectables.including(entities)))
        result = self.function(**given, **await self.inject(injectables))
        return await result if inspect.isawaitable(result) else result

    async def inject(self, injectables: Injectables) -> dict[str, Any]:
        """The injected arguments. Raises a `KeyError` that names a missing context value."""
        values = {}
        for name, (wanted, marker) in self.injected.items():
            if marker.key is None and (provider := _provider(wanted, injectables.by_type)):
                values[name] = injectables.by_type[provider]
            elif marker.key is not None and marker.key in injectables.by_key:
                values[name] = injectables.by_key[marker.key]
            elif marker.default_factory:
                values[name] = marker.default_factory()
            elif marker.default is not _REQUIRED:
                values[name] = plain_copy(marker.default)
            else:
                what = f"the context value {marker.key!r}" if marker.key else f"a {wanted.__name__}"
                raise MissingContext(f"{self.name} needs {what}, and there is none here")
            if isinstance(values[name], Lazy):
                values[name] = await values[name].make()
        return values


class UndefinedName(DefinitionError):
    """An annotation names something that does not exist, or not yet."""


def _provider(wanted: Any, available: Collection[type]) -> type | None:
    if wanted in available:
        return typing.cast(type, wanted)
    concrete = isinstance(wanted, type) and wanted not in (object, Any)
    return next((cls for cls in available if concrete and wanted in cls.__mro__), None)
