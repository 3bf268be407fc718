import asyncio
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

from tests.provider import Answer, Failure, Provider
from tests.server.cli.test_command import is_running
from tests.serving import WAIT_SECONDS, until
from wakeline import EntityRegistry, MongoStore
from wakeline.demo.planner import Trip
from wakeline.records.threads import Thread
from wakeline.storage.store import Query

CHAT = [sys.executable, "-c", "from wakeline.server.cli import main; main()", "chat"]
SLOW = '''
import asyncio
from wakeline import Agent, App, DeterministicDriver, Reply, Role
from wakeline.records.threads import Thread
from wakeline.storage.store import Query
from wakeline.demo.planner import Trip, remove_stop, seed, set_nights

async def dawdle() -> None:
    """Never return."""
    await asyncio.Event().wait()

def script(state):
    text = next(message.text for message in reversed(state.messages) if message.role is Role.USER)
    calls = {
        "wait": ("dawdle", {}),
        "set": ("set_nights", {"trip": "Japan", "city": "Kyoto", "nights": 9}),
        "remove": ("remove_stop", {"trip": "Japan", "city": "Kyoto"}),
    }
    return Reply("Finished.") if state.execution.step_count else Reply("Working.", calls=[calls[text]])

slow = Agent("slow", tools=[dawdle, set_nights, remove_stop], driver=DeterministicDriver.playing(script))
app = App(entities=[Trip], agents=[Agent("talker"), slow], seed=seed)
'''
TWICE = """
from wakeline import Agent, App, DeterministicDriver, Reply, tool
from wakeline.demo.planner import Trip, seed, set_nights

calls = [("set_nights", {"trip": "Japan", "city": "Kyoto", "nights": nights}) for nights in (8, 9)]
driver = DeterministicDriver.playing([Reply(calls=calls), Reply("Finished.")])
agent = Agent("twice", tools=[tool(set_nights, approval="changes", parallel=True)], driver=driver)
app = App(entities=[Trip], agents=[agent], seed=seed)
"""


def piped(lines, *arguments, cwd):
    text = "".join(f"{line}\n" for line in lines)
    return subprocess.run(
        [*CHAT, *arguments], input=text, cwd=cwd, capture_output=True, text=True, timeout=3 * WAIT_SECONDS
    )


async def test_piped_input_edits_approves_rejects_and_undoes_in_the_database_of_the_demo(tmp_path, mongo_url):
    odd, url = "[red]:smile:\x1b]0;x\x07\x9b\u202e", mongo_url.replace("/?", "/chatting?")
    lines = [
        *["/undo", "set Kyoto in Japan to 5 nights", "list trips", "/undo", "/nonsense", ""],
        *["remove Porto from Portugal", "y", "remove Lisbon from Portugal", "too sunny"],
        *[f"add {odd} to Japan for 1 night", "mail Japan to me@example.com"],
    ]
    done = piped(lines, "--mongo-url", url, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    rest = done.stdout
    for part in [
        "There is nothing to undo",
        '> set Kyoto in Japan to 5 nights\n  * set_nights {"city": "Kyoto"',
        "- Trip Japan /stops/1/nights: 3\n    + Trip Japan /stops/1/nights: 5\nJapan: Tokyo (4), Kyoto (5)\n",
        "Undid: set Kyoto in Japan to 5 nights\n    - Trip Japan /stops/1/nights: 5",
        "There is no command /nonsense",
        'needs your approval:\n    - Trip Portugal /stops/1: {"city": "Porto", "nights": 2}\nApprove?',
        "Their reason: too sunny",
        r"Kyoto (3), [red]:smile:\x1b]0;x\x07\x9b\u202e (1)",
        "mail_itinerary needs your approval",
        "Cancelled.",
    ]:
        _, found, rest = rest.partition(part)
        assert found, (part, done.stdout)
    assert not set("\x1b\x07\x9b\u202e") & set(done.stdout) and "Mail to" not in done.stdout
    store = MongoStore(url)
    trips = await EntityRegistry(store, [Trip]).of_type(Trip)
    (thread,) = await store.find(Thread, Query("default"))
    await store.close()
    assert thread.title == "set Kyoto in Japan to 5 nights"
    stays = {trip.title: [(stop.city, stop.nights) for stop in trip.stops] for trip in trips}
    assert stays == {"Japan": [("Tokyo", 4), ("Kyoto", 3), (odd, 1)], "Portugal": [("Lisbon", 3)]}


def test_an_approval_that_an_earlier_one_outdates_is_asked_once_with_what_changed(tmp_path, mongo_url):
    (tmp_path / "my_app.py").write_text(TWICE)
    done = piped(["go", "y", "y"], "my_app:app", "--mongo-url", mongo_url.replace("/?", "/twice?"), cwd=tmp_path)
    _, second, end = done.stdout.split("Approve?")
    since, asked = second.split("needs your approval")
    first, other = (8, 9) if "nights: 8" in since else (9, 8)  # The calls ask in either order.
    assert "The data has changed" in since and f"+ Trip Japan /stops/1/nights: {first}" in since
    assert f"nights: {first}\n    + Trip Japan /stops/1/nights: {other}" in asked and "Finished." in end


def test_a_retried_answer_is_marked_and_a_failed_turn_gives_exit_status_1(tmp_path, mongo_url, monkeypatch):
    (tmp_path / "my_app.py").write_text(SLOW)
    with Provider([Answer("Half an ans", cut=True), "A whole answer.", Failure(401)]) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        done = piped(["Hi", "More"], "my_app.py", "--mongo-url", mongo_url.replace("/?", "/chatfailing?"), cwd=tmp_path)
    assert done.returncode == 1 and done.stdout.count("(The model starts again.)") == 1, done.stderr
    assert "(The model starts again.)\nA whole answer.\n\n> More\nFailed: " in done.stdout


async def test_in_a_terminal_diffs_have_colour_ctrl_c_cancels_and_a_hang_up_stops_the_database(tmp_path):
    (tmp_path / "my_app.py").write_text(SLOW)
    (ours, theirs), shown = pty.openpty(), bytearray()
    env = {"TERM": "xterm", **{name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "TERM")}}
    command = [*CHAT, "my_app.py", "--agent", "slow"]
    process = await asyncio.create_subprocess_exec(
        *command, cwd=tmp_path, env=env, stdin=theirs, stdout=theirs, stderr=theirs
    )
    os.set_blocking(ours, False)

    async def sees(text):
        def arrived():
            with suppress(BlockingIOError):
                shown.extend(os.read(ours, 2**16))
            return text.encode() in shown

        await until(arrived)
        before, _, shown[:] = shown.partition(text.encode())
        assert b"Traceback" not in before

    async def enter(line):
        await sees("> ")
        os.write(ours, f"{line}\n".encode())

    try:
        for line, waiting in [("wait", "* dawdle"), ("remove", "say why not] ")]:
            await enter(line)
            await sees("Working.")
            await sees(waiting)
            process.send_signal(signal.SIGINT)
            os.write(ours, b"\n")  # Readline sleeps through a signal that comes just as it shows its prompt.
            await sees("Cancelled.")
        await enter("set")
        await sees("\x1b[31m    - Trip Japan /stops/1/nights: 3")
        await sees("\x1b[32m    + Trip Japan /stops/1/nights: 9")
        await enter("wait")
        await sees("* dawdle")
        mongod = int((tmp_path / ".wakeline/mongod/running.lock").read_text())
        process.send_signal(signal.SIGHUP)
        assert await asyncio.wait_for(process.wait(), WAIT_SECONDS) == 129 and not is_running(mongod)
    finally:
        if process.returncode is None:
            process.terminate()
            await process.wait()
        os.close(ours)
        os.close(theirs)
