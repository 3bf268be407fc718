import copy
import pickle

import pytest

from tests.entities.models import Box, Folder, Stop, Trip, japan
from wakeline import Agent, ConflictError, Context, Entities


@pytest.fixture
async def trip(registry):
    return await registry.register(japan())


def lineages(trip):
    return {trip.lineage_id, *(stop.lineage_id for stop in trip.stops)}


async def assert_apart(registry, trip, new):
    """`new` is stored as it is under lineages of its own, and `trip` has only its first version."""
    assert await registry.history(trip.lineage_id) == [trip]
    assert await registry.history(new.lineage_id) == [new]
    assert lineages(new).isdisjoint(lineages(trip))


@pytest.mark.parametrize("loaded_here", [True, False])
@pytest.mark.parametrize(
    "make", [Trip.model_copy, copy.copy, copy.deepcopy, lambda trip: pickle.loads(pickle.dumps(trip))]
)
async def test_a_copy_is_a_new_entity_at_once_and_shares_nothing(registry, trip, make, loaded_here):
    async with registry.edit() as entities:
        original = await entities.get(Trip, "Japan") if loaded_here else trip
        given = make(original)
        given.title = "Again"
        assert entities.add(given) is given
        seen = lineages(given)
        given.stops[0].nights = 9
        given.stops.pop()
        assert await entities.get(Trip, given.lineage_id) is given
    assert original == trip and trip.stops[0].nights != 9 and lineages(given) < seen
    await assert_apart(registry, trip, given)


@pytest.mark.parametrize("cached", [True, False])
async def test_a_root_from_registry_get_is_a_new_entity_and_links_to_it_follow(registry, cold, trip, cached):
    given = await registry.get(trip.lineage_id)
    given.title, stop = "Again", given.stops[0]
    async with (registry if cached else cold()).edit() as entities:
        box = entities.add(Box(value=[entities.add(given).ref(), stop.ref()]))
        stop.nights = 9
    await assert_apart(registry, trip, given)
    assert (await registry.get(box.lineage_id)).value == [given.ref(), given.stops[0].ref()]
    assert given.stops[0].nights == 9


async def test_an_object_of_another_open_unit_stays_that_units_own(registry, trip):
    folder = await registry.register(Folder(name="one"))
    async with registry.edit() as outer:
        held = await outer.get(Folder, folder.lineage_id)
        async with registry.edit() as inner:
            inner.add(held).name = "two"
        held.size = 5
    assert held.lineage_id == folder.lineage_id
    assert [(each.name, each.size) for each in await registry.of_type(Folder)] == [("one", 5), ("two", folder.size)]


async def test_a_copy_with_the_same_key_is_refused_unless_the_original_goes(registry, trip):
    with pytest.raises(ConflictError, match="must be unique"):
        async with registry.edit() as entities:
            entities.add(trip.model_copy())
    async with registry.edit() as entities:
        entities.remove(old := await entities.get(Trip, "Japan"))
        new = entities.add(old.model_copy())
    assert await registry.of_type(Trip) == [new] and lineages(new).isdisjoint(lineages(trip))


async def test_the_original_can_be_edited_beside_several_copies(registry, trip):
    async with registry.edit() as entities:
        original = await entities.get(Trip, "Japan")
        a, b = (entities.add(original.model_copy(update={"title": title})) for title in "ab")
        original.stops[0].nights = 9
        assert entities.add(original).lineage_id == trip.lineage_id
    assert [each.stops[0].nights == 9 for each in await registry.of_type(Trip)] == [True, False, False]
    assert lineages(original) == lineages(trip) and len(lineages(a) | lineages(b) | lineages(trip)) == 12


async def test_a_copy_of_a_root_that_is_not_stored_yet_is_a_new_entity_at_once(registry):
    async with registry.edit() as entities:
        first = entities.add(japan())
        second = entities.add(first.model_copy(update={"title": "Again"}))
        assert lineages(first).isdisjoint(lineages(second))
    assert await registry.of_type(Trip) == [first, second]


async def test_children_in_a_set_can_still_be_found(registry):
    folder = await registry.register(Folder(name="root", bag={Folder(name="a")}))
    async with registry.edit() as entities:
        new = entities.add(folder.model_copy(deep=True))
        new.bag.remove(next(iter(new.bag)))
    assert [len(each.bag) for each in await registry.of_type(Folder)] == [1, 0]


@pytest.mark.parametrize("cached", [True, False])
async def test_removing_an_added_copy_leaves_the_original(registry, cold, trip, stored, cached):
    before, given = await stored(), await registry.get(trip.lineage_id)
    async with (registry if cached else cold()).edit() as entities:
        entities.remove(entities.add(given))
    assert await stored() == before


@pytest.mark.parametrize("make", [lambda trip: trip, copy.copy, copy.deepcopy])
async def test_a_root_that_another_process_deleted_comes_back_as_itself(registry, cold, trip, make):
    ids = lineages(trip)
    await registry.get(trip.lineage_id)
    async with cold().edit() as entities:
        entities.remove(await entities.get(Trip, "Japan"))
    async with registry.edit() as entities:
        back = entities.add(make(trip))
        box = entities.add(Box(value=back.ref()))
    assert lineages(back) == ids and len(await registry.history(back.lineage_id)) == 2
    assert (await registry.get(box.lineage_id)).value == back.ref()


async def test_a_tools_result_names_the_new_entity(registry, trip):
    async def again(trip: Trip, entities: Entities = Context()) -> tuple[Trip, Stop]:
        new = entities.add(trip.model_copy(update={"title": "Again"}))
        return new, new.stops[0]

    done = await Agent(tools=[again], entities=registry).invoke(again, trip="Japan")
    _, new = await registry.of_type(Trip)
    assert [each.lineage_id for each in done.outcome.outputs] == [new.lineage_id, new.stops[0].lineage_id]
    await assert_apart(registry, trip, new)


async def test_a_tool_that_only_returns_a_root_from_outside_adds_nothing(registry, trip):
    def fetch() -> Trip:
        return trip.model_copy()

    await Agent(tools=[fetch], entities=registry).invoke(fetch)
    assert await registry.of_type(Trip) == [trip]


@pytest.mark.parametrize("stays", [True, False])
async def test_a_copy_of_a_child_is_new_if_the_child_stays_and_else_is_that_child(registry, trip, stays):
    async def split(trip: Trip, entities: Entities = Context()) -> Stop:
        stop = trip.stops[0] if stays else trip.stops.pop(0)
        return entities.add(stop.model_copy(update={"nights": 9}))

    done = await Agent(tools=[split], entities=registry).invoke(split, trip="Japan")
    (stop,) = await registry.of_type(Stop)
    assert (done.outcome.outputs[0].lineage_id, stop.nights) == (stop.lineage_id, 9)
    assert (stop.lineage_id in lineages(trip)) is not stays
    assert (await registry.get(trip.lineage_id)).stops == trip.stops[0 if stays else 1 :]
