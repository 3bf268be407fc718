"""Calls take turns at a root, so that contention costs no failures and no repeated runs."""

import asyncio
import threading
from datetime import timedelta

import pytest

from tests.agents import inside
from tests.agents.scripts import DONE, playing
from tests.tools.call.contention import Account, Booking, Pause, statuses, until_queued
from wakeline import Agent, Context, Entities, NotFound, Reply, ToolError, tool
from wakeline.records.record import now
from wakeline.records.versions import Head
from wakeline.storage.store import Address, Batch, Query, Update


@pytest.mark.parametrize("how", ["argument", "get", "find"])
async def test_concurrent_calls_on_one_root_all_succeed_and_each_runs_once(serve, how):
    runs = []

    async def add(account: Account | None = None, entities: Entities = Context()) -> None:
        runs.append(1)
        if how != "argument":
            account = await entities.get(Account, "a") if how == "get" else (await entities.find(Account))[0]
        await asyncio.sleep(0)
        account.balance += 1

    server = serve(add)
    await server.open("a")
    arguments = {"account": "a"} if how == "argument" else {}
    assert await statuses([server.call("add", **arguments) for _ in range(20)]) == {"succeeded": 20}
    assert (len(runs), (await server.account("a")).balance) == (20, 70)


async def test_a_check_over_two_roots_holds_whichever_is_named_first(serve):
    async def withdraw(source: Account, other: Account) -> None:
        if source.balance + other.balance < 30:
            raise ToolError("no funds")
        await asyncio.sleep(0)
        source.balance -= 30

    server = serve(withdraw)
    await server.open("a", "b")
    calls = [server.call("withdraw", source=one, other=two) for one, two in ["ab", "ba"] * 4]
    assert await statuses(calls) == {"succeeded": 3, "refused": 5}


async def test_calls_that_fetch_two_roots_in_opposite_orders_do_not_deadlock(serve):
    both = asyncio.Barrier(2)

    async def move(first: str, second: str, entities: Entities = Context()) -> None:
        (await entities.get(Account, first)).balance -= 1
        await both.wait()
        (await entities.get(Account, second)).balance += 1

    server = serve(move)
    await server.open("a", "b")
    ended = await statuses([server.call("move", first="a", second="b"), server.call("move", first="b", second="a")])
    assert ended == {"succeeded": 1, "conflicted": 1}
    assert sorted(each.balance for each in await server.registry.of_type(Account)) == [49, 51]


async def test_nested_calls_on_each_other_s_roots_do_not_deadlock(serve):
    both = asyncio.Barrier(2)

    def stamp(account: Account) -> None:
        account.memo += "x"

    async def outer(account: Account, other: str) -> str:
        await both.wait()
        return (await server.call("stamp", account=other)).status

    server = serve(outer, stamp)
    await server.open("a", "b")
    done = await asyncio.gather(
        server.call("outer", account="a", other="b"), server.call("outer", account="b", other="a")
    )
    assert [each.result for each in done] == ["succeeded", "succeeded"]


@pytest.mark.parametrize("read_only", [False, True])
async def test_readers_run_beside_each_other_and_beside_a_writer(serve, pause, read_only):
    together = asyncio.Barrier(3)

    @tool(read_only=read_only)
    async def look(account: Account, wait: bool = True) -> int:
        if wait:
            await together.wait()
        return account.balance

    async def add(account: Account) -> None:
        await pause()
        account.balance += 1

    async def three_readers():
        assert await statuses([server.call("look", account="a") for _ in range(3)]) == {"succeeded": 3}

    server = serve(look, add)
    await server.open("a")
    if not read_only:  # Any other tool has to be seen to read.
        await server.call("look", account="a", wait=False)
    assert (await pause.around(server.call("add", account="a"), three_readers())).status == "succeeded"


async def test_a_root_that_every_call_only_looks_up_does_not_line_them_up(serve):
    together = asyncio.Barrier(3)

    async def book(slot: str, entities: Entities = Context()) -> None:
        settings = await entities.get(Account, "settings")
        if slot != "first":
            await together.wait()
        entities.add(Booking(slot=slot, guest=settings.memo))

    server = serve(book)
    await server.open("settings")
    assert await statuses([server.call("book", slot="first")]) == {"succeeded": 1}
    assert await statuses([server.call("book", slot=slot) for slot in "abc"]) == {"succeeded": 3}


@pytest.mark.parametrize("limit", ["its own time limit", "the longest turn"])
async def test_a_call_that_hangs_holds_up_the_next_only_for_a_while(serve, pause, monkeypatch, limit):
    if limit == "the longest turn":
        monkeypatch.setattr("wakeline.registry.read.call_queues.LONGEST_TURN", 0.05)

    async def hang(account: Account) -> None:
        await pause()
        account.memo = "late"

    @tool(timeout=0.3 if limit == "its own time limit" else None)
    async def add(account: Account) -> None:
        account.balance += 1

    async def next_call():
        assert (await server.call("add", account="a")).status == "succeeded"

    server = serve(hang, add)
    await server.open("a")
    assert (await pause.around(server.call("hang", account="a"), next_call())).status == "conflicted"


async def test_a_cancelled_call_leaves_the_queue_and_gives_up_its_turn(serve, pause):
    async def add(account: Account) -> None:
        await pause()
        account.balance += 1

    server = serve(add)
    await server.open("a")
    holder = server.call("add", account="a")
    await pause.reached.wait()
    waiting, last = server.call("add", account="a"), server.call("add", account="a")
    (queue,) = server.registry._view.locks.calls._queues.values()
    while len(queue.waiting) < 2:
        await asyncio.sleep(0.001)
    waiting.cancel()
    holder.cancel()
    await asyncio.wait([holder, waiting])
    pause.over.set()
    assert ((await last).status, (await server.account("a")).balance) == ("succeeded", 51)
    assert server.registry._view.locks.calls._queues == {}


@pytest.mark.parametrize("idempotent", [False, True])
async def test_servers_take_turns_once_they_have_collided(serve, store, tenant, idempotent):
    pause, inside, most_inside = Pause(), [], []

    @tool(idempotent=idempotent)
    async def add(account: Account, wait: bool = False) -> None:
        inside.append(1)
        most_inside.append(len(inside))
        await (pause() if wait else asyncio.sleep(0.002))
        inside.pop()
        account.balance += 1

    async def rival():
        await servers[1].call("add", account="a")

    servers = [serve(add) for _ in range(3)]
    await servers[0].open("a")
    await pause.around(servers[0].call("add", account="a", wait=True), rival())
    most_inside.clear()
    assert await statuses([server.call("add", account="a") for server in servers * 4]) == {"succeeded": 12}
    assert most_inside == [1] * 12
    assert [head.held_by for head in await store.find(Head, Query(tenant))] == [None]


async def test_a_sync_tool_that_is_still_running_after_its_time_limit_is_unknown(serve):
    go_on = threading.Event()

    @tool(timeout=0.05)
    def slow() -> None:
        go_on.wait(30)

    done = await serve(slow).call("slow")
    go_on.set()
    assert done.status == "unknown" and "still running" in done.error


async def test_a_deadlock_through_one_server_s_queue_and_another_s_lease_is_given_up(
    serve, store, tenant, pause, monkeypatch
):
    """`down` holds the high root and queues behind `wait`, which waits for `up`, which waits for the high root."""
    monkeypatch.setattr("wakeline.tools.call.ticket._OUT_OF_ORDER_SECONDS", 0.05)
    monkeypatch.setattr("wakeline.registry.read.call_queues.LONGEST_TURN", 300)
    holding = asyncio.Barrier(3)

    async def move(first: Account, second: str | None = None, entities: Entities = Context()) -> None:
        first.balance -= 1
        if second:
            await holding.wait()
            await pause()
            (await entities.get(Account, second)).balance += 1

    one, two = serve(move), serve(move)
    await one.open("a", "b")
    heads = sorted(await store.find(Head, Query(tenant)), key=lambda head: head.id)
    contended = {"contended_until": now() + timedelta(hours=1)}
    await store.write(Batch(updates=[Update(Address.of(head), {}, contended) for head in heads]))
    low, high = (head.key for head in heads)
    down, up = one.call("move", first=high, second=low), two.call("move", first=low, second=high)
    await holding.wait()
    wait = one.call("move", first=low)
    while len(one.registry._view.locks.calls._queues) < 2:
        await asyncio.sleep(0.001)
    pause.over.set()
    async with asyncio.timeout(10):
        assert await statuses([down, up, wait]) == {"succeeded": 2, "conflicted": 1}


async def test_calls_that_miss_one_key_take_turns_at_it(serve):
    async def deposit(key: str, entities: Entities = Context()) -> None:
        try:
            account = await entities.get(Account, key)
        except NotFound:
            account = entities.add(Account(name=key, balance=0))
        account.balance += 1

    server = serve(deposit)
    await server.call("deposit", key="first")
    assert await statuses([server.call("deposit", key="a") for _ in range(10)]) == {"succeeded": 10}
    assert (await server.account("a")).balance == 10


async def test_a_function_that_was_seen_to_read_stays_a_reader_in_each_new_tool(serve):
    together = asyncio.Barrier(2)

    async def look(account: Account, wait: bool = True) -> int:
        if wait:
            await together.wait()
        return account.balance

    server = serve()
    await server.open("a")
    await Agent(entities=server.registry).invoke(look, account="a", wait=False)
    async with asyncio.timeout(10):
        calls = [Agent(entities=server.registry).invoke(look, account="a") for _ in range(2)]
        assert await statuses(calls) == {"succeeded": 2}


async def test_a_call_that_was_only_waiting_still_runs_after_a_take_over(serve, pause):
    async def hold(account: Account) -> None:
        await pause()

    def add(account: Account) -> None:
        account.balance += 1

    server = serve(hold)
    await server.open("a")
    holding = server.call("hold", account="a")
    await pause.reached.wait()
    agent = playing([Reply(calls=[("add", {"account": "a"})]), DONE], [add], entities=server.registry)
    lost = asyncio.create_task(agent.call("Go"))
    await until_queued(server, 1, lost)
    taking_over = asyncio.create_task(inside.take_over(agent))
    await pause.around(holding, until_queued(server, 2, taking_over))
    await asyncio.gather(lost, taking_over, return_exceptions=True)
    assert (await server.account("a")).balance == 51
