"""Events and their handlers."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Collection, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from wakeline.agents.define.tasks import Tasks
from wakeline.errors import DefinitionError
from wakeline.tools.injection import Injectables, Signature

logger = logging.getLogger("wakeline")
F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Event:
    """What a handler is told. Each item of `data` is also an attribute."""

    name: str
    data: Mapping[str, Any]

    def __getattr__(self, key: str) -> Any:
        if key == "data" or key not in self.data:
            raise AttributeError(f"This event has no {key}")
        return self.data[key]


@dataclass(frozen=True, slots=True)
class Route:
    """A handler, and the events that it is for."""

    name: str
    priority: int
    predicate: Callable[[Event], bool] | None
    signature: Signature


class EventRouter:
    """Passes events to handlers, highest priority first. A handler that fails is logged, and stops nothing."""

    def __init__(self) -> None:
        self._own_routes: list[Route] = []
        self._own_tasks = Tasks()

    @property
    def _routes(self) -> list[Route]:
        return self._own_routes

    @property
    def tasks(self) -> Tasks:
        """Its background work."""
        return self._own_tasks

    def _injectable_types(self) -> Collection[type]:
        return [type(self)]

    def _injectables(self) -> Injectables:
        return Injectables().including(self)

    def _publish(self, event: Event) -> bool:
        """Called with each event that is given to `apply` or `do`. False if it was sent before."""
        return True

    def on(
        self, event: str, *, priority: int = 0, predicate: Callable[[Event], bool] | None = None
    ) -> Callable[[F], F]:
        """Register a handler. A parameter named as an item of the event's data gets that, and any other the `Event`."""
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
        """Await an event's handlers, and return the results of those that did not fail."""
        self._publish(Event(event, data))
        return await self._handle(Event(event, data))

    def do(self, event: str, /, **data: Any) -> None:
        """Start an event's handlers without waiting for them."""
        if self._publish(Event(event, data)):
            self.tasks._create(self._handle_apart(Event(event, data)), f"event {event}", awaited=True)

    def create_task(self, work: Coroutine[Any, Any, T], *, name: str | None = None) -> "asyncio.Task[T]":
        """Start background work. What an agent starts in a turn is cancelled when the turn ends or waits."""
        return self.tasks._create(work, name)

    async def wait_for_tasks(self) -> None:
        """Wait until no background work is left. What failed is in `tasks.failed`."""
        await self.tasks._wait()

    async def _handle_apart(self, event: Event) -> None:
        await self._handle(event)

    async def _handle(self, event: Event) -> list[Any]:
        results = []
        for route in [route for route in self._routes if route.name == event.name]:
            try:
                if route.predicate is None or route.predicate(event):
                    results.append(await route.signature.call(self._injectables(), _arguments(route.signature, event)))
            except Exception:
                logger.exception("The handler %s failed on %s", route.signature.name, event.name)
        return results


def _arguments(signature: Signature, event: Event) -> dict[str, Any]:
    lacking = [each.name for each in signature.given if each.name not in event.data and not each.has_default]
    if len(lacking) > 1:
        raise DefinitionError(f"{signature.name} takes {', '.join(lacking)}, and the event has {', '.join(event.data)}")
    named = {each.name: event.data[each.name] for each in signature.given if each.name in event.data}
    return named | dict.fromkeys(lacking, event)
