"""A call takes over the objects of the last one, and must not be able to tell."""

import asyncio
import weakref
from functools import cached_property

import pytest
from pydantic import PrivateAttr

from tests.tools.models import Phase, Project, Task
from wakeline import CallableRegistry, Context, Entities, Entity, EntityRegistry, MemoryStore, ToolError, tool
from wakeline.registry.edit.checkout import Checkout
from wakeline.registry.registry import view_of


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def reused(monkeypatch):
    """For each copy that was asked for, whether it was taken over."""
    found, take_over = [], Checkout._take_over

    def noted(self):
        taken = take_over(self)
        found.extend([taken] if self._spares else [])
        return taken

    monkeypatch.setattr(Checkout, "_take_over", noted)
    return found


async def extend(project: Project) -> None:
    project.phases[0].tasks[0].hours += 1


async def dump(project: Project) -> dict:
    return project.model_dump()


async def test_calls_take_over_one_copy_through_edits_of_every_kind(run, registry, project, reused):
    async def add(project: Project) -> Task:
        project.phases[1].tasks.append(Task(title="paint"))
        return project.phases[1].tasks[-1]

    async def move(project: Project) -> Task:
        project.phases[1].tasks.append(project.phases[0].tasks.pop())
        return project.phases[0].tasks[0]

    async def drop(project: Project) -> None:
        project.phases.pop()

    for function in (extend, add, move, extend, drop):
        assert (await run(function, project="shed")).outcome.commit_id
        assert (await run(dump, project="shed")).result == (await registry.get(project.lineage_id)).model_dump()
    assert reused == [False] + [True] * 9


async def test_a_call_sees_what_others_committed_meanwhile(run, registry, project, reused):
    await run(extend, project="shed")
    project.phases[0].tasks[1].title = "mix"
    await registry.register(project)
    assert (await run(dump, project="shed")).result == project.model_dump() and reused == [False, True]


KEPT = {
    "root": lambda project: project,
    "edited child": lambda project: project.phases[0].tasks[0],
    "other child": lambda project: project.phases[0].tasks[1],
    "root's list": lambda project: project.phases,
    "child's list": lambda project: project.phases[1].tasks,
    "__dict__": lambda project: vars(project.phases[1]),
    "method": lambda project: project.phases[1].tasks.append,
    "weak reference": lambda project: weakref.ref(project.phases[1]),
    "shallow copy": lambda project: project.phases[1].model_copy(),
}


@pytest.mark.parametrize("keep", KEPT.values(), ids=KEPT)
async def test_a_copy_of_which_a_tool_keeps_anything_is_not_taken_over(run, project, reused, keep):
    kept = []

    async def hoard(project: Project) -> None:
        await extend(project)
        kept.append(keep(project))

    await run(hoard, project="shed")
    await run(dump, project="shed")
    assert reused == [False, False]


async def test_an_edit_after_the_call_is_never_stored(run, registry, project):
    kept = []

    async def hoard(project: Project) -> None:
        kept.append(project.phases[0].tasks[1])

    await run(hoard, project="shed")
    kept.pop().title = "late"
    await run(extend, project="shed")
    assert (await registry.get(project.phases[0].tasks[1].lineage_id)).title == "pour"


async def test_a_copy_that_a_tool_kept_and_registered_is_not_taken_over(run, registry, project, reused):
    kept = []

    async def hoard(project: Project) -> None:
        kept.append(project)

    await run(hoard, project="shed")
    kept[0].phases.clear()
    await registry.register(kept.pop())
    assert (await run(dump, project="shed")).result["phases"] == [] and reused == [False, False]


@pytest.mark.parametrize("keeps_root", [False, True])
@pytest.mark.parametrize("at", [0, 1], ids=["outdated", "current"])
async def test_a_child_that_a_tool_kept_stays_in_its_tree_after_a_later_call(run, registry, project, at, keeps_root):
    kept = []

    async def hoard(project: Project) -> None:
        kept.extend([project.phases[0].tasks[at], project if keeps_root else None])

    await run(hoard, project="shed")
    async with registry.edit() as entities:
        await extend(await entities.get(Project, "shed"))
    await run(dump, project="shed")
    task, root = kept
    task.title = "late"
    if keeps_root:
        root.budget = 5
    assert task.root_ecs_id == project.ecs_id
    await registry.register(task)
    stored = await registry.get(project.lineage_id)
    assert (stored.phases[0].tasks[at].title, stored.budget) == ("late", 5 if keeps_root else 100)
    assert stored.phases[0].tasks[0].hours == project.phases[0].tasks[0].hours + 1
    assert await registry.of_type(Task) == []


async def test_a_unit_of_work_that_a_tool_keeps_cannot_reach_the_next_calls_copy(run, registry, project):
    kept = []

    async def hoard(entities: Entities = Context()) -> None:
        await entities.get(Project, "shed")
        kept.append(entities)

    async def meddle(project: Project) -> None:
        (await kept[0].get(Project, "shed")).phases[0].tasks[1].title = "late"

    await run(hoard)
    assert (await run(meddle, project="shed")).outcome.commit_id is None


@pytest.mark.parametrize("ending", ["refuse", "invalid", "time out", "cancel"])
async def test_the_copy_of_a_call_that_did_not_succeed_is_not_taken_over(registry, run, project, reused, ending):
    started = asyncio.Event()

    @tool(timeout=0.01 if ending == "time out" else 60)
    async def spoil(project: Project) -> None:
        project.phases[0].tasks[1].hours = "many" if ending == "invalid" else 99
        started.set()
        if ending == "refuse":
            raise ToolError("No")
        if ending != "invalid":
            await asyncio.Event().wait()

    await run(dump, project="shed")
    call = asyncio.create_task(CallableRegistry([spoil], entities=registry).execute("spoil", project="shed"))
    await started.wait()
    if ending == "cancel":
        call.cancel()
    await asyncio.gather(call, return_exceptions=True)
    assert (await run(dump, project="shed")).result == project.model_dump() and reused == [False, True, False]


async def test_an_object_that_a_tool_adds_on_every_call_is_stored_as_a_clone(run, registry, project):
    template = Task(title="sweep")

    async def add(project: Project) -> None:
        project.phases[1].tasks.append(template)

    for _ in range(3):
        await run(add, project="shed")
    assert len({task.lineage_id for task in (await registry.get(project.lineage_id)).phases[1].tasks}) == 3


async def test_lists_that_one_call_made_the_same_are_apart_in_the_next(run, registry):
    project = await registry.register(Project(name="barn", phases=[Phase(), Phase()]))

    async def share(project: Project) -> None:
        project.phases[0].tasks = project.phases[1].tasks

    async def add(project: Project) -> None:
        project.phases[0].tasks.append(Task(title="dig"))

    await run(share, project="barn")
    await run(add, project="barn")
    assert [len(phase.tasks) for phase in (await registry.get(project.lineage_id)).phases] == [1, 0]


class Cached(Entity):
    @cached_property
    def calls(self):
        return []


class Private(Entity):
    _calls: list = PrivateAttr(default_factory=list)

    @property
    def calls(self):
        return self._calls


class Holder(Entity):
    child: Cached | Private


@pytest.mark.parametrize("cls", [Cached, Private])
async def test_no_state_beside_the_data_reaches_the_next_call(store, cls):
    registry = EntityRegistry(store, [Holder])
    holder = await registry.register(Holder(child=cls()))

    async def look(holder: Holder) -> tuple[int, str]:
        holder.child.calls.append(1)
        return len(holder.child.calls), holder.child.live_id

    tools = CallableRegistry([look], entities=registry)
    first, second = [(await tools.execute("look", holder=holder.lineage_id)).result for _ in range(2)]
    assert first[0] == second[0] == 1 and first[1] != second[1]


async def test_objects_that_are_taken_over_have_new_live_ids_and_their_new_root(run, registry, project, reused):
    async def ids(project: Project) -> tuple[str, bool]:
        await extend(project)
        return project.phases[1].live_id, project.phases[1].root_ecs_id == project.ecs_id

    first, second = [(await run(ids, project="shed")).result for _ in range(2)]
    assert first[0] != second[0] and second[1] and reused == [False, True]


async def test_spare_copies_are_bounded(run, registry, project, reused):
    view_of(registry).loader.spares._most_bytes = 0
    await registry.register(Project(name="barn", phases=[Phase()]))
    for name in ("shed", "barn", "shed", "shed"):
        await run(dump, project=name)
    assert reused == [False, False, False, True]
