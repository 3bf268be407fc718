"""`wakeline serve --reload`: a server in a child process, started again whenever the app's files change.

The parent never runs the app's code, so no mistake in it can end the parent. It keeps the embedded mongod open.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from importlib.util import cache_from_source
from pathlib import Path

from wakeline.runtime.runtime import GRACE_SECONDS
from wakeline.server.app_file import DEMO, folders_of
from wakeline.server.cli.serve import bound, stop_signals
from wakeline.server.database import database
from wakeline.server.settings import Settings

_POLL_SECONDS = 0.2
_CHILD = "from wakeline.server.cli.reload import serve_as_child; serve_as_child()"


def serve_reloading(
    target: str | None, settings: Settings, environment: Mapping[str, str], say: Callable[[str], None]
) -> None:
    """Serve until a signal says stop. `environment` has the flags, and lacks `.env`, which each server reads anew."""
    folders = folders_of(target or DEMO)
    with bound(settings.host, settings.port) as listener:  # So that port 0 is one port for all the servers.
        port = listener.getsockname()[1]
    environment = {**environment, "WAKELINE_PORT": str(port), "WAKELINE_RELOAD": "false"}
    for each in (signals := stop_signals()):
        signal.signal(each, signal.default_int_handler)
    with nullcontext() if settings.mongo_url else database(settings), suppress(KeyboardInterrupt):
        try:
            say(f"Watching the Python files in {' and '.join(map(str, folders))}, and .env")
            while True:
                changed = _serve_until_a_change(target, environment, folders, say)
                for path in changed:  # Python takes a file of the same size and second for the one that it compiled.
                    with suppress(OSError):
                        os.unlink(cache_from_source(path))
        finally:
            for each in signals:  # The embedded mongod is being stopped, and must not be left half way.
                signal.signal(each, signal.SIG_IGN)


def _serve_until_a_change(
    target: str | None, environment: Mapping[str, str], folders: list[Path], say: Callable[[str], None]
) -> list[str]:
    before, (theirs, ours) = _stamps(folders), os.pipe()
    command = [sys.executable, "-P", "-c", _CHILD, str(theirs), "serve", "--", *([target] if target else [])]
    # In a session of its own, or Ctrl-C would reach it twice, and the second signal cuts its running steps short.
    child = subprocess.Popen(command, env=environment, pass_fds=[theirs], start_new_session=True)
    try:
        while True:
            began = time.monotonic()
            if changed := sorted({path for path, _ in before.items() ^ _stamps(folders).items()}):
                say(f"{os.path.relpath(changed[0])} changed. Restarting.")
                return changed
            if child.returncode is None and child.poll() is not None:
                say("The server has stopped. It starts again when a file changes.")
            time.sleep(max(_POLL_SECONDS, 5 * (time.monotonic() - began)))
    finally:
        _stop(child)
        os.close(theirs)
        os.close(ours)


def _stop(child: "subprocess.Popen[bytes]") -> None:
    try:
        child.terminate()
        child.wait(GRACE_SECONDS + 10)
    except subprocess.TimeoutExpired:
        pass
    finally:  # Also on a signal, which says not to wait.
        child.kill()
        child.wait()


def _stamps(folders: list[Path]) -> dict[str, tuple[int, int]]:
    stamps = {}
    for path in [".env", *(path for folder in folders for path in _python_files(folder))]:
        with suppress(OSError):
            stat = os.stat(path)
            stamps[path] = stat.st_mtime_ns, stat.st_size
    return stamps


def _python_files(root: Path) -> Iterator[str]:
    for folder, inner, names in os.walk(root):
        inner[:] = [
            name
            for name in inner
            if not name.startswith(".")
            and name not in ("__pycache__", "node_modules", "site-packages")
            and not os.path.exists(os.path.join(folder, name, "pyvenv.cfg"))
        ]
        yield from (os.path.join(folder, name) for name in names if name.endswith(".py") and not name.startswith("."))


def serve_as_child() -> None:
    """Run the command line, and stop if the parent dies, which closes the pipe that the first argument names."""
    from wakeline.server.cli.main import main

    def watch(pipe: int) -> None:
        os.read(pipe, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, args=[int(sys.argv.pop(1))], daemon=True).start()
    main()
