"""Agents that a turn's own code calls."""

import asyncio
from collections import Counter as Counts
from contextlib import suppress

import pytest

from tests.agents.chats import Trap, gated, in_script, obeying, on_server
from tests.agents.scripts import Counter, bump, playing
from tests.agents.threads import obedient, texts
from wakeline import Agent, App, ApprovalNeeded, Context, Entities, EntityRegistry, MemoryStore, Principal, tool
from wakeline.runtime.verify import Verifier


def new_clerk(**options):
    return playing(obeying, [bump, gated], name="clerk", **options)


@pytest.mark.parametrize("kind", ["module", "made inside", "copy", "sync tool", "hook", "nested", "sub-agent"])
async def test_a_guests_commits_are_the_calling_turns(chat, kind):
    clerk, middle = new_clerk(), playing(obeying, name="middle")

    async def ask(prompt: str, agent: Agent = Context()) -> str:
        guest = new_clerk() if kind == "made inside" else agent.copy() if kind == "copy" else clerk
        return (await guest.call("!bump")).text

    def ask_in_thread(prompt: str) -> str:
        return asyncio.run(clerk.call("!bump")).text

    async def ask_middle(prompt: str) -> str:
        return (await middle.call("!ask go")).text

    middle.tools.add(ask)
    tools = {"sync tool": ask_in_thread, "nested": ask_middle, "sub-agent": middle.as_tool()}
    agent = playing(obeying, [bump, tool(tools.get(kind, ask), name="ask")])
    if kind == "hook":

        @agent.hook("before_turn")
        async def before(state):
            await clerk.call("!bump")

    await chat.start(agent)
    turn = await chat.say("Hi" if kind == "hook" else "!ask !ask go")
    assert (turn.status, turn.commits, await chat.value()) == ("COMPLETED", 1, 1)
    await chat.undo()
    assert await chat.value() == 0


@on_server
async def test_a_guest_leaves_no_thread_and_its_commit_names_the_calling_tool(chat):
    clerk = new_clerk()

    async def ask(prompt: str) -> int:
        await clerk.call("!bump")
        return len(clerk.turns)

    await chat.start(playing(obeying, [ask]))
    assert [(await chat.say("!ask go")).reply for _ in range(2)] == ["Re: 1"] * 2
    invoke = 'mutation { toolInvoke(name: "ask", arguments: {prompt: ""}) { toolExecution { result } } }'
    assert await chat.server.one(invoke) == {"toolExecution": {"result": 1}}
    assert (await chat.value(), clerk.turns) == (3, [])
    assert await chat.server.one("{ threads { nodes { id } } }") == {"nodes": [{"id": chat.id}]}
    turns = (await chat.thread("turns { nodes { commits { toolExecution { tool } } } }"))["turns"]["nodes"]
    assert turns == [{"commits": [{"toolExecution": {"tool": "ask"}}]}] * 2
    runtime = chat.server.runtime
    assert [each async for each in Verifier(runtime.view(runtime.local), ["agent"], Counts()).problems()] == []


async def test_a_guest_works_as_each_tenants_user_and_carries_nothing_between_them(store, tenant):
    async def add(name: str, entities: Entities = Context(), who: Principal = Context()) -> None:
        entities.add(Counter(name=f"{name} of {who.user}"))

    async def ask() -> int:
        await clerk.invoke(add, name="c")
        return len(clerk.turns)

    clerk = playing([])
    for user in ("ana", "bob"):
        registry = EntityRegistry(store, [Counter], principal=Principal(tenant=tenant + user, user=user))
        assert (await playing([], entities=registry).invoke(ask)).result == 1
        assert [each.name for each in await registry.of_type(Counter)] == [f"c of {user}"]


async def test_a_guest_of_a_fork_edits_only_the_forks_branch(run):
    clerk = new_clerk()

    async def ask() -> None:
        await clerk.call("!bump")

    async def body(agent):
        await agent.entities.register(Counter(name="c"))
        with agent.fork_context() as scratch:
            for fork in (scratch, agent.fork()):
                await fork.invoke(ask)
                assert [each.value for each in await fork.entities.of_type(Counter)] == [1]
        assert [each.value for each in await agent.entities.of_type(Counter)] == [0]

    await run(obedient(), body)


async def test_an_agent_with_its_own_registry_keeps_to_it(chat):
    registry = EntityRegistry(MemoryStore(), [Counter])
    await registry.register(Counter(name="c"))
    clerk = new_clerk(entities=registry)

    async def ask(prompt: str) -> None:
        await clerk.call("!bump")
        await new_clerk(entities=registry).call("!bump")

    await chat.start(playing(obeying, [ask]))
    assert ((await chat.say("!ask go")).commits, await chat.value()) == (0, 0)
    assert [each.value for each in await registry.of_type(Counter)] == [2]


async def test_in_a_script_a_guest_keeps_its_one_conversation_and_its_approval_runs_on_the_turns_data():
    clerk, finished = new_clerk(), []
    clerk.on("TurnFinished")(lambda turn: finished.append(turn.input))

    async def ask(text: str) -> None:
        with suppress(ApprovalNeeded):
            await clerk.call(text)

    agent = obedient(ask)
    await agent.entities.register(Counter(name="c"))
    await clerk.call("a")
    await agent.invoke(ask, text="b")
    await clerk.call("c")
    await agent.invoke(ask, text="!gated")
    await clerk.decide(clerk.approvals[0], True)
    assert (texts(clerk)[:6], finished) == (["a", "Re: a", "b", "Re: b", "c", "Re: c"], ["a", "b", "c", "!gated"])
    assert [each.value for each in await agent.entities.of_type(Counter)] == [10]


@on_server
async def test_a_guests_commit_is_the_turns_even_if_the_server_dies_before_the_tool_returns(chat):
    trap, clerk = Trap(), new_clerk()

    async def ask(prompt: str) -> None:
        await clerk.call("!bump")
        await trap()

    await chat.start(playing(obeying, [ask]))
    assert ((await chat.crash_in(trap, "!ask go")).commits, await chat.value()) == (1, 1)


async def test_a_guest_can_edit_the_root_that_its_caller_holds_and_undo_its_own_work():
    clerk = new_clerk()

    async def ask(counter: Counter, entities: Entities = Context()) -> None:
        for _ in range(2):
            await clerk.call("!bump")
        assert (await clerk.revert(clerk.turns[-1])).ok
        entities.add(Counter(name=f"after {counter.name}"))

    agent = obedient(ask)
    await agent.entities.register(Counter(name="c"))
    assert (await agent.invoke(ask, counter="c")).error is None
    assert [each.value for each in await agent.entities.of_type(Counter)] == [1, 0]
    await agent.revert(agent.turns[-1])
    assert [each.value for each in await agent.entities.of_type(Counter)] == [0]


worker_clerk = new_clerk()


@tool(isolation="process")
async def ask_in_worker(text: str) -> str:
    return f"{(await worker_clerk.call(text)).text} {len(worker_clerk.turns)}"


async def test_in_an_isolated_tool_an_agent_can_talk_but_fails_the_call_if_it_reaches_for_data():
    async with App(tools=[ask_in_worker]).open(store=MemoryStore()) as wakeline:

        async def invoke(text):
            query = """mutation($a: JSON!) {
                toolInvoke(name: "ask_in_worker", arguments: $a) { toolExecution { result error } } }"""
            return (await wakeline.execute(query, {"a": {"text": text}})).data["toolInvoke"]["toolExecution"]

        assert "cannot reach the app's entities" in (await invoke("!bump"))["error"]
        assert await invoke("Hi") == {"result": "Re: Hi 1", "error": None}


@tool(external=True)
def pay(counter: Counter) -> str:
    counter.value += 1
    return "card 4242"


@pytest.mark.parametrize("caller", ["tool", "failing tool", "hook", "nested", "sub-agent"])
async def test_a_guests_tokens_count_and_an_undo_lists_its_external_calls(chat, caller):
    clerk = playing(obeying, [pay], name="clerk")

    async def ask(prompt: str) -> None:
        await clerk.call("!pay")
        assert caller != "failing tool"

    middle = playing(obeying, [ask], name="middle")

    async def ask_middle(prompt: str) -> None:
        await middle.call(prompt)

    tools = {"nested": ask_middle, "sub-agent": middle.as_tool()}
    agent = playing(obeying, [tool(tools.get(caller, ask), name="ask")])
    if caller == "hook":

        @agent.hook("before_turn")
        async def before(state):
            await clerk.call("!pay")

    await chat.start(agent)
    turn = await chat.say("Hi" if caller == "hook" else "!ask !ask go")
    assert turn.tokens == {"hook": 3, "nested": 6, "sub-agent": 6}.get(caller, 4)
    if hasattr(chat, "server"):
        revert = "mutation($id: ID!) { turnRevert(turnId: $id) { irreversible { tool status } } }"
        listed = [tuple(each.values()) for each in (await chat.server.one(revert, id=chat.turn_id))["irreversible"]]
    else:
        listed = [(each.tool, each.status.name) for each in (await agent.revert(agent.turns[-1])).irreversible]
    assert listed == [("ask" if caller == "sub-agent" else "pay", "SUCCEEDED")]


@in_script
async def test_a_guests_tokens_count_towards_the_limit(chat):
    async def ask(prompt: str) -> None:
        await new_clerk().call("!bump")

    await chat.start(playing(obeying, [ask], max_tokens=2))
    assert (await chat.say("!ask go")).reason == "TOKEN_LIMIT"


@in_script
async def test_undoing_a_guests_commit_lists_its_external_call_and_names_the_calling_tool(chat):
    async def ask(prompt: str) -> None:
        await playing(obeying, [pay]).call("!pay")

    agent = playing(obeying, [ask])
    await chat.start(agent)
    await chat.say("!ask go")
    (counter,) = await agent.entities.of_type(Counter)
    commit = (await agent.entities.blame(counter.lineage_id, "/value")).commit
    (listed,) = (await agent.revert(commit)).irreversible
    assert (listed.tool, listed.arguments, listed.result) == ("pay", None, None)
    assert (await chat.texts())[-1].endswith('- ask {"prompt":"go"}')
