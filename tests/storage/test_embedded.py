import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from pymongo import MongoClient

from wakeline.errors import SetupError
from wakeline.storage.embedded import embedded_mongod
from wakeline.storage.mongod_install import SERIES, find_mongod

USER = """
import select, signal, sys, pathlib, pymongo
from wakeline.storage.embedded import embedded_mongod

signal.signal(signal.SIGINT, signal.default_int_handler)
with embedded_mongod(pathlib.Path(sys.argv[1])) as url, pymongo.MongoClient(url) as client:
    try:
        print(client.admin.command("serverStatus")["pid"], flush=True)
        # Python would not act on a signal that came just before a wait without an end.
        while not select.select([sys.stdin], [], [], 0.05)[0]:
            pass
    except KeyboardInterrupt:
        client.shop.orders.insert_one({"_id": "last words"})
"""

# Stands in for the download. It stops half way until the test creates `proceed`.
FAKE_RATTLER = """
import pathlib, time

here = pathlib.Path(__file__).parent

def Gateway(**options): ...

class VirtualPackage:
    detect = list

async def solve(*specs, **options):
    if (here / "offline").exists():
        raise Exception("no route\\nto the channel")

async def install(records, prefix, **options):
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/mongod").write_text("half")
    with (here / "installs").open("a") as installs:
        installs.write("x")
    while not (here / "proceed").exists():
        time.sleep(0.01)
    (prefix / "bin/mongod").write_text("whole")
"""
INSTALLER = "from wakeline.storage.mongod_install import find_mongod; print(find_mongod().read_text())"


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result


def pid_of(url):
    with MongoClient(url) as client:
        return client.admin.command("serverStatus")["pid"]


def order_ids(url):
    with MongoClient(url) as client:
        return client.shop.orders.distinct("_id")


def has_ended(pid):
    # Linux marks a process that is exiting, or a zombie, with flag 4.
    with suppress(FileNotFoundError, ProcessLookupError):
        return bool(int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[6]) & 4)
    return is_reaped(pid)


def is_reaped(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@contextmanager
def python(program, *arguments):
    """Run a program in a process group of its own, as a terminal does."""
    command = [sys.executable, "-c", program, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as process:
        try:
            yield process
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGINT)
            raise


def create_executable(path):
    path.parent.mkdir(parents=True)
    path.touch(mode=0o755)
    return path


@pytest.fixture
def cached_mongod(tmp_path, monkeypatch):
    """Where mongod would be in a cache that is still empty."""
    monkeypatch.setenv("WAKELINE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / f"mongodb-{SERIES}" / "bin" / "mongod"


@pytest.fixture
def rattler(tmp_path, monkeypatch, cached_mongod):
    folder = tmp_path / "fake"
    folder.mkdir()
    (folder / "rattler.py").write_text(FAKE_RATTLER)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return folder


def test_a_new_folder_gives_a_private_replica_set_that_git_ignores(tmp_path):
    with embedded_mongod(tmp_path / "data", parameters={"enableTestCommands": "1"}) as url, MongoClient(url) as client:
        with client.shop.orders.watch() as changes, client.start_session() as session:
            session.with_transaction(lambda session: client.shop.orders.insert_one({"_id": 1}, session=session))
            assert next(changes)["documentKey"] == {"_id": 1}
        client.admin.command("configureFailPoint", "failCommand", mode="off")

        assert urlsplit(url).path == "/"
        assert stat.S_IMODE(Path(unquote(urlsplit(url).netloc)).parent.stat().st_mode) == 0o700
        assert client.admin.command("getCmdLineOpts")["parsed"]["net"]["bindIp"].endswith(".sock")
        pid = pid_of(url)
    assert has_ended(pid)
    assert (tmp_path / "data/.gitignore").read_text() == "*\n"


def test_a_folder_opens_after_a_move_or_a_copy_to_an_awkward_path(tmp_path):
    with embedded_mongod(tmp_path / "data") as url, MongoClient(url) as client:
        client.shop.orders.insert_one({"_id": "old"})
    moved = (tmp_path / "data").rename(tmp_path / "My Data, 100%: ä+b")
    copied = shutil.copytree(moved, tmp_path / ("long" * 50) / ("er" * 100))

    with embedded_mongod(moved) as moved_url, embedded_mongod(copied) as copied_url, MongoClient(copied_url) as client:
        client.shop.orders.insert_one({"_id": "new"})
        assert order_ids(moved_url) == ["old"]
        assert order_ids(copied_url) == ["new", "old"]


async def test_calls_from_threads_and_an_event_loop_share_one_mongod(tmp_path):
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        urls = pool.map(stack.enter_context, [embedded_mongod(tmp_path) for _ in range(3)])
        (pid,) = {pid_of(url) for url in urls}
        with embedded_mongod(tmp_path) as url:
            stack.close()
            assert pid_of(url) == pid
    assert has_ended(pid)
    assert not (tmp_path / ".gitignore").exists(), "the folder was not ours to hide"


def test_the_last_process_out_stops_a_mongod_that_another_started(tmp_path):
    with python(USER, tmp_path) as first:
        pid = int(first.stdout.readline())
        with embedded_mongod(tmp_path) as url:
            first.communicate()
            assert pid_of(url) == pid
    assert has_ended(pid)


def test_a_mongod_left_by_a_killed_process_is_adopted(tmp_path):
    with python(USER, tmp_path) as first:
        pid = int(first.stdout.readline())
        first.kill()
    with embedded_mongod(tmp_path) as url:
        assert pid_of(url) == pid
    assert has_ended(pid)


def test_a_killed_mongod_is_replaced_and_its_reused_pid_is_left_alone(tmp_path):
    with python("import sys; sys.stdin.read()") as bystander:
        with embedded_mongod(tmp_path) as url, MongoClient(url, w="majority") as client:
            client.shop.orders.insert_one({"_id": 1})
            client.close()
            pid = pid_of(url)
            os.kill(pid, signal.SIGKILL)
            wait_for(lambda: is_reaped(pid))
            (tmp_path / "mongod/running.lock").write_text(str(bystander.pid))
        with embedded_mongod(tmp_path) as url:
            assert order_ids(url) == [1]
        assert bystander.poll() is None


def test_ctrl_c_leaves_mongod_up_for_the_last_writes(tmp_path):
    with python(USER, tmp_path) as user:
        pid = int(user.stdout.readline())
        assert os.getsid(pid) != os.getsid(user.pid)
        os.killpg(user.pid, signal.SIGINT)
        assert user.wait() == 0
    assert has_ended(pid)


def test_ctrl_c_during_start_up_leaves_no_process_and_a_usable_folder(tmp_path):
    running = tmp_path / "mongod/running.lock"
    with python(USER, tmp_path) as user:
        pid = int(wait_for(lambda: running.exists() and running.read_text()))
        os.killpg(user.pid, signal.SIGINT)
        user.wait()
    assert has_ended(pid)
    with embedded_mongod(tmp_path) as url:
        assert pid_of(url) != pid


@pytest.mark.parametrize("data_dir", ["file", "file/below"])
def test_a_file_in_place_of_the_folder_is_refused(tmp_path, data_dir):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match=r"Not a directory.*--data-dir"), embedded_mongod(tmp_path / data_dir):
        pass


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
def test_an_unwritable_folder_is_refused(tmp_path):
    (tmp_path / "data").mkdir(mode=0o500)
    with pytest.raises(SetupError, match=r"Permission denied.*--data-dir"), embedded_mongod(tmp_path / "data"):
        pass


def test_a_mongod_that_refuses_its_options_says_why(tmp_path):
    with pytest.raises(SetupError, match=r"noSuch.*mongod\.log"), embedded_mongod(tmp_path, parameters={"noSuch": "1"}):
        pass


def test_damaged_data_is_reported_in_mongods_words(tmp_path):
    (tmp_path / "mongod/db").mkdir(parents=True)
    (tmp_path / "mongod/db/storage.bson").write_text("not BSON")
    with pytest.raises(SetupError, match=r"storage engine metadata.*--mongo-url"), embedded_mongod(tmp_path):
        pass


def test_a_cached_mongod_is_used_without_an_install(rattler, cached_mongod, capfd):
    (rattler / "offline").touch()
    create_executable(cached_mongod)
    assert find_mongod() == cached_mongod
    assert capfd.readouterr() == ("", "")


def test_a_failed_install_falls_back_to_path_or_names_the_flag(rattler, tmp_path):
    (rattler / "offline").touch()
    with pytest.raises(SetupError, match=r"no route to the channel.*--mongo-url"):
        find_mongod()
    on_path = create_executable(tmp_path / "bin/mongod")
    assert find_mongod() == on_path


def test_a_killed_install_is_never_used(rattler, cached_mongod, capfd):
    with python(INSTALLER) as installer:
        wait_for((rattler / "installs").exists)
        os.killpg(installer.pid, signal.SIGKILL)
    assert not cached_mongod.exists()
    assert "Installing MongoDB" in capfd.readouterr().err

    (rattler / "proceed").touch()
    assert find_mongod().read_text() == "whole"


def test_two_processes_install_once(rattler):
    with python(INSTALLER) as first, python(INSTALLER) as second:
        wait_for((rattler / "installs").exists)
        (rattler / "proceed").touch()
        assert first.stdout.read().split() == second.stdout.read().split() == [b"whole"]
    assert (rattler / "installs").read_text() == "x"
