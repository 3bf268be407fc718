from pymongo.monitoring import CommandListener

from tests.resolvers.history.bank import (
    CHANGES,
    REPORT,
    Account,
    Enum,
    account,
    balances,
    call,
    calls,
    charge,
    commit_count,
    decide,
    deposit,
    draft,
    edit,
    finished,
    fork,
    modified,
    mutate,
    pay,
    refusal,
    run,
    texts,
    thread,
)
from tests.server.library import UNKNOWN, head, read
from tests.serving import serving
from wakeline import Agent, Commit, DeterministicDriver, EntityRegistry, MemoryStore, MongoStore, Principal, Reply
from wakeline.records.threads import Append, Thread
from wakeline.records.versions import Head, Version
from wakeline.storage.store import Batch, Query


async def merge(server, branch, **options):
    return await mutate(server, "branchMerge", REPORT, branchId=branch, **options)


def step_ids(turn):
    return [step["id"] for step in turn["steps"]["nodes"]]


async def test_a_draft_reaches_the_main_data_only_when_it_is_merged(server, a):
    id, branch = await draft(server)
    turn = await decide(server, await run(server, id, charge(30), call("balances")))
    assert calls(turn, "result")[-1] == await balances(server, branch) == {"A": 70}
    diff = [modified("/balance", 100, 70)]
    fields = f"status parent {{ id }} {CHANGES}"
    assert await read(server, "branch", branch, fields) == {"status": "OPEN", "parent": None, "changes": diff}
    await edit(server, a, memo="mine")
    assert (await merge(server, branch, dryRun=True))["changes"] == diff and await balances(server) == {"A": 100}

    report = await merge(server, branch)
    assert (report["commit"]["kind"], report["changes"], await balances(server)) == ("MERGE", diff, {"A": 70})
    assert await read(server, "branch", branch, fields) == {"status": "OPEN", "parent": None, "changes": []}
    found = await head(server, a, 'data blame(path: "/balance") { commit { branch { id } toolExecution { tool } } }')
    assert found["data"]["memo"] == "mine"
    assert found["blame"]["commit"] == {"branch": {"id": branch}, "toolExecution": {"tool": "charge"}}
    assert (await merge(server, branch))["commit"] is None
    assert calls(await run(server, id, deposit(1)), "result") == [71]


async def test_a_merge_that_conflicts_writes_nothing_until_a_policy_is_chosen(server, a):
    id, branch = await draft(server)
    await run(server, id, deposit(10))
    await edit(server, a, balance=7)
    report = await merge(server, branch)
    assert report["conflicts"] == [{"path": "/balance", "base": 100, "current": 7, "incoming": 110}]
    assert (report["errors"], await commit_count(server)) == ([{"code": "CONFLICT"}], 2)
    await merge(server, branch, onConflict=Enum("OVERWRITE"))
    assert await balances(server) == {"A": 110}


async def test_keys_can_be_swapped_and_one_made_on_both_sides_conflicts_at_merge(server, a):
    await account(server, "B", balance=1)
    await run(server, await thread(server), call("swap_names", a="A", b="B"))
    assert await balances(server) == {"B": 100, "A": 1}
    _, branch = await draft(server)
    await account(server, "N", branch, balance=2)
    await account(server, "N", balance=3)
    report = await merge(server, branch)
    assert [each["path"] for each in report["conflicts"]] == ["/name"] and report["commit"] is None
    assert await balances(server) == {"B": 100, "A": 1, "N": 3}


async def test_a_turn_of_a_merged_draft_is_reverted_on_the_main_data(server, a):
    id, branch = await draft(server)
    turn = await decide(server, await run(server, id, charge(30)))
    await merge(server, branch)
    report = await mutate(server, "turnRevert", REPORT, turnId=turn["id"])
    assert report["changes"] == [modified("/balance", 70, 100)]
    assert await balances(server) == await balances(server, branch) == {"A": 100}


async def test_a_turn_of_a_draft_is_reverted_on_its_branch(server, a):
    id, branch = await draft(server)
    turn = await run(server, id, deposit(10))
    reverted = await mutate(server, "turnRevert", "commit { branch { id } }", turnId=turn["id"])
    assert reverted["commit"]["branch"]["id"] == branch and await commit_count(server) == 1
    assert await read(server, "branch", branch, CHANGES) == {"changes": []}


async def test_a_discarded_branch_stays_readable_and_takes_no_more_writes(server, a):
    id, branch = await draft(server)
    await run(server, id, deposit(10))
    waiting = await run(server, id, charge(1))
    for _ in range(2):
        assert await mutate(server, "branchDiscard", "deletedId", branchId=branch) == {"deletedId": branch}
    assert calls(await decide(server, waiting)) == ["FAILED"]
    assert await read(server, "branch", branch, "status") == {"status": "DISCARDED"}
    for name, arguments in [
        ("branchMerge", {"branchId": branch}),
        ("entityDelete", {"branchId": branch, "lineageId": a}),
        ("turnStart", {"threadId": id}),
        ("threadFork", {"threadId": id}),
    ]:
        assert (await refusal(server, name, **arguments))[0] == "INVALID"
    assert (await balances(server, branch), await balances(server)) == ({"A": 110}, {"A": 100})


async def test_every_operation_with_a_branch_id_works_on_that_branch_alone(server, a):
    gone = await account(server, "Gone")
    _, branch = await draft(server)
    writes = {
        "entityCreate": {"type": "Account", "data": {"name": "N"}},
        "entityImport": {"type": "Account", "records": [{"name": "I"}]},
        "entityPatch": {"lineageId": a, "patch": [{"op": "replace", "path": "/balance", "value": 1}]},
        "entityDelete": {"lineageId": gone},
        "toolInvoke": {"name": "deposit", "arguments": {"account": "N", "amount": 1}},
    }
    changed = f'subscription {{ lineageChanged(id: "{a}", branchId: "{branch}") {{ head {{ data }} }} }}'
    added = f'subscription {{ commitAdded(branchId: "{branch}") {{ branch {{ id }} }} }}'
    async with server.subscribe(added) as commits, server.subscribe(changed) as heads:
        assert (await heads.next())["head"]["data"]["balance"] == 100
        await edit(server, gone, memo="on the main data")
        for name, arguments in writes.items():
            assert await mutate(server, name, branchId=branch, **arguments) == {"errors": []}
            assert await refusal(server, name, branchId=UNKNOWN, **arguments) == ("NOT_FOUND", ["branchId"])
        assert (await heads.next())["head"]["data"]["balance"] == 1
        assert await commits.next() == {"branch": {"id": branch}}
    assert await balances(server, branch) == {"A": 1, "N": 101, "I": 100}
    assert await balances(server) == {"A": 100, "Gone": 100}
    text = """query($a: ID, $b: ID) {
      byId: lineage(id: $a, branchId: $b) { id versions { totalCount } }
      byKey: lineage(type: "Account", key: "N", branchId: $b) { key }
      deleted: lineage(type: "Account", key: "Gone", branchId: $b) { key }
      onMain: lineage(type: "Account", key: "N") { key }
      lineages(branchId: $b) { totalCount }
      commits(branchId: $b) { totalCount }
    }"""
    assert await server.query(text, a=a, b=branch) == {
        "byId": {"id": f"{a}/{branch}", "versions": {"totalCount": 2}},
        "byKey": {"key": "N"},
        "deleted": None,
        "onMain": None,
        "lineages": {"totalCount": 3},
        "commits": {"totalCount": 5},
    }
    for name in ("branchMerge", "branchDiscard"):
        assert await refusal(server, name, branchId=UNKNOWN) == ("NOT_FOUND", ["branchId"])


async def test_a_fork_at_any_step_has_the_messages_and_the_data_of_that_step(server, a):
    id = await thread(server)
    # The commit of an idempotent tool shares an append with the end of the step before it.
    turn = await run(server, id, call("balances"), *(call("set_memo", account="A", memo=memo) for memo in "xyz"))
    await edit(server, a, memo="later")
    whole = await texts(server, id)
    for step, memo, length in zip(step_ids(turn), ["", *"xyzz"], [3, 5, 7, 9, 10], strict=True):
        forked, branch = await fork(server, id, step)
        assert await texts(server, forked) == whole[:length]
        assert (await head(server, f"{a}/{branch}"))["data"]["memo"] == memo
    assert await refusal(server, "threadFork", threadId=id, stepExecutionId="x") == ("NOT_FOUND", ["stepExecutionId"])


async def test_a_fork_pins_what_its_thread_touched_and_reads_the_rest_from_its_parent(server, a):
    attached, other = await account(server, "Attached"), await account(server, "Other")
    id = await thread(server, it=attached)
    first = await run(server, id, deposit(1))
    await decide(server, await run(server, id, call("open_account", name="Later")))
    forked, branch = await fork(server, id, step_ids(first)[-1])
    for each in (a, attached, other):
        await edit(server, each, balance=7)
    assert await balances(server, branch) == {"A": 101, "Attached": 100, "Other": 7}
    assert await read(server, "branch", branch, CHANGES) == {"changes": []}
    assert calls(await run(server, forked, deposit(1, "@it")), "result") == [101]


async def test_a_fork_of_a_fork_goes_its_own_way_and_merges_back_a_level_at_a_time(server, another_server, bank, a):
    id = await thread(server)
    await run(server, id, deposit(1))
    child, child_branch = await fork(server, id)
    turn = await run(server, child, deposit(10))
    await run(server, id)
    grandchild, branch = await fork(server, child, step_ids(turn)[0])
    async with another_server() as cold:
        await run(cold, grandchild, deposit(100))
        found = await read(
            cold, "thread", grandchild, "forkedFrom { id } branch { parent { id } } turns { totalCount }"
        )
    assert [message.text for message in bank.seen if message.call_id] == ["101", "111", "211"]
    assert [*found.values()] == [{"id": child}, {"parent": {"id": child_branch}}, {"totalCount": 1}]
    await merge(server, branch)
    assert (await balances(server, child_branch), await balances(server)) == ({"A": 211}, {"A": 101})
    await merge(server, child_branch)
    assert await balances(server) == {"A": 211}


async def test_a_fork_of_a_thread_that_is_running_leaves_out_the_step_under_way(server, bank, a):
    id = await thread(server)
    turn = await run(server, id, deposit(1), deposit(10) + call("wait"), wait=False)
    await bank.waiting()
    await run(server, id, deposit(100), wait=False)
    forked, branch = await fork(server, id)
    assert (await texts(server, forked))[1:] == [None, "101"] and await balances(server, branch) == {"A": 101}
    open_step = step_ids(await read(server, "turn", turn["id"], "steps { nodes { id } }"))[-1]
    assert await refusal(server, "threadFork", threadId=id, stepExecutionId=open_step) == ("BUSY", None)
    assert calls(await run(server, forked, deposit(2)), "result") == [103]
    bank.gate.set()
    assert (await finished(server, turn))["status"] == "COMPLETED"


async def test_a_fork_of_an_empty_thread_is_empty(server, a):
    forked, _ = await fork(server, (await fork(server, await thread(server)))[0])
    assert await texts(server, forked) == [] and calls(await run(server, forked, deposit(1)), "result") == [101]


async def test_a_fork_from_before_a_payment_cannot_pay_again(server, bank, a):
    id = await thread(server)
    turn = await decide(server, await run(server, id, call("balances"), pay(30)))
    forked, branch = await fork(server, id, step_ids(turn)[0])
    again = await run(server, forked, pay(30) + call("mail", text="hi"))
    invoked = await mutate(
        server, "toolInvoke", "toolExecution { status }", name="mail", arguments={"text": "hi"}, branchId=branch
    )
    assert [*calls(again), invoked["toolExecution"]["status"]] == ["REFUSED"] * 3 and bank.ran == ["pay 30"]


class Commands(CommandListener):
    """Counts those of requests, leaving out the change stream and the sweeps that run beside them."""

    def __init__(self):
        self.names = []

    def started(self, event):
        target = event.command.get("collection" if event.command_name == "getMore" else event.command_name)
        if target not in ("leases", "approvals", "$cmd.aggregate"):
            self.names.append(f"{event.command_name} {target}")

    def succeeded(self, event): ...

    def failed(self, event): ...


async def long_thread(steps, store, tenant):
    """The id of the middle step of a thread in which every tenth commits. It is run in memory, then copied."""
    memory = MemoryStore()
    entities = EntityRegistry(memory, [Account], principal=Principal(user="local", tenant=tenant))
    await entities.register(Account(name=str(steps)))

    def bump(account: Account) -> None:
        account.balance += 1

    script = [Reply(calls=[("bump", {"account": str(steps)})]), *[Reply("Thinking")] * 9] * (steps // 10)
    agent = Agent(
        "teller", tools=[bump], driver=DeterministicDriver.playing(script), entities=entities, max_steps=steps
    )
    agent.hook("after_step")(lambda state: state.with_(continuation_requested=True))
    await agent.call("Go")
    assert len(agent.turns[0].commit_ids) == steps // 10
    for kind in (Version, Head, Commit, Thread, Append):
        await store.write(Batch(inserts=await memory.find(kind, Query(tenant))))
    return f"{agent.turns[0].id}.{steps // 2}"


async def test_a_fork_of_2000_steps_takes_no_more_commands_than_one_of_10(app, mongo_store, mongo_url, tenant):
    counts = []
    for steps in (10, 2000):
        step, listener = await long_thread(steps, mongo_store, tenant), Commands()
        store = MongoStore(mongo_url, event_listeners=[listener])
        async with serving(app, store, tenant) as cold:
            listener.names.clear()
            forked, _ = await fork(cold, step.partition(".")[0], step)
            counts.append(sorted(listener.names))
            found = await read(cold, "thread", forked, "messages { totalCount }")
            assert steps // 2 < found["messages"]["totalCount"] < steps
        await store.close()
    assert counts[0] == counts[1] != []
