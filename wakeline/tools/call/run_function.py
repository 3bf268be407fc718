"""Running a user's function without blocking the event loop."""

import asyncio
import inspect
from collections.abc import Mapping
from typing import Any

from wakeline.registry.read.view import View
from wakeline.tools.call.worker_threads import in_thread
from wakeline.tools.define.tool import Tool


class TimedOut(Exception):
    """A tool ran past its time limit."""


async def run(tool: Tool[..., Any], arguments: Mapping[str, Any], view: View) -> Any:
    """What a tool returns, or raises. Raises `TimedOut`."""
    if tool._isolated:
        try:
            return await tool._isolated.call(tool._contract.signature, arguments, view, tool.timeout)
        except TimeoutError:
            raise TimedOut from None
    limit = asyncio.timeout(tool.timeout)
    try:
        async with limit:
            if tool._contract.signature.is_async:
                result = await tool.function(**arguments)
            else:
                result = await in_thread(lambda: tool.function(**arguments))
                result = await result if inspect.isawaitable(result) else result
    except Exception:
        if not limit.expired():
            raise
    if limit.expired():  # Even if the tool caught its cancellation and carried on.
        raise TimedOut
    return result
