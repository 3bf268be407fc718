import asyncio
import json

from tests.resolvers.history.bank import (
    CHANGES,
    TURN,
    account,
    balances,
    call,
    calls,
    charge,
    commit_count,
    decide,
    deposit,
    events,
    finished,
    modified,
    mutate,
    pay,
    refusal,
    run,
    texts,
    thread,
)
from tests.server.library import SECRET, UNKNOWN, head, pages, read
from tests.serving import until
from wakeline.records.threads import Lease
from wakeline.storage.store import Query

ASKED, RAN = ["ApprovalRequested", "ApprovalDecided"], ["ToolCallStarted", "ToolCallCompleted"]
MIB = 2**20


async def of_calls(server, turn):
    return [name for name in await events(server, turn) if name in ASKED + RAN]


async def test_a_call_waits_before_its_tool_runs(server, bank, a):
    turn = await run(server, await thread(server), pay(30))
    assert (turn["status"], calls(turn), bank.ran) == ("WAITING", ["PENDING"], [])
    (approval,) = turn["pendingApprovals"]
    assert (approval["resolvedArguments"]["account"]["balance"], approval["changes"]) == (100, [])
    fields = "status canDecide requestedBy decidedBy reason"
    assert [*(await read(server, "approval", approval["id"], fields)).values()] == [
        "PENDING",
        True,
        "local",
        None,
        None,
    ]

    turn = await decide(server, turn, reason="Fine")
    assert (turn["status"], calls(turn, "result"), bank.ran) == ("COMPLETED", [70], ["pay 30"])
    decided = await read(server, "approval", approval["id"], fields)
    assert [*decided.values()] == ["APPROVED", False, "local", "local", "Fine"]
    assert await of_calls(server, turn) == ASKED + RAN


async def test_changes_wait_unwritten_and_are_stored_without_another_run(server, bank, a):
    turn = await run(server, await thread(server), charge(30))
    assert turn["pendingApprovals"][0]["changes"] == [modified("/balance", 100, 70)]
    assert await commit_count(server) == 1
    turn = await decide(server, turn)
    stored = (await head(server, a))["data"]
    assert (stored["balance"], bank.ran) == (70, ["charge 30"])
    assert calls(turn, "result") == [stored]
    assert await of_calls(server, turn) == [RAN[0], *ASKED, RAN[1]]


async def test_an_entity_that_approved_changes_create_has_a_handle_that_works(server):
    turn = await run(server, await thread(server), call("open_account", name="N"), deposit(5, "@account1"))
    fields = "changes { kind lineage { lineageId type key head { ecsId } root { lineageId } versions { totalCount } } }"
    (change,) = (await read(server, "approval", turn["pendingApprovals"][0]["id"], fields))["changes"]
    assert (change["kind"], change["lineage"]["head"], await balances(server)) == ("ADDED", None, {})
    turn = await decide(server, turn)
    assert await balances(server) == {"N": 105}
    found = await read(server, "turn", turn["id"], "steps { nodes { toolExecutions { outputs { data } } } }")
    assert calls(found, "outputs")[0] == [{"data": calls(turn, "result")[0]}]


async def test_a_rejected_call_gets_its_result_and_the_turn_goes_on(server, bank, a):
    turn = await decide(server, await run(server, await thread(server), pay(30) + deposit(1)), False, reason="Too much")
    assert (turn["status"], calls(turn), bank.ran) == ("COMPLETED", ["REJECTED", "SUCCEEDED"], [])
    assert "Too much" in bank.seen[-2].text and bank.seen[-1].text == "101"
    assert await of_calls(server, turn) == ASKED + RAN + RAN


async def test_each_tool_runs_once_with_a_restart_between_the_decisions(another_server, bank):
    async with another_server() as server:
        await account(server)
        turn = await run(server, await thread(server), pay(1) + charge(2) + pay(3))
    for _ in range(3):
        async with another_server() as server:
            turn = await decide(server, turn)
    assert (bank.ran, calls(turn, "result")[-1], turn["status"]) == (["pay 1", "charge 2", "pay 3"], 94, "COMPLETED")


async def test_deciding_again_changes_nothing(server, bank, a):
    turn = await run(server, await thread(server), pay(30))
    assert await decide(server, turn) == await decide(server, turn)
    id = turn["pendingApprovals"][0]["id"]
    for other in ({"approve": False}, {"approve": True, "arguments": {"amount": 1}}):
        assert await refusal(server, "approvalDecide", approvalId=id, **other) == ("CONFLICT", None)
    assert (bank.ran, await balances(server)) == (["pay 30"], {"A": 70})


async def test_of_decisions_through_two_servers_at_once_one_holds(server, another_server, bank, a):
    async with another_server() as second:
        for amount, votes in enumerate([(True, True), (True, False), (False, True)], 1):
            turn = await run(server, await thread(server), pay(amount))
            id = turn["pendingApprovals"][0]["id"]
            await read(second, "approval", id, "id")
            pairs = zip((server, second), votes, strict=True)
            answers = await asyncio.gather(*(mutate(s, "approvalDecide", approvalId=id, approve=v) for s, v in pairs))
            (held,) = {vote for vote, answer in zip(votes, answers, strict=True) if not answer["errors"]}
            assert await of_calls(second, turn) == ASKED + RAN
            assert bank.ran.count(f"pay {amount}") == held


async def test_edited_arguments_are_checked_then_used_and_the_model_is_told(server, bank, a):
    turn = await run(server, await thread(server), pay(30))
    (approval,) = turn["pendingApprovals"]
    for arguments, error in [
        ({"amount": "lots"}, ("INVALID", ["arguments", "amount"])),
        ({"tip": 1}, ("INVALID", ["arguments", "tip"])),
        ({"account": "Z"}, ("NOT_FOUND", ["arguments"])),
        ([1], ("INVALID", ["arguments"])),
    ]:
        found = await refusal(server, "approvalDecide", approvalId=approval["id"], approve=True, arguments=arguments)
        assert found == error
    await decide(server, turn, arguments=approval["resolvedArguments"] | {"amount": 20})
    assert bank.ran == ["pay 20"] and '{"amount":20}' in bank.seen[-1].text
    found = await read(server, "approval", approval["id"], "toolExecution { arguments finalArguments }")
    assert [each["amount"] for each in found["toolExecution"].values()] == [30, 20]


async def test_a_tool_that_has_run_takes_an_echo_of_its_arguments_and_no_edit(server, a):
    turn = await run(server, await thread(server), charge(30))
    (approval,) = turn["pendingApprovals"]
    edited = {"approvalId": approval["id"], "approve": True, "arguments": {"amount": 1}}
    assert await refusal(server, "approvalDecide", **edited) == ("INVALID", ["arguments"])
    assert calls(await decide(server, turn, arguments=approval["resolvedArguments"])) == ["SUCCEEDED"]


async def test_an_echo_that_javascript_has_respelled_is_no_edit(server):
    await account(server, extras={"rate": 2.0})
    turn = await run(server, await thread(server), call("annotate", account="A", extras={"b": 1.0, "1": True}))
    (approval,) = turn["pendingApprovals"]
    edited = {"approvalId": approval["id"], "approve": True, "arguments": {"extras": {"b": 1.0, "1": 1}}}
    assert await refusal(server, "approvalDecide", **edited) == ("INVALID", ["arguments"])
    shown = approval["resolvedArguments"]["account"]
    echo = {"account": shown | {"extras": {"rate": 2}}, "extras": {"1": True, "b": 1}}
    assert calls(await decide(server, turn, arguments=echo)) == ["SUCCEEDED"]


async def test_an_approval_that_nobody_decides_expires_as_a_rejection(another_server, bank):
    async with another_server(lease_seconds=0.4) as server:
        turn = await finished(server, await run(server, await thread(server), call("hurry"), wait=False))
        assert (turn["status"], calls(turn), bank.ran) == ("COMPLETED", ["REJECTED"], [])
        found = await read(server, "turn", turn["id"], "steps { nodes { toolExecutions { approval { id status } } } }")
        (approval,) = calls(found, "approval")
        assert approval["status"] == "EXPIRED" and await server.one("{ approvals { totalCount } }") == {"totalCount": 0}
        assert await refusal(server, "approvalDecide", approvalId=approval["id"], approve=True) == ("CONFLICT", None)


async def test_cancelling_a_turn_that_waits_ends_its_approval_and_lets_the_next_turn_run(server, a):
    id = await thread(server)
    turn = await run(server, id, charge(30) + pay(1))
    queued = await run(server, id, deposit(1))
    assert queued["status"] == "QUEUED"
    ended = (await mutate(server, "turnCancel", f"turn {{ {TURN} }}", turnId=turn["id"]))["turn"]
    assert (ended["status"], ended["stopReason"], calls(ended)) == ("STOPPED", "USER_REQUESTED", ["CANCELLED"] * 2)
    approval = turn["pendingApprovals"][0]["id"]
    assert await read(server, "approval", approval, "status") == {"status": "CANCELLED"}
    assert await refusal(server, "approvalDecide", approvalId=approval, approve=True) == ("CONFLICT", None)
    assert calls(await finished(server, queued), "result") == [101]


async def test_a_turn_that_waits_holds_no_lease_and_no_task(server, mongo_store, tenant, a):
    id = await thread(server)
    await run(server, id, pay(30))
    await run(server, id, deposit(1))
    await until(lambda: not any(id in task.get_name() for task in asyncio.all_tasks()))
    assert await mongo_store.count(Lease, Query(tenant)) == 0


async def test_approvals_lists_those_that_wait_oldest_first(server, a):
    turns = [await run(server, await thread(server), pay(amount)) for amount in range(4)]
    await decide(server, turns.pop(1), False)
    ids = [turn["pendingApprovals"][0]["id"] for turn in turns]
    assert await pages(server, "{ approvals(PAGE) NODES }", "id") == [ids[:2], ids[2:]]
    assert await read(server, "approval", UNKNOWN, "id") is None
    assert await refusal(server, "approvalDecide", approvalId=UNKNOWN, approve=True) == ("NOT_FOUND", ["approvalId"])


async def test_approval_changed_gives_those_that_wait_then_each_change_on_any_server(server, another_server, a):
    def news(turn, status):
        return {"id": turn["pendingApprovals"][0]["id"], "status": status}

    first = await run(server, await thread(server), pay(1))
    async with another_server() as other, other.subscribe("subscription { approvalChanged { id status } }") as feed:
        assert await feed.next() == news(first, "PENDING")
        second = await run(server, await thread(server), charge(2))
        assert await feed.next() == news(second, "PENDING")
        await decide(server, first, False)
        assert await feed.next() == news(first, "REJECTED")
        await mutate(server, "turnCancel", turnId=second["id"])
        assert await feed.next() == news(second, "CANCELLED")


async def test_tool_invoke_cannot_get_round_an_approval(server, bank, a):
    for name in ("pay", "charge"):
        arguments = {"account": "A", "amount": 1}
        found = await mutate(server, "toolInvoke", "toolExecution { status error }", name=name, arguments=arguments)
        assert found["toolExecution"]["status"] == "BLOCKED" and "needs approval" in found["toolExecution"]["error"]
    assert "pay 1" not in bank.ran and await commit_count(server) == 1


async def test_a_secret_is_masked_in_an_approval_and_stored_whole(server, a):
    id = await thread(server, b=await account(server, "B", pin=SECRET))
    turn = await run(server, id, call("annotate", account="A", extras={}, pin="@b.pin"))
    fields = f"resolvedArguments {CHANGES} toolExecution {{ arguments finalArguments result }}"
    await decide(server, turn, arguments=turn["pendingApprovals"][0]["resolvedArguments"])
    shown = await read(server, "approval", turn["pendingApprovals"][0]["id"], fields)
    assert shown["changes"][0]["path"] == "/pin" and SECRET not in f"{shown}{await texts(server, id)}"
    assert (await server.runtime.registry.get(a)).pin.get_secret_value() == SECRET


async def test_a_secret_that_an_approver_gives_is_masked(server, bank):
    turn = await run(server, await thread(server), call("log_in", password="?"))
    assert calls(await decide(server, turn, arguments={"password": SECRET}), "result") == [len(SECRET)]
    shown = await read(server, "approval", turn["pendingApprovals"][0]["id"], "toolExecution { finalArguments }")
    assert SECRET not in f"{shown}{list(bank.seen)}"


async def test_a_thread_of_20_mb_waits_and_resumes_after_a_restart(another_server):
    async with another_server() as server:
        await account(server)
        id = await thread(server)
        steps = [call("fill", size=7 * MIB) * 3, pay(30)]
        message = json.dumps(steps)
        fields = "turn { status pendingApprovals { id } }"
        turn = (await mutate(server, "turnStart", fields, threadId=id, message=message, wait=True))["turn"]
    async with another_server() as server:
        approval = turn["pendingApprovals"][0]["id"]
        ended = await mutate(server, "approvalDecide", "turn { reply }", approvalId=approval, approve=True, wait=True)
        assert (ended["turn"]["reply"], await balances(server)) == ("Done", {"A": 70})


async def test_a_value_past_the_limit_is_refused_by_name_and_nothing_is_half_written(server):
    big = await account(server, extras={"text": "x" * 5 * MIB})
    too_much = call("fill", size=8 * MIB, account="A") + call("set_memo", account="A", memo="@a.extras.text")
    too_much += call("annotate", account="B", extras="@a.extras")
    await account(server, "B")
    turn = await run(server, await thread(server, a=big), too_much)
    assert (turn["status"], calls(turn), await commit_count(server)) == ("COMPLETED", ["FAILED"] * 3, 2)
    result, entity, approval = calls(turn, "error")
    assert "result of fill" in result and "Account" in entity and "to have approved" in approval
    assert all("8,388,608" in error or "8 MiB" in error for error in (result, entity, approval))


async def test_odd_keys_pass_through_arguments_diffs_and_blame(server, a):
    odd = {"$ref": 1, "a.b": 2, "a/b": 3, "~": 4, "": 5, "a": {"b": 6}}
    paths = ["/extras/$ref", "/extras/a.b", "/extras/a~1b", "/extras/~0", "/extras/", "/extras/a"]
    turn = await run(server, await thread(server), call("annotate", account="A", extras=odd))
    (approval,) = turn["pendingApprovals"]
    assert approval["resolvedArguments"]["extras"] == odd
    assert {each["path"]: each["after"] for each in approval["changes"]} == dict(zip(paths, odd.values(), strict=True))
    await decide(server, turn)
    assert [*(await head(server, a))["data"]["extras"].items()] == [*odd.items()]
    for path, value in zip(paths, odd.values(), strict=True):
        found = await head(server, a, f'blame(path: "{path}") {{ value commit {{ toolExecution {{ arguments }} }} }}')
        assert found["blame"]["value"] == value
        assert found["blame"]["commit"]["toolExecution"]["arguments"]["extras"] == odd


async def test_approval_changed_cancels_one_whose_thread_is_deleted_on_any_server(server, another_server, a):
    text = """subscription { approvalChanged { id status reason canDecide resolvedArguments changes { path }
      toolExecution { tool inputs { type } step { turn { messages { totalCount } thread { id lastSeq } } } } } }"""
    id = await thread(server)
    (approval,) = (await run(server, id, charge(2)))["pendingApprovals"]
    async with another_server() as other, other.subscribe(text) as there, server.subscribe(text) as here:
        assert [(await feed.next())["status"] for feed in (here, there)] == ["PENDING"] * 2
        assert await mutate(server, "threadDelete", threadId=id) == {"errors": []}
        for feed in (here, there):
            ended = await feed.next()
            assert (ended["id"], ended["status"], ended["canDecide"]) == (approval["id"], "CANCELLED", False)
            assert ended["reason"] == "Its thread was deleted"
        (later,) = (await run(server, await thread(server), pay(1)))["pendingApprovals"]
        assert [(await feed.next())["id"] for feed in (here, there)] == [later["id"]] * 2
