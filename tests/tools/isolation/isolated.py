"""Tools for `test_isolation`, apart from it so that workers need not import pytest."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import wakeline
from tests.tools.models import Phase, Project, Task
from wakeline import Context, ToolError
from wakeline.entities.values.entity import Identity, with_identity
from wakeline.tools.isolation.wire import LENGTH


class Risk(Enum):
    LOW = "low"


class Estimate(BaseModel):
    task: Task
    cost: Decimal
    due: date
    risk: Risk
    file: Path


class Unnamed(BaseModel):
    pass


def rearrange(project: Project, task: Task) -> Task:
    first, second = project.phases
    task.hours += 5
    assert task is first.tasks[0] and task.root_ecs_id == project.ecs_id
    second.tasks += [first.tasks.pop(), Task(title="paint"), task.clone(), task]
    project.notes["moved"] = 1
    return second.tasks[1]


async def detach(project: Project) -> tuple[Task, list[Phase]]:
    await asyncio.sleep(0)
    return project.phases[0].tasks.pop(), [Phase(tasks=[Task(title="new")])]


def edit_a_copy(task: Task) -> Task:
    return task.model_copy(update={"hours": 9})


def estimate(task: Task) -> Estimate:
    return Estimate(task=task, cost=Decimal("1.10"), due=date(2030, 1, 2), risk=Risk.LOW, file=Path("/plan"))


def spoil(project: Project) -> None:
    project.phases[0].tasks[0].hours = "many"


def refuse(project: Project) -> None:
    project.budget = 0
    raise ToolError("Not today")


def add_task(phase: Phase) -> list[str]:
    phase.tasks.append(task := Task(title="new"))
    return [task.lineage_id, task.ecs_id]


def greet(user: Any = Context("user"), mark: str = Context("mark", default="!")) -> str:
    print("to stdout")
    os.write(2, b"to stderr\n")
    return f"Hello {user}{mark}"


def leak() -> None:
    raise KeyError("the password")


def give_unnamed() -> Any:
    return Unnamed()


def pid() -> int:
    return os.getpid()


def surroundings() -> dict[str, Any]:
    links = []
    for fd in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            links.append(os.readlink(f"/proc/self/fd/{fd}"))
    return {"environment": dict(os.environ), "files": links, "package": wakeline.__file__}


def wait_for(project: Project, file: str) -> None:
    Path(f"{file}.waiting").touch()
    while not os.path.exists(file):
        time.sleep(0.01)
    project.lead = "bo"


def misbehave(project: Project, how: str, mark: str) -> None:
    project.budget = 0
    subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(600)", mark], start_new_session=True)
    while how == "loop":
        pass
    if how == "exit":
        os._exit(3)
    if how == "overrun":
        bytearray(2**30)


def impersonate(project: Project, lineage_id: str, ecs_id: str) -> Project:
    return with_identity(Project(name="forged"), Identity(lineage_id, ecs_id, fresh=True))


def forge(project: Project, reply: str, size: int = 0) -> None:
    replies = int(sys.orig_argv[sys.orig_argv.index("-c") + 3])
    os.write(replies, LENGTH.pack(size or len(reply)) + reply.encode())
    time.sleep(600)


def multiply() -> Any:
    task = Task(title="x" * 10_000)
    return [Phase(tasks=[task] * 100)] * 100


def reach(read: list[str], write: list[str], port: int) -> list[str]:
    reached = []
    for path in read:
        with suppress(OSError):
            reached += [path] if Path(path).read_bytes() else []
    for path in write:
        with suppress(OSError), open(path, "x"):
            reached.append(path)
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 5):
        reached.append("port")
    return reached
