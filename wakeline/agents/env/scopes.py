"""Scopes: values that hold for one block of a task, and for the tasks that the block starts."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Generic, Literal, NamedTuple, TypeVar

T = TypeVar("T")
Kind = Literal["config", "context", "tools", "hidden", "turn", "call", "providing"]
"""The kinds of layer. "hidden" holds the ids of messages to hide, "turn" a `TurnContext`, "call" the id of a tool call
that is running, and "providing" the key of a context provider that is running."""


class Layer(NamedTuple):
    """The value that one open scope sets for one agent."""

    owner: object
    """The `key` of the agent's env."""
    kind: Kind
    value: Any


_LAYERS: ContextVar[tuple[Layer, ...]] = ContextVar("wakeline_layers", default=())


def layers_of(owner: object) -> list[Layer]:
    """Return the layers that the running task has for one agent, outermost first."""
    return [layer for layer in _LAYERS.get() if layer.owner is owner]


def values_of(kind: Kind) -> list[Any]:
    """Return the values of the running task's layers of one kind, for all agents, outermost first."""
    return [layer.value for layer in _LAYERS.get() if layer.kind == kind]


@contextmanager
def layered(owner: object, kind: Kind, value: Any) -> Iterator[None]:
    """Add a layer to the running task for the length of a block."""
    before = _LAYERS.get()
    _LAYERS.set((*before, Layer(owner, kind, value)))
    try:
        yield
    finally:
        _LAYERS.set(before)  # `reset(token)` would fail if another task finishes the generator around this block.


class Scope(Generic[T]):
    """A context manager, for `with` or `async with`, that yields the agent to use inside its block."""

    def __init__(self, agent: T, manager: AbstractContextManager[object]) -> None:
        self._agent = agent
        self._manager = manager

    def __enter__(self) -> T:
        self._manager.__enter__()
        return self._agent

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        self._manager.__exit__(kind, error, at)

    async def __aenter__(self) -> T:
        return self.__enter__()

    async def __aexit__(self, *details: Any) -> None:
        self.__exit__(*details)
