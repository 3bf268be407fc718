import asyncio
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, SecretStr

from tests.agents import inside
from tests.agents.scripts import BUMP, DONE, Counter, bump, echo, playing, results
from wakeline import (
    AlreadyDecided,
    ApprovalNeeded,
    Busy,
    Context,
    DefinitionError,
    Entity,
    EntityRegistry,
    Invalid,
    Key,
    MemoryStore,
    NotFound,
    Reply,
    StopReason,
    ToolStatus,
    TurnStatus,
    tool,
)


class Task(Entity):
    title: str


class Access(BaseModel):
    token: SecretStr
    note: str
    task: Task


class Plan(Entity):
    name: Annotated[str, Key] = "p"
    tasks: list[Task] = []
    notes: dict[Any, Any] = {}
    access: Access | None = None


def calling(function, /, **arguments):
    """An agent that calls one tool once."""
    entities = EntityRegistry(MemoryStore(), [Plan])
    return playing([Reply(calls=[(function.name, arguments)]), DONE], [function], entities=entities)


async def asking(going_on):
    with pytest.raises(ApprovalNeeded) as caught:
        await going_on
    return caught.value.approvals


def statuses(agent):
    return [each.status for each in agent.turns[-1].tool_executions]


async def set_value(registry, **values):
    async with registry.edit() as entities:
        for name, value in values.items():
            (await entities.get(Counter, name)).value = value


async def test_a_script_sees_decides_and_traces_an_approval(registry):
    agent = playing([BUMP, DONE], [tool(bump, approval="changes")], entities=registry)
    (approval,) = await asking(agent.call("Go"))
    assert agent.approvals == [approval] and agent.turns[0].status is TurnStatus.WAITING
    assert [(each.path, each.before, each.after) for each in approval.changes] == [("/value", 0, 1)]
    with pytest.raises(Busy):
        await agent.call("Again")
    with pytest.raises(TypeError, match="approve"):
        await agent.decide(approval)
    with pytest.raises(ValueError, match="True or False"):
        await agent.decide(approval, "no")
    assert (await agent.decide(approval, True)).text == (await agent.decide(approval, True)).text == "Done."
    with pytest.raises(AlreadyDecided, match="approved by ana"):
        await agent.decide(approval, False)
    with pytest.raises(NotFound):
        await playing([]).decide(approval, approve=True)
    (counter,) = await registry.of_type(Counter)
    trace = agent.trace((await registry.blame(counter, "/value")).commit)
    assert (counter.value, trace.tool_execution.tool, trace.step_number) == (1, "bump", 1)
    assert (trace.turn.input, trace.approval.decided_by, agent.approvals) == ("Go", "ana", [])
    assert agent.trace((await registry.blame(counter, "/name")).commit) is None


async def test_approval_when_sees_resolved_arguments_and_injected_values():
    async def is_large(counter, limit):
        return counter.value >= limit

    @tool(approval_when=is_large)
    def bump(counter: Counter, limit: int = Context("limit")) -> None:
        counter.value += 1

    agent = playing([BUMP] * 3, [bump], context={"limit": 2})
    await agent.entities.register(Counter(name="c"))
    await asking(agent.call("Go"))
    assert statuses(agent) == [ToolStatus.SUCCEEDED, ToolStatus.SUCCEEDED, ToolStatus.PENDING]


@pytest.mark.parametrize("when", [lambda arguments: arguments["text"] == "a", lambda **named: named["text"] == "a"])
async def test_approval_when_can_take_all_the_arguments(when):
    assert (await calling(tool(echo, approval_when=when), text="b").call("Go")).text == "Done."
    await asking(calling(tool(echo, approval_when=when), text="a").call("Go"))


async def test_a_call_whose_approval_when_raises_does_not_run():
    agent = calling(tool(echo, approval_when=lambda text: 1 / 0), text="hi")
    await agent.call("Go")
    assert statuses(agent) == [ToolStatus.FAILED]


async def test_nobody_is_asked_about_bad_arguments_or_an_empty_diff():
    for agent, status in [
        (calling(tool(echo, approval="call"), text=[]), ToolStatus.FAILED),
        (calling(tool(echo, approval="changes"), text="hi"), ToolStatus.SUCCEEDED),
    ]:
        await agent.call("Go")
        assert statuses(agent) == [status]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"approval": True}, '"call" or "changes"'),
        ({"approval": "changes", "external": True}, "is external"),
        ({"approval_timeout": 5}, "approval_timeout needs approval"),
        ({"approval": "call", "approval_timeout": 0}, "above 0"),
        ({"approval_when": True}, "must be a function"),
        ({"approval_when": lambda txt: True}, "takes txt, which the tool does not"),
    ],
)
def test_a_mistake_in_the_approval_options_is_a_definition_error(options, said):
    with pytest.raises(DefinitionError, match=said):
        tool(echo, **options)


async def test_a_call_asks_again_about_the_same_entities_and_todays_values():
    @tool(approval="call")
    def describe(task: Task, by_key: Plan, tasks: list[Task], notes: list[Any]) -> list[Any]:
        return [task.title, by_key.name, [each.title for each in tasks], notes]

    notes = ['@p.notes["a.b/\\""]', '@p.notes[""]', "@p.notes[7]", "@@p", "@p.tasks[0].title"]
    agent = calling(describe, task="@p.tasks[1]", by_key="p", tasks="@p.tasks", notes=notes)
    plan = Plan(tasks=[Task(title="dig"), Task(title="pour")], notes={'a.b/"': 1, "": "@p", 7: 3})
    await inside.attach(agent, p=await agent.entities.register(plan))
    (approval,) = await asking(agent.call("Go"))
    assert approval.resolved_arguments["notes"] == [1, "@p", 3, "@p", "dig"]
    plan.name, plan.notes, plan.tasks = "renamed", plan.notes | {7: 4}, [Task(title="new"), *plan.tasks]
    await agent.entities.register(plan)
    await agent.entities.register(Plan())
    (approval,) = await asking(agent.decide(approval, approve=True))
    await agent.decide(approval, approve=True)
    task, name, tasks, values = agent.turns[0].tool_executions[0].result
    assert (task, name, tasks, values[:4]) == ("pour", "renamed", ["new", "dig", "pour"], [1, "@p", 4, "@p"])
    assert values == approval.resolved_arguments["notes"]


async def test_a_list_of_entities_from_an_old_version_is_still_that_version_once_approved():
    @tool(approval="call")
    def titles(tasks: list[Task]) -> list[str]:
        return [each.title for each in tasks]

    plan = Plan(tasks=[Task(title="old")])
    agent = calling(titles, tasks=f"@{plan.ecs_id}.tasks")
    await agent.entities.register(plan)
    plan.tasks[0].title = "new"
    await agent.entities.register(plan)
    (approval,) = await asking(agent.call("Go"))
    await agent.decide(approval, approve=True)
    assert (approval.resolved_arguments, results(agent)) == ({"tasks": [{"title": "old"}]}, ['["old"]'])


async def test_a_referenced_value_that_holds_an_entity_keeps_its_secret_and_its_text_once_approved():
    @tool(approval="call")
    def use(access: Access) -> list[str]:
        return [access.token.get_secret_value(), access.note, access.task.title]

    agent = calling(use, access="@p.access")
    plan = Plan(access=Access(token="hunter2", note="@p.name", task=Task(title="dig")))
    await inside.attach(agent, p=await agent.entities.register(plan))
    (approval,) = await asking(agent.call("Go"))
    await agent.decide(approval, approve=True)
    assert results(agent) == ['["hunter2","@p.name","dig"]'] and "hunter2" not in str(approval)


async def test_an_entity_that_is_spelled_out_in_the_arguments_can_be_approved():
    @tool(approval="call")
    def title(task: Task | Access = Task(title="default")) -> str:  # noqa: B008
        return task.title

    for arguments, said in [({}, "default"), ({"task": {"title": "dig"}}, "dig")]:
        agent = calling(title, **arguments)
        (approval,) = await asking(agent.call("Go"))
        await agent.decide(approval, approve=True)
        assert (approval.resolved_arguments, results(agent)) == ({"task": {"title": said}}, [said])


async def test_a_secret_that_an_approver_gives_reaches_the_tool_and_not_the_model():
    @tool(approval="call")
    def log_in(user: str, password: SecretStr) -> bool:
        return password.get_secret_value() == "hunter2"

    agent = calling(log_in, user="ana", password="ask the approver")
    (approval,) = await asking(agent.call("Go"))
    with pytest.raises(Invalid, match="user"):
        await agent.decide(approval, approve=True, arguments={"user": 1})
    await agent.decide(approval, approve=True, arguments={"user": "bo", "password": "hunter2"})
    (text,) = results(agent)
    assert text.endswith("\ntrue") and '"user":"bo"' in text and "hunter2" not in text
    assert "hunter2" not in repr([agent.turns, agent.messages])


@pytest.mark.parametrize("limit", [9, 3])
async def test_a_tool_whose_reads_moved_runs_again_and_asks_even_if_its_diff_is_the_same(registry, limit):
    runs = []

    @tool(approval="changes", idempotent=True)
    def top_up(counter: Counter, limit: Counter) -> Task:
        runs.append(limit.value)
        counter.value = min(5, limit.value)
        return Task(title="receipt")

    await registry.register(Counter(name="limit", value=10))
    agent = playing([Reply(calls=[("top_up", {"counter": "c", "limit": "limit"})]), DONE], [top_up], entities=registry)
    (approval,) = await asking(agent.call("Go"))
    await set_value(registry, limit=limit)
    (approval,) = await asking(agent.decide(approval, approve=True))
    assert min(5, limit) in [each.after for each in approval.changes] and not await registry.of_type(Task)
    await agent.decide(approval, approve=True)
    assert (runs, (await registry.of_type(Counter))[0].value) == ([10, limit], min(5, limit))
    assert len(await registry.of_type(Task)) == 1


async def test_parallel_calls_ask_together_and_are_decided_in_any_order():
    gated, free = tool(echo, approval="call", parallel=True), tool(echo, name="free", parallel=True)
    made = [("echo", {"text": "a"}), ("free", {"text": "b"}), ("echo", {"text": "c"})]
    agent, hooked = playing([Reply(calls=made), DONE], [gated, free]), []
    for name in ("before_tool", "after_tool"):
        agent.hook(name)(lambda state: hooked.append(state.hook_context.call.arguments["text"]))
    first, second = await asking(agent.call("Go"))
    assert results(agent) == ["b"]
    assert await asking(agent.decide(second, approve=True)) == [first]
    await agent.decide(first, False)
    assert statuses(agent) == [ToolStatus.REJECTED, ToolStatus.SUCCEEDED, ToolStatus.SUCCEEDED]
    assert sorted(hooked) == [*"aabbcc"]


async def test_what_hooks_did_before_a_wait_still_holds_after_it():
    agent, seen = calling(tool(echo, approval="call"), text="hi"), []
    agent.hook("before_tool")(lambda state: state.with_(arguments={"text": "hooked"}, metadata={"n": 1}))
    agent.hook("after_turn")(lambda state: seen.append(dict(state.execution.metadata)))
    (approval,) = await asking(agent.call("Go"))
    await agent.decide(approval, approve=True)
    assert (approval.resolved_arguments, results(agent), seen) == ({"text": "hooked"}, ["hooked"], [{"n": 1}])


async def test_waiting_does_not_count_towards_the_time_limit(monkeypatch):
    class Clock:
        monotonic = float

    monkeypatch.setattr("wakeline.agents.env.meter.time", Clock)
    agent = playing([Reply(calls=[("echo", {"text": "hi"})]), DONE], [tool(echo, approval="call")], max_seconds=60)
    (approval,) = await asking(agent.call("Go"))
    Clock.monotonic = lambda: 3600
    await agent.decide(approval, approve=True)
    assert agent.turns[0].stop_reason is StopReason.COMPLETED


async def test_a_decision_that_comes_too_late_counts_as_a_rejection(monkeypatch):
    agent = calling(tool(echo, approval="call", approval_timeout=60), text="hi")
    (approval,) = await asking(agent.call("Go"))
    inside.set_clock(monkeypatch, lambda: datetime.now(UTC) + timedelta(seconds=61))
    assert (await agent.decide(approval, approve=True)).text == "Done."
    assert results(agent)[0].startswith("Rejected: Nobody approved")


async def test_an_approved_tool_whose_holder_is_lost_is_not_run_again():
    started = asyncio.Queue()

    @tool(approval="call")
    async def pay() -> None:
        started.put_nowait(None)
        await asyncio.Future()

    agent = calling(pay)
    (approval,) = await asking(agent.call("Go"))
    deciding = asyncio.create_task(agent.decide(approval, approve=True))
    await started.get()
    await inside.take_over(agent)
    assert [each.status for each in (await inside.last_turn(agent)).calls] == [ToolStatus.UNKNOWN] and started.empty()
    deciding.cancel()
    await asyncio.gather(deciding, return_exceptions=True)
