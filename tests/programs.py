"""Programs that some tests need. Without one those tests are skipped, or fail if `WAKELINE_TEST_NO_SKIP` is set."""

import hashlib
import os
import shutil
import subprocess

import pytest

from wakeline.storage.file_lock import locked, open_lock
from wakeline.storage.mongod_install import cache_dir


def program(*names):
    """The path of the first of these that is installed."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    reason = f"{names[0]} is not on PATH"
    return pytest.fail(reason) if os.environ.get("WAKELINE_TEST_NO_SKIP") else pytest.skip(reason)


def npm(*arguments, cwd, **env):
    command, env = [program("npm"), *arguments], os.environ | {"npm_config_update_notifier": "false"} | env
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def node_modules(project):
    """The packages that a folder's package.json names, installed once into the user's cache."""
    program("node")
    manifest = (project / "package.json").read_bytes()
    folder = cache_dir() / f"test-npm-{hashlib.sha256(manifest).hexdigest()[:16]}"
    folder.mkdir(parents=True, exist_ok=True)
    with open_lock(folder / "lock") as lock, locked(lock):
        if not (folder / "installed").exists():
            shutil.rmtree(folder / "node_modules", ignore_errors=True)
            (folder / "package.json").write_bytes(manifest)
            npm("install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock", cwd=folder)
            (folder / "installed").touch()
    return folder / "node_modules"
