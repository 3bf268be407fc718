"""Child processes that never outlive the harness."""

import asyncio
import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

START_SECONDS = 120
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def _die_with_parent() -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Child:
    """A command that can be killed and started again. Leaving its block kills it, frozen or not."""

    def __init__(self, command: list, log: Path, **env: str) -> None:
        self._command, self.log, self._env = [*map(str, command)], log, env
        self.process: subprocess.Popen | None = None

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    async def start(self, is_ready: Callable[[], Awaitable[bool]] | None = None) -> None:
        """Start it, and wait until it is ready."""
        env = {name: value for name, value in os.environ.items() if not name.startswith(("WAKELINE_", "OTEL_"))}
        env["PYTHONPATH"] = str(Path(__file__).parent.parent)  # The app imports the harness's other modules.
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command,
                cwd=self.log.parent,
                env=env | self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_die_with_parent,
            )
        async with asyncio.timeout(START_SECONDS):
            while is_ready and not await is_ready():
                if self.process.poll() is not None:
                    raise RuntimeError(f"A process ended as it started. See {self.log}")
                await asyncio.sleep(0.1)

    async def ended(self) -> int:
        """Wait for its exit code."""
        while self.process.poll() is None:
            await asyncio.sleep(0.1)
        return self.process.returncode

    def kill(self) -> None:
        """kill -9."""
        if self.process:
            self.process.kill()
            self.process.wait()


def reserved_port() -> socket.socket:
    """A bound socket that does not listen. It keeps others off a port while the child that uses it is down."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder
