"""Agents that share a tool, and threads whose agent the app no longer has."""

import pytest

from tests.resolvers.history.bank import (
    TURN,
    Account,
    Bank,
    account,
    balances,
    edit,
    fork,
    mutate,
    pay,
    refusal,
    run,
    thread,
)
from tests.server.library import ERRORS
from tests.serving import serving
from wakeline import Agent, App, DeterministicDriver, MemoryStore, Reply, tool

INVOKE = 'mutation { toolInvoke(name: "refund", arguments: {}) { toolExecution { status } } }'


def refund() -> str:
    return "Refunded"


async def invoked(app):
    async with app.open(store=MemoryStore()) as wakeline:
        answer = await wakeline.execute(INVOKE)
    return answer.data["toolInvoke"]["toolExecution"]["status"]


@pytest.mark.parametrize("step", [1, -1])
async def test_tool_invoke_asks_if_any_agent_would_unless_the_app_lists_the_tool(step):
    sometimes = tool(refund, approval="call", approval_when=lambda: False)
    tools = {"senior": refund, "regular": sometimes, "junior": tool(refund, approval="call")}
    agents = [Agent(name, tools=[each]) for name, each in tools.items()][::step]
    assert await invoked(App(agents=agents)) == "BLOCKED"
    assert await invoked(App(agents=agents, tools=[refund])) == "SUCCEEDED"


async def test_two_agents_can_call_one_sub_agent(mongo_store, tenant):
    clerk = Agent("clerk", driver=DeterministicDriver.playing([Reply("Filed")]))
    driver = DeterministicDriver.playing([Reply(calls=[("clerk", {"prompt": "File it"})]), Reply("Done")])
    app = App(agents=[Agent(name, tools=[clerk.as_tool()], driver=driver) for name in ("sales", "support")])
    async with serving(app, mongo_store, tenant) as server:
        for name in app.agents:
            turn = await run(
                server, (await mutate(server, "threadCreate", "thread { id }", agent=name))["thread"]["id"]
            )
            assert turn["steps"]["nodes"][0]["toolExecutions"][0]["result"] == "Filed"


async def test_a_waiting_turn_of_a_renamed_agent_cannot_be_approved_and_can_be_cancelled(mongo_store, tenant):
    bank = Bank()
    async with serving(bank.app, mongo_store, tenant) as server:
        await account(server)
        turn = await run(server, await thread(server), pay(10))
    async with serving(App(entities=bank.app._types, agents=[Agent("cashier")]), mongo_store, tenant) as server:
        decision = {"approvalId": turn["pendingApprovals"][0]["id"], "approve": True, "wait": True}
        assert await refusal(server, "approvalDecide", **decision) == ("NOT_FOUND", ["approvalId"])
        ended = (await mutate(server, "turnCancel", f"turn {{ {TURN} }} {ERRORS}", turnId=turn["id"]))["turn"]
    assert (ended["status"], ended["stopReason"], ended["pendingApprovals"]) == ("STOPPED", "USER_REQUESTED", [])
    assert ended["steps"]["nodes"][0]["toolExecutions"][0]["status"] == "CANCELLED" and not bank.ran


async def test_a_fork_has_the_roots_that_a_sub_agent_read_as_they_were(mongo_store, tenant):
    def look(account: Account) -> int:
        return account.balance

    def calling(name, **arguments):
        return DeterministicDriver.playing([Reply(calls=[(name, arguments)]), Reply("Done")])

    clerk = Agent("clerk", tools=[look], driver=calling("look", account="A"))
    app = App(agents=[Agent("teller", tools=[clerk.as_tool()], driver=calling("clerk", prompt="Look"))])
    async with serving(app, mongo_store, tenant) as server:
        a, id = await account(server), await thread(server)
        turn = await run(server, id)
        await edit(server, a, balance=7)
        _, branch = await fork(server, id, turn["steps"]["nodes"][0]["id"])
        assert await balances(server, branch) == {"A": 100}
