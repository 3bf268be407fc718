"""Lets the tool calls of one process take turns at a root, so that they do not undo each other's reads.

The queues only save work. A call that goes ahead without its turn is still checked when it commits.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from cachetools import LRUCache

LONGEST_TURN = 20.0
"""Seconds after which a call loses its turn at a root to the next call in the queue."""
LONGEST_WAIT = 300.0
"""Seconds after which a call leaves a queue, however steadily the queue moves."""


@dataclass(eq=False)
class _Queue:
    """The call whose turn it is at one root, and the calls that wait, each with a function that wakes it."""

    holder: "Caller"
    since: float = field(default_factory=time.monotonic)
    waiting: deque[tuple["Caller", Callable[[], object]]] = field(default_factory=deque)


@dataclass(eq=False)
class Caller:
    """One tool call, as the queues know it. A `parent` is the call that this call is nested in."""

    parent: "Caller | None" = None
    children: set["Caller"] = field(default_factory=set)
    held: set["_Key"] = field(default_factory=set)
    waits_in: _Queue | None = None

    def lineage(self) -> list["Caller"]:
        """Return the calls that this call is nested in, outermost first, and then this call."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def waits_for(self) -> Iterator["Caller"]:
        """Yield the calls that have to get on before this call can end."""
        yield from list(self.children)
        if self.waits_in:
            yield self.waits_in.holder


_Key = tuple[str, Caller | None]
"""A root's name, and the enclosing call that holds the root, if one does. Its nested calls queue among themselves."""


class CallQueues:
    """A queue for each root that a tool call is working on."""

    def __init__(self) -> None:
        self._queues: dict[_Key, _Queue] = {}
        self.callers: set[Caller] = set()
        """The calls that are under way, whether or not they are in a queue."""
        self._left_at: LRUCache[str, float] = LRUCache(10_000)

    def was_left_since(self, name: str, moment: float) -> bool:
        """Return whether a call's turn at a root has ended since a `time.monotonic()`."""
        return self._left_at.get(name, 0) >= moment

    async def enter(self, caller: Caller, name: str, *, patience: float, displace: bool) -> bool:
        """Wait for a call's turn at a root, and return whether it came.

        The wait is given up if it would be a deadlock, or if one holder has had the root for `patience` seconds. With
        `displace`, a holder that has had it for `LONGEST_TURN` loses it to the next call.
        """
        key: _Key = (name, None)
        for enclosing in caller.lineage()[:-1]:
            if key in enclosing.held:
                key = (name, enclosing)
        queue = self._queues.get(key)
        if queue is None:
            self._queues[key] = _Queue(caller)
            caller.held.add(key)
            return True
        if _depends_on(queue.holder, caller):
            return False
        woken = asyncio.Event()
        place = caller, partial(asyncio.get_running_loop().call_soon_threadsafe, woken.set)
        queue.waiting.append(place)
        caller.waits_in = queue
        began = time.monotonic()
        try:
            while key not in caller.held and not woken.is_set():
                now = time.monotonic()
                displace_at = queue.since + LONGEST_TURN if displace else began + LONGEST_WAIT
                give_up_at = min(max(queue.since, began) + patience, began + LONGEST_WAIT)
                if displace and now >= displace_at:
                    self.leave(queue.holder, key)
                elif now >= give_up_at:
                    return False
                else:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(min(displace_at, give_up_at) - now):
                            await woken.wait()
            return True
        finally:
            caller.waits_in = None
            with suppress(ValueError):
                queue.waiting.remove(place)

    def leave(self, caller: Caller, key: _Key) -> None:
        """End a call's turn at a root, and give the root to the next call."""
        caller.held.remove(key)
        self._left_at[key[0]] = time.monotonic()
        queue = self._queues[key]
        if not queue.waiting:
            del self._queues[key]
            return
        queue.holder, wake = queue.waiting.popleft()
        queue.since = time.monotonic()
        queue.holder.held.add(key)
        queue.holder.waits_in = None
        wake()


def _depends_on(start: Caller, target: Caller) -> bool:
    """Return whether `start` cannot end until `target` gets on."""
    seen = {start}
    pending = [start]
    while pending:
        caller = pending.pop()
        if caller is target:
            return True
        unseen = set(caller.waits_for()) - seen
        seen |= unseen
        pending += unseen
    return False
