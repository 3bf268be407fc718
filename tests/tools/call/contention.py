"""Entities, and short ways to run tools at once, for the tests of concurrent calls."""

import asyncio
from collections import Counter
from typing import Annotated

from wakeline import CallableRegistry, Entity, EntityRegistry, Key, Principal


class Account(Entity):
    name: Annotated[str, Key]
    balance: int = 50
    memo: str = ""


class Booking(Entity):
    slot: str
    guest: str = ""


class Server:
    """A registry with caches and queues of its own, as another process has."""

    def __init__(self, store, tenant, *tools):
        self.registry = EntityRegistry(store, [Account, Booking], principal=Principal(tenant=tenant, user="ana"))
        self.tools = CallableRegistry(tools, entities=self.registry)

    def call(self, name, /, **arguments):
        return asyncio.create_task(self.tools.execute(name, **arguments))

    async def account(self, key):
        async with self.registry.edit() as entities:
            return await entities.get(Account, key)

    async def open(self, *names):
        for name in names:
            await self.registry.register(Account(name=name))

    async def change(self, key, **values):
        """A person's edit."""
        async with self.registry.edit() as entities:
            account = await entities.get(Account, key)
            for name, value in values.items():
                setattr(account, name, value)


class Pause:
    """Holds a tool at one point, until the test has done something."""

    def __init__(self):
        self.reached, self.over = asyncio.Event(), asyncio.Event()

    async def __call__(self):
        self.reached.set()
        await self.over.wait()

    async def around(self, call, work):
        await self.reached.wait()
        await work
        self.over.set()
        return await call


async def statuses(calls):
    return Counter(each.status.value for each in await asyncio.gather(*calls))


async def until_queued(server, count, call):
    """Wait until this many calls are waiting in a server's queues, or until `call` has ended."""
    queues = server.registry._view.locks.calls._queues
    while sum(len(queue.waiting) for queue in queues.values()) < count and not call.done():
        await asyncio.sleep(0.001)
