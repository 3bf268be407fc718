"""Background work."""

import asyncio
import logging
from collections import deque
from collections.abc import Coroutine
from typing import Any, TypeVar

logger = logging.getLogger("wakeline")
T = TypeVar("T")


class Tasks:
    """The tasks that an agent has started."""

    def __init__(self) -> None:
        self._running: dict[asyncio.Task[Any], bool] = {}
        self._failed: deque[asyncio.Task[Any]] = deque(maxlen=100)

    @property
    def running(self) -> list["asyncio.Task[Any]"]:
        """Those that have not ended."""
        return [task for task in self._running if not task.done()]

    @property
    def failed(self) -> list["asyncio.Task[Any]"]:
        """The last hundred that raised. Each is logged too."""
        return list(self._failed)

    def cancel_all(self) -> None:
        """Cancel those that are running."""
        for task in self.running:
            task.cancel()

    def _create(self, work: Coroutine[Any, Any, T], name: str | None, *, awaited: bool = False) -> "asyncio.Task[T]":
        """Start one. The end of a turn waits for one that is `awaited`, and cancels any other."""
        task = asyncio.create_task(work, name=name)
        self._running[task] = awaited
        task.add_done_callback(self._ended)
        return task

    async def _wait(self, *, only_awaited: bool = False) -> None:
        """Wait for them, and for those that they start."""
        me = asyncio.current_task()
        while tasks := [t for t, awaited in self._running.items() if t is not me and (awaited or not only_awaited)]:
            await asyncio.wait(tasks)

    def _ended(self, task: "asyncio.Task[Any]") -> None:
        del self._running[task]
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self._failed.append(task)
            logger.error("The task %s failed", task.get_name(), exc_info=error)
