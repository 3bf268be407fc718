"""A root with an `Owner` field, by every way that leads to it."""

import json
from typing import Annotated

import pytest
from pydantic import create_model

from tests.access.shop import PRIVATE, READ_ALL, WRITE, authenticate, invoke, order, signed_in, stored
from tests.resolvers.history.bank import Enum, call, calls, draft, edit, fork, mutate, refusal, run, thread
from tests.server.library import read
from tests.serving import serving, until
from wakeline import App, Entity, Owner

CHANGES = "changes { before after lineage { key head { data } root { key } } }"
COMMIT = f"id author {CHANGES} reverts {{ id }} turn {{ input }} toolExecution {{ arguments }}"
VERSION = f"""ecsId data previous {{ data }} {CHANGES} commit {{ {COMMIT} }}
  blame(path: "") {{ commit {{ id }} source {{ version {{ data }} }} }}"""
LINEAGE = f"""key head {{ {VERSION} }} root {{ key }} at(time: "2200-01-01T00:00:00Z") {{ data }}
  versions {{ totalCount nodes {{ {VERSION} }} }}"""


@pytest.fixture
async def hers(alice):
    return await order(alice, "A", "alice", note=PRIVATE, items=[{"label": "tea"}])


async def ways_to(client, made, branch=None):
    """The names of the queries that find an order, its child, its first version or its first commit."""
    text = """query($lineage: ID!, $child: ID!, $version: ID!, $commit: ID!, $branch: ID,
      $now: String!, $then: String!) {
      lineage(id: $lineage, branchId: $branch) { key }  child: lineage(id: $child, branchId: $branch) { key }
      version(ecsId: $version) { data }  diff(from: $version, to: $version) { path }  commit(id: $commit) { id }
      now: resolve(reference: $now)  then: resolve(reference: $then)
      commits(lineageId: $lineage) { totalCount }  childCommits: commits(lineageId: $child) { totalCount } }"""
    ids = made | {
        "child": made["child"] or made["lineage"],
        "now": f"@{made['lineage']}",
        "then": f"@{made['version']}",
    }
    found = await client.query(text, branch=branch, **ids)
    return {name for name, value in found.items() if value not in (None, {"totalCount": 0})}


async def listed(client, branch=None):
    text = "query($branch: ID) { lineages(branchId: $branch, first: 1) { totalCount nodes { key } } }"
    found = await client.one(text, branch=branch)
    return found["totalCount"], [each["key"] for each in found["nodes"]]


async def commits(client):
    found = await client.one(f"{{ commits {{ totalCount nodes {{ {COMMIT} }} }} }}")
    assert found["totalCount"] == len(found["nodes"])
    return found["nodes"]


async def test_a_root_exists_for_its_owner_and_for_those_who_read_all(hers, user, bob):
    for client in (user("alice"), user("carol", READ_ALL)):
        assert len(await ways_to(client, hers)) == 9
    assert not await ways_to(bob, hers)


async def test_pages_and_counts_hold_only_the_callers_roots(hers, bob, admin):
    his = await order(bob, "B", "bob")
    assert await listed(bob) == await listed(bob, (await draft(bob))[1]) == (1, ["B"])
    assert await listed(admin) == (2, ["A"])
    assert [each["id"] for each in await commits(bob)] == [his["commit"]]


async def test_a_transfer_takes_the_whole_history_along_on_a_server_with_a_warm_cache(
    hers, alice, bob, shop, mongo_store, tenant
):
    assert await ways_to(alice, hers)
    async with serving(shop.app, mongo_store, tenant) as other:
        await edit(signed_in(other, tenant, "alice", WRITE), hers["lineage"], owner="bob")
    assert not await ways_to(alice, hers) and not await commits(alice)
    assert len(await ways_to(bob, hers)) == 9


async def test_a_transfer_reaches_the_former_owners_threads_and_branches(hers, alice, admin):
    id = await thread(alice, it=hers["lineage"])
    turn = await run(alice, id, call("annotate", order="@it", note="seen"))
    (forked, pinned), (_, branch) = await fork(alice, id), await draft(alice)
    on_branch = await edit(alice, hers["lineage"], branch, note="mine")
    await edit(admin, hers["lineage"], owner="bob", note="his")

    for each in (pinned, branch):
        assert not await ways_to(alice, hers | {"commit": on_branch}, each) and await listed(alice, each) == (0, [])
        assert await read(alice, "branch", each, CHANGES) == {"changes": []}
    assert await refusal(alice, "branchMerge", branchId=branch, onConflict=Enum("OVERWRITE")) == ("NOT_FOUND", None)
    assert await refusal(alice, "turnRevert", turnId=turn["id"], onConflict=Enum("OVERWRITE")) == ("NOT_FOUND", None)
    executions = "steps(first: 1) { nodes { toolExecutions { inputs { data } outputs { data } commit { id } } } }"
    assert await read(alice, "turn", turn["id"], f"commits {{ id }} {CHANGES} {executions}") == {
        "commits": [],
        "changes": [],
        "steps": {"nodes": [{"toolExecutions": [{"inputs": [], "outputs": [], "commit": None}]}]},
    }
    for each in (id, forked):
        assert await read(alice, "thread", each, "attachments { handle }") == {"attachments": []}
        assert calls(await run(alice, each, call("show", order="@it"))) == ["REFUSED"]


async def test_tools_and_references_run_with_the_callers_eyes(hers, alice, bob):
    await order(bob, "B", "bob")
    for name in ("A", hers["lineage"], f"@{hers['lineage']}", f"@{hers['version']}"):
        turn = await run(bob, await thread(bob), call("show", order=name))
        assert calls(turn) == ["REFUSED"] and PRIVATE not in json.dumps(turn)
        assert (await invoke(alice, "show", order=name))["result"]["note"] == PRIVATE
    for start in (hers["lineage"], hers["version"], hers["child"]):
        assert "names nothing: no entity" in (await invoke(bob, "echo", text=f"@{start}.note"))["error"]
    assert [each["code"] for each in (await invoke(bob, "search"))["result"]] == ["B"]
    assert (await invoke(bob, "search", note=PRIVATE))["result"] == []


async def test_a_tool_execution_outside_a_thread_is_its_callers(hers, alice, bob):
    id = (await invoke(alice, "show", order="A"))["id"]
    assert await read(alice, "toolExecution", id, "id") and not await read(bob, "toolExecution", id, "id")


async def test_an_import_cannot_take_over_a_root_by_its_key(hers, bob, mongo_store, tenant):
    before = await stored(mongo_store, tenant)
    assert await refusal(bob, "entityImport", type="Order", records=[{"code": "A", "owner": "bob"}]) == (
        "CONFLICT",
        None,
    )
    assert await stored(mongo_store, tenant) == before


async def test_a_key_on_a_branch_cannot_take_over_a_root(hers, alice, bob):
    _, branch = await draft(bob)
    await mutate(bob, "entityImport", type="Order", records=[{"code": "A", "owner": "bob"}], branchId=branch)
    merged = await mutate(
        bob, "branchMerge", f"{CHANGES} conflicts {{ current }}", branchId=branch, onConflict=Enum("OVERWRITE")
    )
    assert PRIVATE not in json.dumps(merged)
    assert (await read(alice, "lineage", hers["lineage"], "head { ecsId }"))["head"]["ecsId"] == hers["version"]


async def test_ids_in_json_do_not_pull_a_child_out_of_anothers_root(hers, alice, bob):
    his, named = (
        await order(bob, "B", "bob"),
        {"label": "mine", "lineage_id": hers["child"], "lineageId": hers["child"]},
    )
    await mutate(
        bob, "entityPatch", lineageId=his["lineage"], patch=[{"op": "add", "path": "/items/-", "value": named}]
    )
    assert await refusal(bob, "entityDelete", lineageId=hers["child"]) == ("NOT_FOUND", ["lineageId"])
    assert (await refusal(bob, "entityPatch", lineageId=his["lineage"], patch=[], baseVersion=hers["version"]))[0]
    assert (await read(alice, "lineage", hers["lineage"], "head { ecsId }"))["head"]["ecsId"] == hers["version"]
    assert not await ways_to(bob, hers)


async def test_subscriptions_leave_out_a_root_once_it_is_anothers(hers, alice, admin, monkeypatch):
    monkeypatch.setattr("wakeline.runtime.commit_feed.POLL_SECONDS", 0.01)
    text = "subscription($id: ID!) { lineageChanged(id: $id) { head { data } } }"
    async with alice.subscribe(text, id=hers["child"]) as events:
        assert await events.next()
        await edit(admin, hers["lineage"], owner="bob", items=[{"label": "his"}])
        assert await events.next() is None


async def test_a_child_that_moves_leaves_its_history_with_its_former_owner(hers, alice, bob, admin):
    await edit(alice, hers["child"], label=PRIVATE)
    await edit(alice, hers["child"], label="tea")
    await order(bob, "B", "bob")
    moved = (await invoke(admin, "move_item", source="A", target="B"))["commit"]["id"]
    await edit(bob, hers["child"], label="his")

    child = await read(bob, "lineage", hers["child"], LINEAGE)
    assert PRIVATE not in json.dumps([child, await commits(bob)]) and '"A"' not in json.dumps(
        [child, await commits(bob)]
    )
    assert child["versions"]["totalCount"] == len(child["versions"]["nodes"]) == 2
    assert await read(alice, "lineage", hers["child"], "key") is None
    assert "his" not in json.dumps([await read(alice, "lineage", hers["lineage"], LINEAGE), await commits(alice)])
    assert (await refusal(alice, "commitRevert", commitId=moved, onConflict=Enum("OVERWRITE")))[0] == "NOT_FOUND"


async def test_a_root_that_becomes_a_child_keeps_its_history_to_its_owner(hers, alice, bob, user, admin):
    await edit(alice, hers["lineage"], note="")
    await order(bob, "B", "bob")
    assert (await invoke(admin, "fold", part="A", whole="B"))["status"] == "SUCCEEDED"
    assert not await ways_to(user("carol"), hers) and not await commits(user("carol"))
    assert PRIVATE not in json.dumps([await read(bob, "lineage", hers["lineage"], LINEAGE), await commits(bob)])
    assert {"version", "commit"} <= await ways_to(alice, hers)


async def test_a_child_that_becomes_a_root_brings_no_commits_from_its_former_root(alice, bob, admin):
    await order(alice, "A", "alice", parts=[{"code": "B", "owner": "alice"}])
    split = await invoke(admin, "split_off", whole="A", owner="bob")
    assert [each["id"] for each in await commits(bob)] == [split["commit"]["id"]]


async def test_a_deleted_root_stays_its_owners(hers, alice, bob):
    deleted = await mutate(alice, "entityDelete", "commit { id }", lineageId=hers["lineage"])
    assert not await ways_to(bob, hers) and not await commits(bob)
    assert await refusal(bob, "commitRevert", commitId=deleted["commit"]["id"]) == ("NOT_FOUND", ["commitId"])
    assert await mutate(alice, "commitRevert", commitId=deleted["commit"]["id"]) == {"errors": []}


async def test_an_owner_can_undo_a_deletion_on_her_branch(hers, alice):
    _, branch = await draft(alice)
    deleted = await mutate(alice, "entityDelete", "commit { id }", lineageId=hers["lineage"], branchId=branch)
    assert await mutate(alice, "commitRevert", commitId=deleted["commit"]["id"]) == {"errors": []}
    assert await listed(alice, branch) == (1, ["A"])


async def test_a_root_that_lived_only_on_a_branch_stays_hidden_after_the_merge(alice, bob):
    _, branch = await draft(alice)
    made = await order(alice, "A", "alice", branch, note=PRIVATE)
    await mutate(alice, "entityDelete", lineageId=made["lineage"], branchId=branch)
    await mutate(alice, "entityCreate", type="Notice", data={}, branchId=branch)
    assert await mutate(alice, "branchMerge", branchId=branch) == {"errors": []}
    assert not await ways_to(bob, made)
    assert "version" in await ways_to(alice, made)


async def test_a_commit_to_two_owners_roots_shows_each_their_part_and_neither_can_revert_it(hers, alice, bob, admin):
    await order(bob, "B", "bob")
    id = (await invoke(admin, "annotate_both", a="A", b="B", note="both"))["commit"]["id"]
    assert [each["before"] for each in (await read(bob, "commit", id, CHANGES))["changes"]] == [""]
    fields = "errors { code message } conflicts { message }"
    refused = await mutate(bob, "commitRevert", fields, commitId=id, onConflict=Enum("OVERWRITE"))
    assert [each["code"] for each in refused["errors"]] == ["NOT_FOUND"] and hers["lineage"] not in json.dumps(refused)
    assert (await mutate(admin, "commitRevert", "commit { id }", commitId=id))["commit"]


async def test_a_commit_is_not_announced_for_the_type_of_a_hidden_root(server, alice, bob):
    _, branch = await draft(alice)
    await order(alice, "A", "alice", branch)
    await mutate(alice, "entityCreate", type="Notice", data={}, branchId=branch)
    async with bob.subscribe('subscription { commitAdded(type: "Order") { id } }') as events:
        await until(lambda: server.runtime.hub.listeners)
        assert await mutate(alice, "branchMerge", branchId=branch) == {"errors": []}
        his = await order(bob, "B", "bob")
        assert (await events.next())["id"] == his["commit"]


@pytest.mark.parametrize(
    ("plain", "owned", "value"),
    [
        (str, Annotated[str, Owner], "alice"),
        (str | None, Annotated[str, Owner] | None, "alice"),
        (list[str], Annotated[list[str], Owner], ["carol", "alice"]),
        (list[str], list[Annotated[str, Owner]], ["carol", "alice"]),
    ],
    ids=["user", "optional", "list", "list of owners"],
)
@pytest.mark.parametrize("first", [listed, ways_to])
async def test_a_class_that_gains_an_owner_field_hides_what_is_stored(plain, owned, value, first, mongo_store, tenant):
    def served(kind):
        cls = create_model("Order", __base__=Entity, code=(str, ...), owner=(kind, ...))
        return serving(App(entities=[cls], authenticate=authenticate), mongo_store, tenant)

    async with served(plain) as server:
        made = await order(signed_in(server, tenant, "bob", WRITE), "A", value)
    async with served(owned) as server:
        alice, bob = (signed_in(server, tenant, name) for name in ("alice", "bob"))
        assert await listed(bob) == (0, []) if first is listed else not await ways_to(bob, made)
        assert len(await ways_to(alice, made)) == 9 and await listed(alice) == (1, [None])


async def test_the_latest_commit_is_the_callers_and_on_the_branch_that_was_asked(alice, bob, monkeypatch):
    monkeypatch.setattr("wakeline.runtime.commit_feed._PAGE", 1)
    his = await order(bob, "B", "bob")
    _, branch = await draft(alice)
    drafted = await order(alice, "A", "alice", branch)
    await mutate(alice, "entityCreate", type="Notice", data={}, branchId=branch)
    assert await mutate(alice, "branchMerge", branchId=branch) == {"errors": []}
    await order(alice, "C", "alice")
    await order(bob, "D", "bob", (await draft(bob))[1])
    text = 'subscription($branch: ID) { commitAdded(type: "Order", branchId: $branch, includeLatest: true) { id } }'
    async with bob.subscribe(text) as main, alice.subscribe(text, branch=branch) as on_branch:
        assert [(await each.next())["id"] for each in (main, on_branch)] == [his["commit"], drafted["commit"]]
