"""What a served turn does with agents other than its own."""

import pytest

from tests.agents.chats import gated
from tests.agents.scripts import DONE, Counter, playing
from tests.server.embed.test_open_app import AsClient
from tests.server.library import new_thread, send
from wakeline import (
    Agent,
    App,
    ApprovalNeeded,
    Context,
    DeterministicDriver,
    Entities,
    EntityRegistry,
    MemoryStore,
    Principal,
    Reply,
    Role,
)

RESULTS = "steps { nodes { toolExecutions { result error } } }"
INVOKE = 'mutation($a: JSON!) { toolInvoke(name: "ask", arguments: $a) { toolExecution { result error } } }'


def recalling(state):
    return Reply(" ".join(message.text for message in state.messages if message.role is Role.USER))


def asking(state):
    last = state.messages[-1]
    return Reply(calls=[("ask", {"text": last.text})]) if last.role is Role.USER else DONE


async def answers(app, *texts):
    """What the tool `ask` gives for each text in a thread of its own, and then for each through `toolInvoke`."""
    async with app.open(store=MemoryStore()) as wakeline:
        client = AsClient(wakeline)
        turns = [await send(client, await new_thread(client, "agent"), text, RESULTS) for text in texts]
        executions = [turn["steps"]["nodes"][0]["toolExecutions"][0] for turn in turns]
        executions += [(await client.one(INVOKE, a={"text": text}))["toolExecution"] for text in texts]
    return [each["error"] or each["result"] for each in executions]


@pytest.mark.parametrize("made", ["listed", "outside", "by the first call"])
async def test_an_agent_that_a_tool_calls_remembers_only_that_turn(made):
    others = [] if made == "by the first call" else [playing(recalling, name="other")]

    async def ask(text: str) -> str:
        others[:] = others or [playing(recalling, name="other")]
        await others[0].call(text)
        return (await others[0].call("again")).text

    app = App(agents=[playing(asking, [ask]), *(others if made == "listed" else ())])
    assert await answers(app, "Ann", "Ben") == ["Ann again", "Ben again"] * 2
    assert made == "by the first call" or not others[0].messages


async def test_in_a_script_it_remembers_every_turn():
    other = playing(recalling)

    async def ask(text: str) -> str:
        return (await other.call(text)).text

    agent = playing(asking, [ask])
    assert [(await agent.invoke(ask, text=text)).result for text in ("Ann", "Ben")] == ["Ann", "Ann Ben"]


async def test_its_approvals_and_context_end_with_the_turn_and_its_scopes_hold():
    other = playing([Reply(calls=[("gated", {"counter": "c"})]), DONE], [gated], context={"seen": []})

    async def ask(text: str) -> list[str]:
        if not await other.entities.of_type(Counter):
            await other.entities.register(Counter(name="c"))
        other.context["seen"].append(text)
        with pytest.raises(ApprovalNeeded):
            await other.call(text)
        with other.context(more="scoped"):
            return [*other.context["seen"], other.context["more"]]

    assert await answers(App(agents=[playing(asking, [ask])]), "A", "B") == [["A", "scoped"], ["B", "scoped"]] * 2


@pytest.mark.parametrize(("given", "in_registry"), [(False, 0), (True, 4)])
async def test_it_keeps_data_in_the_registry_that_it_was_given_or_else_in_the_apps(given, in_registry):
    async def add(entities: Entities = Context()) -> Counter:
        return Counter(name=str(len(await entities.find(Counter))))

    registry = EntityRegistry(MemoryStore(), [Counter], principal=Principal("owner"))
    other = Agent(tools=[add], entities=registry if given else None)

    async def ask(text: str) -> int:
        await other.invoke(add)
        return len(await other.entities.of_type(Counter))

    assert await answers(App(agents=[playing(asking, [ask])]), "A", "B") == [1, 2, 3, 4]
    assert len(await registry.of_type(Counter)) == in_registry


async def test_a_listed_agent_has_the_apps_driver_and_a_tools_own_agent_is_the_one_injected():
    async def ask(text: str, own: Agent = Context()) -> list[str | bool]:
        return [(await other.call(text)).text, agent.thread_id == own.thread_id]

    agent, other = Agent(tools=[ask]), Agent("other")
    driver = DeterministicDriver.playing({"agent": asking, "other": recalling})
    assert await answers(App(agents=[agent, other]).with_driver(driver), "A") == [["A", True]] * 2
