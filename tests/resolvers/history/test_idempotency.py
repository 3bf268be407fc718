import asyncio
import uuid

import pytest

from tests.resolvers.history.bank import account, balances, commit_count, draft, edit, mutate, refusal, thread
from wakeline.records.receipts import Receipt
from wakeline.records.threads import Thread
from wakeline.storage.store import Query
from wakeline.tools.call import standalone

REUSED = ("CONFLICT", ["idempotencyKey"])
WRITTEN = "lineage { id } commit { id } errors { code }"
CALLED = "toolExecution { id result } errors { code }"
keys = pytest.mark.parametrize("key", ["k", "0b9e6c1e-3a52-4f0e-9d53-6a1f0c7b2e44"])


def setting(id, key, balance):
    patch = [{"op": "replace", "path": "/balance", "value": balance}]
    return {"lineageId": id, "patch": patch, "idempotencyKey": key}


def depositing(amount, name="deposit"):
    return {"name": name, "arguments": {"account": "A", "amount": amount}, "idempotencyKey": "k"}


@keys
async def test_a_create_is_repeated_only_with_the_same_data(server, key):
    given = {"type": "Account", "idempotencyKey": key}
    first = await mutate(server, "entityCreate", WRITTEN, data={"name": "A", "balance": 1}, **given)
    assert await mutate(server, "entityCreate", WRITTEN, data={"balance": 1.0, "name": "A"}, **given) == first
    for other in ({"name": "B", "balance": 1}, {"name": "A", "balance": True}, {"name": "A", "balance": 1, "pin": "1"}):
        assert await refusal(server, "entityCreate", data=other, **given) == REUSED
    assert await refusal(server, "entityCreate", type="Card", data={"label": "x"}, idempotencyKey=key) == REUSED
    assert await balances(server) == {"A": 1}


async def test_a_patch_is_repeated_only_with_the_same_patch_entity_and_base(server, a):
    b = await account(server, "B")
    first = await mutate(server, "entityPatch", WRITTEN, **setting(a, "k", 1))
    await edit(server, a, balance=2)
    assert await mutate(server, "entityPatch", WRITTEN, **setting(a, "k", 1)) == first
    for other in (setting(a, "k", 500), setting(b, "k", 1), setting(a, "k", 1) | {"baseVersion": a}):
        assert await refusal(server, "entityPatch", **other) == REUSED
    assert await balances(server) == {"A": 2, "B": 100}


async def test_typed_writes_compare_their_secrets_and_the_children_that_they_name(server):
    async def write(name, arguments):
        fields = "account { lineageId cards { lineageId } } commit { id } errors { code }"
        return await server.one(f'mutation {{ {name}({arguments}, idempotencyKey: "k") {{ {fields} }} }}')

    def create(pin):
        return write("accountCreate", f'input: {{name: "A", pin: "{pin}", cards: [{{label: "a"}}, {{label: "b"}}]}}')

    def keep(card):
        cards = f'[{{lineageId: "{card["lineageId"]}", label: "c"}}]'
        return write("accountUpdate", f'lineageId: "{made["account"]["lineageId"]}", input: {{cards: {cards}}}')

    made = await create(1)
    assert (await create(1), (await create(2))["errors"]) == (made, [{"code": "CONFLICT"}])
    one, other = made["account"]["cards"]
    kept = await keep(one)
    assert (await keep(one), (await keep(other))["errors"]) == (kept, [{"code": "CONFLICT"}])
    assert await refusal(server, "entityPatch", **setting(made["account"]["lineageId"], "k", 1)) == REUSED


@pytest.mark.parametrize("on_branch", [False, True])
async def test_a_write_that_changed_nothing_keeps_its_key_and_its_answer(server, a, on_branch):
    branch = (await draft(server))[1] if on_branch else None
    first = await mutate(server, "entityPatch", WRITTEN, branchId=branch, **setting(a, "k", 100))
    assert (first["commit"], first["errors"]) == (None, [])
    await edit(server, a, branch, balance=2)
    assert await mutate(server, "entityPatch", WRITTEN, branchId=branch, **setting(a, "k", 100)) == first
    assert await refusal(server, "entityPatch", branchId=branch, **setting(a, "k", 500)) == REUSED
    assert await balances(server, branch) == {"A": 2}


async def test_a_refused_write_leaves_its_key_free(server, a):
    assert (await refusal(server, "entityPatch", **setting(a, "k", "many")))[0] == "INVALID"
    assert await mutate(server, "entityPatch", **setting(a, "k", 1)) == {"errors": []}


async def test_a_call_is_repeated_only_with_the_same_tool_and_arguments(server, a):
    first = await mutate(server, "toolInvoke", CALLED, **depositing(1))
    reordered = depositing(1) | {"arguments": {"amount": 1, "account": "A"}}
    assert await mutate(server, "toolInvoke", CALLED, **reordered) == first
    assert await refusal(server, "toolInvoke", **depositing(500)) == REUSED
    assert await refusal(server, "toolInvoke", **depositing(1, "pay")) == REUSED
    assert await balances(server) == {"A": 101}


async def test_two_equal_calls_in_one_millisecond_run_once(server, bank, monkeypatch):
    moment = standalone.now()
    monkeypatch.setattr(standalone, "now", lambda: moment)
    waiting = {"name": "wait", "arguments": {}, "idempotencyKey": "k"}
    first = asyncio.create_task(mutate(server, "toolInvoke", **waiting))
    await bank.waiting()
    second = await mutate(server, "toolInvoke", "toolExecution { status }", **waiting)
    bank.gate.set()
    await first
    assert (second, bank.ran) == ({"toolExecution": {"status": "RUNNING"}}, ["wait"])


async def test_a_turn_is_repeated_only_with_the_same_message(server):
    given = {"threadId": await thread(server), "idempotencyKey": "k", "wait": True}
    first = await mutate(server, "turnStart", "turn { id }", message="one", **given)
    assert await mutate(server, "turnStart", "turn { id }", message="one", **given) == first
    for other in ("two", None):
        assert await refusal(server, "turnStart", message=other, **given) == REUSED


async def test_a_threads_id_is_repeated_only_with_the_same_arguments_even_after_a_rename(server, a, tenant):
    id = str(uuid.uuid4())
    given = {"agent": "teller", "id": id, "title": "One"}
    await mutate(server, "threadCreate", **given)
    await mutate(server, "threadUpdate", threadId=id, title="Two")
    assert await mutate(server, "threadCreate", "thread { id }", **given) == {"thread": {"id": id}}
    for other in ({"title": "Two"}, {"draft": True}, {"attach": [{"handle": "a", "lineageId": a}]}):
        assert await refusal(server, "threadCreate", **given | other) == ("CONFLICT", ["id"])
    await mutate(server, "threadDelete", threadId=id)
    assert (await server.runtime.store.get(Thread, tenant, [id]))[id].request_digest is None


async def test_of_different_requests_sent_at_once_with_one_key_only_one_is_done(server, another_server, a):
    id, key = await thread(server), str(uuid.uuid4())
    requests = {
        "entityCreate": lambda n: {"type": "Account", "data": {"name": str(n)}, "idempotencyKey": key},
        "entityPatch": lambda n: setting(a, key, n),
        "toolInvoke": depositing,
        "turnStart": lambda n: {"threadId": id, "message": str(n), "idempotencyKey": key},
        "threadCreate": lambda n: {"agent": "teller", "id": key, "title": str(n)},
    }
    async with another_server() as other:
        for name, arguments in requests.items():
            sent = [
                mutate(each, name, "errors { code }", **arguments(n)) for n in (1, 2, 3) for each in (server, other)
            ]
            codes = [[error["code"] for error in answer["errors"]] for answer in await asyncio.gather(*sent)]
            assert codes[::2] == codes[1::2] and sorted(codes[::2]) == [[], ["CONFLICT"], ["CONFLICT"]], name
    assert await commit_count(server) == 4


async def test_a_purge_erases_the_digests_and_a_late_repeat_brings_nothing_back(server, tenant):
    creating = {"type": "Account", "data": {"name": "A", "cards": [{"label": "x"}]}, "idempotencyKey": "k"}
    id = (await mutate(server, "entityCreate", WRITTEN, **creating))["lineage"]["id"]
    (card,) = (await server.runtime.registry.get(id)).cards
    await mutate(server, "entityPatch", **setting(id, "changes", 1))
    await mutate(server, "entityPatch", lineageId=card.lineage_id, patch=[], idempotencyKey="changes nothing")
    await mutate(server, "entityPurge", lineageId=id)
    assert [receipt.digest for receipt in await server.runtime.store.find(Receipt, Query(tenant))] == [""] * 3
    assert (await refusal(server, "entityCreate", **creating), await balances(server)) == (REUSED, {})
