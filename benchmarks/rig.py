"""The processes that are measured: Wakeline's servers and the peer, all on one mongod."""

import asyncio
import json
import os
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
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


class Server:
    """A client of one GraphQL server, and what the system says of its process."""

    def __init__(self, pid, port):
        self.pid, self.port = pid, port
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
        self.http = httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=900, trust_env=False, limits=limits)

    async def ask(self, query, **variables):
        """The value of the one root field."""
        body = (await self.http.post("/graphql", json={"query": query, "variables": variables})).json()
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
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self):
        return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) / 1024


@asynccontextmanager
async def listening(*arguments):
    """A `Server` for a process that prints its address."""
    async with process(*arguments) as child:
        port = int(re.search(rb":(\d+)/graphql", await child.stdout.readline())[1])
        server = Server(child.pid, port)
        async with server.http:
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
