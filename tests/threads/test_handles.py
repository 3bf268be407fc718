import json

from tests.agents import inside
from tests.agents.scripts import DONE, Counter, bump, echo, playing, results
from tests.provider import Answer
from wakeline import Entity, Reply


class Chore(Entity):
    title: str
    done: bool = False


class Plan(Entity):
    tasks: list[Chore]


def finish(task: Chore) -> None:
    task.done = True


async def finishing_the_third_task_while_a_person(edit, registry):
    async def think(state):
        if state.execution.step_count:
            return DONE
        edit(plan.tasks)
        await registry.register(plan)
        return Reply(calls=[("finish", {"task": "@plan.tasks[2]"})])

    def show(plan: Plan) -> None: ...

    agent = playing(think, [finish, show], entities=registry)
    plan = await registry.register(Plan(tasks=[Chore(title=title) for title in "abcd"]))
    await inside.attach(agent, plan=plan)
    await agent.call("Go")
    return [task.title for task in (await registry.get(plan.lineage_id)).tasks if task.done], results(agent)[0]


async def test_an_index_means_the_position_that_the_model_saw(registry):
    assert await finishing_the_third_task_while_a_person(list.reverse, registry) == (["c"], "Done.")


async def test_no_other_task_is_edited_when_the_one_that_was_meant_is_gone(registry):
    done, result = await finishing_the_third_task_while_a_person(lambda tasks: tasks.pop(2), registry)
    assert done == []
    assert "removed" in result


async def test_the_model_sees_attachments_as_they_are_at_each_step(served):
    agent, provider = served([Answer(calls=[("bump", {"counter": "@score"})]), "Done."], tools=[bump])
    await inside.attach(agent, score=await agent.entities.register(Counter(name="c")))
    await agent.call("Go")
    shown = [request["messages"][0]["content"].splitlines()[-1] for request in provider.requests]
    assert shown == [f'@score (Counter) = {{"name":"c","value":{value}}}' for value in (0, 1)]


async def test_a_returned_entity_gets_a_handle_that_later_calls_can_use():
    def make(names: list[str]) -> list[Counter]:
        return [Counter(name=name) for name in names]

    texts = ["@counter2.name", "@@counter2.name", "@counter3.name"]
    script = [Reply(calls=[("make", {"names": ["a", "b"]})]), Reply(calls=[("echo", {"text": t}) for t in texts])]
    agent = playing(script, [make, echo])
    await agent.call("Go")
    made, *echoed = results(agent)
    assert [each["@handle"] for each in json.loads(made)] == ["@counter1", "@counter2"]
    assert echoed == ["b", "@counter2.name", "@counter3.name"]
