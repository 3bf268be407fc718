import uuid
from datetime import date
from typing import Any

import pytest
from pydantic import BaseModel
from typing_extensions import TypedDict

from tests.tools.models import Project, Task
from wakeline import Agent, CallableRegistry, Context, Entities, Principal, ToolCall, ToolStatus


def spend(project: Project, amount: int) -> int:
    project.budget -= amount
    return project.budget


@pytest.mark.parametrize("form", ["{0.name}", "{0.lineage_id}", "{0.ecs_id}", "@{0.lineage_id}", "@{0.ecs_id}"])
async def test_an_entity_is_named_by_key_id_or_reference(run, registry, project, form):
    assert (await run(spend, project=form.format(project), amount=10)).result == 90
    assert (await registry.get(project.lineage_id)).budget == 90


@pytest.mark.parametrize("name", ["barn", f"@{uuid.UUID(int=1)}"])
async def test_a_name_for_nothing_is_refused(run, name):
    execution = await run(spend, project=name, amount=10)
    assert execution.status is ToolStatus.REFUSED
    assert name in execution.error


async def test_references_resolve_at_any_depth(run, registry, project):
    class Shift(BaseModel):
        task: Task
        hours: list[int]

    def assign(shifts: dict[str, list[Shift]]) -> None:
        shifts["monday"][0].task.hours = sum(shifts["monday"][0].hours)

    start = f"@{project.lineage_id}"
    shift = {"task": f"{start}.phases[0].tasks[0]", "hours": [f"{start}.phases.0.tasks.1.hours", 4]}
    assert (await run(assign, shifts={"monday": [shift]})).error is None
    assert (await registry.get(project.lineage_id)).phases[0].tasks[0].hours == 7


async def test_an_entity_and_a_scalar_reference_both_resolve_and_are_both_checked(run, registry, project):
    start = f"@{project.lineage_id}"
    wrong_scalar = await run(spend, project="shed", amount=f"{start}.lead")
    wrong_entity = await run(spend, project=f"{start}.phases[0]", amount=f"{start}.budget")
    assert (wrong_scalar.status, wrong_scalar.error.split(":")[0]) == (ToolStatus.FAILED, "amount")
    assert (wrong_entity.status, wrong_entity.error.split(":")[0]) == (ToolStatus.FAILED, "project")
    assert (await run(spend, project="shed", amount=f"{start}.phases[0].tasks[1].hours")).result == 97


async def test_a_bad_path_lists_the_fields_that_exist(run, project):
    execution = await run(spend, project="shed", amount=f"@{project.lineage_id}.__class__")
    assert "budget" in execution.error


async def test_text_that_only_looks_like_a_reference_stays_text(run, project):
    def echo(texts: list[str]) -> list[str]:
        return texts

    plain = ["@alice", "a@b.c", f"@{project.lineage_id} is late"]
    execution = await run(echo, texts=[*plain, f"@@{project.lineage_id}.lead"])
    assert execution.result == [*plain, f"@{project.lineage_id}.lead"]


async def test_a_reference_in_stored_text_is_not_followed(run, registry, project):
    def echo(text: str) -> str:
        return text

    project.lead = f"@{project.lineage_id}.name"
    await registry.register(project)
    assert (await run(echo, text=f"@{project.lineage_id}.lead")).result == project.lead


async def test_odd_dict_keys_pass_through_a_tool_exactly(run, registry, project):
    def note(project: Project, notes: dict[str, int], extra: Any) -> Any:
        project.notes = notes
        return extra

    notes = {"$ref": 1, "a.b": 2, "a/b": 3, "~": 4, "": 2**70}
    execution = await run(note, project="shed", notes=notes, extra={"$ref": [notes]})
    assert execution.arguments["notes"] == notes
    assert execution.result == {"$ref": [notes]}
    assert list((await registry.get(project.lineage_id)).notes.items()) == list(notes.items())


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"project": "shed"}, "amount"),
        ({"project": "shed", "amount": "two"}, '"two"'),
        ({"project": "shed", "amount": 1, "tip": 1}, "spend takes project, amount"),
        ({"project": {"name": "forged"}, "amount": 1}, "stored Project"),
    ],
)
async def test_bad_arguments_fail_the_call_and_say_why(run, project, arguments, error):
    execution = await run(spend, **arguments)
    assert execution.status is ToolStatus.FAILED
    assert error in execution.error


async def test_python_values_reach_the_tool_as_they_were_given():
    def take(day: date, raw: bytes, pair: tuple[int, str], sizes: dict[int, float], tags: set[str]) -> None:
        got.update(day=day, raw=raw, pair=pair, sizes=sizes, tags=tags)

    got = {}
    given = {"day": date(2030, 1, 2), "raw": b"\xff\x00", "pair": (1, "a"), "sizes": {1: 0.5}, "tags": {"x"}}
    assert (await CallableRegistry([take]).execute("take", **given)).error is None
    assert got == given


async def test_a_live_entity_with_unsaved_edits_is_committed_first(run, registry, project):
    project.budget = 50
    execution = await run(spend, project=project, amount=10)
    history = await registry.history(project.lineage_id)
    assert [version.budget for version in history] == [100, 50, 40]
    assert execution.arguments["project"] == f"@{history[1].ecs_id}"
    assert project.budget == 50


async def test_the_unit_of_work_the_caller_and_the_call_are_injected(run, project):
    async def look(
        given: Project, entities: Entities = Context(), caller: Principal = Context(), call: ToolCall = Context()
    ) -> tuple[bool, str, str]:
        return await entities.get(Project, "shed") is given, caller.user, call.idempotency_key

    execution = await run(look, given="shed")
    assert execution.result == [True, "ana", execution.id]


async def test_an_injected_parameter_cannot_be_given():
    def whoami(user: str = Context("user", default="guest"), seen: list = Context("seen", default_factory=list)) -> str:
        return f"{user} {seen}"

    tools = Agent(tools=[whoami]).tools
    assert (await tools.execute("whoami")).result == "guest []"
    assert 'no argument "user"' in (await tools.execute("whoami", user="admin")).error


async def test_a_model_can_be_given_for_a_typed_dict():
    class Wanted(TypedDict):
        size: int

    class Given(BaseModel):
        size: int

    def take(value: Wanted) -> int:
        return value["size"]

    assert (await CallableRegistry([take]).execute("take", value=Given(size=3))).result == 3
