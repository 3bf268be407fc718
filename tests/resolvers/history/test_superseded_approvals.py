"""Outdated and superseded approvals, through GraphQL."""

import asyncio

from tests.resolvers.history.bank import (
    account,
    balances,
    calls,
    charge,
    decide,
    draft,
    edit,
    modified,
    mutate,
    pay,
    refusal,
    run,
    thread,
)
from tests.server.library import read
from wakeline.runtime import approval_feed
from wakeline.threads import approvals as deciding

FIELDS = "id status outdated supersedes { id status } changedSince { kind path before after }"
FEED = "subscription { approvalChanged { id status outdated } }"


def waits_for(turn):
    (approval,) = turn["pendingApprovals"]
    return approval["id"]


async def refresh(server, id):
    return await mutate(server, "approvalRefresh", f"approval {{ {FIELDS} }} errors {{ code }}", approvalId=id)


async def test_approving_an_outdated_approval_asks_again_after_a_restart(another_server, bank):
    async with another_server() as server:
        id = await account(server)
        first = await run(server, await thread(server), pay(30))
        await edit(server, id, balance=50)
        second = await decide(server, first)
        assert (second["status"], bank.ran) == ("WAITING", []) and await decide(server, first) == second
    async with another_server() as server:
        assert await read(server, "approval", waits_for(second), FIELDS) == {
            "id": waits_for(second),
            "status": "PENDING",
            "outdated": False,
            "supersedes": {"id": waits_for(first), "status": "SUPERSEDED"},
            "changedSince": [modified("/balance", 100, 50)],
        }
        assert (calls(await decide(server, second), "result"), bank.ran) == ([20], ["pay 30"])


async def test_refreshes_through_two_servers_give_one_new_approval(server, another_server, bank, a):
    id = waits_for(await run(server, await thread(server), charge(30)))
    assert (await refresh(server, id))["approval"]["id"] == id
    await edit(server, a, memo="mine")
    async with another_server() as other:
        here, there = await asyncio.gather(refresh(server, id), refresh(other, id))
    assert here == there == await refresh(server, id) and here["approval"]["supersedes"]["id"] == id
    assert await refusal(server, "approvalDecide", approvalId=id, approve=True) == ("CONFLICT", None)
    await decide(server, {"pendingApprovals": [here["approval"]]})
    assert (bank.ran, await balances(server)) == (["charge 30"] * 2, {"A": 70})
    assert await refresh(server, here["approval"]["id"]) == {"approval": None, "errors": [{"code": "CONFLICT"}]}


async def test_an_outdated_approval_can_be_rejected(server, a):
    turn = await run(server, await thread(server), pay(30))
    await edit(server, a, balance=50)
    assert calls(await decide(server, turn, False)) == ["REJECTED"]


async def test_a_drafts_approval_is_outdated_only_by_what_the_draft_sees(server, a):
    id, branch = await draft(server)
    await edit(server, a, branch, memo="drafted")
    approval = waits_for(await run(server, id, charge(30)))
    await edit(server, a, balance=1)
    assert await read(server, "approval", approval, "outdated") == {"outdated": False}
    await edit(server, a, branch, balance=50)
    assert (await refresh(server, approval))["approval"]["changedSince"] == [modified("/balance", 100, 50)]


async def test_the_feed_tells_once_of_an_approval_that_another_server_outdates(server, another_server, a, monkeypatch):
    monkeypatch.setattr(approval_feed, "_CHECK_SECONDS", 3600)
    b = await account(server, "B")
    id = waits_for(await run(server, await thread(server), pay(1)))
    async with another_server() as other, other.subscribe(FEED) as feed:
        assert await feed.next() == {"id": id, "status": "PENDING", "outdated": False}
        for balance, root in enumerate([b, a, a]):
            await edit(server, root, balance=balance)
        assert await feed.next() == {"id": id, "status": "PENDING", "outdated": True}
        new = (await refresh(server, id))["approval"]["id"]
        assert await feed.next() == {"id": id, "status": "SUPERSEDED", "outdated": False}
        assert await feed.next() == {"id": new, "status": "PENDING", "outdated": False}


async def test_a_change_just_after_the_decision_leaves_one_approval_listed(server, bank, a, monkeypatch):
    async def misses_the_change(*_):
        return False

    monkeypatch.setattr(deciding, "is_outdated", misses_the_change)
    first = await run(server, await thread(server), pay(1))
    await edit(server, a, balance=50)
    second = await decide(server, first)
    listed = await server.one("{ approvals { nodes { id supersedes { status decidedBy } } } }")
    assert listed["nodes"] == [{"id": waits_for(second), "supersedes": {"status": "SUPERSEDED", "decidedBy": "local"}}]
    assert not bank.ran
    assert calls(await decide(server, second), "result") == [49]
