"""Runs a tool's function within its time limit, without blocking the event loop.

A sync function runs on a worker thread. A thread cannot be stopped, so the threads are daemons and their number has no
limit: a function that hangs holds up neither other calls nor shutdown. An idle thread waits a while for the next call.
"""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from wakeline.registry.read.view import View
from wakeline.tools.call.ticket import Ticket
from wakeline.tools.define.tool import Tool

_IDLE_SECONDS = 10
_Job = tuple[Callable[[], Any], contextvars.Context, "asyncio.Future[Any]"]
_idle: list[SimpleQueue[_Job]] = []
"""The job queue of each idle thread."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # A forked process does not inherit the threads.


class TimedOut(Exception):
    """A tool ran past its time limit."""

    def __init__(self, *, still_running: bool = False) -> None:
        self.still_running = still_running
        """Whether the function goes on in its thread, which cannot be stopped."""


async def run_function(tool: Tool[..., Any], arguments: Mapping[str, Any], view: View, ticket: Ticket) -> Any:
    """Call a tool's function and return its result, or pass on its error. Raise `TimedOut` if it runs too long."""
    if tool._isolated:
        try:
            return await tool._isolated.call(tool._contract.signature, arguments, view, tool.timeout)
        except TimeoutError:
            raise TimedOut from None
    limit = asyncio.timeout(tool.timeout)
    in_thread = False
    try:
        async with limit:
            ticket.time_limit = limit
            if tool._contract.signature.is_async:
                result = await tool.function(**arguments)
            else:
                in_thread = True
                result = await _in_thread(lambda: tool.function(**arguments))
                in_thread = False
                if inspect.isawaitable(result):
                    result = await result
    except Exception:
        if not limit.expired():
            raise
    finally:
        ticket.time_limit = None
    if limit.expired():  # Even if the tool caught its cancellation and carried on.
        raise TimedOut(still_running=in_thread)
    return result


def _in_thread(function: Callable[[], Any]) -> "asyncio.Future[Any]":
    """Run a function on an idle or new thread, with this task's context variables. Return a future of the result."""
    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(target=_serve_jobs, args=[jobs], name="tool", daemon=True).start()
    future = asyncio.get_running_loop().create_future()
    jobs.put((function, contextvars.copy_context(), future))
    return future


def _serve_jobs(jobs: SimpleQueue[_Job]) -> None:
    """Run the jobs in a thread's queue, until none has come for `_IDLE_SECONDS`."""
    while True:
        try:
            # No variable holds the job, so that an idle thread keeps none of the call's objects alive.
            _run_job(*jobs.get(timeout=_IDLE_SECONDS), jobs)
        except Empty:
            with suppress(ValueError):  # A caller has just taken this thread, and its job is on the way.
                _idle.remove(jobs)
                return


def _run_job(
    function: Callable[[], Any], context: contextvars.Context, future: "asyncio.Future[Any]", jobs: SimpleQueue[_Job]
) -> None:
    """Call a function, mark this thread as idle, and hand the result or the error to the future's event loop."""
    result = None
    error: BaseException | None = None
    try:
        if not future.cancelled():
            result = context.run(function)
    except StopIteration as stop:  # A future refuses to carry this exception.
        error = RuntimeError(f"The tool raised {stop!r}")
    except BaseException as raised:
        error = raised
    _idle.append(jobs)
    with suppress(RuntimeError):  # The loop has closed.
        future.get_loop().call_soon_threadsafe(_complete, future, result, error)


def _complete(future: "asyncio.Future[Any]", result: Any, error: BaseException | None) -> None:
    if future.done():  # The call was cancelled, or timed out.
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
