"""These tests call tools with `toolInvoke` that agents guard with hooks."""

from contextlib import asynccontextmanager

import pytest
from pydantic import BaseModel

from wakeline import Agent, App, Context, MemoryStore, Principal, StopSignal, tool

INVOKE = """mutation($arguments: JSON!, $key: String) {
  toolInvoke(name: "refund", arguments: $arguments, idempotencyKey: $key) {
    toolExecution { status error result arguments } errors { code } } }"""


def refund(cents: int) -> int:
    return cents


def guarded(name, hook, tools=(refund,), **options):
    agent = Agent(name, tools=tools, **options)
    agent.hook("before_tool")(hook)
    return agent


def limit(state, most=Context("most", default=100)):
    if state.hook_context.call.arguments["cents"] > most:
        return state.with_(blocked="Too much")
    return None


def at_most(most):
    return lambda state: state.with_(arguments={"cents": min(most, state.hook_context.call.arguments["cents"])})


@asynccontextmanager
async def invoking(*agents, store=None, tenant="default", tools=()):
    async with App(agents=agents, tools=tools).open(store=store or MemoryStore()) as app:

        async def invoke(cents, key=None):
            variables = {"arguments": {"cents": cents}, "key": key}
            result = await app.execute(INVOKE, variables, principal=Principal("ann", tenant, {"tools:invoke"}))
            payload = result.data["toolInvoke"]
            return payload["toolExecution"] or payload["errors"][0]

        yield invoke


@pytest.mark.parametrize(
    "agents",
    [
        lambda: [Agent("open", tools=[refund]), guarded("strict", limit)],
        lambda: [Agent("boss", tools=[guarded("clerk", limit).as_tool()])],
        lambda: [guarded("renaming", limit, [tool(refund, name="pay_back")])],
    ],
    ids=["one of several agents", "a sub-agent", "under another name"],
)
async def test_any_agent_that_has_the_tool_can_block_the_call(agents):
    async with invoking(*agents(), tools=[refund]) as invoke:
        blocked = await invoke(101)
        assert (blocked["status"], blocked["error"], blocked["result"]) == ("BLOCKED", "Too much", None)
        assert (await invoke(100))["result"] == 100


async def test_the_hooks_of_an_agent_without_the_tool_do_not_run():
    async with invoking(guarded("other", limit, []), tools=[refund]) as invoke:
        assert (await invoke(101))["result"] == 101


async def test_a_sub_agents_hook_has_its_callers_context_and_the_clients_defaults():
    class Sent(BaseModel):
        most: int = 5

    boss = Agent("boss", tools=[guarded("clerk", limit).as_tool()], client_context=Sent)
    async with invoking(boss, tools=[refund]) as invoke:
        assert [(await invoke(cents))["status"] for cents in (5, 6)] == ["SUCCEEDED", "BLOCKED"]


async def test_earlier_hooks_set_what_before_tool_decides_by():
    agent = guarded("shop", limit)

    @agent.hook("before_turn")
    def lower_the_limit(state, principal: Principal = Context()):
        agent.context["most"] = len(principal.user)

    async with invoking(agent) as invoke:
        assert [(await invoke(cents))["status"] for cents in (3, 4)] == ["SUCCEEDED", "BLOCKED"]
    assert "most" not in agent.context


async def test_a_signal_before_the_step_blocks_the_call():
    agent = guarded("shop", limit)
    agent.hook("before_step")(lambda state: state.add_signal(StopSignal(message="We are closed")))
    async with invoking(agent) as invoke:
        assert (await invoke(1))["error"] == "We are closed"


def broken(state):
    raise ValueError("the password is tea")


def needs_a_turn(state, guest=Context("guest")):
    return None


@pytest.mark.parametrize(("hook", "reason"), [(broken, "ValueError in a hook"), (needs_a_turn, "'guest'")])
async def test_a_hook_that_cannot_judge_the_call_blocks_it(hook, reason):
    async with invoking(guarded("shop", hook)) as invoke:
        execution = await invoke(1)
    assert execution["status"] == "BLOCKED"
    assert reason in execution["error"] and "password" not in execution["error"]


async def test_a_rewritten_call_is_recorded_as_it_ran_and_repeats_as_it_was_sent(store, tenant):
    async with invoking(guarded("shop", at_most(10)), store=store, tenant=tenant) as invoke:
        first = await invoke(99, "key")
        assert (first["result"], first["arguments"]) == (10, {"cents": 10})
        assert await invoke(99, "key") == first
        assert await invoke(10, "key") == {"code": "CONFLICT"}


@pytest.mark.parametrize("order", [1, -1])
async def test_a_rewrite_has_to_suit_every_agent(order):
    generous = guarded("generous", lambda state: state.with_(arguments={"cents": 500}))
    async with invoking(*[generous, guarded("strict", limit)][::order]) as invoke:
        assert (await invoke(1))["error"] == "Too much"
    async with invoking(*[guarded("ten", at_most(10)), guarded("twenty", at_most(20))][::order]) as invoke:
        assert (await invoke(15))["result"] == 10
        assert "want different arguments" in (await invoke(25))["error"]


def stop(state):
    return state.add_signal(StopSignal(message="We are closed"))


@pytest.mark.parametrize("name", ["before_turn", "before_step"])
@pytest.mark.parametrize("tools", [lambda: [refund], lambda: [Agent("clerk", tools=[refund]).as_tool()]])
async def test_an_agent_with_no_before_tool_hook_can_block_the_call(name, tools):
    agent = Agent("shop", tools=tools())
    agent.hook(name)(stop)
    async with invoking(agent, tools=[refund]) as invoke:
        assert (await invoke(1))["error"] == "We are closed"


@pytest.mark.parametrize(("barred", "status"), [("clerk", "BLOCKED"), ("porter", "SUCCEEDED")])
async def test_an_agent_that_bars_a_sub_agent_bars_its_tools(barred, status):
    def bar(state):
        return state.with_(blocked="Staff only") if state.hook_context.call.tool == barred else None

    staff = [Agent("clerk", tools=[refund]).as_tool(), Agent("porter").as_tool()]
    async with invoking(guarded("boss", bar, staff), tools=[refund]) as invoke:
        assert (await invoke(1))["status"] == status


async def test_a_hook_that_takes_the_tool_away_blocks_the_call():
    agent = Agent("shop", tools=[refund])

    @agent.hook("before_turn")
    def offer_nothing(state):
        agent.config["enabled_tools"] = []

    async with invoking(agent) as invoke:
        assert (await invoke(1))["error"] == "A hook of shop takes refund away"
