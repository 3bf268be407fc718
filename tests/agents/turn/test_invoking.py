import asyncio

import pytest

from tests.agents.scripts import Counter, bump, crash, echo
from tests.agents.threads import obedient, texts, value_of
from tests.provider import Answer, Provider
from wakeline import Agent, Context, DefinitionError, Entities, Invalid, LanguageModel, Role, ToolStatus, tool


async def test_append_adds_a_message_that_the_model_sees(run):
    async def body(agent):
        agent.append("rules")
        agent.append("hello", role="user")
        answer = await agent.call()
        assert (agent.name, answer.role, answer.text, answer.output) == ("clerk", "assistant", "saw rules|hello", None)
        assert [message.role for message in agent.messages] == [Role.SYSTEM, Role.USER, Role.ASSISTANT]
        with pytest.raises(Invalid, match="use invoke"):
            agent.append("42", role="tool")

    await run(obedient(name="clerk"), body)


async def test_invoke_is_recorded_as_if_the_model_had_made_the_call(run):
    def unlisted() -> str:
        return "fine"

    async def body(agent):
        counter = await agent.entities.register(Counter(name="c"))
        by_function, by_name = await agent.invoke(bump, counter=counter), await agent.invoke("bump", counter="c")
        assert (by_function.result, by_name.result, await value_of(agent, counter)) == (1, 2, 2)
        call, result = agent.messages[-2:]
        assert ([each.id for each in call.calls], result.call_id, result.text) == ([by_name.id], by_name.id, "2")
        assert agent.turns[-1].commit_ids[-1] == by_name.outcome.commit_id
        assert (await agent.invoke(unlisted)).result == "fine"
        assert "unlisted" not in agent.tools

    await run(obedient(), body)


async def test_invoke_many_is_concurrent_keeps_the_order_and_spares_the_rest(run):
    barrier = asyncio.Barrier(2)

    async def meet(name: str) -> str:
        await barrier.wait()
        return name

    async def body(agent):
        calls = [(meet, {"name": "a"}), (crash, {}), ("nothing", {}), (echo, {}), (meet, {"name": "b"})]
        done = await agent.invoke_many(calls)
        assert [each.status for each in done] == ["succeeded", "failed", "failed", "failed", "succeeded"]
        assert (done[0].result, done[4].result) == ("a", "b")
        assert "hunter2" not in done[1].error and "no tool 'nothing'" in done[2].error
        assert await agent.invoke_many([]) == []

    await run(obedient(meet), body)


async def test_invoke_many_refuses_two_functions_of_one_name():
    def returning(value):
        def constant() -> int:
            return value

        return constant

    one = returning(1)
    assert [each.result for each in await obedient().invoke_many([(one, {}), (one, {})])] == [1, 1]
    with pytest.raises(DefinitionError, match="Two tools are named constant"):
        await obedient().invoke_many([(one, {}), (returning(2), {})])


async def test_invoke_func_binds_arguments_that_a_call_can_replace(run):
    async def body(agent):
        say = agent.invoke_func(echo, text="hi")
        assert [(await say()).result, (await say(text="bye")).result] == ["hi", "bye"]

    await run(obedient(), body)


async def test_a_tool_hook_runs_for_each_of_many_calls_and_its_state_is_kept(run):
    agent, counted = obedient(), []

    @agent.hook("before_tool")
    def shout(state):
        arguments = {"text": state.hook_context.call.arguments["text"].upper()}
        return state.with_(arguments=arguments, metadata={"calls": state.execution.metadata.get("calls", 0) + 1})

    agent.hook("after_tool")(lambda state: state.add_message("checked"))
    agent.hook("after_step")(lambda state: counted.append(state.execution.metadata["calls"]))

    async def body(agent):
        done = await agent.invoke_many([(echo, {"text": text}) for text in "abc"])
        assert ([each.result for each in done], counted) == (["A", "B", "C"], [3])
        assert texts(agent).count("checked") == 3

    await run(agent, body)


async def test_a_tool_can_append_and_invoke_and_every_call_gets_a_result(run):
    async def twice(agent: Agent = Context()) -> list[int]:
        agent.append("counting")
        return [(await agent.invoke(bump, counter="c")).result for _ in range(2)]

    async def body(agent):
        await agent.entities.register(Counter(name="c"))
        assert "[1,2]" in (await agent.call("twice {}")).text
        calls = [call.id for message in agent.messages for call in message.calls]
        assert sorted(calls) == sorted(message.call_id for message in agent.messages if message.call_id)
        assert (len(calls), texts(agent).count("counting")) == (3, 1)

    await run(obedient(twice), body)


@pytest.mark.parametrize("name", ["before_turn", "after_model", "after_step", "after_turn"])
async def test_a_hook_can_invoke_and_the_turn_keeps_its_answer(serve, name):
    agent, done = obedient(), []

    @agent.hook(name)
    async def audit(state):
        done.append((await agent.invoke(echo, text="audit")).result)

    assert (await agent.call("hi")).text.startswith("saw hi")
    threads = await serve(agent)
    assert (await threads.send(await threads.create(), "hi"))["reply"].startswith("saw hi")
    assert done == ["audit", "audit"]


async def test_a_tool_cannot_wait_for_approval_recurse_for_ever_or_call_its_agent(run):
    async def relay(agent: Agent = Context()) -> ToolStatus:
        return (await agent.invoke(tool(echo, approval="call"), text="hi")).status

    async def again(agent: Agent = Context()) -> str:
        inner = await agent.invoke("again")
        return inner.error or inner.result

    async def ask(agent: Agent = Context()) -> None:
        await agent.call("hi")

    async def body(agent):
        assert (await agent.invoke(relay)).result == "blocked"
        assert "nested 8 deep" in (await agent.invoke(again)).result
        assert "fork_context" in (await agent.invoke(ask)).error

    await run(obedient(again), body)


async def test_what_hooks_providers_and_handlers_commit_belongs_to_the_turn(run):
    agent = obedient()

    @agent.hook("before_step")
    async def count(state, entities: Entities = Context(), ticket: int = Context("ticket")):
        (await entities.get(Counter, "c")).value += 1
        await agent.apply("counted")

    @agent.context_provider("ticket")
    async def ticket(entities: Entities = Context()):
        entities.add(Counter(name="provider"))

    @agent.on("counted")
    async def counted(entities: Entities = Context()):
        entities.add(Counter(name="handler"))

    async def body(agent):
        await agent.entities.register(Counter(name="c"))
        await agent.call("hi")
        *made, _ = await agent.entities.commits()
        assert [commit.turn_id for commit in made] == [agent.turns[-1].id] * 3
        assert {commit.id for commit in made} <= set(agent.turns[-1].commit_ids)

    await run(agent, body)


async def test_unsaved_edits_of_an_argument_are_a_commit_of_the_turn(run):
    agent = obedient()

    @agent.hook("before_step")
    async def start(state):
        await agent.invoke(bump, counter=Counter(name="c", value=4))

    async def body(agent):
        await agent.call("hi")
        assert [commit.turn_id for commit in await agent.entities.commits()] == [agent.turns[-1].id] * 2

    await run(agent, body)


async def test_a_strict_provider_accepts_the_history_of_calls_within_a_call(monkeypatch):
    async def relay(agent: Agent = Context()) -> str:
        agent.append("relaying")
        return (await agent.invoke(echo, text="inner")).result

    with Provider([Answer(calls=[("relay", {})]), "Done."]) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        agent = Agent(tools=[relay])
        assert (await agent.call("go")).text == "Done."
        await agent[LanguageModel].close()
    assert provider.refusals == []
