"""Undoing what a draft did, and paging or retrying on one."""

import pytest

from tests.resolvers.history.bank import (
    REPORT,
    account,
    balances,
    charge,
    decide,
    deposit,
    draft,
    edit,
    mutate,
    refusal,
    run,
)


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
