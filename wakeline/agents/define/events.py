"""`EventRouter`, which passes named events to the handlers that are registered for them."""

import asyncio
import inspect
from collections.abc import Callable, Collection, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from wakeline.agents.define.tasks import Tasks
from wakeline.errors import DefinitionError, log_failure
from wakeline.tools.injection import Injectables, Signature

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Event:
    """A named event that is passed to handlers. Each item of `data` can also be read as an attribute."""

    name: str
    data: Mapping[str, Any]

    def __getattr__(self, key: str) -> Any:
        # While an event is being copied or unpickled, `data` is not set, and reading it here would recurse.
        if key == "data" or key not in self.data:
            raise AttributeError(f"This event has no {key}")
        return self.data[key]


@dataclass(frozen=True, slots=True)
class Route:
    """A registered handler, with the event name and the predicate that select its events."""

    name: str
    priority: int
    predicate: Callable[[Event], bool] | None
    signature: Signature


class EventRouter:
    """A router that passes each event to its handlers, highest priority first.

    If a handler raises, the exception is logged and the other handlers still run.
    """

    def __init__(self) -> None:
        self._own_routes: list[Route] = []
        self._own_tasks = Tasks()

    @property
    def _routes(self) -> list[Route]:
        return self._own_routes

    @property
    def tasks(self) -> Tasks:
        """The background tasks that this router has started."""
        return self._own_tasks

    def _injectable_types(self) -> Collection[type]:
        """Return the types that a handler may ask for with `Context()`."""
        return [type(self)]

    def _injectables(self) -> Injectables:
        """Return the values for a handler's `Context()` parameters."""
        return Injectables().including(self)

    def _publish(self, event: Event) -> bool:
        """Let a subclass record an event that was given to `apply` or `do`.

        Return False if the event was already published, as happens when a mode's handler is replayed.
        """
        return True

    def on(
        self, event: str, *, priority: int = 0, predicate: Callable[[Event], bool] | None = None
    ) -> Callable[[F], F]:
        """Return a decorator that registers a handler for the named event.

        A parameter that is named like an item of the event's data gets that item. One other parameter can take the
        whole `Event`.
        """
        if not (isinstance(event, str) and event):
            raise DefinitionError('Name the event, as in @agent.on("ToolCallCompleted")')
        if predicate is not None and inspect.iscoroutinefunction(predicate):
            raise DefinitionError(f"{predicate.__name__} is a predicate, which is not awaited. Make it a plain def")

        def register(function: F) -> F:
            signature = Signature(function)
            signature.check(self._injectable_types())
            self._routes.append(Route(event, priority, predicate, signature))
            self._routes.sort(key=lambda route: -route.priority)
            return function

        return register

    async def apply(self, event: str, /, **data: Any) -> list[Any]:
        """Await an event's handlers in turn, and return the result of each handler that did not fail."""
        self._publish(Event(event, data))
        return await self._handle(Event(event, data))

    def do(self, event: str, /, **data: Any) -> None:
        """Start an event's handlers without waiting for them."""
        if self._publish(Event(event, data)):
            self.tasks._create(self._handle_in_background(Event(event, data)), f"event {event}", awaited=True)

    def create_task(self, work: Coroutine[Any, Any, T], *, name: str | None = None) -> "asyncio.Task[T]":
        """Start a background task. A task that an agent starts in a turn is cancelled when the turn ends or waits."""
        return self.tasks._create(work, name)

    async def wait_for_tasks(self) -> None:
        """Wait until no background task is left. The tasks that raised are then in `tasks.failed`."""
        await self.tasks._wait()

    async def _handle_in_background(self, event: Event) -> None:
        """Run an event's handlers in the background task that `do` started."""
        await self._handle(event)

    async def _handle(self, event: Event) -> list[Any]:
        """Run an event's handlers in turn, and return the result of each handler that did not fail."""
        routes = [route for route in self._routes if route.name == event.name]
        results = []
        for route in routes:
            try:
                if route.predicate is None or route.predicate(event):
                    results.append(await route.signature.call(self._injectables(), _arguments(route.signature, event)))
            except Exception as error:
                log_failure(f"The handler {route.signature.name} failed on {event.name}", error)
        return results


def _arguments(signature: Signature, event: Event) -> dict[str, Any]:
    """Return a handler's arguments: items of the event's data by name, and the event for one remaining parameter."""
    arguments = {}
    unmatched = []
    for parameter in signature.given:
        if parameter.name in event.data:
            arguments[parameter.name] = event.data[parameter.name]
        elif not parameter.has_default:
            unmatched.append(parameter.name)
    if len(unmatched) > 1:
        raise DefinitionError(
            f"{signature.name} takes {', '.join(unmatched)}, and the event has {', '.join(event.data)}"
        )
    return arguments | dict.fromkeys(unmatched, event)
