"""An approval or a result that quotes a long value stores little, and reads back whole."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random
from typing import Annotated, Any

import pytest
from pydantic import Field, SecretStr

from tests.registry.format.test_bundles import problems
from tests.registry.format.test_small_edits import Metered, prose
from tests.resolvers.history.bank import (
    TURN,
    Account,
    Bank,
    Card,
    account,
    balances,
    calls,
    charge,
    decide,
    fork,
    mutate,
    run,
    texts,
    thread,
)
from tests.server.library import read
from tests.serving import serving
from wakeline import (
    Agent,
    App,
    ApprovalNeeded,
    DeterministicDriver,
    Entity,
    EntityRegistry,
    Key,
    MemoryStore,
    Reply,
    tool,
)
from wakeline.registry.format.deltas import delta_of, text_of
from wakeline.registry.format.quotes import PURGED, restored
from wakeline.storage.encrypted import encrypting
from wakeline.threads.log.thread_log import read_thread_log

TEXT = prose(100_000, letters='abcdé"日本') + " teh " + prose(60_000, seed=1)


class Page(Entity):
    title: str = ""
    text: str = ""
    items: list[Any] = []
    inner: "Page | None" = None
    notes: str = Field("", exclude=True)


def reword(page: Page) -> Page:
    """Edit a text."""
    target = page.inner or page
    target.text = target.text.replace(" teh ", " the ")
    return page


def retitle(page: Page) -> Page:
    """Edit a field beside a text."""
    page.title = "New"
    return page


def append(page: Page) -> Page:
    """Append to a list."""
    page.items.append("more")
    return page


EDITS = {
    "text": (reword, lambda: Page(text=TEXT)),
    "text that is shown": (reword, lambda: Page(text=TEXT[80_000:120_000], notes="private")),
    "text in a child": (reword, lambda: Page(inner=Page(text=TEXT))),
    "repeating text": (reword, lambda: Page(text="ab " * 30_000 + "teh " + "ab " * 30_000)),
    "other field": (retitle, lambda: Page(text=TEXT + "\ud800")),
    "list": (append, lambda: Page(items=[f"item {number}" for number in range(5000)])),
    "list of floats": (append, lambda: Page(items=[number / 8 for number in range(5000)])),
}


def editor(function, page, registry, approval):
    replies = Reply(calls=[(function.__name__, {"page": page.lineage_id})]), Reply("Done")
    driver = DeterministicDriver.playing(lambda state: replies[state.execution.step_count])
    return Agent("editor", tools=[tool(approval=approval)(function)], driver=driver, entities=registry)


async def ask(agent):
    with pytest.raises(ApprovalNeeded) as waiting:
        await agent.call("Go")
    return waiting.value.approvals[0]


@pytest.mark.parametrize("approval", ["changes", "call"])
@pytest.mark.parametrize("edit", EDITS)
async def test_a_whole_turn_with_an_approved_edit_stores_under_8_kb(edit, approval):
    function, make = EDITS[edit]
    store = Metered(MemoryStore())
    registry = EntityRegistry(store, [Page])
    page = await registry.register(make())
    agent = editor(function, page, registry, approval)
    store.written()
    asked = await ask(agent)
    await agent.decide(asked, approve=True)
    assert store.written() < 8000

    assert (await registry.get(page.lineage_id)).model_dump() == function(make()).model_dump()
    stored = (await read_thread_log(store, "default", agent.thread_id)).projection
    (entry,) = stored.approvals.values()
    assert (entry.approval.changes, entry.approval.resolved_arguments) == (asked.changes, asked.resolved_arguments)
    assert [each.text for each in stored.history] == [each.text for each in agent.messages]
    assert await problems(EntityRegistry(store, [Page])) == []


async def test_an_approval_that_a_sub_agent_relays_stores_no_long_value():
    store = Metered(MemoryStore())
    registry = EntityRegistry(store, [Page])
    page = await registry.register(Page(text=TEXT))
    replies = Reply(calls=[("editor", {"prompt": "Go"})]), Reply("Done")
    driver = DeterministicDriver.playing(lambda state: replies[state.execution.step_count])
    helper = editor(reword, page, registry, "changes").as_tool(description="Edits.")
    agent = Agent("boss", tools=[helper], driver=driver, entities=registry)
    store.written()
    await agent.decide(await ask(agent), approve=True)
    assert store.written() < 12_000  # Both threads log a whole turn.
    (entry,) = (await read_thread_log(store, "default", agent.thread_id)).projection.approvals.values()
    assert [(each.before, each.after) for each in entry.approval.changes] == [(TEXT, TEXT.replace(" teh ", " the "))]


async def test_an_approval_shows_what_it_showed_and_commits_after_its_class_has_changed(mongo_store, tenant):
    class Later(Entity, name="Account"):
        name: Annotated[str, Key]
        currency: str = "EUR"
        balance: int = 100
        memo: str = Field("", exclude=True)
        cards: list[Card] = []
        extras: dict[str, Any] = {}
        pin: SecretStr = SecretStr("")

    @tool(approval="changes", name="charge")
    def charge_later(account: Later, amount: int) -> None:
        raise AssertionError("The tool has run already")

    async with serving(Bank().app, mongo_store, tenant) as server:
        await account(server, memo=TEXT[:30_000])
        turn = await run(server, await thread(server), charge(30))
    teller = Agent("teller", tools=[charge_later], driver=DeterministicDriver.playing(lambda _: Reply("Done")))
    async with serving(App(entities=[Later], agents=[teller]), mongo_store, tenant) as server:
        assert await read(server, "turn", turn["id"], TURN) == turn
        assert calls(await decide(server, turn)) == ["SUCCEEDED"] and await balances(server) == {"A": 70}


async def test_a_fork_keeps_its_part_of_a_deleted_thread_with_long_values(mongo_store, tenant):
    async with serving(Bank().app, mongo_store, tenant) as server:
        await account(server, memo=TEXT[:30_000])
        turn = await decide(server, await run(server, id := await thread(server), charge(30)))
        forked, _ = await fork(server, id, turn["steps"]["nodes"][0]["id"])
        before = await texts(server, forked)
        await mutate(server, "threadDelete", threadId=id)
    async with serving(Bank().app, mongo_store, tenant) as server:
        assert await texts(server, forked) == before and len(before[-1]) > 30_000


async def test_a_cold_server_shows_and_commits_a_long_approval(mongo_store, tenant):
    async with serving(Bank().app, mongo_store, tenant) as server:
        await account(server, memo=TEXT[:30_000])
        turn = await run(server, await thread(server), charge(30))
    async with serving(Bank().app, mongo_store, tenant) as server:
        assert await read(server, "turn", turn["id"], TURN) == turn
        turn = await decide(server, turn)
    async with serving(Bank().app, mongo_store, tenant) as server:
        (result,) = calls(await read(server, "turn", turn["id"], TURN), "result")
    assert (result["memo"], result["balance"]) == (TEXT[:30_000], 70)


async def test_a_thread_stays_readable_after_a_purge_of_what_it_quotes(mongo_store, tenant):
    async with serving(Bank().app, mongo_store, tenant) as server:
        id = await account(server, memo=TEXT[:30_000])
        turn = await run(server, await thread(server), charge(30))
        await mutate(server, "entityPurge", lineageId=id)
    async with serving(Bank().app, mongo_store, tenant) as server:
        (approval,) = (await read(server, "turn", turn["id"], TURN))["pendingApprovals"]
        assert approval["resolvedArguments"] == {"account": PURGED, "amount": 30}
        assert calls(await decide(server, turn)) == ["REFUSED"]


async def test_a_call_outside_a_thread_stores_a_long_result_in_little():
    def touch(account: Account) -> Account:
        account.balance += 1
        return account

    store = Metered(MemoryStore())
    async with serving(App(entities=[Account], tools=[touch]), store, "default") as server:
        await account(server, memo=TEXT)
        store.written()
        fields = "toolExecution { id }"
        invoked = await mutate(server, "toolInvoke", fields, name="touch", arguments={"account": "A"})
        assert store.written() < 8000
        found = await read(server, "toolExecution", invoked["toolExecution"]["id"], "result")
    assert (found["result"]["memo"], found["result"]["balance"]) == (TEXT, 101)


async def test_stored_deltas_keep_their_meaning():
    """Stored logs count characters in this very text, so it can never change."""
    store = encrypting(MemoryStore())
    when = datetime(2030, 1, 2, tzinfo=UTC)
    items = [1, 1.5, True, None, Decimal("1.50"), date(2030, 1, 2), when, {1: ("é",)}, {2}, SecretStr("x")]
    page = await EntityRegistry(store, [Page]).register(Page(items=items, inner=Page(), notes="n" * 4000))
    text = (
        '{"title":"","text":"","items":[1,1.5,true,null,"1.50","2030-01-02","2030-01-02T00:00:00Z",{"1":["é"]},[2],'
        'null],"inner":null,"notes":"nn'
    )
    quotes = [[["value"], False, [[page.ecs_id, 0, len(text)], '"}']]]
    (record,) = await restored(store, "default", [b'{"value":null}\t' + json.dumps(quotes).encode()])
    assert record.decode() == '{"value":' + text + '"}}'


@pytest.mark.parametrize("seed", range(30))
def test_a_delta_spells_its_text_whatever_the_edits(seed):
    random = Random(seed)
    sources = {name: prose(random.choice([0, 3000, 9000]), random.choice(["a", "abc🙂"]), seed=seed) for name in "xy"}
    text = sources["y"] + sources["x"]
    for _ in range(random.randint(0, 8)):
        at = random.randint(0, len(text))
        text = text[:at] + "z" * random.choice([0, 1, 700]) + text[at + random.choice([0, 1, 700]) :]
    assert text_of(delta_of(text, sources), sources) == text


@pytest.mark.parametrize("purged", ["template", "page"])
async def test_a_purge_erases_the_quotes_of_its_own_root_and_not_those_of_a_look_alike(purged):
    @tool(approval="changes")
    def extend(template: Page, page: Page) -> Page:
        page.text += "More."
        return page

    store, text = MemoryStore(), prose(8_000)
    registry = EntityRegistry(store, [Page])
    ids = {name: (await registry.register(Page(text=text))).lineage_id for name in ("template", "page")}
    driver = DeterministicDriver.playing([Reply(calls=[("extend", ids)]), Reply("Done")])
    agent = Agent(tools=[extend], driver=driver, entities=registry)
    await agent.decide(await ask(agent), approve=True)
    await registry.purge(ids[purged])

    (entry,) = (await read_thread_log(store, "default", agent.thread_id)).projection.approvals.values()
    (change,), arguments = entry.approval.changes, entry.approval.resolved_arguments
    of_page = [change.before, change.after, arguments["page"], entry.call.execution.result]
    assert [each == PURGED for each in of_page] == [purged == "page"] * 4
    assert (arguments["template"] == PURGED) == (purged == "template")
