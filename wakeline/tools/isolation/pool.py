"""Warm workers. They belong to the process and to no event loop, so a script keeps them between `asyncio.run` calls."""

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
_INHERITED = {"PATH", "HOME", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE", "SSL_CERT_FILE", "SSL_CERT_DIR"}
_INHERITED |= {"LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUTF8", "PYTHONDONTWRITEBYTECODE"}
# Wakeline is loaded by its path, because a search might find another copy than the server's.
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
class Kind:
    """Calls of one kind can follow each other in a worker."""

    source: Source
    memory_mb: int | None
    sandbox: bool
    tenant: str | None


class Ended(Exception):
    """A worker's process ended when it should have answered."""


class Worker:
    """The server's end of one worker."""

    def __init__(self, kind: Kind) -> None:
        self.kind, self.loaded, self.spent = kind, False, False
        self._path = [os.path.abspath(each) for each in sys.path]
        here = Path(__file__)
        (calls, self._calls), (self._replies, replies) = os.pipe(), os.pipe()
        try:
            command = [sys.executable, "-P", "-u", "-c", _START, str(calls), str(replies)]
            command += [str(here.parents[2] / "__init__.py"), *self._path]
            command = sandboxed(command) if kind.sandbox else command
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", here.with_name("supervisor.py"), *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                bufsize=0,
                pass_fds=(calls, replies),
                env={name: os.environ[name] for name in _INHERITED & os.environ.keys()} | {IN_WORKER: "1"},
                start_new_session=True,  # Ctrl-C is for the server, which lets running calls finish.
            )
        except BaseException:
            _close(self._calls, self._replies)
            raise
        finally:
            _close(calls, replies)
        os.set_blocking(self._calls, False)
        os.set_blocking(self._replies, False)

    async def load(self) -> Reply:
        """Have it import its module."""
        self.loaded = True
        return await self.ask(pickle.dumps((self.kind, self._path)))

    async def ask(self, message: bytes) -> Reply:
        """Send a message and read the reply. Raises `Ended`, `LimitExceeded`, or any error for one that is garbled."""
        self.spent = True
        rest = memoryview(LENGTH.pack(len(message)) + message)
        with suppress(BrokenPipeError):  # Reading tells why.
            while rest:
                await _ready(self._calls, writing=True)
                rest = rest[os.write(self._calls, rest) :]
        (size,) = LENGTH.unpack(await self._read(LENGTH.size))
        if size > MAX_REPLY_BYTES:
            raise LimitExceeded(
                f"An isolated tool's result and entities can take {MAX_REPLY_BYTES:,} bytes, and these take {size:,}"
            )
        reply = Reply.model_validate(json.loads(await self._read(size)))
        self.spent = reply.spent
        return reply

    async def _read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            await _ready(self._replies, writing=False)
            if not (piece := os.read(self._replies, min(size - len(data), 2**16))):
                raise Ended
            data += piece
        return data

    def kill(self) -> None:
        """Have the supervisor kill it, with all that it started."""
        assert self.process.stdin
        with self.process.stdin as lifeline, suppress(BrokenPipeError):
            if self.process.poll() is None:  # Closing alone is not seen while a fork of the server holds the pipe.
                lifeline.write(b"\n")
        _close(self._calls, self._replies)

    def wait(self) -> None:
        """Block until a killed worker is gone."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_STOP_SECONDS)


def _close(*fds: int) -> None:
    for fd in fds:
        os.close(fd)


async def _ready(fd: int, *, writing: bool) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    (loop.add_writer if writing else loop.add_reader)(fd, ready.set)
    try:
        await ready.wait()
    finally:
        (loop.remove_writer if writing else loop.remove_reader)(fd)


class Pool:
    """At most `size` workers. A call waits its turn, and the worker that has been idle longest makes room for it."""

    def __init__(self, size: int) -> None:
        self._size, self._busy, self._lock = size, 0, threading.Lock()
        self._idle: list[Worker] = []
        self._turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()

    @asynccontextmanager
    async def worker(self, kind: Kind) -> AsyncIterator[Worker]:
        """A worker for one call. It is kept afterwards only if it gave a whole reply and is not spent."""
        async with self._turns.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(self._size)):
            worker, surplus = self._take(kind)
            try:
                await _stop(surplus)
                worker = worker or Worker(kind)
                yield worker
            finally:
                with self._lock:
                    self._busy -= 1
                    self._idle += [worker] if worker and not worker.spent else []
                await _stop([worker] if worker and worker.spent else [])

    def _take(self, kind: Kind) -> tuple[Worker | None, list[Worker]]:
        with self._lock:
            self._busy += 1
            alive = [each for each in self._idle if each.process.poll() is None]
            worker = next((each for each in reversed(alive) if each.kind == kind), None)
            others = [each for each in alive if each is not worker]
            kept = others[max(0, len(others) + self._busy - self._size) :]
            surplus, self._idle = [each for each in self._idle if each not in (worker, *kept)], kept
            return worker, surplus

    def close(self) -> None:
        """Stop the idle workers. A busy one is stopped by its supervisor when this process ends."""
        with self._lock:
            idle, self._idle = self._idle, []
        for worker in idle:
            worker.kill()
        for worker in idle:
            worker.wait()


async def _stop(workers: list[Worker]) -> None:
    for worker in workers:
        worker.kill()
    if workers:
        await asyncio.shield(asyncio.gather(*(asyncio.to_thread(worker.wait) for worker in workers)))


POOL = Pool(MAX_WORKERS)
atexit.register(POOL.close)
