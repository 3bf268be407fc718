"""Runs a command, and ends it with all that it started once stdin has a byte or closes, as when the server dies.

This is a process of its own because a worker that is stuck in C code can watch nothing. It is run as a script,
with the standard library alone.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """On Linux, become the parent of any descendant that loses its own, so that none can slip away."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def has_children() -> bool:
    """Whether a child process still runs. Those that have ended are reaped."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
        return True
    return False


def _kill(pid: int) -> None:
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def _kill_children() -> None:
    while has_children():
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, IndexError):
                if int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                    _kill(int(folder.name))
        os.wait()


def _relay(output: int) -> None:
    """The server's stderr may be a socket, a terminal or its log file, so the worker does not get to hold it."""
    while data := os.read(output, 2**16):
        with suppress(OSError):
            os.write(2, data)


def _supervise(command: list[str]) -> None:
    adopt_orphans()
    output, sink = os.pipe()
    worker = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, close_fds=False, start_new_session=True
    )
    os.close(sink)

    def watch() -> None:
        os.read(0, 1)
        _kill(-worker.pid)

    relay = threading.Thread(target=_relay, args=[output])
    relay.start()
    threading.Thread(target=watch).start()
    code = worker.wait()
    _kill(-worker.pid)
    _kill_children()
    relay.join(1)
    os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    _supervise(sys.argv[1:])
