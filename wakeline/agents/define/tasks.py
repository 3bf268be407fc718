"""`Tasks`, which keeps track of an agent's background tasks."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from typing import Any, TypeVar

from wakeline.errors import log_failure

T = TypeVar("T")


class Tasks:
    """The background tasks that an agent has started."""

    def __init__(self) -> None:
        self._running: dict[asyncio.Task[Any], bool] = {}
        """Each unfinished task, with whether the end of a turn waits for it."""
        self._failed: deque[asyncio.Task[Any]] = deque(maxlen=100)

    @property
    def running(self) -> list["asyncio.Task[Any]"]:
        """The tasks that have not ended."""
        return [task for task in self._running if not task.done()]

    @property
    def failed(self) -> list["asyncio.Task[Any]"]:
        """The last hundred tasks that raised an exception. Each exception is also logged."""
        return list(self._failed)

    def cancel_all(self) -> None:
        """Cancel every task that is still running."""
        for task in self.running:
            task.cancel()

    def _create(self, work: Coroutine[Any, Any, T], name: str | None, *, awaited: bool = False) -> "asyncio.Task[T]":
        """Start a task. The end of a turn waits for the task if it is `awaited`, and otherwise cancels it."""
        task = asyncio.create_task(work, name=name)
        self._running[task] = awaited
        task.add_done_callback(self._on_done)
        return task

    async def _wait(self, *, only_awaited: bool = False) -> None:
        """Wait for the running tasks, and for any tasks that they start. A task never waits for itself."""
        current = asyncio.current_task()
        while True:
            tasks = {task for task, awaited in self._running.items() if awaited or not only_awaited} - {current}
            if not tasks:
                return
            await asyncio.wait(tasks)

    def _on_done(self, task: "asyncio.Task[Any]") -> None:
        del self._running[task]
        if task.cancelled():
            return
        error = task.exception()
        if isinstance(error, Exception):
            self._failed.append(task)
            log_failure(f"The task {task.get_name()} failed", error)
