import asyncio

import pytest

from tests.agents.scripts import Counter, bump, echo
from tests.agents.threads import obedient, texts, value_of
from wakeline import Agent, Context, LanguageModel, NotFound, Reply, StateManager, ThreadState, tool


class Mirror(LanguageModel):
    """A model that answers with a description of the request that it received."""

    async def request(self, instructions, messages, tools=(), *, on_text=None, settings=None):
        return Reply(f"{self.model} {instructions} {[each.name for each in tools]} {settings}")


async def test_config_reaches_the_model_and_reverts_even_after_an_exception(run):
    async def body(agent):
        with pytest.raises(ZeroDivisionError), agent.config(temperature=0.2, instructions="Terse.") as inner:
            async with inner.config(model="big", max_output_tokens=9):
                assert (await agent.call("hi")).text == "big Terse. [] {'temperature': 0.2, 'max_tokens': 9}"
            agent.config.temperature = 0.5
            assert (agent.config.model, agent.config["temperature"]) == ("small", 0.5)
            raise ZeroDivisionError
        assert (await agent.call("hi")).text == "small Kind. [] {'temperature': 1}"

    await run(Agent(instructions="Kind.", temperature=1, model="small", components=[Mirror(None)]), body)


async def test_concurrent_tasks_do_not_see_each_others_scopes(run):
    barrier = asyncio.Barrier(2)

    async def work(agent, n):
        with agent.config(temperature=n), agent.context(n=n):
            await barrier.wait()
            answer = await agent.call("hi")
            await barrier.wait()
            return answer.text

    async def body(agent):
        answers = await asyncio.gather(work(agent, 0), work(agent, 1))
        assert answers == ["m 0 [] {'temperature': 0}", "m 1 [] {'temperature': 1}"]
        assert (agent.config.temperature, "n" in agent.context) == (None, False)

    await run(Agent(instructions="{{ n }}", components=[Mirror("m")]), body)


async def test_tools_are_filtered_appended_and_replaced_for_a_block(run):
    def extra() -> str:
        return "here"

    async def body(agent):
        with agent.tools(mode="filter", filter_fn=lambda name, tool: name != "echo"):
            assert "no tool 'echo'" in (await agent.call('echo {"text": "hi"}')).text
            async with agent.tools(mode="append", tools=[extra]):
                assert list(agent.tools) == ["bump", "crash", "extra"]
                await agent.call("extra {}")
                assert agent.turns[-1].tool_executions[-1].result == "here"
        with agent.tools([extra]):
            assert list(agent.tools) == ["extra"]
        assert list(agent.tools) == ["echo", "bump", "crash"]

    await run(obedient(), body)


async def test_thread_context_hides_messages_and_keeps_the_new_ones(run):
    async def body(agent):
        agent.append("rules")
        await agent.invoke(echo, text="hi")
        before = texts(agent)
        with agent.thread_context(truncate_at=2) as short:  # Between the call and its result.
            assert texts(short) == ["rules"]
            assert (await short.call("now")).text == "saw rules|now"
        assert texts(agent) == [*before, "now", "saw rules|now"]

    await run(obedient(), body)


async def test_nothing_remains_of_fork_context(run):
    async def body(agent):
        counter = await agent.entities.register(Counter(name="c"))
        agent.append("rules")
        with agent.context(cart=[]):
            async with agent.fork_context() as fork:
                assert (await fork.call('bump {"counter": "c"}')).text.startswith("saw rules|")
                await fork.entities.register(Counter(name="new"))
                await fork[StateManager].set_thread_state(fork.thread_id, ThreadState({"n": 1}))
                fork.context["cart"].append("tea")
                assert (await value_of(fork, counter), len(await fork.entities.of_type(Counter))) == (1, 2)
                fork.context["cart"] = "replaced"
                assert fork.context["cart"] == "replaced"
            assert agent.context["cart"] == []
        assert (texts(agent), await value_of(agent, counter)) == (["rules"], 0)
        assert len(await agent.entities.commits()) == len(await agent.entities.of_type(Counter)) == 1
        assert (await agent[StateManager].load_thread_context(agent.thread_id)).state is None

    await run(obedient(), body)


async def test_fork_contexts_nest_and_refuse_external_tools(run):
    async def body(agent):
        counter = await agent.entities.register(Counter(name="c"))
        with agent.fork_context() as outer:
            for _ in range(2):
                await outer.invoke(bump, counter="c")
            with outer.fork_context() as inner:
                await inner.invoke(bump, counter="c")
                assert [each.value for each in await inner.entities.history(counter.lineage_id)] == [0, 1, 2, 3]
                assert (await inner.invoke(tool(echo, external=True), text="mail")).status == "refused"
            assert await value_of(outer, counter) == 2

    await run(obedient(), body)


async def test_a_tool_can_ask_a_fork_of_its_agent(run):
    async def ponder(agent: Agent = Context()) -> str:
        with agent.fork_context() as fork:
            return (await fork.call("think")).text

    async def body(agent):
        assert (await agent.invoke(ponder)).result.endswith("|think")
        assert "think" not in texts(agent)

    await run(obedient(), body)


async def test_code_that_names_the_agent_acts_on_the_fork_that_runs_it(run):
    prototype = obedient()
    prototype.hook("before_step")(lambda state: prototype.append("note") and None)

    async def body(agent):
        with agent.fork_context() as scratch:
            for fork in (scratch, agent.fork()):
                assert (await fork.call("hi")).text == "saw hi|note"
        assert texts(agent) == []

    await run(prototype, body)


async def test_a_hook_that_calls_a_fork_of_its_agent_does_not_recurse_for_ever(caplog):
    agent = obedient()

    @agent.on("TurnFinished")
    async def name_it(agent: Agent = Context()):
        with agent.fork_context() as fork:
            await fork.call("Give a title")

    await asyncio.wait_for(agent.call("hi"), 10)
    assert "Turns are nested" in caplog.text


async def test_a_fork_has_its_own_thread_and_branch_from_where_it_was_made(run):
    async def body(agent):
        counter = await agent.entities.register(Counter(name="c"))
        await agent.invoke(bump, counter="c")
        fork, shared = agent.fork(), texts(agent)
        await agent.invoke(bump, counter="c")
        assert (texts(fork), await value_of(fork, counter)) == (shared, 1)
        for _ in range(2):
            await fork.call('bump {"counter": "c"}')
        assert (await value_of(fork, counter), await value_of(agent, counter)) == (3, 2)
        assert fork.thread_id != agent.thread_id and len(agent.messages) == 4

    await run(obedient(), body)


async def test_a_fork_keeps_the_scopes_that_it_was_made_in(run):
    async def body(agent):
        with agent.config(temperature=0), agent.context(city="Rome"), agent.tools(mode="replace", tools=[echo]):
            fork = agent.fork()
            fork.config.temperature = 1
            assert agent.config.temperature == 0
        assert (fork.config.temperature, fork.context["city"], list(fork.tools)) == (1, "Rome", ["echo"])

    await run(obedient(), body)


async def test_a_copy_has_the_configuration_and_is_changed_apart(run):
    async def body(agent):
        agent.append("rules")
        other = agent.copy()
        assert (texts(other), other.config.temperature, other.context["tags"]) == ([], 1, ["a"])
        other.config.temperature = 0
        other.context["tags"].append("b")
        other.tools.register("say", echo)
        other.on("ping")(lambda: "pong")
        other.hook("before_step")(lambda state: state.add_message("hooked"))
        assert (await other.call("hi")).text == "saw hi|hooked"
        assert (agent.config.temperature, agent.context["tags"], "say" in agent.tools) == (1, ["a"], False)
        assert (await agent.apply("ping"), (await agent.call("hi")).text) == ([], "saw rules|hi")

    await run(obedient(temperature=1, context={"tags": ["a"]}), body)


async def test_reverting_the_messages_adds_a_version(run):
    async def body(agent):
        agent.append("rules")
        early = agent.versioning.current
        await agent.call("one")
        late = agent.versioning.current
        agent.versioning.revert_to(early)
        assert (texts(agent), agent.versioning.current.number) == (["rules"], late.number + 1)
        assert (await agent.call("two")).text == "saw rules|two"
        agent.versioning.revert_to(late.number)
        assert (await agent.call("three")).text == "saw rules|one|saw rules|one|three"
        assert [len(version.messages) for version in agent.versioning.versions] == [0, 1, 2, 3, 1, 2, 3, 3, 4, 5]
        with pytest.raises(NotFound, match="0 to 9"):
            agent.versioning.revert_to(10)

    await run(obedient(), body)


async def test_idle_timeout_reaches_the_model_under_the_name_that_its_library_has():
    agent = Agent(idle_timeout=5, model="m", components=[Mirror(None)])
    assert (await agent.call("hi")).text.endswith("{'timeout': 5}")
