"""An entity has one parent: in a second location it is a clone, unless it left its first location and so moved."""

import pytest

from tests.entities.models import Box, Folder, Stop, Trip, cities, copy, japan
from wakeline import NotFound


@pytest.fixture
async def trips(registry):
    return await registry.register(japan("a")), await registry.register(Trip(title="b"))


async def both(entities):
    return await entities.get(Trip, "a"), await entities.get(Trip, "b")


@pytest.mark.parametrize("second", [lambda stop: stop, copy])
async def test_an_entity_in_a_second_place_is_stored_as_a_clone(registry, trips, second):
    trip, original = trips[0], trips[0].stops[0]
    lineage_id, ecs_id = original.lineage_id, original.ecs_id
    trip.best = second(original)
    await registry.register(trip)
    assert trip.stops[0] is original and (original.lineage_id, original.ecs_id) == (lineage_id, ecs_id)
    assert trip.best.lineage_id != lineage_id and trip.best.city == "Tokyo"
    trip.best.nights = 5
    await registry.register(trip)
    loaded = await registry.get(trip.lineage_id)
    assert loaded == trip and (loaded.best.nights, loaded.stops[0].nights) == (5, 1)


async def test_objects_match_what_was_stored_when_a_copy_takes_the_originals_place(registry, trips):
    trip = trips[0]
    lineage_id = trip.stops[0].lineage_id
    trip.best, trip.stops[0] = trip.stops[0], copy(trip.stops[0])
    await registry.register(trip)
    assert trip == await registry.get(trip.lineage_id) and trip.stops[0].lineage_id == lineage_id


async def test_a_new_entity_listed_twice_becomes_two_with_all_inside_it(registry):
    inner = Folder(name="inner", main=Folder(name="leaf"))
    root = await registry.register(Folder(name="root", items=[inner, inner]))
    assert root.items[0] is inner and root == await registry.get(root.lineage_id)
    assert len({each.lineage_id for item in root.items for each in (item, item.main)}) == 4


@pytest.mark.parametrize("edit_the_source", [False, True])
async def test_an_entity_that_stays_in_its_root_reaches_another_as_a_clone(registry, trips, edit_the_source):
    async with registry.edit() as entities:
        b, a = await entities.get(Trip, "b"), await entities.get(Trip, "a")
        b.stops.append(a.stops[0])
        a.words += ["edited"] * edit_the_source
    assert await registry.of_type(Trip) == [a, b]
    assert a.stops == trips[0].stops and b.stops[0].lineage_id != a.stops[0].lineage_id


async def test_one_new_object_put_in_two_roots_in_turn_is_cloned_for_the_second(registry):
    stop = Stop(city="Nara")
    roots = [Trip(title="a", best=stop), Trip(title="b", best=stop), Trip(title="c", best=copy(stop))]
    for root in roots:
        await registry.register(root)
    assert await registry.of_type(Trip) == roots
    assert roots[0].best is stop and len({root.best.lineage_id for root in roots}) == 3


@pytest.mark.parametrize("by_removing", [False, True])
async def test_an_entity_moves_between_roots_with_its_history(registry, cold, trips, by_removing):
    was = trips[0].stops[2]
    async with registry.edit() as entities:
        a, b = await both(entities)
        b.stops.append(a.stops[2])
        entities.remove(a.stops[2]) if by_removing else a.stops.pop()
    moved = await cold().get(was.lineage_id)
    assert (moved, moved.root_ecs_id, moved.previous_ecs_id) == (was, b.ecs_id, was.ecs_id)
    assert [cities(trip.stops) for trip in await cold().of_type(Trip)] == [["Tokyo", "Kyoto"], ["Nara"]]


async def test_registering_one_end_of_a_move_commits_both(registry, trips):
    a, b = trips
    b.best = stop = a.stops.pop()
    lineage_id = stop.lineage_id
    await registry.register(b)
    assert await registry.of_type(Trip) == [a, b]
    assert (b.best.lineage_id, stop.root_ecs_id) == (lineage_id, b.ecs_id)


async def test_a_subtree_moves_there_and_back(registry, cold):
    leaf = Folder(name="leaf")
    a = await registry.register(Folder(name="a", main=Folder(name="branch", main=leaf)))
    b = await registry.register(Folder(name="b"))
    for _ in range(3):
        a.main, b.main = b.main, a.main
        await registry.register(a if a.main else b)
        assert (await cold().get(leaf.lineage_id)).root_ecs_id == (a if a.main else b).ecs_id
    assert len(await registry.history(leaf.lineage_id)) == 4


@pytest.mark.parametrize("by_removing", [False, True])
async def test_a_child_becomes_a_root_and_a_child_again(registry, trips, by_removing):
    stop = trips[0].stops[2]
    async with registry.edit() as entities:
        a = await entities.get(Trip, "a")
        leaving = a.stops[2]
        entities.remove(leaving) if by_removing else a.stops.pop()
        entities.add(leaving)
    assert await registry.of_type(Stop) == [stop] and len(a.stops) == 2
    async with registry.edit() as entities:
        b = await entities.get(Trip, "b")
        b.best = await entities.get(Stop, stop.lineage_id)
        entities.remove(b.best)
    assert await registry.of_type(Stop) == []
    assert (await registry.get(stop.lineage_id)).root_ecs_id == b.ecs_id
    assert await registry.history(stop.lineage_id) == [stop] * 3


async def test_a_root_that_becomes_a_child_gives_up_its_key(registry, trips):
    async with registry.edit() as entities:
        a = await entities.get(Trip, "a")
        entities.remove(a)
        entities.add(Box(value=a))
    assert (await registry.register(japan("a"))).lineage_id != a.lineage_id == trips[0].lineage_id


async def test_a_root_or_child_that_stays_is_cloned_to_be_the_other(registry, trips):
    async with registry.edit() as entities:
        a, b = await both(entities)
        entities.add(a.stops[0])
        box = entities.add(Box(value=b))
    (stop,) = await registry.of_type(Stop)
    assert await registry.of_type(Trip) == list(trips)
    assert stop.city == "Tokyo" and stop.lineage_id != a.stops[0].lineage_id
    assert box.value.title == "b" and box.value.lineage_id != b.lineage_id


async def test_a_removed_child_can_be_brought_back_from_history_into_any_root(registry, trips):
    a, b = trips
    gone = a.stops.pop()
    await registry.register(a)
    with pytest.raises(NotFound):
        await registry.get(gone.lineage_id)
    async with registry.edit() as entities:
        b = await entities.get(Trip, "b")
        b.best = await entities.get(Stop, gone.ecs_id)
    back = await registry.get(gone.lineage_id)
    assert (back.previous_ecs_id, back.root_ecs_id) == (gone.ecs_id, b.ecs_id)
