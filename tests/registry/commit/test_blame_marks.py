"""Every value is marked with the commit that set it, and with its source."""

import pytest

from tests.entities.models import Box, Stop, Trip, copy, japan
from wakeline import NotFound
from wakeline.entities.merge.blame import blame_of_part, commit_of, source_of
from wakeline.entities.references import parse_reference
from wakeline.entities.values.locations import entry
from wakeline.entities.values.node import Node
from wakeline.entities.values.paths import parse_pointer
from wakeline.records.commits import Commit
from wakeline.registry.commit.changeset import Cause
from wakeline.registry.commit.commit import commit
from wakeline.registry.edit.entities import Entities
from wakeline.registry.edit.prepare import prepare
from wakeline.registry.edit.references import Handle, resolve_value
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.registry.registry import view_of


@pytest.fixture
def blame(cold, store, tenant):
    """Return a function that lists, for each path, the author who set the value, with the value's source if any."""

    async def look(entity, *paths):
        (root,) = (await view_of(cold()).versions([entity.ecs_id])).values()
        found = []
        for path in paths:
            value, mark = root, root.stamp.marks
            for segment in parse_pointer(path):
                value = entry(value, segment)
                mark = value.stamp.marks if type(value) is Node else blame_of_part(mark, segment)
            (record,) = (await store.get(Commit, tenant, [commit_of(mark)])).values()
            found.append((record.author, *source_of(mark)) if source_of(mark) else record.author)
        return found

    return look


async def test_each_value_keeps_the_commit_that_last_set_it(registry, blame):
    trip = await registry.register(japan(), author="ana")
    trip.stops[0].nights, trip.budget.amount = 2, 5
    await registry.register(trip, author="ben")
    trip.budget.currency = "JPY"
    await registry.register(trip, author="cy")
    assert await blame(trip, "/title", "/stops/0/city", "/stops/1") == ["ana"] * 3
    assert await blame(trip, "/budget/amount", "/stops/0/nights", "/stops/0", "/stops") == ["ben"] * 4
    assert await blame(trip, "/budget/currency", "/budget", "") == ["cy"] * 3


async def test_marks_shift_with_the_items_of_a_list(registry, blame):
    box = await registry.register(Box(value=["a", "b", {"x": 1, "y": 1}]), author="ana")
    box.value.append("c")
    await registry.register(box, author="ben")
    box.value = ["z", "b", {"x": 1, "y": 2}, "c", "a"]
    await registry.register(box, author="cy")
    del box.value[0]
    await registry.register(box, author="di")
    paths = "/value/0", "/value/1/x", "/value/1/y", "/value/2", "/value/3", "/value"
    assert await blame(box, *paths) == ["ana", "ana", "cy", "ben", "ana", "di"]


async def test_odd_keys_have_marks_of_their_own(registry, blame):
    box = await registry.register(Box(value={"a/b": 0, "a": {"b": 0}, "": 0, "~": 0}), author="ana")
    box.value |= {"a/b": 1, "": 1}
    await registry.register(box, author="ben")
    assert await blame(box, "/value/a~1b", "/value/a/b", "/value/", "/value/~0") == ["ben", "ana", "ben", "ana"]


async def test_a_merged_commit_marks_only_its_own_edits(registry, blame):
    trip = await registry.register(japan(), author="ana")
    late = copy(trip)
    trip.words.append("first")
    late.words.append("second")
    await registry.register(trip, author="ben")
    await registry.register(late, author="cy")
    assert await blame(late, "/title", "/words/0", "/words/1") == ["ana", "ben", "cy"]


async def test_marks_follow_an_entity_across_fields_and_roots(registry, blame):
    trip = await registry.register(japan(), author="ana")
    trip.best = trip.stops.pop()
    trip.best.nights = 2
    await registry.register(trip, author="ben")
    other = Trip(title="Other", stops=[trip.best])
    trip.best = None
    await registry.register(other, author="cy")
    assert await blame(other, "/stops/0/city", "/stops/0/nights", "/stops") == ["ana", "ben", "cy"]


@pytest.mark.parametrize("second", [lambda stop: stop, Stop.clone])
async def test_a_clone_names_its_source(registry, blame, second):
    trip = await registry.register(japan(), author="ana")
    trip.best = second(trip.stops[0])
    await registry.register(trip, author="ben")
    trip.best.nights = 9
    await registry.register(trip, author="cy")
    assert await blame(trip, "/best/city", "/best/nights") == [("ben", trip.stops[0].ecs_id, "/city"), "cy"]


async def test_a_clone_has_a_source_only_for_values_that_a_stored_version_has(registry, blame):
    stop = Stop(city="Nara")
    trip = Trip(title="New", stops=[stop, stop.clone(), Stop(city="Never stored").clone()])
    stop.nights = 2
    await registry.register(trip)
    assert await blame(trip, "/stops/1/city", "/stops/1/nights", "/stops/2/city") == [
        ("ana", stop.ecs_id, "/city"),
        "ana",
        "ana",
    ]


async def test_a_value_that_came_through_a_reference_names_its_source(registry, blame):
    trip = await registry.register(japan())
    space, handles = UnitOfWork(view_of(registry)), {"trip": Handle(trip.lineage_id)}
    city = await resolve_value(space, parse_reference("@trip.stops[1].city", handles), handles)
    box = Entities(space).add(Box(value={"to": city, "by": "train"}))
    await commit(space.view, [(await prepare(space)).changeset], Cause(author="ben"))
    assert await blame(box, "/value/to", "/value/by") == [("ben", trip.stops[1].ecs_id, "/city"), "ben"]


async def test_a_reference_gives_the_old_value_by_version_and_the_units_own_object_by_handle(registry):
    trip = await registry.register(japan())
    seen = trip.ecs_id
    trip.stops.reverse()
    trip.title = "Nippon"
    await registry.register(trip)
    space, handles = UnitOfWork(view_of(registry)), {"trip": Handle(trip.lineage_id, seen)}

    async def value(text):
        return await resolve_value(space, parse_reference(text, handles), handles)

    assert [await value(f"@{start}.title") for start in (seen, trip.lineage_id, "trip")] == [
        "Japan",
        "Nippon",
        "Nippon",
    ]
    assert await value("@trip.stops[0]") is (await Entities(space).get(Trip, "Nippon")).stops[2]
    with pytest.raises(NotFound, match="names nothing: no entity or version has this id"):
        await value(f"@{Box().ecs_id}")
