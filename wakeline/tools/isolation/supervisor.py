"""A script that runs a worker's command, and kills the worker and all its descendants when the server says so or dies.

The signal is a byte on stdin, or the closing of stdin. The supervisor is a process of its own because a worker that is
stuck in C code cannot watch for that signal. It may import only the standard library.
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
    """On Linux, make this process the parent of any descendant whose own parent exits, so that none escapes."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def has_children() -> bool:
    """Reap the child processes that have ended, and return whether any child still runs."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
        return True
    return False


def _kill(pid: int) -> None:
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def _kill_children() -> None:
    """Kill child processes until none is left. Each kill may hand this process more orphans."""
    while has_children():
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, IndexError):
                # The file reads "pid (name) state parent ...", and the name may hold spaces and brackets.
                after_name = (folder / "stat").read_bytes().rpartition(b")")[2]
                parent = int(after_name.split()[1])
                if parent == os.getpid():
                    _kill(int(folder.name))
        os.wait()


def _relay(output: int) -> None:
    """Copy the worker's output to the server's stderr.

    The worker is not given stderr itself, which may be a socket, a terminal or the server's log file.
    """
    while data := os.read(output, 2**16):
        with suppress(OSError):
            os.write(2, data)


def _supervise(command: list[str]) -> None:
    """Run a worker until it ends or the server stops it, kill the processes that it left, and exit with its code."""
    adopt_orphans()
    output, sink = os.pipe()
    worker = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, close_fds=False, start_new_session=True
    )
    os.close(sink)

    def kill_on_request() -> None:
        os.read(0, 1)
        _kill(-worker.pid)  # A negative id names the whole process group.

    relay = threading.Thread(target=_relay, args=[output])
    relay.start()
    threading.Thread(target=kill_on_request).start()
    code = worker.wait()
    _kill(-worker.pid)
    _kill_children()
    relay.join(1)
    if code < 0:  # A signal ended the worker. Report it as a shell does: 128 plus the signal's number.
        code = 128 - code
    os._exit(code)


if __name__ == "__main__":
    _supervise(sys.argv[1:])
