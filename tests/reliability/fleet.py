"""Server processes that tests share, and jobs to run on them."""

import asyncio
import json
import os
import signal
import uuid
from contextlib import AsyncExitStack, contextmanager

from tests.reliability import workshop
from tests.server.library import head, new_thread, read, send
from tests.serving import serve_process, until

LEASE = 2
EVENTS = "subscription($id: ID!, $after: Int! = 0) { turnEvents(turnId: $id, after: $after) { __typename seq } }"


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


async def events_of(server, turn, after=0):
    """A turn's events, through its last."""
    async with server.subscribe(EVENTS, id=turn, after=after) as events:
        return [event async for event in events]


async def take_overs(server):
    lines = (await server.http.get("/metrics")).text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("wakeline_take_overs_total"))


class Fleet:
    """Servers on one database. Those that a test has ended are replaced when the next asks for some."""

    def __init__(self, folder, mongo_url):
        self.folder, self.mongo_url, self.stack, self._servers = folder, mongo_url, AsyncExitStack(), []

    @property
    def alive(self):
        return [server for server in self._servers if server.process.returncode is None]

    async def grow_to(self, count):
        await asyncio.gather(*(self._start() for _ in range(count - len(self.alive))))
        return self.alive

    async def _start(self):
        flags = "--mongo-url", self.mongo_url, "--lease-seconds", LEASE
        server = serve_process(workshop.__file__, *flags, cwd=self.folder)
        self._servers.append(await self.stack.enter_async_context(server))

    async def start(self, server, tool):
        """A turn that calls a tool, on a thread and a counter of its own."""
        create = 'mutation { entityCreate(type: "Counter", data: {}) { lineage { id } } }'
        job = Job(self.folder, (await server.one(create))["lineage"]["id"])
        job.thread = await new_thread(server, "worker", counter=job.counter)
        job.turn = (await send(server, job.thread, json.dumps([tool, job.name]), wait=False))["id"]
        return job

    async def in_tool(self, server, tool="work"):
        """Like `start`, once the tool is running."""
        job = await self.start(server, tool)
        await until(job.runs)
        return job


class Job:
    def __init__(self, folder, counter):
        self._folder, self.counter, self.name = folder, counter, uuid.uuid4().hex

    def _pids(self, what):
        path = self._folder / f"{self.name}.{what}"
        return [*map(int, path.read_text().split())] if path.exists() else []

    def runs(self):
        """The process of each run of the tool."""
        return self._pids("runs")

    def replies(self):
        """The process of each request to the model."""
        return self._pids("replies")

    def release(self, server=None):
        """Let the tool return, on one server or on all."""
        (self._folder / f"{self.name}.{server.process.pid if server else 'all'}").touch()

    async def ending(self, server):
        """Once the turn has finished: its status, that of each call, and the counter."""
        await events_of(server, self.turn)
        turn = await read(server, "turn", self.turn, "status steps { nodes { toolExecutions { status } } }")
        calls = [call["status"] for step in turn["steps"]["nodes"] for call in step["toolExecutions"]]
        return turn["status"], *calls, (await head(server, self.counter))["data"]["value"]
