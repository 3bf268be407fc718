import asyncio
import os
import signal
import socket
import sys

import pytest

from tests.server.library import new_thread, send
from tests.serving import is_running, run_command, serve_process
from wakeline import SetupError
from wakeline.agents.model.language_model import NO_MODEL
from wakeline.server.app_file import load_app
from wakeline.server.settings import read_settings

APP = "from wakeline import Agent, App\napp = App(agents=[Agent('helper')])\n"


async def refusal(*arguments, cwd):
    """The one line with which `wakeline serve` gives up."""
    code, stdout, stderr = await run_command("serve", *arguments, cwd=cwd)
    assert (code, stdout) == (1, "") and stderr.startswith("wakeline: ") and stderr.count("\n") == 1, stderr
    assert not (cwd / ".wakeline").exists()
    return stderr


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working directory for what loads apps and settings in this process, whose traces are then removed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    yield tmp_path
    sys.modules.pop("my_app", None)


async def test_the_demo_stops_whole_on_either_signal_and_keeps_its_data(tmp_path):
    for stop, stops in [(signal.SIGINT, "Kyoto (3), Nara (1)\n"), (signal.SIGTERM, "Kyoto (3), Nara (1), Nara (1)\n")]:
        async with serve_process(cwd=tmp_path) as server:
            assert NO_MODEL in server.banner and str(tmp_path / ".wakeline") in server.banner
            assert (await server.http.get("/readyz")).text == "ok"
            mongod = int((tmp_path / ".wakeline/mongod/running.lock").read_text())
            thread = await new_thread(server, "planner")
            assert stops in (await send(server, thread, "add Nara to Japan for 1 night", "reply"))["reply"]
            async with server.subscribe(f'subscription {{ threadEvents(threadId: "{thread}") {{ seq }} }}') as events:
                await events.next()
                server.process.send_signal(stop)
                assert await asyncio.wait_for(server.process.wait(), 60) == 0
            assert server.stderr() == "" and not is_running(mongod)


async def test_an_app_with_no_model_starts_and_its_turns_give_the_advice(tmp_path, mongo_url):
    (tmp_path / "my_app.py").write_text(APP)
    (tmp_path / ".env").write_text(f"WAKELINE_MONGO_URL={mongo_url.replace('/?', '/command?')}\n")
    async with serve_process("my_app.py", cwd=tmp_path) as server:
        turn = await send(server, await new_thread(server, "helper"), "Hi", "status error")
        assert turn == {"status": "FAILED", "error": NO_MODEL}
        assert "Traceback" not in server.stderr() and not (tmp_path / ".wakeline").exists()


async def test_the_demo_keeps_its_data_apart_from_an_app_in_the_same_folder(tmp_path):
    (tmp_path / "my_app.py").write_text(APP)
    async with serve_process(cwd=tmp_path) as demo, serve_process("my_app.py", cwd=tmp_path) as own:
        counts = [await server.one("{ commits { totalCount } }") for server in (demo, own)]
    assert counts == [{"totalCount": 1}, {"totalCount": 0}]


async def test_a_broken_app_file_is_one_message(tmp_path):
    (tmp_path / "my_app.py").write_text(APP + "1 / 0\n")
    assert "my_app.py, line 3: ZeroDivisionError" in await refusal("my_app.py", "--port", 0, cwd=tmp_path)


async def test_a_seed_that_fails_is_one_message(tmp_path, mongo_url):
    (tmp_path / "my_app.py").write_text("from wakeline import App\nasync def s(_):\n    1 / 0\napp = App(seed=s)\n")
    url = mongo_url.replace("/?", "/seeding?")
    message = await refusal("my_app.py", "--port", 0, "--mongo-url", url, cwd=tmp_path)
    assert "my_app.py, line 3: ZeroDivisionError" in message


async def test_a_taken_port_is_one_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is taken" in await refusal("--port", port, cwd=tmp_path)


async def test_an_unreachable_mongodb_is_one_message_without_its_password(tmp_path):
    impatient = "from wakeline import MongoStore\nMongoStore.__init__.__kwdefaults__['timeout'] = 0.1\n"
    (tmp_path / "my_app.py").write_text(APP + impatient)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"mongodb://me:hunter2@127.0.0.1:{reserved.getsockname()[1]}/"
        message = await refusal("my_app.py", "--port", 0, "--mongo-url", url, cwd=tmp_path)
    assert "cannot be reached" in message and "hunter2" not in message


async def test_a_missing_api_key_is_one_message(tmp_path):
    assert "OPENAI_API_KEY" in await refusal("--port", 0, "--model", "openai-chat:any", cwd=tmp_path)


@pytest.mark.parametrize("target", ["my_app.py", "my_app.py:app", "my_app", "my_app:app"])
def test_an_app_is_found_by_file_or_by_module(folder, target):
    (folder / "my_app.py").write_text(APP)
    assert list(load_app(target).agents) == ["helper"]


@pytest.mark.parametrize(
    ("source", "target", "said"),
    [
        ("", "other.py", "There is no file other.py"),
        ("", "no_such_module:app", "There is no module no_such_module"),
        ("", "my_app.py", "has no App"),
        ("def (", "my_app.py", "my_app.py, line 1: "),
        ("import no_such_module", "my_app", "my_app.py, line 1: ModuleNotFoundError"),
        (APP, "my_app.py:other", "Name one, as in my_app.py:app"),
        (APP + "App(agents=[Agent('a'), Agent('a')])", "my_app.py", "line 3: Two agents are named a"),
        (APP + "App(agents=['a'])", "my_app.py", "is not an Agent"),
        (APP + "App(entities=[dict])", "my_app.py", "inherits from Entity"),
        (APP + "App(entities=App)", "my_app.py", "entities must be a list, even of one"),
        (APP + "App(seed=print)", "my_app.py", "seed must be an async function"),
    ],
)
def test_a_mistake_in_an_app_is_one_line_that_says_where(folder, source, target, said):
    (folder / "my_app.py").write_text(source)
    with pytest.raises(SetupError) as caught:
        load_app(target)
    assert said in str(caught.value) and "\n" not in str(caught.value)


def test_flags_beat_variables_which_beat_the_env_file(folder):
    (folder / ".env").write_text("WAKELINE_PORT=1\nWAKELINE_MODEL=file\nWAKELINE_LEASE_SECONDS=1\n")
    os.environ.update(WAKELINE_PORT="2", WAKELINE_MODEL="variable")
    settings = read_settings(port=3, model=None)
    assert (settings.port, settings.model, settings.lease_seconds) == (3, "variable", 1)


def test_a_bad_setting_names_its_flag_and_variable(folder):
    with pytest.raises(SetupError, match=r"^--lease-seconds \(WAKELINE_LEASE_SECONDS\): .*0"):
        read_settings(lease_seconds=-1)
