"""`wakeline serve --reload`: runs the server in a child process, and restarts it whenever the app's files change.

The parent never runs the app's code, so a mistake in the app cannot end the parent. The parent also keeps the embedded
mongod running between restarts.

Files are polled. A recursive watch by the operating system would also enter virtual environments and `node_modules`,
and `.env` may lie outside the app's folder.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from importlib.util import cache_from_source
from pathlib import Path

from wakeline.errors import SetupError
from wakeline.runtime.runtime import GRACE_SECONDS
from wakeline.server.app_file import DEMO, folders_of
from wakeline.server.cli.serve import bound_socket, stop_signals
from wakeline.server.database import database
from wakeline.server.settings import Settings

_POLL_SECONDS = 0.2
_CHILD = "from wakeline.server.cli.commands import main_as_child; main_as_child()"
_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")


def serve_reloading(
    target: str | None, settings: Settings, environment: Mapping[str, str], say: Callable[[str], None]
) -> None:
    """Serve an app, restarting it after each change, until a stop signal arrives.

    Each child gets `environment`. That holds the flags as variables, but nothing from `.env`, which the child reads.
    """
    if os.name != "posix":
        raise SetupError("--reload needs Linux or macOS. Use WSL, or leave the flag out")
    folders = folders_of(target or DEMO)
    with bound_socket(settings.host, settings.port) as listener:  # With --port 0, every child must get the same port.
        port = listener.getsockname()[1]
    environment = {**environment, "WAKELINE_PORT": str(port), "WAKELINE_RELOAD": "false"}
    signals = stop_signals()
    for signum in signals:
        signal.signal(signum, signal.default_int_handler)
    with ExitStack() as stack:
        if not settings.mongo_url:
            stack.enter_context(database(settings))
        stack.enter_context(suppress(KeyboardInterrupt))  # Every stop signal raises this.
        try:
            say(f"Watching the Python files in {' and '.join(map(str, folders))}, and .env")
            while True:
                for path in _serve_until_a_change(target, environment, folders, say):
                    # Python would reuse stale bytecode if the edit kept the file's size and came in the same second.
                    with suppress(OSError):
                        os.unlink(cache_from_source(path))
        finally:
            for signum in signals:  # The embedded mongod is stopped next, which no signal may interrupt.
                signal.signal(signum, signal.SIG_IGN)


def _serve_until_a_change(
    target: str | None, environment: Mapping[str, str], folders: list[Path], say: Callable[[str], None]
) -> list[str]:
    """Run a server in a child process until watched files change. Then stop the server, and return their paths."""
    before = _file_stamps(folders)
    child_end, parent_end = os.pipe()  # The child stops when this pipe closes, so it cannot outlive the parent.
    command = [sys.executable, "-P", "-c", _CHILD, str(child_end), "serve", "--"]
    if target:
        command.append(target)
    # Without a session of its own the child would get Ctrl-C twice, and a second signal cuts running steps short.
    child = subprocess.Popen(command, env=environment, pass_fds=[child_end], start_new_session=True)
    try:
        while True:
            began = time.monotonic()
            differences = before.items() ^ _file_stamps(folders).items()
            if differences:
                changed = sorted({path for path, _ in differences})
                say(f"{os.path.relpath(changed[0])} changed. Restarting.")
                return changed
            if child.returncode is None and child.poll() is not None:  # True once, since `poll` sets `returncode`.
                say("The server has stopped. It starts again when a file changes.")
            # In a large tree, scanning takes at most a sixth of the time.
            time.sleep(max(_POLL_SECONDS, 5 * (time.monotonic() - began)))
    finally:
        _stop(child)
        os.close(child_end)
        os.close(parent_end)


def _stop(child: "subprocess.Popen[bytes]") -> None:
    """Ask the child to stop, and kill it if it takes too long."""
    try:
        child.terminate()
        child.wait(GRACE_SECONDS + 10)
    except subprocess.TimeoutExpired:
        pass
    finally:  # A signal during the wait also leads here: the user does not want to wait.
        child.kill()
        child.wait()


def _file_stamps(folders: list[Path]) -> dict[str, tuple[int, int]]:
    """Return the modification time and size of each watched file, by path."""
    stamps = {}
    for path in [".env", *(path for folder in folders for path in _python_files(folder))]:
        with suppress(OSError):
            stat = os.stat(path)
            stamps[path] = stat.st_mtime_ns, stat.st_size
    return stamps


def _python_files(root: Path) -> Iterator[str]:
    """Yield the Python files under a folder, leaving out hidden names and installed packages."""
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not _is_skipped(folder, name)]
        for name in names:
            if name.endswith(".py") and not name.startswith("."):
                yield os.path.join(folder, name)


def _is_skipped(parent: str, name: str) -> bool:
    """Return whether a subfolder is hidden, holds caches or installed packages, or is a virtual environment."""
    return name.startswith(".") or name in _SKIPPED_FOLDERS or os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
