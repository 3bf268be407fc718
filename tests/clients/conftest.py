import asyncio
import hashlib
import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from wakeline.storage.file_lock import locked, open_lock
from wakeline.storage.mongod_install import cache_dir

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def node_modules():
    """The packages of package.json, installed once into the user's cache."""
    if not (shutil.which("npm") and shutil.which("node")):
        give_up = pytest.fail if os.environ.get("WAKELINE_TEST_NO_SKIP") else pytest.skip
        give_up("The tests of the JavaScript clients need npm and Node.js 20 or newer on PATH")
    manifest = (HERE / "package.json").read_bytes()
    folder = cache_dir() / f"test-clients-{hashlib.sha256(manifest).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with open_lock(folder / "install.lock") as lock, locked(lock):
        if not (folder / "installed").exists():
            (folder / "package.json").write_bytes(manifest)
            command = ["npm", "install", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
            assert done.returncode == 0, done.stderr
            (folder / "installed").touch()
    return folder / "node_modules"


@pytest.fixture
def node(node_modules, tmp_path):
    """`async with node("script.js", *arguments) as process:`, for a script of this folder."""
    (tmp_path / "node_modules").symlink_to(node_modules)  # Node looks for packages beside the script.
    shutil.copy(HERE / "package.json", tmp_path)

    @asynccontextmanager
    async def run(script, *arguments):
        command = ["node", shutil.copy(HERE / script, tmp_path), *arguments]
        process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
        try:
            yield process
        finally:
            if process.returncode is None:
                process.kill()
            await process.communicate()

    return run
