import asyncio

import pytest

from tests.agents.threads import obedient, texts
from tests.serving import until
from wakeline import Agent, Context, Event, EventRouter, ToolStatus, tool


async def test_apply_gives_results_by_priority_and_a_failing_handler_stops_nothing(run, caplog):
    agent = obedient(context={"unit": "kg"})
    agent.on("weighed")(lambda grams: grams)
    agent.on("weighed", priority=5)(lambda event: 1 / 0)
    agent.on("weighed", predicate=lambda event: event.grams > 9000)(lambda: "heavy")

    @agent.on("weighed", priority=9)
    async def convert(event: Event, unit: str = Context("unit")):
        return event.name, event.grams / 1000, unit

    async def body(agent):
        assert await agent.apply("weighed", grams=500) == [("weighed", 0.5, "kg"), 500]
        assert (await agent.apply("weighed", grams=9500))[-1] == "heavy"
        assert await agent.apply("unheard") == []

    await run(agent, body)
    assert "ZeroDivisionError" in caplog.text


async def test_do_does_not_wait_for_its_handlers(run):
    agent, gate, seen = obedient(), asyncio.Event(), []

    @agent.on("rang")
    async def answer(times):
        await gate.wait()
        seen.append(times)

    async def body(agent):
        agent.do("rang", times=2)
        assert (seen, len(agent.tasks.running)) == ([], 1)
        gate.set()
        await agent.wait_for_tasks()
        assert seen == [2]

    await run(agent, body)


async def test_a_router_works_without_an_agent():
    router = EventRouter()
    router.on("ping")(lambda n: n + 1)
    assert await router.apply("ping", n=1) == [2]


async def test_handlers_see_the_built_in_events_in_order_with_their_data(run):
    agent, seen = obedient(), []
    order = ["StepStarted", "ToolCallStarted", "ToolCallCompleted", "ContinuationEvaluated", "StateUpdated"]
    for name in ["TurnQueued", "TurnStarted", *order, "StepCompleted", "TurnFinished"]:
        agent.on(name)(lambda event: seen.append(event))

    await run(agent, lambda agent: agent.invoke("echo", text="hi"))
    await until(lambda: seen[-1].name == "TurnFinished")
    assert [event.name for event in seen] == ["TurnQueued", "TurnStarted", *order, "StepCompleted", "TurnFinished"]
    assert (seen[4].tool_execution.result, seen[-1].turn.status) == ("hi", "completed")


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_tool_can_send_an_event(run, is_async):
    def report(agent: Agent = Context()) -> None:
        agent.do("progress", percent=50)

    async def report_async(agent: Agent = Context()) -> None:
        report(agent)

    agent, seen = obedient(tool(report_async if is_async else report, name="report")), []
    agent.on("progress")(lambda percent: seen.append(percent))

    async def body(agent):
        assert (await agent.invoke("report")).status is ToolStatus.SUCCEEDED

    await run(agent, body)
    assert seen == [50]


async def test_an_apps_own_events_reach_subscribers(serve):
    def report(agent: Agent = Context()) -> None:
        agent.do("progress", percent=50, lock=asyncio.Lock())

    agent = obedient(report)

    @agent.hook("after_turn")
    async def sign_off(state):
        await agent.apply("over")

    threads = await serve(agent)
    await threads.send(id := await threads.create(), "report {}")
    assert await threads.custom_events(id) == [("progress", {"percent": 50, "lock": "<Lock>"}), ("over", {})]


async def test_the_handlers_of_an_event_from_the_last_hook_run_to_their_end(run):
    agent, finished, seen = obedient(), asyncio.Event(), []
    agent.hook("after_turn")(lambda state: agent.do("over"))
    agent.on("TurnFinished")(lambda: finished.set())

    @agent.on("over")
    async def slow():
        await finished.wait()
        await asyncio.to_thread(int)
        await asyncio.to_thread(int)
        seen.append("over")

    await run(agent, lambda agent: agent.call("hi"))
    await until(lambda: seen)


async def test_an_agent_that_a_handler_calls_has_its_own_handlers_awaited():
    agent, other, seen = obedient(), obedient(), []

    @other.on("TurnFinished")
    async def note():
        await asyncio.to_thread(int)
        seen.append("other")

    @agent.on("TurnFinished")
    async def ask():
        await other.call("hi")
        seen.append("agent")

    await agent.call("hi")
    assert seen == ["other", "agent"]


async def test_an_event_after_a_served_turn_is_handled_once_and_on_its_thread(serve):
    agent, seen = obedient(), []
    agent.on("TurnFinished", predicate=lambda event: event.turn.input == "one")(lambda: agent.append("note"))
    agent.on("MessageAdded")(lambda message: seen.append((message.text, agent.thread_id)))
    threads = await serve(agent)
    await threads.send(id := await threads.create(), "one")

    async def noted():
        return "note" in await threads.texts(id)

    await until(noted)
    await threads.send(id, "two")
    assert seen == [("note", id)]


async def test_a_replayed_mode_does_not_send_an_event_again(serve):
    @tool(approval="call")
    def gated() -> None:
        pass

    agent, seen = obedient(gated), []

    @agent.on("begun")
    async def note(agent: Agent = Context()):
        seen.append("begun")
        agent.append("note")

    @agent.modes("careful")
    async def careful(agent: Agent = Context()):
        agent.do("begun")
        await agent.invoke("gated")
        return "Done."

    threads = await serve(agent)
    waiting = await threads.send(id := await threads.create(mode="careful"))
    text = "mutation($id: ID!) { approvalDecide(approvalId: $id, approve: true, wait: true) { turn { reply } } }"
    assert await threads.server.one(text, id=waiting["pendingApprovals"][0]["id"]) == {"turn": {"reply": "Done."}}
    assert (seen, (await threads.texts(id)).count("note")) == (["begun"], 1)
    assert await threads.custom_events(id) == [("begun", {})]


async def test_tasks_are_listed_awaited_and_cancelled(run):
    async def fail():
        raise ValueError("no")

    async def body(agent):
        endless, failing = agent.create_task(asyncio.Event().wait()), agent.create_task(fail())
        assert agent.tasks.running == [endless, failing]
        await asyncio.wait([failing])
        agent.tasks.cancel_all()
        await agent.wait_for_tasks()
        assert (agent.tasks.running, agent.tasks.failed, endless.cancelled()) == ([], [failing], True)

    await run(obedient(), body)


async def test_tasks_end_with_their_turn(run):
    agent, tasks = obedient(), []
    agent.hook("before_step")(lambda state: tasks.append(agent.create_task(asyncio.Event().wait())))
    agent.on("TurnFinished")(lambda: tasks.append(agent.create_task(asyncio.Event().wait())))
    await run(agent, lambda agent: agent.call("hi"))
    await until(lambda: len(tasks) == 2 and all(task.cancelled() for task in tasks))


async def test_a_handler_can_append_and_invoke_during_a_turn(run):
    done = asyncio.Event()

    async def wait() -> None:
        await done.wait()

    agent = obedient(wait)

    @agent.on("ToolCallStarted", predicate=lambda event: event.tool_execution.tool == "wait")
    async def audit(agent: Agent = Context()):
        agent.append((await agent.invoke("echo", text="audited")).result + "!")
        done.set()

    async def body(agent):
        await agent.invoke(wait)
        assert texts(agent)[-1] == "audited!"

    await run(agent, body)
