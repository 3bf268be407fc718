import pytest
from pydantic import computed_field

from tests.agents.scripts import DONE, Counter, echo, playing, results
from wakeline import ApprovalNeeded, Entity, Reply, ToolStatus, tool


async def execute(function):
    """The execution of a tool on the counter "c", approved if it asks, with the counter's value afterwards."""
    agent = playing([Reply(calls=[(function.__name__, {"counter": "c"})]), DONE], [function])
    counter = await agent.entities.register(Counter(name="c"))
    try:
        await agent.call("Go")
    except ApprovalNeeded as needed:
        await agent.decide(*needed.approvals, approve=True)
    return agent.turns[0].tool_executions[0], (await agent.entities.get(counter.lineage_id)).value


@pytest.mark.parametrize("approval", [None, "changes"])
async def test_a_copy_from_before_an_edit_is_shown_as_it_was(approval):
    @tool(approval=approval)
    def bump(counter: Counter) -> tuple[Counter, Counter]:
        before = counter.model_copy(deep=True)
        counter.value += 1
        return before, counter

    execution, stored = await execute(bump)
    assert ([each["value"] for each in execution.result], stored) == ([0, 1], 1)
    assert len({each.ecs_id for each in execution.outcome.outputs}) == 2


async def test_edited_copies_that_disagree_are_refused():
    def two_copies(counter: Counter) -> list[Counter]:
        return [counter.model_copy(update={"value": value}) for value in (1, 2)]

    def copy_and_original(counter: Counter) -> Counter:
        counter.value = 1
        return counter.model_copy(update={"value": 2})

    for function in (two_copies, copy_and_original):
        execution, stored = await execute(function)
        assert (execution.status, stored) == (ToolStatus.FAILED, 0) and "Edit only one" in execution.error


async def test_a_computed_field_that_raises_is_left_out_of_a_result():
    class Ratio(Entity):
        parts: int = 0

        @computed_field
        def share(self) -> float:
            return 1 / self.parts

    def make() -> Ratio:
        return Ratio()

    agent = playing([Reply(calls=[("make", {}), ("echo", {"text": "hi"})]), DONE], [make, echo])
    assert (await agent.call("Go")).text == "Done."
    assert results(agent) == ['{"@handle":"@ratio1","parts":0}', "hi"]
