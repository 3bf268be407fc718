"""`wakeline serve` processes, and requests that go on until one of them answers."""

import asyncio
import random
import sys
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import httpx2

from faults import bank, club
from faults.plan import LEASE_SECONDS, SERVERS
from faults.processes import Child, reserved_port

WAKELINE = [sys.executable, "-c", "from wakeline.server.cli import main; main()"]
_REQUEST_SECONDS = 3


class WrongAnswer(Exception):
    """A server answered with an error that no fault excuses."""


def require_outage(errors: list[dict]) -> None:
    """Raise `WrongAnswer` unless these errors, of a request or of a payload, are all UNAVAILABLE."""
    if any((error.get("extensions") or error).get("code") != "UNAVAILABLE" for error in errors):
        raise WrongAnswer(errors)


class Server:
    """One process, which keeps its port when it is started again."""

    def __init__(self, stack: AsyncExitStack, log: Path, mongo_url: str, runs: Path) -> None:
        port = stack.enter_context(reserved_port()).getsockname()[1]
        flags = ["--port", port, "--mongo-url", mongo_url, "--lease-seconds", LEASE_SECONDS]
        command = [*WAKELINE, "serve", bank.__file__, *flags]
        self.child = stack.enter_context(Child(command, log, **{club.RUNS_VARIABLE: str(runs)}))
        self.address = f"127.0.0.1:{port}"
        self.http = httpx2.AsyncClient(base_url=f"http://{self.address}", trust_env=False, verify=False)
        stack.push_async_callback(self.http.aclose)

    async def start(self) -> None:
        """Start it, and wait until it is ready."""
        await self.child.start(self._is_ready)

    async def _is_ready(self) -> bool:
        try:
            return (await self.http.get("/readyz")).is_success
        except httpx2.TransportError:
            return False


class Servers:
    """Stands in for a load balancer that does not know which servers are up."""

    def __init__(self, stack: AsyncExitStack, folder: Path, mongo_url: str, figures: Counter[str]) -> None:
        self.runs, self._figures = folder / "runs.txt", figures
        self.runs.touch()
        self.all = [Server(stack, folder / f"server{number}.log", mongo_url, self.runs) for number in range(SERVERS)]

    async def start(self) -> None:
        """Start them all at once."""
        async with asyncio.TaskGroup() as group:
            for server in self.all:
                group.create_task(server.start())

    async def ask(self, text: str, /, *, seconds: float = _REQUEST_SECONDS, **variables: object) -> dict:
        """The value of an operation's one field. It is sent again, to any server, until it is answered."""
        while True:
            try:
                request = {"query": text, "variables": variables}
                body = (await random.choice(self.all).http.post("/graphql", json=request, timeout=seconds)).json()
                value = None if body.get("errors") else next(iter(body["data"].values()))
                if not (errors := body.get("errors") or (value or {}).get("errors")):
                    return value
                require_outage(errors)
            except httpx2.TransportError:
                pass
            self._figures["requests sent again"] += 1
            await asyncio.sleep(0.05)
