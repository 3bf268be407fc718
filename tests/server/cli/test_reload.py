import asyncio
import os
import re
import signal

from tests.server.cli.test_command import is_running
from tests.serving import WAIT_SECONDS, run_command, serve_process

APP = """import os
from names import NAME
from wakeline import Agent, App
print("pid", os.getpid(), flush=True)
app = App(agents=[Agent(NAME, description=os.environ.get("ABOUT"))])
"""


async def said(server, text):
    return (await asyncio.wait_for(server.process.stdout.readuntil(text.encode()), 2 * WAIT_SECONDS)).decode()


def pid_in(text):
    return int(re.search(r"pid (\d+)", text)[1])


def mongod_of(folder):
    return int((folder / ".wakeline/mongod/running.lock").read_text())


def write_app(folder):
    (folder / "my_app.py").write_text(APP)
    (folder / "names.py").write_text("NAME = 'one'")


async def test_it_restarts_on_a_change_outlives_a_broken_file_and_stops_whole(tmp_path):
    write_app(tmp_path)
    (tmp_path / ".env").write_text("ABOUT=old")
    (tmp_path / "env").mkdir()
    (tmp_path / "env/pyvenv.cfg").touch()
    async with serve_process("my_app.py", "--reload", "--max-page-size", 177, cwd=tmp_path) as server:
        mongod, first = mongod_of(tmp_path), pid_in(server.banner)
        for ignored in ("env/library.py", "a.txt", ".#my_app.py"):
            (tmp_path / ignored).touch()
        (tmp_path / "next").write_text("NAME = 1 / 0")
        (tmp_path / "next").replace(tmp_path / "names.py")
        assert (await said(server, "when a file changes.\n")).startswith("names.py changed")
        assert "names.py, line 1: ZeroDivisionError" in server.stderr() and not is_running(first)

        (tmp_path / ".env").write_text("ABOUT=new")
        broken = (tmp_path / "names.py").stat()
        (tmp_path / "next").write_text("NAME = 'two'")  # Of the same size and second, which Python's cache misses.
        os.utime(tmp_path / "next", ns=(broken.st_atime_ns, broken.st_mtime_ns ^ 1))
        (tmp_path / "next").replace(tmp_path / "names.py")
        last = pid_in(await said(server, "to stop.\n"))
        assert await server.one("{ agents { name description } }") == [{"name": "two", "description": "new"}]
        assert "177" in (await server.raw("{ threads(first: 178) { totalCount } }"))["errors"][0]["message"]
        assert mongod_of(tmp_path) == mongod

        server.process.send_signal(signal.SIGINT)
        assert await asyncio.wait_for(server.process.wait(), 2 * WAIT_SECONDS) == 0
        assert not is_running(last) and not is_running(mongod) and "Traceback" not in server.stderr()


async def test_the_server_stops_when_the_process_that_watches_is_killed(tmp_path, mongo_url):
    write_app(tmp_path)
    env = {"WAKELINE_RELOAD": "1", "WAKELINE_MONGO_URL": mongo_url.replace("/?", "/reloading?")}
    async with serve_process("my_app:app", cwd=tmp_path, env=env) as server:
        assert pid_in(server.banner) != server.process.pid
        server.process.kill()
        await asyncio.wait_for(server.process.stdout.read(), 2 * WAIT_SECONDS)  # It ends when nobody has it open.


async def test_an_app_that_is_not_there_is_refused_and_not_waited_for(tmp_path):
    code, _, stderr = await run_command("serve", "typo.py", "--reload", "--port", 0, cwd=tmp_path)
    assert code == 1 and "There is no file typo.py" in stderr and not (tmp_path / ".wakeline").exists()
