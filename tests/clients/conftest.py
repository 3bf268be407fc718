import asyncio
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.programs import node_modules

HERE = Path(__file__).parent


@pytest.fixture
def node(tmp_path):
    """`async with node("script.js", *arguments) as process:`, for a script of this folder."""
    (tmp_path / "node_modules").symlink_to(node_modules(HERE))  # Node looks for packages beside the script.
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
