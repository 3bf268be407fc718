import asyncio
import threading

import pytest

from tests.tools.models import Phase, Project, Task
from wakeline import CallableRegistry, Context, Entities, ToolCall, ToolError, ToolStatus, tool


async def versions(registry, entity):
    return len(await registry.history(entity.lineage_id))


async def test_editing_a_nested_child_versions_it_and_its_ancestors_alone(run, registry, project):
    def extend(task: Task) -> None:
        task.hours = 8

    def echo(hours: int) -> int:
        return hours

    phase, (task, sibling) = project.phases[0], project.phases[0].tasks
    execution = await run(extend, task=task.lineage_id)
    counts = [await versions(registry, each) for each in (task, phase, project, sibling, project.phases[1])]
    assert counts == [2, 2, 2, 1, 1]
    assert [each.ecs_id for each in execution.outcome.inputs] == [project.ecs_id]
    assert (await run(echo, hours=f"@{task.ecs_id}.hours")).result == 2
    assert (await run(echo, hours=f"@{project.ecs_id}.phases[0].tasks[0].hours")).result == 2
    assert (await run(echo, hours=f"@{project.lineage_id}.phases[0].tasks[0].hours")).result == 8


async def test_returning_the_input_untouched_makes_no_version(run, registry, project):
    def show(project: Project) -> Project:
        return project

    outcome = (await run(show, project="shed")).outcome
    assert (outcome.commit_id, [each.ecs_id for each in outcome.outputs]) == (None, [project.ecs_id])
    assert await versions(registry, project) == 1


async def test_returned_entities_that_are_in_no_tree_become_roots(run, registry, project):
    def split(project: Project) -> tuple[Task, list[Task], Task]:
        return project.phases[0].tasks.pop(), [Task(title="paint")], project.phases[0].tasks[0]

    await run(split, project="shed")
    roots = {task.title: task for task in await registry.of_type(Task)}
    assert roots.keys() == {"pour", "paint"}
    assert roots["pour"].lineage_id == project.phases[0].tasks[1].lineage_id
    assert [task.title for task in (await registry.get(project.lineage_id)).phases[0].tasks] == ["dig"]


async def test_a_new_child_that_is_returned_stays_a_child(run, registry, project):
    def add(phase: Phase) -> Task:
        phase.tasks.append(Task(title="paint"))
        return phase.tasks[-1]

    [output] = (await run(add, phase=project.phases[1].lineage_id)).outcome.outputs
    assert output.ecs_id == (await registry.get(project.lineage_id)).phases[1].tasks[0].ecs_id
    assert await registry.of_type(Task) == []


async def test_returning_an_edited_copy_counts_as_an_edit(run, registry, project):
    def halve(project: Project) -> Project:
        return project.model_copy(update={"budget": 50})

    await run(halve, project="shed")
    assert [each.budget for each in await registry.of_type(Project)] == [50]


@pytest.mark.parametrize(
    ("ending", "status", "error"),
    [
        ("refuse", ToolStatus.REFUSED, "Too dear"),
        ("raise", ToolStatus.FAILED, "RuntimeError"),
        ("exit", ToolStatus.FAILED, "SystemExit"),
        ("hang", ToolStatus.FAILED, "did not finish in 0.05 seconds"),
        ("bad result", ToolStatus.FAILED, "The result of spend"),
        ("bad edit", ToolStatus.FAILED, "budget"),
    ],
)
async def test_a_call_that_does_not_succeed_changes_nothing(run, registry, project, ending, status, error):
    @tool(timeout=0.05 if ending == "hang" else 60)
    async def spend(project: Project, entities: Entities = Context()) -> int:
        project.budget = "none" if ending == "bad edit" else 0
        entities.add(Project(name="barn"))
        if ending == "hang":
            await asyncio.Event().wait()
        if raised := {"refuse": ToolError("Too dear"), "raise": RuntimeError(), "exit": SystemExit()}.get(ending):
            raise raised
        return "nothing" if ending == "bad result" else 0

    execution = await run(spend, project="shed")
    assert execution.status is status
    assert error in execution.error
    assert await registry.of_type(Project) == [project]


async def test_an_exception_is_logged_whole_and_shown_as_its_type_and_an_id(caplog):
    def connect() -> None:
        raise OSError("password=hunter2")

    error = (await CallableRegistry([connect]).execute("connect")).error
    assert "OSError" in error
    assert "hunter2" not in error
    assert "hunter2" in caplog.text
    assert error.split("error id ")[1].split()[0] in caplog.text


async def test_a_sync_tool_runs_off_the_event_loop_and_can_time_out():
    release = threading.Event()

    @tool(timeout=0.05)
    def block() -> None:
        release.wait(10)

    execution = await CallableRegistry([block]).execute("block")
    release.set()
    assert "did not finish" in execution.error


async def test_a_tool_that_swallows_its_time_out_still_changes_nothing(run, registry, project):
    @tool(timeout=0.01)
    async def stubborn(project: Project) -> None:
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            project.budget = 0

    assert (await run(stubborn, project="shed")).status is ToolStatus.FAILED
    assert await versions(registry, project) == 1


@pytest.mark.parametrize(
    ("idempotent", "edit", "status", "runs", "after"),
    [
        (False, {"lead": "bo"}, ToolStatus.CONFLICTED, 1, (100, "bo")),
        (False, {"budget": 90}, ToolStatus.CONFLICTED, 1, (90, "ana")),
        (True, {"budget": 90}, ToolStatus.SUCCEEDED, 2, (80, "ana")),
        (True, {"lead": "bo"}, ToolStatus.SUCCEEDED, 2, (90, "bo")),
    ],
)
async def test_an_edit_meanwhile_reruns_an_idempotent_tool_and_conflicts_with_any_other(
    run, registry, project, pause, idempotent, edit, status, runs, after
):
    keys = []

    @tool(idempotent=idempotent)
    async def spend(project: Project, call: ToolCall = Context()) -> None:
        keys.append(call.idempotency_key)
        project.budget -= 10
        await pause()

    setattr(project, *edit.copy().popitem())
    execution = await pause.around(asyncio.create_task(run(spend, project="shed")), registry.register(project))
    head = await registry.get(project.lineage_id)
    assert (execution.status, keys, (head.budget, head.lead)) == (status, [execution.id] * runs, after)


async def test_an_idempotent_tool_is_rerun_when_a_root_that_it_only_read_changes(run, registry, project, pause):
    barn = await registry.register(Project(name="barn"))

    @tool(idempotent=True)
    async def match(source: Project, target: Project) -> None:
        target.lead = f"{source.lead}'s deputy"
        await pause()

    project.lead = "bo"
    await pause.around(asyncio.create_task(run(match, source="shed", target="barn")), registry.register(project))
    assert (await registry.get(barn.lineage_id)).lead == "bo's deputy"


async def test_concurrent_idempotent_calls_lose_no_edit(run, registry, project):
    @tool(idempotent=True)
    async def spend(project: Project) -> None:
        project.budget -= 10

    await asyncio.gather(*(run(spend, project="shed") for _ in range(5)))
    assert (await registry.get(project.lineage_id)).budget == 50
