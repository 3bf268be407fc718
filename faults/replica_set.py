"""Three `mongod`s on loopback, with elections in a second."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

from pymongo import AsyncMongoClient
from pymongo.errors import PyMongoError

from faults.processes import START_SECONDS, Child, reserved_port
from wakeline.storage.mongod_install import find_mongod

_OPTIONS = [
    "--replSet=faults",
    "--bind_ip=127.0.0.1",
    "--nounixsocket",
    "--quiet",
    "--oplogSize=256",
    "--wiredTigerCacheSizeGB=0.25",
    "--wiredTigerEngineConfigString=log=(prealloc=false)",
    "--setParameter=enableTestCommands=1",
    "--setParameter=diagnosticDataCollectionEnabled=false",
]
_SETTINGS = {"electionTimeoutMillis": 1000, "heartbeatIntervalMillis": 250, "catchUpTimeoutMillis": 2000}


class Node:
    """One member, with an `admin` database that talks to it alone."""

    def __init__(self, stack: AsyncExitStack, folder: Path, name: str) -> None:
        port = stack.enter_context(reserved_port()).getsockname()[1]
        (data := folder / "data" / name).mkdir(parents=True)
        command = [find_mongod(), *_OPTIONS, f"--port={port}", f"--dbpath={data}"]
        self.host = f"127.0.0.1:{port}"
        self.child = stack.enter_context(Child(command, folder / f"{name}.log", GLIBC_TUNABLES="glibc.pthread.rseq=1"))
        client = AsyncMongoClient(self.host, directConnection=True, serverSelectionTimeoutMS=500)
        stack.push_async_callback(client.close)
        self.admin = client.admin

    async def hello(self) -> dict:
        """What it says of itself, or nothing if it is down."""
        try:
            return await self.admin.command("hello")
        except PyMongoError:
            return {}

    async def start(self) -> None:
        """Start it, and wait until it answers."""
        await self.child.start(self.hello)


class ReplicaSet:
    """Its processes end with the stack."""

    def __init__(self, stack: AsyncExitStack, folder: Path) -> None:
        self.nodes = [Node(stack, folder, f"mongod{number}") for number in range(3)]
        self.url = f"mongodb://{','.join(node.host for node in self.nodes)}/bank?replicaSet=faults"

    async def start(self) -> None:
        """Start the members, and wait for a primary."""
        async with asyncio.TaskGroup() as group:
            for node in self.nodes:
                group.create_task(node.start())
        members = [{"_id": number, "host": node.host} for number, node in enumerate(self.nodes)]
        await self.nodes[0].admin.command(
            "replSetInitiate", {"_id": "faults", "members": members, "settings": _SETTINGS}
        )
        await self.primary()

    async def primary(self) -> Node:
        """The primary, once the other two are its secondaries."""
        async with asyncio.timeout(START_SECONDS):
            while True:
                hellos = {node: await node.hello() for node in self.nodes}
                primaries = [node for node, hello in hellos.items() if hello.get("isWritablePrimary")]
                if primaries and sum(bool(hello.get("secondary")) for hello in hellos.values()) == 2:
                    return primaries[0]
                await asyncio.sleep(0.1)
