"""Fetches GraphiQL's files into the user's cache. It runs the user's `npm`, so their registry settings apply."""

import base64
import hashlib
import logging
import shutil
import subprocess
import tarfile
import threading
from functools import cache
from pathlib import Path
from typing import NamedTuple

from wakeline.errors import SetupError
from wakeline.storage.file_lock import HAS_LOCKS, open_held
from wakeline.storage.mongod_install import cache_dir

_log = logging.getLogger(__name__)
_NPM_SECONDS = 300


class _Package(NamedTuple):
    """An npm package, pinned by version and checksum."""

    name: str
    version: str
    sha512: str
    files: dict[str, str]
    """Maps the name under which a file is served to the file's path in the package."""


_PACKAGES = [
    _Package(
        "react",
        "18.3.1",
        "wS+hAgJShR0KhEvPJArfuPVN1+Hz1t0Y6n5jLrGQbkb4urgPE/0Rve+1kMB1v/oWgHgm4WIcV+i7F2pTVj+2iQ==",
        {"react.js": "umd/react.production.min.js"},
    ),
    _Package(
        "react-dom",
        "18.3.1",
        "5m4nQKp+rZRb09LNH59GM4BxTh9251/ylbKIbpe7TpGxfJ+9kv6BLkLBXIjjspbgbnIBNqlI23tRnTWT0snUIw==",
        {"react-dom.js": "umd/react-dom.production.min.js"},
    ),
    _Package(
        "graphql-ws",
        "6.4.3",
        "wdnv6+iQF0U3rPeaoCALqyFHLE7zansTAqBnsrbwyzgj/Iu0kaglAsA8k3nGDHu9AmeGOQI3uH6C+ojz3DO9AA==",
        {"graphql-ws.js": "umd/graphql-ws.min.js"},
    ),
    _Package(
        "graphiql",
        "4.1.2",
        "rNlzQIAzm6i2KBXmVQWBgLvt0TloxFVB2d18bukvdsvjEuFDHsKx5IVOomL1W1o5WW+tE54+ioHb2AEKzO2cUg==",
        {"graphiql.js": "dist/index.umd.js", "graphiql.css": "graphiql.min.css"},
    ),
]
FILES = [name for package in _PACKAGES for name in package.files]
"""The names of the served files, in the order in which a page must load them."""
EDITION = hashlib.sha256(repr(_PACKAGES).encode()).hexdigest()[:12]
"""A digest of the pinned packages. It is part of the folder's name and of each URL, so that no cache goes stale."""


def folder() -> Path:
    """Return the cache folder for GraphiQL's files. The folder exists only once all the files are in it."""
    return cache_dir() / f"graphiql-{EDITION}"


def install() -> None:
    """Fetch GraphiQL's files unless they are in the cache. Raise `SetupError` if that fails."""
    target = folder()
    if target.exists():
        return
    npm = shutil.which("npm")
    if npm is None:
        raise SetupError("GraphiQL's files are fetched with npm, which is not on PATH")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open_held(target.parent / "graphiql.lock"):
            if not target.exists():
                _fetch(npm, target)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"Could not fetch GraphiQL into {target.parent}: {error}") from error


def install_in_background() -> None:
    """Start fetching GraphiQL's files in a thread, if they are missing and npm is on PATH. A process tries once."""
    if HAS_LOCKS and not folder().exists() and shutil.which("npm"):
        _start_once()


@cache
def _start_once() -> None:
    def attempt() -> None:
        try:
            install()
        except SetupError as error:
            _log.warning("%s. Browsers will load it from a CDN. The next start tries again.", error)

    threading.Thread(target=attempt, name="graphiql-install", daemon=True).start()


def _fetch(npm: str, target: Path) -> None:
    """Download and unpack the packages in a staging folder, and then rename the result to `target`."""
    staging = target.with_name(f"{target.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    (staging / "files").mkdir(parents=True)
    try:
        # `pack` only downloads: no dependency is resolved, and nothing from a package is run.
        command = [npm, "pack", "--ignore-scripts", "--loglevel=error"]
        command += [f"{package.name}@{package.version}" for package in _PACKAGES]
        done = subprocess.run(command, cwd=staging, stdin=subprocess.DEVNULL, capture_output=True, timeout=_NPM_SECONDS)
        if done.returncode:
            output = " ".join(done.stderr.decode(errors="replace").split())[:300]
            raise OSError(f"npm ended with status {done.returncode}: {output}")
        for package in _PACKAGES:
            _unpack(package, staging / f"{package.name}-{package.version}.tgz", staging / "files")
        (staging / "files").rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _unpack(package: _Package, archive: Path, into: Path) -> None:
    """Check an archive against the package's pinned checksum, and extract the files that are served."""
    if hashlib.sha512(archive.read_bytes()).digest() != base64.b64decode(package.sha512):
        raise OSError(f"{archive.name} does not have the pinned checksum")
    with tarfile.open(archive) as tar:
        for name, path in package.files.items():
            member = tar.extractfile(f"package/{path}")
            assert member is not None
            (into / name).write_bytes(member.read())
