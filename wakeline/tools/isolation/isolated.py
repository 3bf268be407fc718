"""The server's side of an isolated tool, which sends each call to a worker process."""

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
_ERROR_BY_ENDING = {"refused": ToolError, "invalid": Invalid, "failed": WakelineError}
"""The error to raise for each kind of reply whose text may be shown to the model."""


class Isolated:
    """A tool's function that runs in a worker process.

    The constructor raises `DefinitionError` for bad options, or for a function that a worker could not import.
    """

    def __init__(self, name: str, function: Callable[..., Any], isolation: str | None, memory_mb: int | None) -> None:
        if isolation is None:
            raise DefinitionError(f'{name}: memory_mb needs isolation="process" or isolation="sandbox"')
        if isolation not in ("process", "sandbox"):
            raise DefinitionError(f'{name}: isolation must be "process" or "sandbox", not {isolation!r}')
        if memory_mb is not None and not (type(memory_mb) is int and MIN_MEMORY_MB <= memory_mb < 2**40):
            raise DefinitionError(
                f"{name}: memory_mb must be a whole number from {MIN_MEMORY_MB} up, as Python itself counts towards it"
            )
        self.name = name
        self.function = function
        self.memory_mb = memory_mb
        self.sandbox = isolation == "sandbox"
        self.source = source_of(name, function)

    def check_signature(self, signature: Signature) -> None:
        """Raise `DefinitionError` if the function asks for injection by type: such objects stay in the server."""
        for name, (_, marker) in signature.injected.items():
            if marker.key is None:
                raise DefinitionError(
                    f"{self.name}({name}): an isolated tool runs in another process, where Context() cannot inject by "
                    'type. Take entities as arguments and values with Context("key"), or drop isolation='
                )

    def check_runnable(self) -> None:
        """Raise `DefinitionError` if a worker would not find the function, or `SetupError` if no worker can run here.

        Call this only after the `@tool` decorator has returned, since the module binds the function's name then.
        """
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
        """Run the function in a worker, then edit the arguments, return or raise as the function did there.

        Raise `TimeoutError` once the function has run for `seconds`. Waiting for a worker to start does not count.
        """
        if IN_WORKER in os.environ:  # A script that does its work on import would start workers without end.
            raise WakelineError(f"{self.name} is isolated, so it cannot be called from a worker, or on import")
        annotations = (*(each.annotation for each in signature.given), signature.returns)
        classes = [cls for annotation in annotations for cls in classes_in(annotation)]
        message, call = dump_call(self.name, self.function.__qualname__, classes, arguments)
        # A tool can leave anything behind in its worker, so tenants do not share a sandbox.
        tenant = view.tenant if self.sandbox else None
        kind = pool.WorkerKind(self.source, self.memory_mb, self.sandbox, tenant)
        try:
            async with pool.POOL.worker(kind) as worker:
                if not worker.loaded:
                    await self._load(worker)
                async with asyncio.timeout(seconds):
                    reply = await worker.ask(message)
        except pool.WorkerEnded:
            raise self._exit_error(worker.process.returncode) from None
        self._raise_if_failed(reply)
        return await apply_edits(call, reply, view)

    async def _load(self, worker: pool.Worker) -> None:
        """Have a new worker import the tool's module. Raise `WakelineError` if the import fails or takes too long."""
        try:
            async with asyncio.timeout(START_SECONDS):
                self._raise_if_failed(await worker.load())
        except TimeoutError:
            raise WakelineError(f"{self.name}'s worker did not import its module in {START_SECONDS} seconds") from None

    def _raise_if_failed(self, reply: Reply) -> None:
        """Raise the error that a worker's reply reports, if there is any."""
        if reply.ending == "returned":
            return
        if reply.ending in _ERROR_BY_ENDING:
            raise _ERROR_BY_ENDING[reply.ending](str(reply.text))
        # The worker chooses only the class's name. This is a plain exception, logged and masked like any other.
        error: Exception = type(reply.exception, (Exception,), {})(f"in the worker\n{reply.text}")
        if reply.ending == "unloadable":
            raise WakelineError(
                f"{masked(error, f'loading the tool {self.name}')}. A worker must be able to import the tool and the "
                "classes of its arguments within memory_mb, and without the server's environment variables or files. "
                "Move them to a module of their own"
            )
        raise error

    def _exit_error(self, code: int | None) -> WakelineError:
        """Return the error for a worker that exited with `code` before it replied."""
        hint = ""
        # Native code that is refused memory aborts or crashes instead of raising.
        if self.memory_mb and code in (128 + signal.SIGABRT, 128 + signal.SIGSEGV):
            hint = f", perhaps for want of more than {self.memory_mb} MB of memory"
        return WakelineError(f"The process of {self.name} ended with exit code {code}{hint}. No entity changed.")
