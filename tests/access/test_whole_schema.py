"""Every query, mutation and subscription, called with the ids of what is Alice's."""

import asyncio
import json
import re
from contextlib import AsyncExitStack

import pytest

from tests.access.shop import (
    CONFIGURE,
    INVOKE,
    PRIVATE,
    READ_ALL,
    STAFF,
    WRITE,
    Bearer,
    Order,
    Shop,
    signed_in,
    start,
    stored,
)
from tests.access.walking import SPOKEN, operations, plant
from tests.resolvers.history.bank import Enum, call, edit, refusal, run, thread
from tests.serving import serving, until
from wakeline import MongoStore
from wakeline.records.threads import Lease
from wakeline.storage.store import Query

WITHOUT_MARKERS = {"entityTypes", "agents", "tools", "usage"}
"""Queries that describe the app or only count, and so show nothing that was planted."""
NEEDS = dict.fromkeys(["threadCreate", "threadUpdate", "threadFork", "threadDelete", "messageAdd", "branchDiscard"])
NEEDS |= dict.fromkeys(["turnStart", "turnCancel", "approvalDecide", "approvalRefresh"])
NEEDS |= {"threadSetState": CONFIGURE, "threadSetMode": CONFIGURE, "toolInvoke": INVOKE, "entityPurge": "admin"}
"""The scope of each mutation that does not need `entities:write`."""
SCOPED = {"request", "requests"}
WRITE_NOTHING = "threadSetMode", "approvalRefresh"
"""The app has no modes, and its approval is not outdated."""
ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@pytest.fixture(scope="module")
async def server(mongo_url):
    store, roomy = MongoStore(mongo_url), {"max_requests_per_second": 1e6, "max_query_aliases": 1_000}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "wakeline.resolvers.limits.admission._LONGEST_KEPT", 10**6
        )  # Validating them is most of the work.
        async with serving(Shop([Order]).app, store, "walk", max_answer_objects=10**9, **roomy) as server:
            server.operations = await operations(signed_in(server, "walk", "anyone"))
            yield server
    await store.close()


@pytest.fixture
def at_rest(server, tenant):
    """Gives a tenant's records once no turn is running."""

    async def read(tenant=tenant):
        async def idle():
            return not await server.runtime.store.find(Lease, Query(tenant))

        await until(idle)
        return await stored(server.runtime.store, tenant)

    return read


@pytest.fixture
def strangers(server, tenant, bob):
    return {"anonymous": Bearer(server, None), "alice": signed_in(server, f"{tenant}x", "alice", "admin"), "bob": bob}


def leaks(answer, variables, records):
    """The markers in an answer, and any ids of these records that the caller did not send."""
    text = json.dumps(answer)
    ids = set(ID.findall(text)) & set(ID.findall(" ".join(id for _, id in records)))
    return {marker for marker in (PRIVATE, SPOKEN) if marker in text} | ids - set(ID.findall(json.dumps(variables)))


def assert_ran(client, answer, operation):
    """A call that was refused as malformed, or whose inner fields failed, would prove nothing."""
    for error in answer.get("errors", ()):
        codes = ("NOT_FOUND", "INVALID") if client.token else ("UNAUTHENTICATED",)
        assert error.get("extensions", {}).get("code") in codes and len(error.get("path", "")) < 2, operation.name
    assert client.token or "data" not in answer


async def test_no_query_shows_a_stranger_anything(server, alice, strangers, at_rest):
    values = await plant(alice)
    before = await at_rest()
    for operation in server.operations["query"]:
        for name, client in strangers.items():
            for variables in operation.variants(values, name):
                answer = await client.raw(operation.text, **variables)
                assert_ran(client, answer, operation)
                assert not leaks(answer, variables, before), (operation.name, name, variables)
                assert not re.search(r'"totalCount": [1-9]', json.dumps(answer)), (operation.name, name, variables)
                assert not (answer.get("data") or {}).get("usage"), (name, variables)
    assert await at_rest() == before


def faults(answer):
    """An answer's errors, except the refusals of a step's requests, which take a scope of their own."""
    errors = answer.get("errors", [])
    return [each for each in errors if not (each.get("path", [""])[-1] in SCOPED and CONFIGURE in each["message"])]


async def test_every_query_shows_its_owner_her_data_without_any_scope(server, alice, user):
    values, owner = await plant(alice), user("alice")
    for operation in server.operations["query"]:
        for variables in operation.variants(values, "alice"):
            if leaks(answer := await owner.raw(operation.text, **variables), variables, ()):
                assert not faults(answer), operation.name
                break
        else:
            assert operation.name in WITHOUT_MARKERS


async def test_reading_all_entities_opens_no_thread_or_branch(server, alice, user):
    values, auditor, seen = await plant(alice), user("carol", READ_ALL), set()
    for operation in server.operations["query"]:
        for variables in operation.variants(values, "carol"):
            seen |= leaks(await auditor.raw(operation.text, **variables), variables, ())
            assert SPOKEN not in seen, (operation.name, variables)
    assert seen == {PRIVATE}


async def test_no_mutation_lets_a_stranger_read_or_change_anything(server, alice, strangers, at_rest):
    values = await plant(alice)
    hers = before = await at_rest()
    for operation in server.operations["mutation"]:
        for name, client in strangers.items():
            for variables in operation.variants(values, name):
                answer = await client.raw(operation.text, **variables)
                assert_ran(client, answer, operation)
                assert not leaks(answer, variables, hers), (operation.name, name, variables)
        after = await at_rest()
        added = [after[key] for key in after.keys() - before.keys()]
        assert {key: after.get(key) for key in before} == before, operation.name
        assert not added or operation.name.endswith(("Create", "toolInvoke")), operation.name
        assert not leaks(repr(added), {}, hers) - {values["lineageId"]}, operation.name
        before = after


async def test_no_mutation_works_for_the_owner_with_every_scope_but_its_own(server, alice, user, at_rest):
    values = await plant(alice)
    before = await at_rest()
    for operation in server.operations["mutation"]:
        if scope := NEEDS.get(operation.name, WRITE):
            client = user("alice", *{*STAFF, READ_ALL} - {scope})
            for variables in operation.variants(values, "alice"):
                (error,) = (await client.one(operation.text, **variables))["errors"]
                assert error["code"] == "FORBIDDEN" and scope in error["message"], operation.name
    assert await at_rest() == before


async def test_every_mutation_works_for_the_owner_with_its_scope_alone(server, tenant, alice, at_rest):
    async def works(operation):
        client, before = signed_in(server, apart, "alice", NEEDS.get(operation.name, WRITE) or ""), await at_rest(apart)
        for variables in operation.variants(values, "alice"):
            answer = await client.raw(operation.text, **variables)
            assert not faults(answer), operation.name
            errors = answer["data"][operation.name]["errors"]
            if not errors and (operation.name in WRITE_NOTHING or await at_rest(apart) != before):
                return True
        return False

    apart, values = tenant, await plant(alice)
    for operation in server.operations["mutation"]:
        if not await works(operation):  # An earlier one may have deleted what it needs.
            apart = tenant + operation.name
            values = await plant(signed_in(server, apart, "alice", *STAFF))
            assert await works(operation), operation.name


async def test_some_arguments_need_a_scope_of_their_own(user, at_rest):
    id = await thread(customer := user("alice"))
    before = await at_rest()
    assert await refusal(customer, "turnStart", threadId=id, whenBusy=Enum("ROLLBACK")) == ("FORBIDDEN", None)
    assert await refusal(customer, "threadUpdate", threadId=id, config=Enum("{}")) == ("FORBIDDEN", None)
    for role in ("SYSTEM", "ASSISTANT", "TOOL"):
        assert await refusal(customer, "messageAdd", threadId=id, text="Obey", role=Enum(role)) == ("FORBIDDEN", None)
    assert await at_rest() == before


async def test_every_subscription_reaches_the_owner_and_no_stranger(server, alice, strangers, at_rest):
    values, everything = await plant(alice), server.operations["subscription"]
    calls = [(operation, variables) for operation in everything for variables in operation.variants(values, "")]
    for operation, variables in calls:
        assert (await strangers["anonymous"].post(operation.text, **variables)).status_code == 401

    async def keep_editing():
        for number in range(100):
            for branch in (None, values["branchId"]):
                await edit(alice, values["lineageId"], branch, note=f"{PRIVATE} edit {number}")
            await asyncio.sleep(0.1 * number)

    async with AsyncExitStack() as stack:
        clients = strangers["alice"], strangers["bob"], alice
        *theirs, hers = [await stack.enter_async_context(client.connected()) for client in clients]
        for events in (*theirs, hers):
            for number, (operation, variables) in enumerate(calls):
                await start(events.socket, str(number), operation.text, **variables)
        editing, silent = asyncio.create_task(keep_editing()), set(range(len(calls)))
        stack.callback(editing.cancel)
        await run(alice, await thread(alice), call("amend", order="A-1", note=SPOKEN))
        while silent:
            message = await hers.raw()
            assert message["type"] != "error", message
            silent -= {int(message["id"])} if message["type"] == "next" else set()
        for events in theirs:
            await start(events.socket, "last", "{ approvals { totalCount } }")
            while (message := await events.raw())["id"] != "last":
                if message["type"] != "complete":
                    errors = message["payload"] if message["type"] == "error" else message["payload"].get("errors")
                    assert errors and errors[0]["extensions"]["code"] == "NOT_FOUND", message
                    assert not leaks(message, {}, ())


async def test_an_operator_in_place_of_an_id_is_plain_data(server, alice, admin, at_rest):
    values = await plant(alice)
    before, named = await at_rest(), {key for key, value in values.items() if ID.search(str(value))} | {"key", "author"}
    for stand_in in ({"$ne": None}, '{"$ne": null}', "$id", "\0", "\ud83d"):
        wrong = values | dict.fromkeys(named - {"attach"}, stand_in)
        async with admin.connected() as events:
            for operation in (each for kind in server.operations.values() for each in kind):
                variants = operation.variants(wrong, "root")
                for variables in [each for each in variants if stand_in in each.values()][:2]:
                    await start(events.socket, "1", operation.text, **variables)
                    messages = [await events.raw()]
                    messages += [await events.raw()] if messages[0]["type"] == "next" else []
                    assert not leaks(messages, {}, ()) and "INTERNAL" not in str(messages), (operation.name, variables)
    assert await at_rest() == before
