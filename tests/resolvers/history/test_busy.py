import asyncio

import pytest

from tests.resolvers.history.bank import (
    Enum,
    balances,
    call,
    calls,
    commit_count,
    deposit,
    edit,
    finished,
    pay,
    refusal,
    run,
    thread,
)
from tests.server.library import read
from wakeline import Role


@pytest.fixture(params=["running", "waiting"])
async def busy(request, server, bank, a):
    """A thread, and its turn that has deposited 10 and is now in a tool or waits for approval."""
    id, running = await thread(server), request.param == "running"
    turn = await run(server, id, deposit(10), call("wait") if running else pay(1), wait=not running)
    await bank.waiting(int(running))
    return id, turn


async def test_enqueue_runs_turns_in_the_order_they_came(server, bank, a):
    id = await thread(server)
    turns = [await run(server, id, step, wait=False) for step in (call("wait"), deposit(1), deposit(10))]
    assert [turn["status"] for turn in turns[1:]] == ["QUEUED"] * 2
    bank.gate.set()
    assert [calls(await finished(server, turn), "result") for turn in turns] == [[None], [101], [111]]


async def test_reject_stores_nothing_on_a_busy_thread(server, busy):
    assert await refusal(server, "turnStart", threadId=busy[0], whenBusy=Enum("REJECT")) == ("BUSY", None)
    assert await read(server, "thread", busy[0], "turns { totalCount }") == {"turns": {"totalCount": 1}}


async def test_interrupt_ends_the_turn_and_its_queue_and_keeps_its_commits(server, busy):
    id, turn = busy
    queued = await run(server, id, deposit(1000), wait=False)
    assert calls(await run(server, id, deposit(1), whenBusy=Enum("INTERRUPT")), "result") == [111]
    ended = [await finished(server, each) for each in (turn, queued)]
    assert [(each["stopReason"], calls(each)) for each in ended] == [
        ("USER_REQUESTED", ["SUCCEEDED", "CANCELLED"]),
        ("USER_REQUESTED", []),
    ]


async def test_rollback_from_any_server_reverts_the_turn_before_the_next_one_starts(another_server, bank, busy):
    id, turn = busy
    async with another_server() as other:
        assert calls(await run(other, id, deposit(1), whenBusy=Enum("ROLLBACK")), "result") == [101]
        found = await read(other, "turn", turn["id"], "status error revertedBy { kind }")
    assert found == {"status": "STOPPED", "error": None, "revertedBy": {"kind": "REVERT"}}
    assert [message.role for message in bank.seen][-5:-2] == [Role.TOOL, Role.SYSTEM, Role.USER]


async def test_a_rollback_that_conflicts_keeps_the_data_and_says_so(server, a, busy):
    id, turn = busy
    await edit(server, a, balance=7)
    assert calls(await run(server, id, deposit(1), whenBusy=Enum("ROLLBACK")), "result") == [8]
    assert "not rolled back" in (await finished(server, turn))["error"]


async def test_every_policy_leaves_a_finished_turn_alone(server, a):
    id = await thread(server)
    for policy in ("ENQUEUE", "REJECT", "INTERRUPT", "ROLLBACK"):
        await run(server, id, deposit(1), whenBusy=Enum(policy))
    assert await balances(server) == {"A": 104}


async def test_a_repeated_key_gives_its_turn_whatever_the_policy(server, bank, a):
    id = await thread(server)
    turn = await run(server, id, deposit(10), call("wait"), wait=False, idempotencyKey="k")
    await bank.waiting()
    for policy in ("ENQUEUE", "REJECT", "INTERRUPT", "ROLLBACK"):
        again = await run(server, id, deposit(10), call("wait"), wait=False, idempotencyKey="k", whenBusy=Enum(policy))
        assert again["id"] == turn["id"]
    bank.gate.set()
    assert ((await finished(server, turn))["status"], await balances(server)) == ("COMPLETED", {"A": 110})


async def test_one_key_through_two_servers_at_once_makes_one_turn(server, another_server, a):
    id = await thread(server)
    async with another_server() as other:
        turns = await asyncio.gather(*(run(each, id, deposit(1), idempotencyKey="k") for each in (server, other) * 2))
    assert len({turn["id"] for turn in turns}) == 1 and await commit_count(server) == 2
