"""Undoing what a draft did, and paging or retrying on one."""

import re

import pytest

from tests.resolvers.history.bank import (
    REPORT,
    Enum,
    account,
    balances,
    charge,
    decide,
    deposit,
    draft,
    edit,
    fork,
    mutate,
    refusal,
    run,
    texts,
)
from tests.server.library import read


async def test_a_turn_whose_merge_was_reverted_is_not_undone_again(server, a):
    id, branch = await draft(server)
    turn = await run(server, id, deposit(10))
    merged = await mutate(server, "branchMerge", REPORT, branchId=branch)
    undone = await mutate(server, "commitRevert", REPORT, commitId=merged["commit"]["id"])
    same_value = await edit(server, a, balance=110)
    assert (await mutate(server, "turnRevert", REPORT, turnId=turn["id"]))["commit"] is None
    assert await balances(server) == {"A": 110}

    for commit in (same_value, undone["commit"]["id"]):
        await mutate(server, "commitRevert", commitId=commit)
    await mutate(server, "turnRevert", turnId=turn["id"])
    assert await balances(server) == {"A": 100}


async def test_a_turn_that_was_merged_half_way_is_undone_only_once_all_is_merged(server, a):
    await account(server, "B")
    id, branch = await draft(server)
    turn = await run(server, id, deposit(10), charge(5, "B"))
    await mutate(server, "branchMerge", branchId=branch)
    await decide(server, turn)
    assert (await refusal(server, "turnRevert", turnId=turn["id"]))[0] == "INVALID"
    await mutate(server, "branchMerge", branchId=branch)
    assert await balances(server) == {"A": 110, "B": 95}
    await mutate(server, "turnRevert", turnId=turn["id"])
    assert await balances(server) == {"A": 100, "B": 100}


@pytest.mark.parametrize(
    "field",
    ["lineages(", "accountList(", *(f"accountList(orderBy: {{balance: {way}}}" for way in ("ASC", "DESC"))],
)
async def test_editing_each_page_on_a_branch_repeats_no_row(server, field):
    ids, (_, branch) = [await account(server, name) for name in "ABCDE"], await draft(server)
    page = "nodes { lineageId } pageInfo { endCursor }"
    text = f"query($after: String, $branch: ID) {{ {field} first: 2, after: $after, branchId: $branch) {{ {page} }} }}"
    seen, after = [], None
    while (found := await server.one(text, after=after, branch=branch))["nodes"]:
        seen, after = seen + [each["lineageId"] for each in found["nodes"]], found["pageInfo"]["endCursor"]
        await edit(server, seen[-1], branch, memo="Read")
    assert seen == (ids[::-1] if "DESC" in field else ids)


async def test_a_retry_gets_its_turn_after_the_draft_was_discarded(server, a):
    id, branch = await draft(server)
    turn = await run(server, id, deposit(10), idempotencyKey="once")
    await mutate(server, "branchDiscard", branchId=branch)
    assert await run(server, id, deposit(10), idempotencyKey="once") == turn


async def merge(server, branch):
    return (await mutate(server, "branchMerge", REPORT, branchId=branch))["commit"]["id"]


async def revert(server, commit):
    return (await mutate(server, "commitRevert", REPORT, commitId=commit))["commit"]["id"]


async def notes(server, thread_id):
    """Return, for each note in a thread, whether it tells of an undo, and the amounts of the calls that it lists."""
    found = [text for text in await texts(server, thread_id) if text and text.startswith("A person")]
    return [("undid" in text, re.findall(r'"amount":(\d+)', text)) for text in found]


async def reverted_by(server, *turns):
    found = [(await read(server, "turn", turn["id"], "revertedBy { id }"))["revertedBy"] for turn in turns]
    return [each and each["id"] for each in found]


async def test_the_undo_and_redo_of_a_merge_tell_each_thread_that_it_carried(server, a):
    outer, outer_branch = await draft(server)
    earlier = await run(server, outer, deposit(1))
    await merge(server, outer_branch)
    first, second = await run(server, outer, deposit(2)), await run(server, outer, deposit(3))
    inner, inner_branch = await fork(server, outer)
    nested = await run(server, inner, deposit(4))
    await merge(server, inner_branch)
    merged = await merge(server, outer_branch)
    later = await run(server, outer, deposit(5))

    undo = await revert(server, merged)
    assert await balances(server) == {"A": 101}
    assert await reverted_by(server, earlier, first, second, nested, later) == [None, undo, undo, undo, None]
    await revert(server, undo)
    assert await reverted_by(server, first, second, nested) == [None] * 3
    assert await notes(server, outer) == [(True, ["2", "3"]), (False, ["2", "3"])]
    assert await notes(server, inner) == [(True, ["4"]), (False, ["4"])]


async def test_the_undo_and_redo_of_a_merge_leave_out_the_turns_that_were_undone_on_their_own(server, a):
    for name in "BC":
        await account(server, name)
    id, branch = await draft(server)
    turns = [await run(server, id, deposit(amount, name)) for amount, name in enumerate("ABC", 1)]
    before = (await mutate(server, "turnRevert", REPORT, turnId=turns[0]["id"]))["commit"]["id"]
    merged = await merge(server, branch)
    after = (await mutate(server, "turnRevert", REPORT, turnId=turns[1]["id"]))["commit"]["id"]
    undone = await mutate(server, "commitRevert", REPORT, commitId=merged, onConflict=Enum("OVERWRITE"))
    await revert(server, undone["commit"]["id"])
    assert await notes(server, id) == [(True, ["1"]), (True, ["2"]), (True, ["3"]), (False, ["3"])]
    assert await reverted_by(server, *turns) == [before, after, None]


async def test_a_merge_is_undone_though_one_of_its_threads_is_deleted(server, a):
    outer, outer_branch = await draft(server)
    await run(server, outer, deposit(1))
    inner, inner_branch = await fork(server, outer)
    await run(server, inner, deposit(2))
    await merge(server, inner_branch)
    merged = await merge(server, outer_branch)
    await mutate(server, "threadDelete", threadId=inner)
    await revert(server, merged)
    assert (await balances(server), await notes(server, outer)) == ({"A": 100}, [(True, ["1"])])
