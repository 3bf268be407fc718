"""Passing a thread's events to its agent's handlers. Like subscribers, handlers get stored events only, in order."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from wakeline.agents.define.events import Event, Route
from wakeline.agents.env.definition import Definition
from wakeline.agents.env.mode_parameters import masked_parameters
from wakeline.records import log
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.fold.turn import turn_of

BUILT_IN = frozenset(cls.__name__ for cls in log.Event.__subclasses__())
"""The names of the events that Wakeline itself writes to a thread log."""
_INTERNAL = {"holder", "request", "shown", "outcome", "wording", "calls", "plain", "failed", "external", "masked"}
"""The fields of log records that handlers are not given."""


class Dispatcher:
    """A reader that passes a projection's new events to handlers. It has its own task, so handlers delay no step."""

    def __init__(self, routes: Sequence[Route], handle: Callable[[Event], Awaitable[object]], *, lasting: bool) -> None:
        self._routes = routes
        self._handle = handle
        self._lasting = lasting
        """False if each holder of the thread has a dispatcher of its own, which leaves later events to the next."""
        self._seq = 0
        """The sequence number of the last record that was passed on or skipped."""
        self._start_seq = 0
        """The sequence number at which the previous holder left off."""
        self._task: asyncio.Task[None] | None = None

    def begin(self, projection: ThreadProjection) -> None:
        """Skip the events that earlier holders of the thread were responsible for."""
        self._start_seq = projection.handled_seq
        self._seq = max(self._seq, self._start_seq)

    def wake(self, projection: ThreadProjection, context: contextvars.Context | None = None) -> None:
        """Start passing new events to the handlers, unless that is under way. They run in `context`, if given."""
        if not self._routes:
            self._seq = projection.last_seq
        elif self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run(projection), context=context)

    async def drain(self) -> None:
        """Wait until the handlers have had every event. Return at once in a handler, which would wait for itself."""
        while self._task and not self._task.done() and self not in _handling.get():
            await asyncio.wait([self._task])

    def cancel(self) -> None:
        """Cancel the handler that is running, and stop passing on events until the next `wake`."""
        if self._task:
            self._task.cancel()

    async def _run(self, projection: ThreadProjection) -> None:
        _handling.set(_handling.get() | {self})
        for seq, record in projection.events_after(self._seq):
            if not self._lasting and self._start_seq < projection.handled_seq < seq:
                return  # This holder has let go of the thread, so the rest is for the next holder.
            self._seq = seq
            name = type(record).__name__
            # A custom event has been handled already, by the `apply` or `do` that sent it.
            if name != "CustomEvent" and any(route.name == name for route in self._routes):
                await self._handle(Event(name, event_data(projection, record, seq)))


_handling = contextvars.ContextVar("wakeline_handling", default=frozenset[Dispatcher]())
"""The dispatchers whose handlers the running task is part of."""


def masked_event(event: Event, definition: Definition) -> Event:
    """Return a built-in event with the secrets masked in a client's context or in a mode's parameters."""
    data = dict(event.data)
    if event.name == "TurnQueued":
        data["context"] = masked_parameters(definition, None, data["context"])
    elif event.name == "ModeEntered":
        data["parameters"] = masked_parameters(definition, data["mode"], data["parameters"])
    return Event(event.name, data)


def event_data(projection: ThreadProjection, record: log.Event, seq: int) -> dict[str, Any]:
    """Return the data that handlers get for a built-in event: its public fields, and the objects that its ids name."""
    data = {name: value for name, value in vars(record).items() if name not in _INTERNAL}
    if isinstance(record, log.ApprovalDecided) and isinstance(record.arguments, dict):
        data["arguments"] = record.arguments | record.masked
    if "call_id" in data:
        data["tool_execution"] = projection.calls[data["call_id"]].execution
    if "approval_id" in data:
        data["approval"] = projection.approvals[data["approval_id"]].approval
    if record.turn_id and type(record).__name__.startswith("Turn"):
        data["turn"] = turn_of(projection.turns[record.turn_id])
    return data | {"seq": seq}
