"""The commands in a Python that lacks what Windows lacks. This imitates Windows, and does not run on it."""

import signal

import pytest

from tests.serving import run_command, serve_process
from tests.storage.test_mongo import in_database

WITHOUT_POSIX = """
import asyncio, signal, subprocess, sys

def refuse(*_):
    raise NotImplementedError

del signal.SIGHUP, signal.SIGKILL
sys.modules.update(dict.fromkeys(["fcntl", "resource", "readline", "uvloop"]))
asyncio.SelectorEventLoop.add_signal_handler = refuse
"""


@pytest.fixture
def env(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_POSIX)
    return {"PYTHONPATH": str(tmp_path), "WAKELINE_CACHE_DIR": str(tmp_path / "cache")}


async def test_a_server_on_its_own_mongodb_starts_and_stops(tmp_path, env, mongo_url):
    async with serve_process("--mongo-url", in_database(mongo_url, "no_posix"), cwd=tmp_path, env=env) as server:
        assert await server.one("{ agents { name } }") == [{"name": "planner"}]
        server.process.send_signal(signal.SIGINT)
        assert (await server.process.wait(), server.stderr()) == (0, "")


async def test_the_embedded_mongodb_is_refused_with_advice(tmp_path, env):
    code, _, error = await run_command("chat", cwd=tmp_path, env=env)
    assert code == 1 and error.startswith("wakeline: The embedded MongoDB needs Linux or macOS")
