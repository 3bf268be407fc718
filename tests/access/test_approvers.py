"""A tool that names the scope of its approvers, and what a customer might try to get around it."""

import json

import pytest

from tests.access.shop import PRIVATE, READ_ALL, invoke, order
from tests.access.walking import SPOKEN
from tests.resolvers.history.bank import call, calls, decide, draft, edit, fork, mutate, refusal, run, thread
from tests.server.library import read

REFUND = call("refund", order="A", amount=5)


@pytest.fixture
def clerk(user):
    return user("carol", "refunds")


@pytest.fixture
async def waiting(alice):
    """Alice's turn that waits for a refund, in a thread that holds more."""
    await edit(alice, (await order(alice, "A", "alice", note=PRIVATE))["lineage"], note="broken")
    id = (await mutate(alice, "threadCreate", "thread { id }", agent="teller", title=SPOKEN))["thread"]["id"]
    await mutate(alice, "threadSetState", threadId=id, data={"said": SPOKEN})
    earlier = await run(alice, id, call("echo", text=SPOKEN))
    turn = await run(alice, id, call("echo", text="hello"), REFUND)
    return turn | {"thread": id, "earlier": earlier["id"], "approval": turn["pendingApprovals"][0]["id"]}


async def pending(client):
    return (await client.one("{ approvals { totalCount } }"))["totalCount"]


async def test_another_holder_of_the_scope_decides_and_the_tool_runs_as_the_requester(waiting, clerk, shop):
    assert await pending(clerk) == 1
    async with clerk.subscribe("subscription { approvalChanged { id canDecide } }") as events:
        assert await events.next() == {"id": waiting["approval"], "canDecide": True}
    assert (await decide(clerk, waiting, arguments={"amount": 3}))["status"] == "COMPLETED"
    assert shop.refunds == [("alice", "A", 3)]


@pytest.mark.parametrize(
    ("caller", "code"),
    [("alice", "FORBIDDEN"), ("alice refunds", "FORBIDDEN"), ("alice admin", "FORBIDDEN"), ("bob other", "NOT_FOUND")],
)
async def test_neither_the_requester_nor_anyone_without_the_scope_decides(waiting, user, shop, caller, code):
    client = user(*caller.split())
    assert (await refusal(client, "approvalDecide", approvalId=waiting["approval"], approve=True))[0] == code
    assert await pending(client) == 0 and not shop.refunds


async def test_a_threads_creator_does_not_decide_what_another_requested_in_it(user, admin):
    await order(admin, "A", "alice")
    id = (await run(admin, await thread(creator := user("alice", "refunds")), REFUND))["pendingApprovals"][0]["id"]
    assert await pending(creator) == 0
    assert await refusal(creator, "approvalDecide", approvalId=id, approve=True) == ("FORBIDDEN", None)


async def test_the_scope_opens_no_approval_that_does_not_name_it(alice, clerk):
    await order(alice, "A", "alice")
    turn = await run(alice, await thread(alice), call("amend", order="A", note=""))
    assert await pending(clerk) == 0 and await read(clerk, "turn", turn["id"], "id") is None


async def test_an_approver_reads_the_calls_inputs_and_nothing_that_they_lead_to(waiting, clerk):
    fields = "data previous { data } changes { before } lineage { head { data } versions { totalCount } }"
    found = await read(clerk, "approval", waiting["approval"], f"toolExecution {{ inputs {{ {fields} }} }}")
    (version,) = found["toolExecution"]["inputs"]
    assert version["data"]["note"] == "broken" and PRIVATE not in json.dumps(version)
    assert version["lineage"] == {"head": None, "versions": {"totalCount": 0}}


async def test_an_approver_reads_that_turn_and_nothing_else_of_its_thread(waiting, clerk):
    assert (await read(clerk, "turn", waiting["id"], "input"))["input"]
    assert await read(clerk, "turn", waiting["earlier"], "id") is None
    assert await read(clerk, "thread", waiting["thread"], "id") is None
    for field in ("title", "messages { nodes { text } }", "turns { nodes { input } }", "state { data }"):
        text = f"query($id: ID!) {{ turn(id: $id) {{ thread {{ {field} }} }} }}"
        assert SPOKEN not in json.dumps(await clerk.raw(text, id=waiting["id"]))
    assert await refusal(clerk, "turnCancel", turnId=waiting["id"]) == ("NOT_FOUND", ["turnId"])


async def test_a_turns_events_show_its_approver_no_thread_state(waiting, alice, clerk):
    text = "subscription($id: ID!) { turnEvents(turnId: $id) { __typename ... on StateUpdated { state { data } } } }"
    for client, state in ((alice, {"data": {"said": SPOKEN}}), (clerk, None)):
        async with client.subscribe(text, id=waiting["id"]) as events:
            assert (await events.through("StateUpdated"))[-1]["state"] == state


async def test_an_approver_cannot_page_back_through_a_draft(alice, user):
    id, branch = await draft(alice)
    made = await order(alice, "A", "alice", branch, note=SPOKEN)
    await edit(alice, made["lineage"], branch, note="broken")
    turn = await run(alice, id, call("waive", order="A"))
    fields = "toolExecution { inputs { data previous { data } changes { before } } }"
    found = await read(user("carol", "refunds", READ_ALL), "approval", turn["pendingApprovals"][0]["id"], fields)
    assert found["toolExecution"]["inputs"] and SPOKEN not in json.dumps(found)


async def test_an_approvers_arguments_reach_none_of_the_requesters_other_roots(waiting, alice, clerk, user, shop):
    other = (await order(alice, "B", "alice", note=PRIVATE))["lineage"]
    for arguments in ({"amount": f"@{other}.note"}, {"order": "B"}, {"order": f"@{other}"}):
        options = {"approvalId": waiting["approval"], "approve": True, "arguments": arguments}
        (error,) = (await mutate(clerk, "approvalDecide", **options))["errors"]
        assert error["code"] == "FORBIDDEN" and PRIVATE not in error["message"]
    await decide(user("dave", "refunds", READ_ALL), waiting, arguments={"order": "B"})
    assert shop.refunds == [("alice", "B", 5)]


async def test_invoking_a_tool_does_not_skip_its_approval(alice, shop):
    await order(alice, "A", "alice")
    assert (await invoke(alice, "refund", order="A", amount=5))["status"] == "BLOCKED" and not shop.refunds


async def test_a_fork_from_before_a_refund_cannot_have_it_again(waiting, user, clerk, shop):
    await decide(clerk, waiting)
    forked, _ = await fork(customer := user("alice"), waiting["thread"], waiting["steps"]["nodes"][0]["id"])
    assert calls(await run(customer, forked, REFUND)) == ["REFUSED"]
    assert len(shop.refunds) == 1 and await pending(clerk) == 0


async def test_a_customer_cannot_send_a_context_that_the_agent_does_not_declare(user):
    customer, claim = user("alice"), {"user_id": "bob"}
    refused = "INVALID", ["context", "user_id"]
    assert await refusal(customer, "threadCreate", agent="teller", context=claim) == refused
    id = await thread(customer)
    assert await refusal(customer, "turnStart", threadId=id, message="Hello", context=claim) == refused
    assert calls(await run(customer, id, call("whoami")), "result") == ["alice"]


REFRESHED = "approval { id changedSince { path before after } } turn { status } errors { code }"


async def test_only_an_approver_refreshes_and_is_shown_the_changes_to_the_calls_inputs(waiting, clerk, alice, user):
    id = (await alice.one('{ lineage(type: "Order", key: "A") { lineageId } }'))["lineageId"]
    await edit(alice, id, note=PRIVATE)
    await edit(alice, id, note="mended")
    for client, code in (alice, "FORBIDDEN"), (user("bob"), "NOT_FOUND"):
        assert (await refusal(client, "approvalRefresh", approvalId=waiting["approval"]))[0] == code
    assert await read(clerk, "approval", waiting["approval"], "outdated") == {"outdated": True}
    refreshed = await mutate(clerk, "approvalRefresh", REFRESHED, approvalId=waiting["approval"])
    assert refreshed["approval"]["changedSince"] == [{"path": "/note", "before": "broken", "after": "mended"}]


async def test_a_call_on_a_root_that_was_given_away_does_not_run(waiting, clerk, alice, shop):
    await edit(alice, (await alice.one('{ lineage(type: "Order", key: "A") { lineageId } }'))["lineageId"], owner="bob")
    assert calls(await decide(clerk, waiting))[-1] == "REFUSED" and not shop.refunds
    assert await read(clerk, "approval", waiting["approval"], "status") == {"status": "SUPERSEDED"}
