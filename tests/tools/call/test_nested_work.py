"""What a tool's code reads and commits outside its own unit of work: through the registry, a call or an agent."""

import pytest

from tests.agents.scripts import DONE, playing, results
from tests.tools.call.contention import Account
from wakeline import Agent, ApprovalNeeded, Context, Reply, tool


def look(account: Account) -> int:
    return account.balance


def add(account: Account) -> None:
    account.balance += 1


def calling(function, registry=None, **arguments):
    function = tool(function)
    return playing([Reply(calls=[(function.name, arguments)]), DONE], [function], entities=registry)


async def balances(server):
    return [account.balance for account in await server.registry.of_type(Account)]


@pytest.mark.parametrize("changed", [True, False])
@pytest.mark.parametrize("how", ["get", "of_type", "edit", "call"])
async def test_a_check_holds_however_the_tool_read(serve, pause, how, changed):
    async def withdraw(account: Account) -> None:
        if how == "get":
            await server.registry.get(other)
        elif how == "of_type":
            await server.registry.of_type(Account)
        elif how == "edit":
            await server.account("b")
        else:
            await server.call("look", account="b")
        await pause()
        account.balance -= 100

    server = serve(withdraw, look)
    await server.open("a", "b")
    other = await server.account("b")
    done = await pause.around(server.call("withdraw", account="a"), server.change("b", balance=0 if changed else 50))
    assert (done.status, await balances(server)) == (("conflicted", [50, 0]) if changed else ("succeeded", [-50, 50]))


async def test_a_root_that_was_read_for_a_nested_commit_may_change_again(serve, pause):
    async def withdraw(account: Account) -> None:
        log = await server.account("log")
        log.memo = "withdrawn"
        await server.registry.register(log)
        await pause()
        account.balance -= 1

    server = serve(withdraw)
    await server.open("a", "log")
    done = await pause.around(server.call("withdraw", account="a"), server.change("log", memo="later"))
    assert done.status == "succeeded"


@pytest.mark.parametrize("how", ["invoke", "register", "agent", "purge", "external"])
async def test_nothing_gets_past_the_approval_of_changes(serve, how):
    wired = []

    @tool(external=True)
    def wire() -> None:
        wired.append(1)

    @tool(approval="changes")
    async def close(account: Account, agent: Agent = Context()) -> None:
        account.balance = 0
        if how == "invoke":
            await agent.invoke(add, account="b")
        elif how == "register":
            await agent.entities.register(Account(name="c"))
        elif how == "agent":
            await calling(add, account="b").call("Go")
        elif how == "purge":
            await agent.entities.purge(await server.account("b"))
        else:
            await agent.invoke(wire)

    server = serve()
    await server.open("a", "b")
    agent = calling(close, server.registry, account="a")
    await agent.call("Go")
    assert 'close has approval="changes"' in results(agent)[-1]
    assert (await balances(server), wired) == ([50, 50], [])


async def test_a_tool_that_cannot_commit_may_still_read_and_try_things_in_a_fork(serve):
    @tool(approval="changes")
    async def match(account: Account, agent: Agent = Context()) -> None:
        with agent.fork_context() as trial:
            await trial.invoke(add, account="b")
            account.balance = (await trial.invoke(look, account="b")).result

    server = serve()
    await server.open("a", "b")
    agent = calling(match, server.registry, account="a")
    with pytest.raises(ApprovalNeeded) as waiting:
        await agent.call("Go")
    await agent.decide(waiting.value.approvals[0], approve=True)
    assert await balances(server) == [51, 50]
