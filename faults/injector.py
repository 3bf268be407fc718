"""The faults. Each is undone by the time its method returns."""

import asyncio
import random
import signal
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pymongo.errors import PyMongoError

from faults.plan import LEASE_SECONDS, Fault
from faults.replica_set import Node, ReplicaSet
from faults.servers import Server, Servers
from faults.subscribers import Subscriber

_WRITES = ["commitTransaction", "insert", "update"]


class Injector:
    """Faults overlap, up to two servers and one member of the replica set at a time."""

    def __init__(
        self, database: ReplicaSet, servers: Servers, subscribers: list[Subscriber], figures: Counter[str], seed: int
    ) -> None:
        self._database, self._subscribers, self._figures = database, subscribers, figures
        self._healthy, self._random = list(servers.all), random.Random(seed)
        self._server_faults, self._database_fault = asyncio.Semaphore(len(servers.all) - 1), asyncio.Lock()

    @asynccontextmanager
    async def target(self, fault: Fault) -> AsyncIterator[object]:
        """Wait until there is room for a fault, and give what it is to strike."""
        if fault.kind == "drop_subscriber_sockets":
            yield self._random.sample(self._subscribers, len(self._subscribers) // 2)
        elif fault.kind.endswith("_server"):
            async with self._server_faults:
                server = self._healthy.pop(self._random.randrange(len(self._healthy)))
                yield server
                self._healthy.append(server)
        else:
            async with self._database_fault:
                yield await self._database.primary()

    async def strike(self, fault: Fault, target: object) -> None:
        """Inject a fault, and count it."""
        await getattr(self, fault.kind)(target, fault.strength)
        self._figures[fault.kind] += 1

    async def kill_server(self, server: Server, _: float) -> None:
        server.child.kill()
        await server.start()

    async def freeze_server(self, server: Server, strength: float) -> None:
        """For between one lease and two and a half, so that it mostly wakes up deposed."""
        server.child.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(LEASE_SECONDS * (1 + 1.5 * strength))
        server.child.process.send_signal(signal.SIGCONT)

    async def step_down_primary(self, primary: Node, _: float) -> None:
        with suppress(PyMongoError):  # An election may have come first.
            await primary.admin.command("replSetStepDown", 2, secondaryCatchUpPeriodSecs=1, force=True)

    async def kill_primary(self, primary: Node, strength: float) -> None:
        primary.child.kill()
        await asyncio.sleep(2 * strength)
        await primary.start()

    async def drop_subscriber_sockets(self, subscribers: list[Subscriber], _: float) -> None:
        for subscriber in subscribers:
            subscriber.drop()

    async def drop_database_sockets(self, primary: Node, strength: float) -> None:
        fault = {"failCommands": [*_WRITES, "bulkWrite", "find", "getMore"], "closeConnection": True}
        self._figures["commands cut off"] += await _failing(primary, fault, strength)

    async def hide_commit_results(self, primary: Node, strength: float) -> None:
        """Writes are carried out, and answered with an error that leaves their outcome open."""
        error = {"code": 64, "errmsg": "waiting for replication timed out", "errInfo": {"wtimeout": True}}
        hits = await _failing(primary, {"failCommands": _WRITES, "writeConcernError": error}, strength)
        self._figures["write results hidden"] += hits


async def _failing(node: Node, fault: dict, strength: float) -> int:
    """Have a node fail the servers' commands for up to a second, and return how many it failed."""
    data = {**fault, "appName": "wakeline"}
    before = await _fail_point(node, mode={"activationProbability": 0.6}, data=data)
    await asyncio.sleep(0.3 + 0.7 * strength)
    return await _fail_point(node, mode="off") - before


async def _fail_point(node: Node, **options: object) -> int:
    while True:
        with suppress(PyMongoError):  # A node that changes its role may close this connection too.
            return (await node.admin.command("configureFailPoint", "failCommand", **options))["count"]
        await asyncio.sleep(0.1)
