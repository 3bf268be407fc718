"""An app for real server processes. A test steers its tools through files in the servers' folder."""

import json
import os
import signal
import time
from pathlib import Path

from wakeline import Agent, App, DeterministicDriver, Entity, Reply, Role, tool


class Counter(Entity):
    value: int = 0


def _note(job, what):
    with open(f"{job}.{what}", "a") as file:
        file.write(f"{os.getpid()}\n")


def work(counter: Counter, job: str) -> None:
    """Block until the job is released, then count."""
    _note(job, "runs")
    while not any(Path(f"{job}.{who}").exists() for who in ("all", os.getpid())):
        time.sleep(0.01)
    counter.value += 1


@tool(idempotent=True)
def poison(counter: Counter, job: str) -> None:
    """Kill the server."""
    _note(job, "runs")
    os.kill(os.getpid(), signal.SIGKILL)


def obey(state):
    """A message names a tool and a job. Any other is echoed."""
    text = next(message.text for message in reversed(state.messages) if message.role is Role.USER)
    if not text.startswith("["):
        return Reply(f"Done: {text}")
    name, job = json.loads(text)
    _note(job, "replies")
    return Reply("Done") if state.execution.step_count else Reply(calls=[(name, {"counter": "@counter", "job": job})])


tools = [work, poison, tool(work, name="redo", idempotent=True), tool(work, name="guarded", approval="call")]
app = App(entities=[Counter], agents=[Agent("worker", tools=tools, driver=DeterministicDriver.playing(obey))])
