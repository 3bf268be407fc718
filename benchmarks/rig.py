"""The processes that are measured: Wakeline's servers and the peer, all on one mongod."""

import asyncio
import json
import os
import re
import sys
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

from websockets.asyncio.client import connect

ROOT = Path(__file__).parents[1]
TURN = """mutation($thread: ID!, $message: String, $wait: Boolean!) {
  turnStart(threadId: $thread, message: $message, wait: $wait) { turn { id status } errors { message } } }"""


@asynccontextmanager
async def process(*arguments):
    """A Python process that is ended with the block."""
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=ROOT, stdin=pipe, stdout=pipe)
    try:
        yield child
    finally:
        if child.returncode is None:
            child.terminate()
        await child.wait()


def cpu_seconds(pid):
    """What a process has used so far, in all its threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Server:
    """A client of one GraphQL server, and what the system says of its process."""

    def __init__(self, pid, port):
        self.pid, self.port = pid, port
        self._idle = []

    async def _post(self, body):
        """Plain HTTP/1.1, since a client library with 200 connections takes more of the two cores than a turn does."""
        while self._idle and self._idle[-1][2] < time.monotonic() - 2:  # The server closes idle connections.
            self._idle.pop()[1].close()
        reader, writer, *_ = self._idle.pop() if self._idle else await asyncio.open_connection("127.0.0.1", self.port)
        head = f"POST /graphql HTTP/1.1\r\nHost: 127.0.0.1:{self.port}\r\nContent-Type: application/json\r\n"
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
        answer = await reader.readexactly(int(length))
        self._idle.append((reader, writer, time.monotonic()))
        return answer

    def close(self):
        for _, writer, _ in self._idle:
            writer.close()

    async def ask(self, query, **variables):
        """The value of the one root field."""
        body = json.loads(await self._post(json.dumps({"query": query, "variables": variables})))
        assert not body.get("errors"), body
        (value,) = body["data"].values()
        assert not (isinstance(value, dict) and value.get("errors")), value
        return value

    async def thread(self, agent="plain"):
        query = "mutation($agent: String!) { threadCreate(agent: $agent) { thread { id } errors { message } } }"
        return (await self.ask(query, agent=agent))["thread"]["id"]

    async def turn(self, thread, message, status="COMPLETED"):
        """Run a turn until it has this status, and give its id."""
        turn = (await self.ask(TURN, thread=thread, message=message, wait=True))["turn"]
        assert turn["status"] == status, turn
        return turn["id"]

    async def subscribe(self, query):
        """A socket on which one subscription has been sent."""
        url = f"ws://127.0.0.1:{self.port}/graphql"
        socket = await connect(url, subprotocols=["graphql-transport-ws"], proxy=None, compression=None, max_queue=None)
        await socket.send(json.dumps({"type": "connection_init"}))
        await socket.recv()
        await socket.send(json.dumps({"type": "subscribe", "id": "1", "payload": {"query": query}}))
        return socket

    def cpu_seconds(self):
        return cpu_seconds(self.pid)

    def megabytes(self):
        return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) / 1024


@asynccontextmanager
async def listening(*arguments):
    """A `Server` for a process that prints its address."""
    async with process(*arguments) as child:
        port = int(re.search(rb":(\d+)/graphql", await child.stdout.readline())[1])
        with closing(Server(child.pid, port)) as server:
            yield server


def wakeline(url):
    """`wakeline serve` with its default settings."""
    main = "from wakeline.server.cli import main; main()"
    return listening("-c", main, "serve", "benchmarks.app:app", "--port", "0", "--mongo-url", url)


@asynccontextmanager
async def peer(url):
    """A function that has LangGraph do one job, and gives its seconds and bytes."""
    async with process("-m", "benchmarks.peer", url) as child:

        async def run(**job):
            child.stdin.write(json.dumps(job).encode() + b"\n")
            return json.loads(await child.stdout.readline())

        yield run
