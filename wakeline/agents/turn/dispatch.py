"""A thread's events for its agent's handlers. They see each once it is stored, in order, as subscribers do."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from wakeline.agents.define.events import Event, Route
from wakeline.records import log
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.fold.turn import turn_of

BUILT_IN = frozenset(cls.__name__ for cls in log.Event.__subclasses__())
_INTERNAL = {"holder", "request", "shown", "outcome", "calls", "plain", "failed", "external", "masked"}


class Dispatcher:
    """Follows a transcript in a task of its own, so that a slow handler holds up no step."""

    def __init__(self, routes: Sequence[Route], handle: Callable[[Event], Awaitable[object]], *, lasting: bool) -> None:
        self._routes, self._handle = routes, handle
        self.seq = 0
        self._lasting = lasting
        """False if each holder of the thread has a dispatcher of its own, which leaves later events to the next."""
        self._began = 0
        self._task: asyncio.Task[None] | None = None

    def begin(self, projection: ThreadProjection) -> None:
        """Go on from where the last holder of the thread left off."""
        self._began = projection.handled_seq
        self.seq = max(self.seq, self._began)

    def wake(self, projection: ThreadProjection, context: contextvars.Context | None = None) -> None:
        """Pass on what is new."""
        if not self._routes:
            self.seq = projection.last_seq
        elif self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run(projection), context=context)

    async def drain(self) -> None:
        """Wait for the handlers, unless this is one of them."""
        while self._task and not self._task.done() and self not in _handling.get():
            await asyncio.wait([self._task])

    def cancel(self) -> None:
        """Stop the handler that is running."""
        if self._task:
            self._task.cancel()

    async def _run(self, projection: ThreadProjection) -> None:
        _handling.set(_handling.get() | {self})
        for seq, record in projection.events_after(self.seq):
            if not self._lasting and self._began < projection.handled_seq < seq:
                return
            self.seq, name = seq, type(record).__name__
            if name != "CustomEvent" and any(route.name == name for route in self._routes):
                await self._handle(Event(name, _data(projection, record, seq)))


_handling = contextvars.ContextVar("wakeline_handling", default=frozenset[Dispatcher]())


def _data(projection: ThreadProjection, record: log.Event, seq: int) -> dict[str, Any]:
    data = {name: value for name, value in vars(record).items() if name not in _INTERNAL}
    if "call_id" in data:
        data["tool_execution"] = projection.calls[data["call_id"]].execution
    if "approval_id" in data:
        data["approval"] = projection.approvals[data["approval_id"]].approval
    if record.turn_id and type(record).__name__.startswith("Turn"):
        data["turn"] = turn_of(projection.turns[record.turn_id])
    return data | {"seq": seq}
