"""An app that leaves every kind of record behind, for the tests of the commands that look after a database."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager
from pathlib import Path

from tests.server.library import Book, Shelf, add_book, new_thread, obey, send, spoil
from wakeline import Agent, App, DeterministicDriver, tool

IMPORTS = {"PYTHONPATH": str(Path(__file__).parents[3])}
"""Lets a command import this module."""
driver = DeterministicDriver.playing(obey)
tools = [add_book, spoil, tool(add_book, name="propose", approval="changes")]
helper = Agent("helper", tools=tools, driver=driver)
app = App(entities=[Shelf], agents=[Agent("clerk", tools=[*tools, helper.as_tool()], driver=driver)])


def call(name, **arguments):
    return f"{name} {json.dumps(arguments)}"


ADD, PROPOSE = (call(name, shelf="A", title="Ulysses") for name in ("add_book", "propose"))


async def mutate(server, operation, fields=""):
    payload = await server.one(f"mutation {{ {operation} {{ {fields} errors {{ message }} }} }}")
    assert payload["errors"] == []
    return payload


async def waiting(server, message=PROPOSE):
    """The ids of a new thread, and of the approval that it waits for."""
    thread = await new_thread(server)
    (approval,) = (await send(server, thread, message, "pendingApprovals { id }"))["pendingApprovals"]
    return thread, approval["id"]


async def approve(server, id):
    payload = await mutate(server, f'approvalDecide(approvalId: "{id}", approve: true, wait: true)', "turn { status }")
    return payload["turn"]["status"]


async def churn(server, name):
    """Do one of everything, on shelves whose names start with `name`."""
    registry, ids = server.runtime.registry, "thread { id branch { id } }"
    add, propose = (call(each, shelf=name, title="Ulysses") for each in ("add_book", "propose"))
    shelf = await registry.register(Shelf(name=name, books=[Book(title=str(n)) for n in range(40)]))
    other = await registry.register(Shelf(name=f"{name} too", books=[Book(title="Emma")]))
    thread = await new_thread(server)
    turn = await send(server, thread, add, "id steps { nodes { id } }")
    await send(server, thread, call("spoil", shelf=name, politely=True))
    await send(server, thread, call("helper", prompt=add))
    await mutate(server, f'turnRevert(turnId: "{turn["id"]}")')
    step = turn["steps"]["nodes"][0]["id"]
    fork = (await mutate(server, f'threadFork(threadId: "{thread}", stepExecutionId: "{step}")', ids))["thread"]
    await send(server, fork["id"], add)
    await mutate(server, f'threadFork(threadId: "{fork["id"]}")')
    await mutate(server, f'threadDelete(threadId: "{thread}")')

    for ending in ("branchMerge", "branchDiscard"):
        draft = (await mutate(server, 'threadCreate(agent: "clerk", draft: true)', ids))["thread"]
        await send(server, draft["id"], call("helper", prompt=add))
        await mutate(server, f'{ending}(branchId: "{draft["branch"]["id"]}")')
    for message in (propose, call("helper", prompt=propose)):
        assert await approve(server, (await waiting(server, message))[1]) == "COMPLETED"
        await mutate(server, f'threadDelete(threadId: "{(await waiting(server, message))[0]}")')
        thread, _ = await waiting(server, message)
        await send(server, thread, "Queued", wait=False)
        await mutate(server, f'threadFork(threadId: "{thread}")')

    async with registry.edit() as entities:
        first, second = [await entities.get(Shelf, each.lineage_id) for each in (shelf, other)]
        first.books.append(second.books.pop())
        second.books.append(first.books.pop(0))
        second.name = f"{name} renamed"
    async with (await registry.branch()).edit() as entities:
        (await entities.get(Shelf, other.lineage_id)).room = "attic"
        entities.add(Shelf(name=f"{name} on a branch"))
    await registry.purge(other.lineage_id)
    gone = await registry.register(Shelf(name=f"{name} gone"))
    await mutate(server, f'entityDelete(lineageId: "{gone.lineage_id}")')


@asynccontextmanager
async def churning(server):
    """Keep writing during a block. Gives the list of the rounds that are done."""
    done, over = [], asyncio.Event()

    async def write():
        for number in itertools.takewhile(lambda _: not over.is_set(), itertools.count()):
            await churn(server, f"Round {number}")
            done.append(number)

    task = asyncio.create_task(write())
    task.add_done_callback(lambda _: done.append("over"))
    try:
        yield done
    finally:
        over.set()
        await task
