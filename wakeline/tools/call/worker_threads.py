"""Threads for sync tools. One cannot be stopped, so there is no limit to them: one that hangs holds up no other
call, and no shutdown. One that has finished waits a while for the next call."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

_IDLE_SECONDS = 10
Job = tuple[Callable[[], Any], contextvars.Context, "asyncio.Future[Any]"]
_idle: list[SimpleQueue[Job]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def in_thread(function: Callable[[], Any]) -> "asyncio.Future[Any]":
    """What a function returns or raises in another thread, where it sees this task's context variables."""
    try:
        jobs = _idle.pop()
    except IndexError:
        threading.Thread(target=_work, args=[jobs := SimpleQueue()], name="tool", daemon=True).start()
    jobs.put((function, contextvars.copy_context(), future := asyncio.get_running_loop().create_future()))
    return future


def _work(jobs: SimpleQueue[Job]) -> None:
    while True:
        try:
            _run(*jobs.get(timeout=_IDLE_SECONDS), jobs)
        except Empty:
            with suppress(ValueError):  # It has just been taken, and its job is on the way.
                _idle.remove(jobs)
                return


def _run(function: Callable[[], Any], context: contextvars.Context, future: "asyncio.Future[Any]", jobs: Any) -> None:
    result = None
    error: BaseException | None = None
    try:
        result = None if future.cancelled() else context.run(function)
    except StopIteration as stop:  # No future can carry this one.
        error = RuntimeError(f"The tool raised {stop!r}")
    except BaseException as raised:
        error = raised
    _idle.append(jobs)
    with suppress(RuntimeError):  # The loop has closed.
        future.get_loop().call_soon_threadsafe(_settle, future, result, error)


def _settle(future: "asyncio.Future[Any]", result: Any, error: BaseException | None) -> None:
    if not future.done():
        future.set_result(result) if error is None else future.set_exception(error)
