"""The ledger and budgets, through GraphQL on both stores."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

import pytest

from tests.serving import serving, until
from wakeline import (
    Agent,
    App,
    Budget,
    DefinitionError,
    LanguageModel,
    MemoryStore,
    Price,
    Principal,
    Reply,
    Usage,
)
from wakeline.ledger import budgets as budgets_module
from wakeline.ledger.charges import UNPOSTED, store_charges
from wakeline.ledger.posting import post_charges
from wakeline.ledger.prices import cost_of
from wakeline.ledger.reading import Group, usage_by_group
from wakeline.records.ledger import Charge, UsageTotal
from wakeline.records.record import now
from wakeline.records.threads import Append
from wakeline.runtime.verify import Verifier
from wakeline.storage.store import Address, Batch, Query

pytestmark = pytest.mark.anyio
PRICES = {"own:big": Price(input=1000, output=2000)}
"""At these prices, a request of 10 and 5 tokens costs two cents."""
START = """mutation($thread: ID!, $message: String, $key: String) {
  turnStart(threadId: $thread, message: $message, idempotencyKey: $key, wait: true) {
    turn { id status stopReason stopMessage error usage { inputTokens cost } } errors { code message resetsAt }
} }"""
USAGE = """query($by: [UsageGrouping!], $since: DateTime, $until: DateTime) {
  usage(groupBy: $by, since: $since, until: $until) { day user agent model usage { inputTokens cost } }
}"""


class Obedient(LanguageModel):
    """Calls the tool that the user names, and then answers. It calls `look` for ever, and never ends `hang`."""

    async def request(self, instructions, messages, tools=(), *, on_text=None, settings=None):
        last = messages[-1].text
        if last == "hang":
            on_text("x" * 40)
            await asyncio.Event().wait()
        if last in [tool.name for tool in tools]:
            return Reply(calls=[(last, {"prompt": "Hello"})], usage=Usage(10, 5))
        return Reply("Done.", usage=Usage(10, 5))


def look(prompt: str) -> str:
    return "look"


def app_of(tenant, model="own:big", **options):
    async def authenticate(token):
        user, _, other = token.partition("@")
        scopes = ["admin"] if user == "root" else ["threads:write", "threads:read"]
        return Principal(user, tenant + other, scopes)

    async def guest(prompt: str) -> str:
        return (await child.call(prompt)).text

    async def scratch(prompt: str) -> str:
        with agent.fork_context() as fork:
            return (await fork.call(prompt)).text

    child = Agent("child", description="Helps.", components=[Obedient(model)])
    agent = Agent("main", components=[Obedient(model)], tools=[look, guest, scratch, child.as_tool()])
    return App(agents=[agent], authenticate=authenticate, **{"prices": PRICES, **options})


def be(server, user):
    server.http.headers["Authorization"] = f"Bearer {user}"
    return server


async def new_thread(server):
    return (await server.one('mutation { threadCreate(agent: "main") { thread { id } } }'))["thread"]["id"]


async def say(server, message, thread=None, key=None):
    return await server.one(START, thread=thread or await new_thread(server), message=message, key=key)


async def report(server, *by, **times):
    groups = await server.one(USAGE, by=by, **times)
    return [(*(group[name.lower()] for name in by), *group["usage"].values()) for group in groups]


def charge(day, tokens=10):
    return Charge(day=day, user="ann", thread_id="t", agent="main", model="m", usage=Usage(tokens, 0))


async def test_users_see_their_own_usage_and_admins_their_tenants(store, tenant):
    async with serving(app_of(tenant), store, tenant) as server:
        assert (await say(be(server, "ann"), "Hi"))["turn"]["usage"] == {"inputTokens": 10, "cost": "0.02"}
        await say(be(server, "bob"), "child")
        await say(be(server, "bob@other"), "Hi")
        for _ in ("before the charges are all posted", "after"):
            assert await report(be(server, "ann")) == [(10, "0.02")]
            assert await report(be(server, "bob"), "AGENT") == [("child", 10, "0.02"), ("main", 20, "0.04")]
            assert await report(be(server, "root"), "USER") == [("ann", 10, "0.02"), ("bob", 30, "0.06")]
            assert await report(server, "DAY", "MODEL") == [(now().date().isoformat(), "own:big", 40, "0.08")]
            await post_charges(store)
        midnight = datetime.combine(now().date(), time(), UTC)
        assert await report(server, until=midnight.isoformat()) == []
        assert await report(server, since=(midnight + timedelta(days=1)).isoformat()) == []
        assert await report(server, since=midnight.isoformat(), until=now().isoformat()) == [(40, "0.08")]


@pytest.mark.parametrize("tool", ["child", "guest", "scratch"])
async def test_a_request_counts_once_through_forks_and_deletion(store, tenant, tool):
    async with serving(app_of(tenant), store, tenant) as server:
        thread = await new_thread(be(server, "root"))
        turn = (await say(server, tool, thread))["turn"]
        assert turn["usage"] == {"inputTokens": 30, "cost": "0.06"}
        fork = await server.one("mutation($id: ID!) { threadFork(threadId: $id) { thread { id } } }", id=thread)
        await say(server, "Hi", fork["thread"]["id"])
        for id in (thread, fork["thread"]["id"]):
            await server.one("mutation($id: ID!) { threadDelete(threadId: $id) { deletedId } }", id=id)
        assert await report(server) == [(40, "0.08")]
        await post_charges(store)
        assert await report(server) == [(40, "0.08")]


async def test_a_request_counts_if_its_thread_is_deleted_meanwhile_or_it_has_no_thread(store, tenant):
    async with serving(app_of(tenant), store, tenant) as server:
        await be(server, "root").one('mutation { toolInvoke(name: "guest", arguments: {prompt: "Hi"}) { __typename } }')
        assert await report(server, "AGENT") == [("child", 10, "0.02")]
        id = await new_thread(server)
        await server.one('mutation($id: ID!) { turnStart(threadId: $id, message: "hang") { __typename } }', id=id)
        thread_log = await server.runtime.hub.thread_log(tenant, id)
        await until(lambda: thread_log.projection.messages()[-1].text == "x" * 40)
        await server.one("mutation($id: ID!) { threadDelete(threadId: $id) { deletedId } }", id=id)

        async def has_both():
            return len(await report(server, "AGENT")) == 2

        await until(has_both)


async def test_an_unknown_price_makes_its_sums_null(store, tenant):
    async with serving(app_of(tenant), store, tenant) as server:
        thread = await new_thread(be(server, "root"))
        await say(server, "Hi", thread)
        await store_charges(store, tenant, [charge(now().date())])
        assert await report(server) == [(20, None)]
        await post_charges(store)
        assert await report(server, "MODEL") == [("m", 10, None), ("own:big", 10, "0.02")]


async def test_a_step_charges_in_its_one_insert_and_turns_share_their_totals(tenant, monkeypatch):
    store, batches = MemoryStore(), []
    write = store.write
    monkeypatch.setattr(store, "write", lambda batch: batches.append(batch) or write(batch))
    async with serving(app_of(tenant, budgets=[Budget(per="user", period="day", tokens=150)]), store, tenant) as server:
        await say(be(server, "ann"), "look")

        async def is_posted():
            return not await store.find(Append, Query(tenant, [UNPOSTED]))

        await until(is_posted)
    charging = [batch for batch in batches if any(getattr(each, "unposted", False) for each in batch.inserts)]
    assert charging and all(len(batch) == 1 for batch in charging)
    assert await store.count(UsageTotal, Query(tenant)) == 4


async def test_servers_that_post_at_once_add_each_charge_once(store, tenant):
    today = now().date()
    await asyncio.gather(*(store_charges(store, tenant, [charge(today)]) for _ in range(250)))
    posting = asyncio.gather(*(post_charges(store) for _ in range(3)))
    done = False
    while not done:
        done = posting.done()
        assert await usage_by_group(store, Principal("ann", tenant), today, today, ()) == {Group(): Usage(2500, 0)}
        await asyncio.sleep(0)
    await posting
    assert await store.count(Append, Query(tenant, [UNPOSTED])) == 0


async def test_verify_finds_totals_that_disagree(store, tenant):
    async with serving(app_of(tenant), store, tenant) as server:
        await say(be(server, "ann"), "Hi")
        await post_charges(store)
        verifier = Verifier(server.runtime.view(server.runtime.local), ["main"], Counter())
        assert [problem async for problem in verifier.problems()] == []
        line = (await store.find(UsageTotal, Query(tenant)))[0]
        await store.write(Batch(deletes=[Address.of(line)]))
        assert [problem async for problem in verifier.problems()] == [
            f"The ledger's totals for {now().date()} disagree with each other"
        ]


@pytest.mark.parametrize(
    ("per", "refused"), [("thread", [True, False, False]), ("user", [True, True, False]), ("tenant", [True] * 3)]
)
async def test_a_spent_budget_stops_a_turn_and_refuses_the_next(store, tenant, per, refused):
    app = app_of(tenant, budgets=[Budget(per=per, period="day", cost="0.05")])
    async with serving(app, store, tenant) as server:
        thread = await new_thread(be(server, "ann"))
        turn = (await say(server, "look", thread, key="first"))["turn"]
        tomorrow = now().date() + timedelta(days=1)
        words = f"This {per}'s budget of $0.05 a day is spent. It resets at {tomorrow}T00:00:00Z"
        assert (turn["status"], turn["stopReason"], turn["stopMessage"]) == ("STOPPED", "BUDGET_LIMIT", words)
        assert turn["usage"]["cost"] == "0.06"
        assert (await say(server, "look", thread, key="first"))["turn"] == turn
        answers = [await say(server, "Hi", thread), await say(server, "Hi"), await say(be(server, "bob"), "Hi")]
        error = {"code": "LIMIT_EXCEEDED", "message": words, "resetsAt": f"{tomorrow}T00:00:00+00:00"}
        assert [answer["errors"] for answer in answers] == [[error] * each for each in refused]
        assert (await say(be(server, "ann@other"), "Hi"))["errors"] == []


async def test_a_budget_counts_only_its_own_period(store, tenant, monkeypatch):
    monkeypatch.setattr(budgets_module, "now", lambda: datetime(2030, 12, 2, tzinfo=UTC))
    days = [datetime(2030, 11, 30), datetime(2030, 12, 1), datetime(2030, 12, 2)]
    await store_charges(store, tenant, [charge(day.date()) for day in days])

    async def check(**tokens):
        budgets = [Budget(per="user", period=period, tokens=amount) for period, amount in tokens.items()]
        await budgets_module.require_budgets(store, Principal("ann", tenant), "t", budgets)

    await check(day=11, month=21)
    with pytest.raises(budgets_module.BudgetSpent, match=r"20 tokens a month .* 2031-01-01T"):
        await check(day=10, month=20)


async def test_a_function_gives_each_caller_budgets_and_a_model_without_a_price_is_never_asked(store, tenant):
    async def budgets(principal):
        return [Budget(per="user", period="month", cost=1)] if principal.user == "ann" else []

    async with serving(app_of(tenant, "own:unpriced", budgets=budgets), store, tenant) as server:
        turn = (await say(be(server, "ann"), "Hi"))["turn"]
        assert "'own:unpriced' has no known price" in turn["error"] and turn["usage"]["inputTokens"] == 0
        assert (await say(be(server, "bob"), "Hi"))["turn"]["usage"] == {"inputTokens": 10, "cost": None}


def test_a_budget_in_dollars_needs_the_price_of_every_model():
    budgets = [Budget(per="user", period="day", cost=Decimal(1))]
    App(agents=[Agent(model="openai:gpt-4o")], budgets=budgets)
    child = Agent("child", description="Helps.", model="ollama:qwen")
    agents = [Agent(model="openai:gpt-4o", tools=[child.as_tool()])]
    with pytest.raises(DefinitionError, match="'ollama:qwen' has no known price"):
        App(agents=agents, budgets=budgets)
    App(agents=agents, budgets=budgets, prices={"ollama:qwen": Price(input=0, output=0)})


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Budget(per="team", period="day", tokens=1),
        lambda: Budget(per="user", period="week", tokens=1),
        lambda: Budget(per="user", period="day"),
        lambda: Budget(per="user", period="day", cost=float("nan")),
        lambda: Budget(per="user", period="day", tokens=-1),
        lambda: Price(input="cheap", output=1),
        lambda: App(budgets=Budget(per="user", period="day", tokens=1)),
        lambda: App(prices={"a:b": 3}),
    ],
)
def test_a_mistake_in_a_budget_or_price_is_refused(mistake):
    with pytest.raises(DefinitionError):
        mistake()


def test_a_model_that_is_listed_without_a_price_for_tokens_has_no_cost():
    assert cost_of(Usage(10, 5), "mistral:mistral-ocr-latest", {}) is None
    assert cost_of(Usage(10, 5), "github-copilot:gpt-4o", {}) is None


@pytest.mark.parametrize("provider", ["openai", "openai-chat", "openai-responses"])
def test_an_apps_price_holds_for_each_api_of_a_provider(provider):
    assert cost_of(Usage(10, 5), f"{provider}:gpt-4o", {"openai:gpt-4o": PRICES["own:big"]}) == Decimal("0.02")


async def test_a_spent_budget_fails_a_tool_that_calls_an_agent_outside_any_turn(store, tenant):
    async with serving(app_of(tenant, budgets=[Budget(per="user", period="day", tokens=1)]), store, tenant) as server:
        await say(be(server, "root"), "Hi")
        invoke = 'mutation { toolInvoke(name: "guest", arguments: {prompt: "Hi"}) { toolExecution { status error } } }'
        execution = (await server.one(invoke))["toolExecution"]
        assert execution["status"] == "FAILED" and "budget of 1 tokens a day is spent" in execution["error"]


async def test_no_request_follows_once_a_hooks_agent_has_spent_the_budget(store, tenant):
    child = Agent("child", components=[Obedient("own:big")])
    agent = Agent("main", components=[Obedient("own:big")])

    @agent.hook("before_model")
    async def screen(state) -> None:
        await child.call("Is this safe?")

    app = App(agents=[agent], budgets=[Budget(per="tenant", period="day", tokens=15)])
    async with serving(app, store, tenant) as server:
        turn = (await say(server, "Hi"))["turn"]
        assert (turn["stopReason"], turn["usage"]["inputTokens"]) == ("BUDGET_LIMIT", 10)
