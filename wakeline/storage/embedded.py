"""Runs a private `mongod` on a data folder. Every process that has the folder open shares that mongod.

Three lock files hold all the shared state, so nothing goes stale after a crash, or when the folder is moved or copied:

- `gate.lock` lets one caller at a time arrive or leave.
- `users.lock` is held, as a shared lock, by every caller that is using mongod.
- `running.lock` is held by mongod itself, and contains its pid. While the lock is held, that pid belongs neither to a
  zombie nor to another program.
"""

import json
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

from pymongo import MongoClient
from pymongo.errors import ConnectionFailure, OperationFailure

from wakeline.errors import SetupError
from wakeline.storage.documents import COLLECTIONS
from wakeline.storage.file_lock import HAS_LOCKS, is_held, locked, open_held, open_lock
from wakeline.storage.mongod_install import find_mongod

# Relative to mongod's working directory, so the replica set's stored configuration holds wherever the folder goes.
_SOCKET = "./mongod.sock"
_START_SECONDS = 120
_STOP_SECONDS = 30
_POLL_SECONDS = 0.02
_OPTIONS = (
    f"--dbpath=db --replSet=wakeline --bind_ip={_SOCKET} --nounixsocket "
    "--wiredTigerCacheSizeGB=1 --wiredTigerEngineConfigString=log=(prealloc=false) --oplogSize=256 --quiet"
).split()
_PARAMETERS = {
    "diagnosticDataCollectionEnabled": "false",
    # By default a stop gives clients 15 s to move to another member, and there is none.
    "shutdownTimeoutMillisForSignaledShutdown": "0",
}


@contextmanager
def embedded_mongod(data_dir: Path, *, parameters: Mapping[str, str] | None = None) -> Iterator[str]:
    """Yield the URL of a writable one-node replica set that keeps its data under `data_dir`.

    Callers on one folder share a mongod, even across processes, and the last to leave stops it. `parameters` are
    `--setParameter` values, which apply only if this call starts mongod. Entering and leaving both block the thread.
    """
    if not HAS_LOCKS:
        raise SetupError("The embedded MongoDB needs Linux or macOS. Use WSL, or give --mongo-url your own MongoDB")
    folder = data_dir.absolute() / "mongod"
    with ExitStack() as stack:
        try:
            _create(folder)
            gate, users, running = (
                stack.enter_context(open_lock(folder / f"{name}.lock")) for name in ("gate", "users", "running")
            )
            url = stack.enter_context(_socket_url(folder))
        except OSError as error:
            raise SetupError(
                f"Cannot keep data in {data_dir}: {error.strerror} ({error.filename}). "
                "Pass --data-dir a folder that you can write to."
            ) from error
        stack.callback(_stop_if_unused, gate, users, running)
        with locked(gate):
            stack.enter_context(locked(users, shared=True))
            # A mongod that is running already may be shutting down, in which case we start a new one.
            if not (is_held(running) and _becomes_writable(url, folder, running)):
                _start(folder, {**_PARAMETERS, **(parameters or {})})
                if not _becomes_writable(url, folder, running):
                    raise _start_error(folder, _logged_cause(folder))
        yield url


def holds_records(url: str) -> bool:
    """Return whether the database `wakeline` has any record. Unlike opening a store, this changes nothing."""
    with MongoClient[dict[str, Any]](url) as client:
        return any(client["wakeline"][name].find_one({}, ["_id"]) for name in COLLECTIONS.values())


def _create(folder: Path) -> None:
    """Create mongod's folder, hidden from git and closed to other users."""
    for path in (folder.parent, folder):
        with suppress(FileExistsError):
            path.mkdir(parents=True)
            (path / ".gitignore").write_text("*\n")
    # mongod asks for no password: this mode is what keeps other users out.
    folder.chmod(0o700)
    (folder / "db").mkdir(exist_ok=True)


@contextmanager
def _socket_url(folder: Path) -> Iterator[str]:
    """Yield the URL of mongod's Unix socket, by way of a temporary symlink if the folder's own path will not do."""
    with ExitStack() as stack:
        # A socket's path is limited to about 100 bytes, and drivers split a host at commas and colons.
        if not re.fullmatch(r"[a-z0-9/_.-]{1,85}", str(folder)):
            # TMPDIR is not used, since its path can have the same problems.
            link = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wakeline-", dir="/tmp"))) / "mongod"
            link.symlink_to(folder)
            folder = link
        yield f"mongodb://{quote(str(folder / _SOCKET), safe='')}/?directConnection=true"


def _start(folder: Path, parameters: Mapping[str, str]) -> None:
    """Launch mongod, which inherits `running.lock` as its standard input and so holds the lock until it ends."""
    command = [str(find_mongod()), *_OPTIONS, *(f"--setParameter={name}={value}" for name, value in parameters.items())]
    with suppress(FileNotFoundError):
        (folder / "mongod.log").replace(folder / "mongod.previous.log")
    with open_held(folder / "running.lock") as running, (folder / "mongod.log").open("wb") as log:
        running.truncate(0)
        process = subprocess.Popen(
            # The child records its own pid, so that it can be found even if we die right now.
            ["/bin/sh", "-c", 'echo $$ >&0 && exec "$@"', "sh", *command],
            cwd=folder,
            stdin=running,
            stdout=log,
            stderr=log,
            # With glibc's rseq turned off, mongod's allocator crashes on Linux 6.19 and newer (SERVER-121912).
            env={**os.environ, "GLIBC_TUNABLES": "glibc.pthread.rseq=1"},
            # Ctrl-C must leave the database up while the server finishes its writes.
            start_new_session=True,
        )
    # Another process may be the one to stop it, but only we can reap it.
    threading.Thread(target=process.wait, name="mongod-reaper", daemon=True).start()


def _becomes_writable(url: str, folder: Path, running: BinaryIO) -> bool:
    """Wait until mongod takes writes, making it a replica set if it is new. Return False if mongod exits first."""
    deadline = time.monotonic() + _START_SECONDS
    cause = "it is still starting"
    while is_held(running):
        if time.monotonic() > deadline:
            raise _start_error(folder, f"it took no writes within {_START_SECONDS} s ({cause})")
        try:
            # A new client each time, because a client that has failed waits half a second before it tries again.
            with MongoClient[dict[str, Any]](url, serverSelectionTimeoutMS=100, socketTimeoutMS=10_000) as client:
                hello = client.admin.command("hello")
                if hello["isWritablePrimary"]:
                    return True
                if "setName" not in hello:
                    members = [{"_id": 0, "host": _SOCKET}]
                    client.admin.command("replSetInitiate", {"_id": "wakeline", "members": members})
        except (ConnectionFailure, OperationFailure) as error:
            cause = str(error)
        time.sleep(_POLL_SECONDS)
    return False


def _stop_if_unused(gate: BinaryIO, users: BinaryIO, running: BinaryIO) -> None:
    """Stop mongod unless another caller is using it. If it does not stop in time, kill it."""
    with locked(gate):
        if is_held(users):
            return
        for signum in (signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + _STOP_SECONDS
            signalled = False
            while is_held(running) and time.monotonic() < deadline:
                pid = os.pread(running.fileno(), 32, 0)  # Empty until a mongod that is starting has written it.
                if pid and not signalled:
                    with suppress(ProcessLookupError):
                        os.kill(int(pid), signum)
                    signalled = True
                time.sleep(_POLL_SECONDS)


def _logged_cause(folder: Path) -> str:
    """Return the first error in mongod's log, since later errors follow from the first."""
    for line in (folder / "mongod.log").read_text(errors="replace").splitlines():
        try:
            entry = json.loads(line)
        except ValueError:
            return line[:300]
        if entry["s"] in ("E", "F"):
            details = json.dumps(entry["attr"], ensure_ascii=False) if "attr" in entry else ""
            return f"{entry['msg']} {details}".strip()[:300]
    return "it ended without a message (on x86-64 it needs a processor with AVX)"


def _start_error(folder: Path, cause: str) -> SetupError:
    return SetupError(
        f"The embedded MongoDB did not start: {cause}. See {folder / 'mongod.log'}. "
        "Mend the cause, or pass another --data-dir, or pass --mongo-url to use your own MongoDB."
    )
