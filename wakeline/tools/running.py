"""Running a user's function without blocking the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from wakeline.registry.view import View
from wakeline.tools.tool import Tool


class TimedOut(Exception):
    """A tool ran past its time limit."""


async def run(tool: Tool[..., Any], arguments: Mapping[str, Any], view: View) -> Any:
    """What a tool returns, or raises. Raises `TimedOut`."""
    if tool.isolated:
        try:
            return await tool.isolated.call(tool.contract.signature, arguments, view, tool.timeout)
        except TimeoutError:
            raise TimedOut from None
    limit = asyncio.timeout(tool.timeout)
    try:
        async with limit:
            if tool.contract.signature.is_async:
                result = await tool.function(**arguments)
            else:
                result = await _in_thread(lambda: tool.function(**arguments), tool.name)
                result = await result if inspect.isawaitable(result) else result
    except Exception:
        if not limit.expired():
            raise
    if limit.expired():  # Even if the tool caught its cancellation and carried on.
        raise TimedOut
    return result


async def _in_thread(function: Callable[[], Any], name: str) -> Any:
    """A thread cannot be stopped, so each call has its own: one that hangs holds up no pool, and no shutdown."""
    future: Future[Any] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except StopIteration as error:  # No future can carry this one.
                future.set_exception(RuntimeError(f"{name} raised {error!r}"))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], name=f"tool {name}", daemon=True).start()
    return await asyncio.wrap_future(future)
