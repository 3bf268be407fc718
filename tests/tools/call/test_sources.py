"""Blame names a source only for the values that came through a reference."""

import json
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel

from wakeline import (
    Agent,
    ApprovalNeeded,
    DeterministicDriver,
    Entity,
    EntityRegistry,
    Key,
    Principal,
    Reply,
    tool,
)
from wakeline.entities.references import parse_reference
from wakeline.registry.commit.changeset import Cause
from wakeline.registry.commit.commit import commit
from wakeline.registry.commit.proposals import dump_changeset, load_changeset
from wakeline.registry.edit.prepare import prepare
from wakeline.registry.edit.references import resolve_value
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.registry.registry import view_of


class Size(BaseModel):
    width: int = 0
    height: int = 0


class Line(Entity):
    sku: Annotated[str, Key]
    quantity: int = 0
    revision: int = 0
    state: str = ""
    tags: list[str] = []
    size: Size = Size()
    first: Any = None
    second: Any = None

    def restock(self):
        self.quantity += 1


@pytest.fixture
def registry(store, tenant):
    return EntityRegistry(store, [Line], principal=Principal(tenant=tenant, user="ana"))


@pytest.fixture
async def a(registry):
    for sku in "bc":
        await registry.register(Line(sku=sku))
    return await registry.register(Line(sku="a", quantity=1, revision=1, state="paid", tags=["red", "big"]))


def ref(entity, path):
    return f"@{entity.lineage_id}.{path}"


async def sources(registry, sku, *paths):
    """Return the path in its source of each of these values of a line, or None for a value without a source."""
    (line,) = [each for each in await registry.of_type(Line) if each.sku == sku]
    found = [(await registry.blame(line, path)).source for path in paths]
    return [source and source.path for source in found]


@pytest.mark.parametrize("value", [1, True, "", "paid", 5000, 2.5, Decimal("1.50"), [1, 2], {"k": ["text"]}], ids=repr)
async def test_an_equal_value_that_the_tool_made_itself_has_no_source(registry, run, a, value):
    a.first = value
    await registry.register(a)

    def copy(line: Line, other: Line, given: Any) -> None:
        line.first = given
        line.second = value
        other.first = value

    await run(copy, line="b", other="c", given=ref(a, "first"))
    assert await sources(registry, "b", "/first", "/second") == ["/first", None]
    assert await sources(registry, "c", "/first") == [None]


def counts(line: Line, quantity: int) -> None:
    line.quantity += 1


def reassigns(line: Line, quantity: int) -> None:
    quantity = line.quantity + 1
    line.quantity = quantity


def chooses(line: Line, quantity: int) -> None:
    if quantity > 5:
        line.quantity = quantity
    else:
        line.quantity = 1


def delegates(line: Line, quantity: int) -> None:
    Line(sku="unused", quantity=quantity)
    line.restock()


@pytest.mark.parametrize("function", [counts, reassigns, chooses, delegates])
async def test_a_field_that_only_shares_the_parameters_name_has_no_source(registry, run, a, function):
    await run(function, line="b", quantity=ref(a, "quantity"))
    assert await sources(registry, "b", "/quantity") == [None]


async def test_equal_values_of_two_references_keep_their_own_sources(registry, run, a):
    a.first = "paid"
    await registry.register(a)

    def cross(line: Line, x: int, y: int, texts: list[str]) -> None:
        line.size.width, line.size.height = y, x
        line.tags += reversed(texts)

    await run(cross, line="b", x=ref(a, "quantity"), y=ref(a, "revision"), texts=[ref(a, "state"), ref(a, "first")])
    found = await sources(registry, "b", "/size/width", "/size/height", "/tags/0", "/tags/1")
    assert found == ["/revision", "/quantity", "/first", "/state"]


async def test_values_are_followed_into_new_entities_and_through_validation(registry, run, a):
    def make(count: int, state: Literal["paid"], tags: list[str]) -> Line:
        labels = tags
        return Line(sku="d", quantity=count, revision=1, state=state, first="paid", tags=labels, second={tags[1]})

    await run(make, count=ref(a, "quantity"), state=ref(a, "state"), tags=ref(a, "tags"))
    found = await sources(registry, "d", "/quantity", "/revision", "/state", "/first", "/tags", "/second/0")
    assert found == ["/quantity", None, "/state", None, "/tags", "/tags/1"]


async def test_an_assignment_that_fits_two_entities_proves_neither(registry, run, a):
    def spread(lines: list[Line], count: int) -> None:
        lines[0].quantity = count
        lines[1].restock()

    await run(spread, lines=["b", "c"], count=ref(a, "quantity"))
    assert await sources(registry, "c", "/quantity") == [None]


async def test_a_value_that_already_was_equal_keeps_its_blame(registry, run, a):
    def copy(line: Line, count: int) -> None:
        line.quantity = count
        line.state = "copied"

    made = await registry.register(Line(sku="d", quantity=1), author="ben")
    await run(copy, line="d", count=ref(a, "quantity"))
    found = await registry.blame(made.lineage_id, "/quantity")
    assert (found.commit.author, found.source) == ("ben", None)


async def test_a_source_stays_with_its_item_when_a_concurrent_edit_shifts_the_list(registry, a):
    unit = UnitOfWork(view_of(registry))
    text = await resolve_value(unit, parse_reference(ref(a, "state"), {}), {})
    (await unit.at_head(a.lineage_id)).root.tags += ["own", text]
    async with registry.edit() as entities:
        (await entities.get(Line, "a")).tags.insert(0, "early")
    await commit(unit.view, [(await prepare(unit)).changeset], Cause())
    assert await sources(registry, "a", "/tags/3", "/tags/4") == [None, "/state"]


def waiting_agent(registry, function, **arguments):
    guarded = tool(function, approval="changes")
    script = [Reply(calls=[(guarded.name, arguments)]), Reply("Done.")]
    return Agent(tools=[guarded], driver=DeterministicDriver.playing(script), entities=registry)


def copy_quantity(line: Line, count: int) -> None:
    line.quantity = count
    line.revision += 1


async def test_an_approved_change_has_the_sources_of_its_run(registry, a):
    agent = waiting_agent(registry, copy_quantity, line="b", count=ref(a, "quantity"))
    with pytest.raises(ApprovalNeeded) as waiting:
        await agent.call("Go")
    await agent.decide(waiting.value.approvals[0], approve=True)
    assert await sources(registry, "b", "/quantity", "/revision") == ["/quantity", None]


async def test_a_proposal_of_format_1_has_a_source_only_for_a_telling_value_in_one_place(registry, a):
    unit = UnitOfWork(view_of(registry))
    unit.added.append(Line(sku="d", revision=1, state="paid", tags=["red", "red"]))
    header, body = dump_changeset((await prepare(unit)).changeset, unit.view.catalog).split("\n")
    fields = json.loads(body)
    fields[3] = [[1, [a.ecs_id, "/quantity"]], ["paid", [a.ecs_id, "/state"]], ["red", [a.ecs_id, "/tags/0"]]]
    await commit(unit.view, [await load_changeset(f"{header}\n{json.dumps(fields)}", unit.view)], Cause())
    assert await sources(registry, "d", "/revision", "/state", "/tags/0") == [None, "/state", None]


async def test_a_clone_has_no_source_for_a_value_that_its_original_lacked_when_it_was_cloned(registry, a):
    a.quantity = 5
    clone = a.clone()
    clone.sku, clone.quantity = "d", 1
    await registry.register(clone)
    assert await sources(registry, "d", "/quantity", "/state") == [None, "/state"]
