import asyncio
import itertools

import bson
import pytest
from hypothesis import given, settings

from tests.entities.models import Box, Folder, Span, Stop, Trip, cities, copy, japan
from tests.entities.strategies import any_edits, apply, assert_nothing_lost, growth, walk
from wakeline import ConflictError, EntityRegistry, LimitExceeded, MemoryStore, NotFound, Principal, Unavailable, diff
from wakeline.limits import limits
from wakeline.records.commits import Commit
from wakeline.records.versions import Version
from wakeline.storage.documents import to_document
from wakeline.storage.store import Query


class Observed:
    """A real store that shows each batch to a function before writing it."""

    def __init__(self, store, observe):
        self._store, self._observe = store, observe

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def write(self, batch):
        await self._observe(batch)
        await self._store.write(batch)


@pytest.fixture
def observed(store, tenant):
    return lambda observe: EntityRegistry(Observed(store, observe), [Trip, Box], principal=Principal("ana", tenant))


async def at_once(cold, *edits):
    """Run each edit in its own registry, all reading before any commits. Return each edit's conflict or None."""
    barrier = asyncio.Barrier(len(edits))

    async def run(edit):
        try:
            async with cold().edit(merge=True) as entities:
                edit(entities, *await entities.find(Trip))
                await barrier.wait()
        except ConflictError as error:
            return error

    return await asyncio.gather(*map(run, edits))


async def assert_one_line(registry, lineage_id, length):
    history = await registry.history(lineage_id)
    assert [each.previous_ecs_id for each in history] == [None, *(each.ecs_id for each in history[:-1])]
    assert len(history) == length
    return history[-1]


async def test_writers_that_append_to_one_list_are_all_kept(registry, cold):
    trip = await registry.register(Trip(title="Japan"))
    edits = [lambda _, trip, city=city: trip.stops.append(Stop(city=city)) for city in "abcdef"]
    assert await at_once(cold, *edits) == [None] * 6
    assert sorted(cities((await assert_one_line(registry, trip.lineage_id, 7)).stops)) == list("abcdef")


async def test_writers_that_edit_different_fields_are_both_kept(registry, cold):
    trip = await registry.register(japan())
    edits = [lambda _, t: setattr(t.stops[0], "city", "Edo"), lambda _, t: setattr(t.stops[0], "nights", 4)]
    assert await at_once(cold, *edits) == [None, None]
    stop = await assert_one_line(registry, trip.stops[0].lineage_id, 3)
    assert (stop.city, stop.nights) == ("Edo", 4)


async def test_of_writers_that_edit_one_field_one_wins_and_the_other_writes_nothing(registry, cold):
    trip = await registry.register(japan())

    def spend(entities, trip):
        trip.budget.amount -= 10
        entities.add(Box(value="receipt"))

    (error,) = filter(None, await at_once(cold, spend, spend))
    assert [(c.path, c.base, c.current, c.incoming) for c in error.conflicts] == [("/budget/amount", 100, 90, 90)]
    assert (await assert_one_line(registry, trip.lineage_id, 2)).budget.amount == 90
    assert len(await registry.of_type(Box)) == 1


async def test_of_writers_that_take_one_key_one_wins(registry, cold):
    (error,) = filter(None, await at_once(cold, *[lambda entities: entities.add(japan())] * 2))
    assert "must be unique" in str(error) and len(await registry.of_type(Trip)) == 1


async def test_of_writers_that_move_one_entity_to_different_roots_one_wins(registry, cold):
    for trip in (japan("a"), Trip(title="b"), Trip(title="c")):
        await registry.register(trip)
    edits = [lambda _, a, b, c: b.stops.append(a.stops.pop()), lambda _, a, b, c: c.stops.append(a.stops.pop())]
    (error,) = filter(None, await at_once(cold, *edits))
    assert "was moved to two places" in str(error)
    assert sorted(len(trip.stops) for trip in await registry.of_type(Trip)) == [0, 1, 2]


@pytest.mark.parametrize("second", [lambda stop: stop, copy])
async def test_one_new_entity_never_lands_in_two_roots(registry, cold, second):
    stop = Stop(city="Nara")
    trips = Trip(title="a", best=stop), Trip(title="b", best=second(stop))
    results = await asyncio.gather(*(cold().register(trip) for trip in trips), return_exceptions=True)
    assert {type(result) for result in results} <= {Trip, ConflictError}
    lineages = [trip.best.lineage_id for trip in await registry.of_type(Trip)]
    assert len(set(lineages)) == len(lineages) == sum(type(result) is Trip for result in results) > 0


async def test_an_edit_follows_an_entity_that_moved_to_another_root_meanwhile(registry, cold):
    a, b = await registry.register(japan("a")), await registry.register(Trip(title="b"))
    late = await cold().get(a.lineage_id)
    b.best = a.stops.pop()
    await registry.register(b)
    late.stops[2].nights = 6
    await cold().register(late)
    assert (await registry.get(b.lineage_id)).best.nights == 6
    assert cities(late.stops) == ["Tokyo", "Kyoto"]


async def test_a_deletion_and_an_edit_conflict_whichever_is_first(registry):
    trip = await registry.register(japan())
    stale, trip.words = copy(trip), ["edited"]
    await registry.register(trip)
    with pytest.raises(ConflictError, match="Trip was changed on one side and removed on the other"):
        async with registry.edit() as entities:
            entities.remove(stale)
    async with registry.edit() as entities:
        entities.remove(copy(trip))
    trip.words.append("again")
    with pytest.raises(ConflictError, match="Trip was changed on one side and removed on the other"):
        await registry.register(trip)


async def test_edits_that_are_only_invalid_together_conflict(registry):
    ours = await registry.register(Span())
    theirs = copy(ours)
    ours.low, theirs.high = 6, 4
    await registry.register(ours)
    with pytest.raises(ConflictError, match=r"low is above high.* read the data again"):
        await registry.register(theirs)
    assert await registry.get(ours.lineage_id) == ours


@settings(max_examples=100)
@given(growth, any_edits, any_edits)
async def test_two_writers_over_several_roots_conflict_or_lose_nothing(steps, our_edits, their_edits):
    registry = EntityRegistry(MemoryStore(), [Folder])
    base = [await registry.register(root) for root in apply([Folder(name=name) for name in "pqr"], steps, "b")]

    async def edit(entities, edits, side):
        return [*map(copy, apply(await entities.find(Folder), edits, side))]

    try:
        async with registry.edit() as late:
            theirs = await edit(late, their_edits, "y")
            async with registry.edit() as early:
                ours = await edit(early, our_edits, "x")
    except ConflictError:
        assert await registry.of_type(Folder) == ours
    else:
        assert_nothing_lost(base, ours, theirs, await registry.of_type(Folder))
    for root in await registry.of_type(Folder):
        for folder in walk(root):
            assert (await registry.get(folder.lineage_id)).root_ecs_id == root.ecs_id


async def test_one_edit_in_a_flat_list_of_10000_children_writes_a_few_kilobytes():
    store, sizes = MemoryStore(), []

    async def measure(batch):
        documents = [*map(to_document, batch.inserts), *(dict(update.values) for update in batch.updates)]
        sizes.append(sum(len(bson.encode(document)) for document in documents))

    registry = EntityRegistry(Observed(store, measure), [Trip])
    trip = await registry.register(Trip(title="Long", stops=[Stop(city=str(number)) for number in range(10_000)]))
    first = copy(trip)
    sizes.clear()
    for at in (0, 5000, 9999):
        trip.stops[at].nights = 2
        await registry.register(trip)
    assert len(sizes) == 3 and max(sizes) < 8000
    loaded = await EntityRegistry(store, [Trip]).get(trip.lineage_id)
    assert [change.path for change in diff(first, loaded)] == [f"/stops/{at}/nights" for at in (0, 5000, 9999)]


@pytest.fixture
def large(monkeypatch):
    """Return a function that makes a trip which is too large for one transaction."""
    monkeypatch.setattr("wakeline.registry.commit.commit._MOST_RECORDS", 40)
    return lambda: Trip(title="Long", stops=[Stop(city=str(number)) for number in range(100)])


async def test_a_large_commit_is_invisible_until_it_exists(observed, cold, large, store, tenant):
    trip, ahead = large(), []

    async def look(batch):
        ahead.append(await store.count(Version, Query(tenant)))
        for id in (trip.lineage_id, trip.ecs_id, trip.stops[0].lineage_id, trip.stops[0].ecs_id):
            with pytest.raises(NotFound):
                await cold().get(id)
        assert await cold().history(trip.stops[0].lineage_id) == await cold().of_type(Trip) == []

    await observed(look).register(trip)
    assert ahead[:2] == [0, 40] and ahead[-1] == 101
    assert await cold().get(trip.lineage_id) == trip
    assert await cold().history(trip.stops[0].lineage_id) == [trip.stops[0]]


async def test_a_large_commit_that_dies_leaves_no_trace_and_can_be_made_again(observed, cold, large):
    async def die(batch):
        if any(isinstance(record, Commit) for record in batch.inserts):
            raise Unavailable("The connection was lost")

    trip = await cold().register(large())
    for stop in trip.stops:
        stop.nights = 2
    trip.best = Stop(city="New")
    for _ in range(2):
        with pytest.raises(Unavailable):
            await observed(die).register(trip)
    assert (await cold().get(trip.stops[0].lineage_id)).nights == 1
    assert await cold().history(trip.best.lineage_id) == []
    await cold().register(trip)
    assert await assert_one_line(cold(), trip.stops[0].lineage_id, 2) == trip.stops[0]
    assert await cold().get(trip.lineage_id) == trip


async def test_a_large_commit_that_loses_a_race_is_merged_and_clears_up(observed, cold, large, store, tenant):
    trip = await cold().register(Trip(title="Long"))
    rival, writes = copy(trip), itertools.count()
    rival.words.append("first")

    async def overtake(batch):
        if next(writes) == 1:
            await cold().register(rival)

    trip.stops = large().stops
    await observed(overtake).register(trip)
    assert await cold().get(trip.lineage_id) == trip and (trip.words, len(trip.stops)) == (["first"], 100)
    assert await store.count(Version, Query(tenant)) == 3 + 100


async def test_an_entitys_own_values_are_limited(registry, cold, stored):
    with pytest.raises(LimitExceeded, match=r"Box.value: one entity's own values can take 8,388,608 bytes.* Split"):
        await registry.register(Box(value="x" * 2**23))
    assert not any(await stored())
    box = await registry.register(Box(value=[Box(value=letter * (2**23 - 100)) for letter in "xyz"]))
    assert await cold().get(box.lineage_id) == box


async def test_entities_in_a_root_and_roots_in_a_commit_are_limited(registry, stored, monkeypatch):
    monkeypatch.setattr(limits(), "max_root_entities", 3)
    monkeypatch.setattr(limits(), "max_commit_roots", 2)
    with pytest.raises(LimitExceeded, match=r"Trip would hold 4 entities, and the limit is 3 \(--max-root-ent"):
        await registry.register(japan())
    with pytest.raises(LimitExceeded, match=r"would change 3 roots, and the limit is 2 \(--max-commit-roots"):
        async with registry.edit() as entities:
            for _ in range(3):
                entities.add(Box())
    assert not any(await stored())
