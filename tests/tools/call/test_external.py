"""An external tool cannot be taken back, so no conflict may lead to a second payment."""

import asyncio

import pytest

from tests.tools.call.contention import Account, Booking, statuses, until_queued
from wakeline import (
    Agent,
    App,
    ConflictPolicy,
    Context,
    DeterministicDriver,
    Entities,
    NotFound,
    Principal,
    Reply,
    ToolError,
    tool,
)
from wakeline.records.versions import LookupLease
from wakeline.storage.store import Query


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid, pause):
    @tool(external=True, idempotent=True)
    async def pay(account: Account, receipt: str | None = None, entities: Entities = Context()) -> str:
        if account.memo == "paid":
            raise ToolError("It is paid")
        paid.append(account.balance)
        await pause()
        account.memo = "paid"
        if receipt:
            entities.add(Account(name=receipt, memo="receipt"))
        return "wired"

    return pay


async def test_its_edits_merge_with_a_change_to_another_field(serve, pay, paid, pause):
    server = serve(pay)
    await server.open("a")
    done = await pause.around(server.call("pay", account="a"), server.change("a", balance=7))
    account = await server.account("a")
    assert (done.status, done.error, paid, account.memo, account.balance) == ("succeeded", None, [50], "paid", 7)


@pytest.mark.parametrize("clash", ["value", "deletion", "key"])
async def test_edits_that_do_not_merge_are_kept_on_a_branch(serve, pay, paid, pause, clash):
    async def interfere():
        async with server.registry.edit() as entities:
            account = await entities.get(Account, "a")
            if clash == "value":
                account.memo = "disputed"
            elif clash == "deletion":
                entities.remove(account)
            else:
                entities.add(Account(name="r"))

    server = serve(pay)
    await server.open("a")
    done = await pause.around(server.call("pay", account="a", receipt="r"), interfere())
    assert (done.status, done.result, done.outcome.commit_id, paid) == ("succeeded", "wired", None, [50])
    assert "has happened" in done.error and done.outcome.branch_id in done.error
    assert not {"paid", "receipt"} & {each.memo for each in await server.registry.of_type(Account)}
    branch = await server.registry.branch(done.outcome.branch_id)
    assert [each.memo for each in await branch.of_type(Account)] == ["paid", "receipt"]
    assert not (await branch.merge()).ok
    if clash == "value":
        assert (await branch.merge(on_conflict=ConflictPolicy.OVERWRITE)).ok
        assert (await server.account("a")).memo == "paid"


async def test_the_effect_is_reported_even_if_the_root_was_purged(serve, pay, pause):
    server = serve(pay)
    await server.open("a")
    purging = server.registry.purge(await server.account("a"))
    done = await pause.around(server.call("pay", account="a"), purging)
    assert (done.status, done.outcome.branch_id) == ("succeeded", None)
    assert "has happened" in done.error and "could not be kept" in done.error


async def test_calls_on_several_servers_pay_once(serve, pay, paid, pause):
    servers = [serve(pay) for _ in range(3)]
    await servers[0].open("a")
    pause.over.set()
    assert await statuses([server.call("pay", account="a") for server in servers * 2]) == {"succeeded": 1, "refused": 5}
    assert paid == [50]


@pytest.mark.parametrize("same_server", [True, False])
async def test_a_call_that_does_not_get_its_turn_does_not_run(serve, pay, paid, pause, monkeypatch, same_server):
    monkeypatch.setattr("wakeline.registry.read.call_queues.LONGEST_TURN", 0.05)
    server = serve(pay)
    await server.open("a")

    async def second_call():
        assert (await (server if same_server else serve(pay)).call("pay", account="a")).status == "conflicted"

    assert (await pause.around(server.call("pay", account="a"), second_call())).status == "succeeded"
    assert paid == [50]


async def test_its_reads_are_checked_just_before_it_starts(serve, paid, pause):
    async def slow_check() -> bool:
        await pause()
        return False

    @tool(external=True, approval_when=slow_check)
    def pay(account: Account) -> None:
        paid.append(account.balance)

    server = serve(pay)
    await server.open("a")
    await pause.around(server.call("pay", account="a"), server.change("a", balance=7))
    assert paid == [7]


async def test_a_failure_after_it_began_says_that_it_may_have_acted(serve):
    @tool(external=True, timeout=0.01)
    async def pay() -> None:
        await asyncio.Event().wait()

    done = await serve(pay).call("pay")
    assert done.status == "failed" and "may have done so" in done.error


async def test_the_model_and_the_turn_are_told_that_the_effect_happened(store, tenant, pay, pause):
    driver = DeterministicDriver.playing([Reply(calls=[("pay", {"account": "a"})]), Reply("Done.")])
    app = App(entities=[Account, Booking], agents=[Agent("clerk", tools=[pay], driver=driver)])
    who = Principal(tenant=tenant, user="ana", scopes={"admin"})
    async with app.open(store=store) as wakeline:

        async def ask(text, **variables):
            result = await wakeline.execute(text, variables, principal=who)
            assert not result.errors
            return next(iter(result.data.values()))

        account = await wakeline.entities(principal=who).register(Account(name="a"))
        account.memo = "disputed"
        thread = (await ask('mutation { threadCreate(agent: "clerk") { thread { id } } }'))["thread"]
        text = """mutation($id: ID!) { turnStart(threadId: $id, message: "Pay", wait: true) { turn { id
          changes { path } unmergedCalls { tool keptOn { changes { path after } } } messages { nodes { text } } } } }"""
        started = asyncio.create_task(ask(text, **thread))
        turn = (await pause.around(started, wakeline.entities(principal=who).register(account)))["turn"]
        assert turn["changes"] == []
        assert turn["unmergedCalls"] == [{"tool": "pay", "keptOn": {"changes": [{"path": "/memo", "after": "paid"}]}}]
        assert any("Do not call it again" in (each["text"] or "") for each in turn["messages"]["nodes"])
        text = "mutation($id: ID!) { turnRevert(turnId: $id) { irreversible { tool } errors { code } } }"
        assert await ask(text, id=turn["id"]) == {"irreversible": [{"tool": "pay"}], "errors": []}


@pytest.mark.parametrize("how", ["merge", "many arguments", "get", "find", "missing key", "empty find"])
async def test_a_second_call_sees_the_payment_however_it_checks(serve, paid, pause, how):
    names = [str(number) for number in range(70 if how in ("many arguments", "find") else 1)]

    @tool(external=True, merge=how == "merge")
    async def pay(accounts: list[Account], due: bool = True, entities: Entities = Context()) -> None:
        if not due:
            return
        if how == "get":
            accounts = [await entities.get(Account, "0")]
        elif how == "find":
            accounts = await entities.find(Account)
        elif how == "empty find":
            accounts = await entities.find(Account, {"name": "new"}) or [entities.add(Account(name="new"))]
        elif how == "missing key":
            try:
                accounts = [await entities.get(Account, "new")]
            except NotFound:
                accounts = [entities.add(Account(name="new"))]
        if accounts[0].memo != "paid":
            paid.append(accounts[0].name)
            if len(paid) == 1:
                await pause()
            accounts[0].memo = "paid"

    server = serve(pay)
    async with server.registry.edit() as entities:
        for name in names:
            entities.add(Account(name=name))
    await server.call(
        "pay", accounts=[], due=False
    )  # A call that edits nothing must not pass the tool off as a reader.
    given = names if how in ("merge", "many arguments") else []
    first = server.call("pay", accounts=given)
    await pause.reached.wait()
    second = server.call("pay", accounts=given)
    await pause.around(first, until_queued(server, 1, second))
    assert await statuses([first, second]) == {"succeeded": 2} and len(paid) == 1


async def test_a_root_that_another_call_keeps_is_not_handed_to_the_function(serve, paid, pause, monkeypatch):
    @tool(external=True)
    async def pay(key: str, entities: Entities = Context()) -> None:
        account = await entities.get(Account, key)
        paid.append(account.name)
        if len(paid) == 1:
            await pause()
        account.memo = "paid"

    async def second_call():
        monkeypatch.setattr("wakeline.registry.read.call_queues.LONGEST_WAIT", 0.05)
        assert (await server.call("pay", key="a")).status == "conflicted"

    server = serve(pay)
    await server.open("a")
    await pause.around(server.call("pay", key="a"), second_call())
    assert paid == ["a"]


async def test_it_reads_todays_data_after_an_earlier_read_has_changed(serve, pause):
    @tool(external=True)
    async def pay(settings: Account, entities: Entities = Context()) -> str:
        await pause()
        return (await entities.get(Account, "a")).memo

    async def pay_by_hand():
        await server.change("settings", balance=1)
        await server.change("a", memo="paid")

    server = serve(pay)
    await server.open("settings", "a")
    assert (await pause.around(server.call("pay", settings="settings"), pay_by_hand())).result == "paid"


async def test_calls_on_several_servers_that_look_for_a_receipt_pay_once(serve, store, tenant, paid):
    @tool(external=True)
    async def pay(entities: Entities = Context()) -> None:
        if await entities.find(Booking, {"slot": "receipt"}):
            raise ToolError("It is paid")
        paid.append(1)
        await asyncio.sleep(0.01)
        entities.add(Booking(slot="receipt"))

    assert await statuses([serve(pay).call("pay") for _ in range(3)]) == {"succeeded": 1, "refused": 2}
    assert (paid, await store.find(LookupLease, Query(tenant))) == ([1], [])


@pytest.fixture
def serve_settle(serve, paid, pause):
    """Makes a server whose idempotent tool `settle` has an external tool pay, and can pause before or after that."""

    @tool(external=True)
    def wire(account: Account) -> None:
        paid.append(account.balance)

    def make():
        @tool(idempotent=True)
        async def settle(account: Account, pause_at: str = "") -> None:
            if account.memo == "paid":
                raise ToolError("It is paid")
            if pause_at == "start":
                await pause()
            if error := (await server.call("wire", account=account.name)).error:
                raise ToolError(error)
            if pause_at == "end":
                await pause()
            account.memo = "paid"

        server = serve(settle, wire)
        return server

    return make


@pytest.mark.parametrize(("change", "kept"), [({"balance": 7}, False), ({"memo": "disputed"}, True)])
async def test_a_call_that_made_an_external_call_is_not_run_again(serve_settle, paid, pause, change, kept):
    server = serve_settle()
    await server.open("a")
    done = await pause.around(server.call("settle", account="a", pause_at="end"), server.change("a", **change))
    assert (done.status, paid, bool(done.outcome.branch_id)) == ("succeeded", [50], kept)


async def test_an_external_call_does_not_run_on_its_caller_s_outdated_check(serve_settle, paid, pause):
    server = serve_settle()
    await server.open("a")
    done = await pause.around(server.call("settle", account="a", pause_at="start"), server.change("a", memo="paid"))
    assert (done.status, paid) == ("refused", [])


async def test_callers_of_an_external_tool_on_several_servers_pay_once(serve_settle, paid):
    servers = [serve_settle() for _ in range(3)]
    await servers[0].open("a")
    assert await statuses([each.call("settle", account="a") for each in servers]) == {"succeeded": 1, "refused": 2}
    assert paid == [50]
