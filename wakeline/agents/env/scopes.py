"""Settings that hold for a block of one task, and for the tasks that it starts."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Generic, Literal, NamedTuple, TypeVar

T = TypeVar("T")
Kind = Literal["config", "context", "tools", "hidden", "place", "providing"]


class Layer(NamedTuple):
    """What one scope sets for one agent."""

    owner: object
    kind: Kind
    value: Any


_LAYERS: ContextVar[tuple[Layer, ...]] = ContextVar("wakeline_layers", default=())


def layers_of(owner: object) -> list[Layer]:
    """An agent's layers in this task, outermost first."""
    return [layer for layer in _LAYERS.get() if layer.owner is owner]


def values_of(kind: Kind) -> list[Any]:
    """What the layers of a kind set in this task for any agent, outermost first."""
    return [layer.value for layer in _LAYERS.get() if layer.kind == kind]


@contextmanager
def layered(owner: object, kind: Kind, value: Any) -> Iterator[None]:
    """One more layer for the length of a block."""
    before = _LAYERS.get()
    _LAYERS.set((*before, Layer(owner, kind, value)))
    try:
        yield
    finally:
        _LAYERS.set(before)  # A token could not be used where a generator is finished by another task.


class Scope(Generic[T]):
    """For `with` or `async with`. It gives the agent to use inside it."""

    def __init__(self, agent: T, manager: AbstractContextManager[object]) -> None:
        self._agent, self._manager = agent, manager

    def __enter__(self) -> T:
        self._manager.__enter__()
        return self._agent

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        self._manager.__exit__(kind, error, at)

    async def __aenter__(self) -> T:
        return self.__enter__()

    async def __aexit__(self, *details: Any) -> None:
        self.__exit__(*details)
