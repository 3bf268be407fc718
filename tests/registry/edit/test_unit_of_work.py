from contextlib import suppress
from typing import Annotated
from uuid import UUID, uuid4

import pytest

from tests.entities.models import Box, Folder, Stop, Trip, cities, japan
from wakeline import ConflictError, Entity, Invalid, Key, LimitExceeded, NotFound


async def test_get_gives_one_private_object_by_key_lineage_version_or_link(registry):
    stored = await registry.register(japan())
    async with registry.edit() as entities:
        trip = await entities.get(Trip, "Japan")
        assert trip == stored and trip is not stored
        for name in (stored.lineage_id, UUID(stored.lineage_id), stored.ecs_id, stored.ref()):
            assert await entities.get(Trip, name) is trip
        for name in (stored.stops[1].lineage_id, stored.stops[1].ecs_id):
            assert await entities.get(Stop, name) is trip.stops[1]


async def test_a_key_is_tried_before_an_id_but_a_link_is_never_a_key(registry):
    first = await registry.register(japan())
    second = await registry.register(japan(first.lineage_id))
    async with registry.edit() as entities:
        assert (await entities.get(Trip, first.lineage_id), await entities.get(Trip, first.ref())) == (second, first)


async def test_keys_are_unique_per_type_and_may_be_numbers_or_uuids(cold):
    class Numbered(Entity):
        key: Annotated[int, Key]

    class Coded(Entity):
        key: Annotated[UUID, Key]

    registry, code = cold(Numbered, Coded, Trip), uuid4()
    roots = [await registry.register(root) for root in (Numbered(key=2**70), Coded(key=code), japan(str(2**70)))]
    async with registry.edit() as entities:
        names = [(Numbered, 2**70), (Coded, code), (Trip, str(2**70))]
        assert [await entities.get(cls, key) for cls, key in names] == roots


async def test_get_says_what_it_did_not_find(registry):
    trip = await registry.register(japan())
    async with registry.edit() as entities:
        for key in ("Peru", "\ud800", "\0"):
            with pytest.raises(NotFound, match="There is no Trip "):
                await entities.get(Trip, key)
        with pytest.raises(NotFound, match="is a Trip, not a Box"):
            await entities.get(Box, trip.lineage_id)
        with pytest.raises(Invalid, match="Expected an Entity class, got 'Trip'"):
            await entities.get("Trip", "Japan")


async def test_get_sees_the_units_own_additions_renamings_and_removals(registry):
    await registry.register(japan())
    async with registry.edit() as entities:
        old = await entities.get(Trip, "Japan")
        old.title = "Nippon"
        with pytest.raises(NotFound):
            await entities.get(Trip, "Japan")
        new = entities.add(japan())
        assert await entities.get(Trip, "Japan") is new and await entities.get(Trip, "Nippon") is old
        assert await entities.get(Stop, new.stops[0].ref()) is new.stops[0]
        entities.remove(old)
        for name in ("Nippon", old.lineage_id):
            with pytest.raises(NotFound):
                await entities.get(Trip, name)
    assert await registry.of_type(Trip) == [new]


async def test_an_exception_writes_nothing(registry, stored):
    await registry.register(japan())
    before = await stored()
    with pytest.raises(ZeroDivisionError):
        async with registry.edit() as entities:
            (await entities.get(Trip, "Japan")).stops.clear()
            entities.add(Box())
            raise ZeroDivisionError
    assert await stored() == before


async def test_edits_to_an_old_version_merge_onto_the_head(registry):
    trip = await registry.register(japan())
    first = trip.ecs_id
    trip.stops.pop(0)
    await registry.register(trip)
    async with registry.edit() as entities:
        old = await entities.get(Trip, first)
        assert len(old.stops) == 3 and await entities.get(Trip, first) is old
        old.stops[2].city = "Ise"
    assert cities((await registry.get(trip.lineage_id)).stops) == cities(old.stops) == ["Kyoto", "Ise"]


async def test_two_versions_of_one_root_cannot_be_edited_together(registry):
    trip = await registry.register(japan())
    first, trip.words = trip.ecs_id, ["a"]
    await registry.register(trip)
    with pytest.raises(Invalid, match=r"Two copies of one Trip were edited together\. Edit one"):
        async with registry.edit() as entities:
            for name in (first, "Japan"):
                (await entities.get(Trip, name)).labels.add(name)


async def test_a_removed_root_keeps_its_history_and_can_be_added_again(registry):
    trip = await registry.register(japan())
    async with registry.edit() as entities:
        entities.remove(await entities.get(Trip, "Japan"))
    for id in (trip.lineage_id, trip.stops[0].lineage_id):
        with pytest.raises(NotFound):
            await registry.get(id)
    assert await registry.of_type(Trip) == []
    async with registry.edit() as entities:
        entities.add(await entities.get(Trip, trip.ecs_id))
    assert await registry.history(trip.lineage_id) == [trip, trip]
    assert (await registry.get(trip.lineage_id)).previous_ecs_id == trip.ecs_id


async def test_adding_and_removing_cancel_out(registry, stored):
    await registry.register(japan())
    before = await stored()
    async with registry.edit() as entities:
        entities.remove(entities.add(Box()))
        entities.remove(trip := await entities.get(Trip, "Japan"))
        entities.add(trip)
    assert await stored() == before


async def test_removing_a_child_takes_it_out_of_any_container(registry):
    a, b, c, d, e, kept = (Folder(name=name) for name in "abcdek")
    root = Folder(name="root", main=a, items=[b, kept], named={"c": c}, grid=[[d]], bag={e})
    await registry.register(root)
    async with registry.edit() as entities:
        for child in (a, b, c, d, e):
            entities.remove(await entities.get(Folder, child.lineage_id))
    left = await registry.get(root.lineage_id)
    assert (left.main, left.items, left.named, left.grid, left.bag) == (None, [kept], {}, [[]], set())


async def test_a_required_child_cannot_be_removed(cold):
    class Stay(Entity):
        stop: Stop

    registry = cold(Stay)
    stay = await registry.register(Stay(stop=Stop(city="Nara")))
    with pytest.raises(Invalid, match=r"Stay\.stop: expected an object with the fields of Stop, got null"):
        async with registry.edit() as entities:
            entities.remove(await entities.get(Stop, stay.stop.lineage_id))


async def test_add_and_remove_take_entities_of_listed_types(cold):
    async with cold(Trip).edit() as entities:
        for call in (entities.add, entities.remove):
            with pytest.raises(Invalid, match='Expected an entity, got "Japan"'):
                call("Japan")
        with pytest.raises(Invalid, match=r"Box is not among the entity types \(Trip, Stop, Cruise\)\. List it"):
            entities.add(Box())


async def test_a_key_cannot_be_repeated(registry, stored):
    await registry.register(japan())
    other = await registry.register(japan("Peru"))
    before, other.title = await stored(), "Japan"
    for roots in ([japan()], [other], [japan("New"), japan("New")]):
        with pytest.raises(ConflictError, match=r"Trip\.title must be unique, and another Trip has") as raised:
            async with registry.edit() as entities:
                for root in roots:
                    entities.add(root)
        assert [(each.path, each.incoming) for each in raised.value.conflicts] == [("/title", root.title)]
    assert await stored() == before


async def test_two_roots_can_swap_keys_in_one_commit(registry):
    a, b = await registry.register(japan("a")), await registry.register(japan("b"))
    async with registry.edit() as entities:
        first, second = await entities.get(Trip, "a"), await entities.get(Trip, "b")
        first.title, second.title = "b", "a"
    async with registry.edit() as entities:
        assert [(await entities.get(Trip, key)).lineage_id for key in "ab"] == [b.lineage_id, a.lineage_id]
    with pytest.raises(ConflictError):
        await registry.register(japan("a"))


@pytest.mark.parametrize("key", [" ", "$a.b/c", "\0", "é" * 1024])
async def test_any_text_can_be_a_key(registry, key):
    trip = await registry.register(japan(key))
    async with registry.edit() as entities:
        assert await entities.get(Trip, key) == trip


async def test_a_key_that_cannot_be_indexed_is_refused(registry, stored):
    with pytest.raises(LimitExceeded, match=r"The key of a Trip can have 1024 characters\. Use a shorter one"):
        await registry.register(japan("a" * 1025))
    with pytest.raises(Invalid, match="lone surrogate"):
        await registry.register(japan("\ud800"))
    assert not any(await stored())


@pytest.mark.parametrize("fails", [False, True])
async def test_a_unit_that_has_ended_refuses_additions_and_removals(registry, fails):
    trip = await registry.register(japan())
    with suppress(KeyError):
        async with registry.edit() as entities:
            if fails:
                raise KeyError
    for late in (entities.add, entities.remove):
        with pytest.raises(Invalid, match="This unit of work has ended"):
            late(trip)


async def test_a_repeated_key_does_not_advise_repeating_the_edit(registry):
    await registry.register(japan())
    with pytest.raises(ConflictError, match=r"changed: use another key, or edit the entity that has this one\.$"):
        await registry.register(japan())


async def test_a_root_that_is_added_and_then_moved_into_another_is_kept(registry):
    async with registry.edit() as entities:
        trip, stop = entities.add(Trip(title="Japan")), entities.add(Stop(city="Uji"))
        entities.remove(stop)
        trip.stops.append(stop)
    assert ((await registry.get(trip.lineage_id)).stops, await registry.of_type(Stop)) == ([stop], [])
