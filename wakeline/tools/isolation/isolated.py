"""A function that is called in a worker."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Mapping
from typing import Any

from wakeline.entities.classes.annotations import classes_in
from wakeline.errors import DefinitionError, Invalid, SetupError, ToolError, WakelineError, masked
from wakeline.registry.read.view import View
from wakeline.tools.injection import Signature
from wakeline.tools.isolation import pool
from wakeline.tools.isolation.edits import apply_edits
from wakeline.tools.isolation.sandbox import require_sandbox
from wakeline.tools.isolation.source import IN_WORKER, function_in, source_of
from wakeline.tools.isolation.wire import Reply, dump_call

START_SECONDS = 60
MIN_MEMORY_MB = 64
_SHOWN = {"refused": ToolError, "invalid": Invalid, "failed": WakelineError}


class Isolated:
    """How one tool is isolated. Raises `DefinitionError` if it cannot be."""

    def __init__(self, name: str, function: Callable[..., Any], isolation: str | None, memory_mb: int | None) -> None:
        if isolation is None:
            raise DefinitionError(f'{name}: memory_mb needs isolation="process" or isolation="sandbox"')
        if isolation not in ("process", "sandbox"):
            raise DefinitionError(f'{name}: isolation must be "process" or "sandbox", not {isolation!r}')
        if memory_mb is not None and not (type(memory_mb) is int and MIN_MEMORY_MB <= memory_mb < 2**40):
            raise DefinitionError(
                f"{name}: memory_mb must be a whole number from {MIN_MEMORY_MB} up, as Python itself counts towards it"
            )
        self.name, self.function, self.memory_mb, self.sandbox = name, function, memory_mb, isolation == "sandbox"
        self.source = source_of(name, function)

    def check_signature(self, signature: Signature) -> None:
        """Raise `DefinitionError` if it asks for one of the server's objects."""
        for name, (_, marker) in signature.injected.items():
            if marker.key is None:
                raise DefinitionError(
                    f"{self.name}({name}): an isolated tool runs in another process, where Context() cannot inject by "
                    'type. Take entities as arguments and values with Context("key"), or drop isolation='
                )

    def check_runnable(self) -> None:
        """Raise `DefinitionError` or `SetupError` if a worker could not run it. For when it has its name."""
        qualname = self.function.__qualname__
        if function_in(sys.modules[self.source.module], qualname) is not self.function:
            raise DefinitionError(
                f"{self.name} is isolated, and a worker would find something else as {self.source.module}.{qualname}. "
                "Give it a name of its own, and put @tool above any other decorator"
            )
        if os.name != "posix":
            raise SetupError(f"{self.name} is isolated, which needs Linux or macOS. Use WSL, or drop isolation=")
        if self.sandbox and IN_WORKER not in os.environ:
            require_sandbox(self.name)

    async def call(self, signature: Signature, arguments: Mapping[str, Any], view: View, seconds: float | None) -> Any:
        """Edit, return and raise as the function would here. Raises `TimeoutError` once it has run for `seconds`."""
        if IN_WORKER in os.environ:  # A script that does its work on import would start workers without end.
            raise WakelineError(f"{self.name} is isolated, so it cannot be called from a worker, or on import")
        annotations = (*(each.annotation for each in signature.given), signature.returns)
        classes = [cls for annotation in annotations for cls in classes_in(annotation)]
        message, call = dump_call(self.name, self.function.__qualname__, classes, arguments)
        # A tool can leave anything behind in its worker, so tenants do not share a sandbox.
        kind = pool.Kind(self.source, self.memory_mb, self.sandbox, view.tenant if self.sandbox else None)
        try:
            async with pool.POOL.worker(kind) as worker:
                if not worker.loaded:
                    await self._load(worker)
                async with asyncio.timeout(seconds):
                    reply = await worker.ask(message)
        except pool.Ended:
            raise self._ended(worker.process.returncode) from None
        self._raise_error(reply)
        return await apply_edits(call, reply, view)

    async def _load(self, worker: pool.Worker) -> None:
        try:
            async with asyncio.timeout(START_SECONDS):
                self._raise_error(await worker.load())
        except TimeoutError:
            raise WakelineError(f"{self.name}'s worker did not import its module in {START_SECONDS} seconds") from None

    def _raise_error(self, reply: Reply) -> None:
        if reply.ending == "returned":
            return
        if reply.ending in _SHOWN:
            raise _SHOWN[reply.ending](str(reply.text))
        # Only the name is the worker's: this is a plain exception, which is logged and masked like any other.
        error: Exception = type(reply.exception, (Exception,), {})(f"in the worker\n{reply.text}")
        if reply.ending == "unloadable":
            raise WakelineError(
                f"{masked(error, f'loading the tool {self.name}')}. A worker must be able to import the tool and the "
                "classes of its arguments within memory_mb, and without the server's environment variables or files. "
                "Move them to a module of their own"
            )
        raise error

    def _ended(self, code: int | None) -> WakelineError:
        # Native code that is refused memory aborts or crashes instead of raising.
        starved = self.memory_mb and code in (128 + signal.SIGABRT, 128 + signal.SIGSEGV)
        hint = f", perhaps for want of more than {self.memory_mb} MB of memory" if starved else ""
        return WakelineError(f"The process of {self.name} ended with exit code {code}{hint}. No entity changed.")
