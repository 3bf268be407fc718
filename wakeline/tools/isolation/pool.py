"""A pool that keeps worker processes running between calls.

The workers belong to the server's process and not to an event loop, so a script keeps them between `asyncio.run` calls.
"""

import asyncio
import atexit
import json
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from wakeline.errors import LimitExceeded
from wakeline.tools.isolation.sandbox import sandboxed
from wakeline.tools.isolation.source import IN_WORKER, Source
from wakeline.tools.isolation.wire import LENGTH, MAX_REPLY_BYTES, Reply

MAX_WORKERS = max(8, os.cpu_count() or 1)
_STOP_SECONDS = 10
# A worker inherits only these environment variables, so that it never sees the server's secrets.
_INHERITED = {"PATH", "HOME", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE", "SSL_CERT_FILE", "SSL_CERT_DIR"}
_INHERITED |= {"LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUTF8", "PYTHONDONTWRITEBYTECODE"}
# A worker loads Wakeline by its path, because a search might find another copy than the server's.
_START = """\
import importlib.util, sys
calls, replies, package, *path = sys.argv[1:]
sys.path += path
spec = importlib.util.spec_from_file_location("wakeline", package)
sys.modules["wakeline"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["wakeline"])
importlib.import_module("wakeline.tools.isolation.worker").main(int(calls), int(replies))
"""


@dataclass(frozen=True, slots=True)
class WorkerKind:
    """The module and the limits that a worker was started with. Only a call of the same kind may reuse the worker."""

    source: Source
    memory_mb: int | None
    sandbox: bool
    tenant: str | None


class WorkerEnded(Exception):
    """A worker's process ended when it should have answered."""


class Worker:
    """The server's handle on one worker process, which the constructor starts under a supervisor."""

    def __init__(self, kind: WorkerKind) -> None:
        self.kind = kind
        self.loaded = False
        self.spent = False
        """Whether the worker is unfit for another call, and must be stopped."""
        self._path = [os.path.abspath(each) for each in sys.path]
        here = Path(__file__)
        worker_calls, self._calls = os.pipe()
        self._replies, worker_replies = os.pipe()
        try:
            command = [sys.executable, "-P", "-u", "-c", _START, str(worker_calls), str(worker_replies)]
            command += [str(here.parents[2] / "__init__.py"), *self._path]
            if kind.sandbox:
                command = sandboxed(command)
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", here.with_name("supervisor.py"), *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                bufsize=0,
                pass_fds=(worker_calls, worker_replies),
                env={name: os.environ[name] for name in _INHERITED & os.environ.keys()} | {IN_WORKER: "1"},
                start_new_session=True,  # Ctrl-C is for the server, which lets running calls finish.
            )
        except BaseException:
            _close(self._calls, self._replies)
            raise
        finally:
            _close(worker_calls, worker_replies)
        os.set_blocking(self._calls, False)
        os.set_blocking(self._replies, False)

    async def load(self) -> Reply:
        """Tell the worker to import the tool's module, and return its reply."""
        self.loaded = True
        return await self.ask(pickle.dumps((self.kind, self._path)))

    async def ask(self, message: bytes) -> Reply:
        """Send the worker a message and return its reply.

        Raise `WorkerEnded` if the worker exits, and `LimitExceeded` if the reply is too large. A garbled reply can
        raise any error.
        """
        self.spent = True  # Until a whole reply has been read, the pipes are in the middle of a message.
        unsent = memoryview(LENGTH.pack(len(message)) + message)
        with suppress(BrokenPipeError):  # The read below finds out why the worker stopped listening.
            while unsent:
                await _wait_until_ready(self._calls, writing=True)
                written = os.write(self._calls, unsent)
                unsent = unsent[written:]
        (size,) = LENGTH.unpack(await self._read(LENGTH.size))
        if size > MAX_REPLY_BYTES:
            raise LimitExceeded(
                f"An isolated tool's result and entities can take {MAX_REPLY_BYTES:,} bytes, and these take {size:,}"
            )
        reply = Reply.model_validate(json.loads(await self._read(size)))
        self.spent = reply.spent
        return reply

    async def _read(self, size: int) -> bytearray:
        """Read exactly `size` bytes from the worker, or raise `WorkerEnded`."""
        data = bytearray()
        while len(data) < size:
            await _wait_until_ready(self._replies, writing=False)
            piece = os.read(self._replies, min(size - len(data), 2**16))
            if not piece:
                raise WorkerEnded
            data += piece
        return data

    def kill(self) -> None:
        """Tell the supervisor to kill the worker and every process that the worker started."""
        assert self.process.stdin
        with self.process.stdin as supervisor_input, suppress(BrokenPipeError):
            if self.process.poll() is None:
                # Closing alone is not enough: the pipe stays open while a fork of the server holds it.
                supervisor_input.write(b"\n")
        _close(self._calls, self._replies)

    def wait(self) -> None:
        """Block until a killed worker is gone, or for `_STOP_SECONDS` at most."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_STOP_SECONDS)


def _close(*fds: int) -> None:
    for fd in fds:
        os.close(fd)


async def _wait_until_ready(fd: int, *, writing: bool) -> None:
    """Wait until a file descriptor can be written to, or read from, without blocking."""
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    if writing:
        watch, unwatch = loop.add_writer, loop.remove_writer
    else:
        watch, unwatch = loop.add_reader, loop.remove_reader
    watch(fd, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(fd)


class Pool:
    """A pool of at most `size` workers.

    A call waits while all the workers are busy. If a call needs a new worker and the pool is full, the worker that has
    been idle longest is stopped.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._busy = 0
        self._lock = threading.Lock()
        self._idle: list[Worker] = []
        """The idle workers, with the longest idle first."""
        self._slots: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()

    @asynccontextmanager
    async def worker(self, kind: WorkerKind) -> AsyncIterator[Worker]:
        """Lend a worker for one call. The pool keeps it afterwards only if it gave a whole reply and is not spent."""
        async with self._slots.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(self._size)):
            worker, surplus = self._take(kind)
            try:
                await _stop(surplus)
                worker = worker or Worker(kind)
                yield worker
            finally:
                with self._lock:
                    self._busy -= 1
                    # Decided here, since another thread can take an idle worker and spend it at any moment.
                    is_spent = worker is not None and worker.spent
                    if worker and not is_spent:
                        self._idle.append(worker)
                if worker and is_spent:
                    await _stop([worker])

    def _take(self, kind: WorkerKind) -> tuple[Worker | None, list[Worker]]:
        """Reserve room for one call. Return an idle worker of this kind or None, and the idle workers to stop."""
        with self._lock:
            self._busy += 1
            alive = [each for each in self._idle if each.process.poll() is None]
            matching = [each for each in alive if each.kind == kind]
            worker = matching[-1] if matching else None
            others = [each for each in alive if each is not worker]
            excess = max(0, len(others) + self._busy - self._size)
            kept = others[excess:]
            surplus = [each for each in self._idle if each is not worker and each not in kept]
            self._idle = kept
            return worker, surplus

    def close(self) -> None:
        """Stop the idle workers. A busy worker is stopped by its supervisor when the server's process ends."""
        with self._lock:
            idle, self._idle = self._idle, []
        for worker in idle:
            worker.kill()
        for worker in idle:
            worker.wait()


async def _stop(workers: list[Worker]) -> None:
    """Kill some workers, and wait until they are gone without blocking the event loop."""
    for worker in workers:
        worker.kill()
    if workers:
        await asyncio.shield(asyncio.gather(*(asyncio.to_thread(worker.wait) for worker in workers)))


POOL = Pool(MAX_WORKERS)
atexit.register(POOL.close)
