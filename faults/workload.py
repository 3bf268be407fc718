"""Sending a plan's messages and errands in step with its faults."""

import asyncio
import json
import uuid
from collections import Counter, defaultdict

from faults.injector import Injector
from faults.members import Members
from faults.plan import THREADS, Fault, Plan
from faults.servers import Servers
from faults.subscribers import Subscriber

STALL_SECONDS = 120
_MOST_OPEN = 40
_MOST_ERRANDS = 12
_CREATE = 'mutation($id: ID!) { threadCreate(agent: "teller", id: $id) { errors { code message } } }'
_START = """mutation($id: ID!, $message: String!) {
  turnStart(threadId: $id, message: $message, idempotencyKey: $message) { turn { id } errors { code message } } }"""
_APPROVE = "mutation($id: ID!) { approvalDecide(approvalId: $id, approve: true) { errors { code message } } }"


class Workload:
    """The clients of the servers, and what they were told."""

    def __init__(self, plan: Plan, servers: Servers, figures: Counter[str]) -> None:
        self._plan, self._servers = plan, servers
        self.thread_ids = [str(uuid.uuid4()) for _ in range(THREADS)]
        self.subscribers = [Subscriber(servers, id, figures) for id in self.thread_ids * 2]
        self.acknowledged: dict[str, str] = {}
        """The id of each message's turn, by the message's text."""
        self._finished: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._room = asyncio.Semaphore(_MOST_OPEN)
        self.members = Members(servers)
        self._errand_room = asyncio.Semaphore(_MOST_ERRANDS)

    async def run(self, injector: Injector) -> None:
        """Return once every turn has finished and every subscriber has heard so. Raises `TimeoutError` on a stall."""
        async with asyncio.timeout(STALL_SECONDS) as self._stall, asyncio.TaskGroup() as self._background:
            for id in self.thread_ids:
                await self._servers.ask(_CREATE, id=id)
            listening = [self._background.create_task(each.listen(self._heard)) for each in self.subscribers]
            async with asyncio.TaskGroup() as group:
                await self._play(injector, group)
            last_seqs = {id: max(s.seq for s in self.subscribers if s.thread_id == id) for id in self.thread_ids}
            while any(each.seq < last_seqs[each.thread_id] for each in self.subscribers):
                await asyncio.sleep(0.05)
            for task in listening:
                task.cancel()

    async def _play(self, injector: Injector, group: asyncio.TaskGroup) -> None:
        """Each fault waits for its target, then strikes just after its share of the messages has gone out."""
        orders, faults = self._plan.orders, self._plan.faults

        def share(items: list, index: int) -> list:
            parts = max(len(faults), 1)
            return items[index * len(items) // parts : (index + 1) * len(items) // parts]

        async def send(index: int) -> None:
            for thread, order in share(orders, index):
                await self._room.acquire()
                group.create_task(self._see_through(self.thread_ids[thread], json.dumps(order)))
            for errand in share(self._plan.errands, index):
                group.create_task(self._run_errand(errand))

        async def inject(index: int, fault: Fault, struck: asyncio.Event) -> None:
            async with injector.target(fault) as target:
                await send(index)
                await asyncio.sleep(fault.delay)
                struck.set()
                await injector.strike(fault, target)

        if not faults:
            await send(0)
        for index, fault in enumerate(faults):
            group.create_task(inject(index, fault, struck := asyncio.Event()))
            await struck.wait()

    async def _see_through(self, thread_id: str, message: str) -> None:
        turn_id = (await self._servers.ask(_START, id=thread_id, message=message))["turn"]["id"]
        self.acknowledged[message] = turn_id
        await self._finished[turn_id].wait()
        self._room.release()

    async def _run_errand(self, errand: list[dict]) -> None:
        async with self._errand_room:
            await self.members.run(errand)
        self._note_progress()

    def _note_progress(self) -> None:
        if not self._stall.expired():
            self._stall.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)

    def _heard(self, event: dict) -> None:
        if event["__typename"] == "ApprovalRequested":  # Both of a thread's subscribers approve, at once.
            self._background.create_task(self._servers.ask(_APPROVE, id=event["approval"]["id"]))
        elif event["__typename"] == "TurnFinished":
            self._finished[event["turnId"]].set()
            self._note_progress()
