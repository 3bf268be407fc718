import asyncio
from datetime import UTC, datetime

import pytest

from tests.entities.models import Box, Stop, Trip, japan
from tests.registry.editing import change, fork, last, move, nights, remove, routes, told
from wakeline import ConflictError, ConflictPolicy, Invalid, NotFound, Unavailable
from wakeline.records.executions import Invocation
from wakeline.records.versions import Chunk
from wakeline.storage.documents import COLLECTIONS
from wakeline.storage.store import Batch, Query


def private():
    return Trip(title="Private", words=["private"], stops=[Stop(city="Private town")])


@pytest.fixture
async def trip(registry):
    return await registry.register(private())


@pytest.fixture
def traces(store, tenant):
    """Return a function that finds the records, of any kind, that hold private data."""

    async def look():
        records = [record for kind in COLLECTIONS for record in await store.find(kind, Query(tenant))]
        return [record for record in records if "private" in repr(record).lower() or isinstance(record, Chunk)]

    return look


async def test_a_purge_leaves_nothing_of_a_root_in_any_collection(registry, store, tenant, trip, traces):
    other = await registry.register(japan())
    await change(registry, trip, maybe=[Stop(city="Private too") for _ in range(40)])
    merged, discarded, still_open = [await registry.branch() for _ in range(3)]
    for number, branch in enumerate((merged, discarded, still_open, await still_open.branch())):
        await change(branch, trip, title=f"Private {number}")
    await merged.merge()
    await discarded.discard()
    await fork(registry, [trip.lineage_id], None)
    call = {"user": "ana", "branch_id": "", "execution": b"private", "deadline": datetime.now(UTC)}
    await store.write(Batch(inserts=[Invocation(tenant=tenant, id="call", root_ids=[trip.lineage_id], **call)]))
    kinds = {type(record).__name__ for record in await traces()}
    assert kinds == {"Version", "Chunk", "Head", "KeyClaim", "Invocation"}
    await registry.purge(trip.lineage_id)
    assert await traces() == []
    assert await still_open.of_type(Trip) == [other]


async def test_a_purged_root_is_gone_from_another_registrys_warm_cache(registry, cold, trip):
    made, branch = await last(registry), await registry.branch()
    await change(branch, trip, words=[])
    await cold().purge(trip.lineage_id)
    for warm in (registry, branch):
        for id in (trip.lineage_id, trip.ecs_id, trip.stops[0].lineage_id, trip.stops[0].ecs_id):
            for read in (warm.get, warm.blame):
                with pytest.raises(NotFound):
                    await read(id)
        assert await warm.at(trip.lineage_id, made.created_at) is None
        assert await warm.of_type(Trip) == await warm.history(trip.lineage_id) == await warm.changes_of(made) == []
    assert await branch.changes() == []


async def test_a_purge_frees_the_key_and_can_be_repeated(registry, trip):
    await registry.purge(trip.lineage_id)
    again = await registry.register(private())
    await registry.purge(trip.lineage_id)
    assert await registry.of_type(Trip) == [again]


async def test_an_object_that_outlived_a_purge_cannot_be_stored_again(registry, trip, traces):
    branch = await registry.branch()
    await registry.purge(trip.lineage_id)
    trip.words.append("late")
    for where in (registry, branch):
        for late, error in ((trip, NotFound), (Box(value=trip), ConflictError)):
            with pytest.raises(error, match="was purged"):
                await where.register(late)
    assert await traces() == []


async def test_a_late_merge_or_fork_has_all_but_the_purged_root(registry, trip, traces):
    other, branch = await registry.register(japan()), await registry.branch()
    moment = await change(branch, trip.stops[0], nights=2)
    await change(branch, other.stops[0], nights=3)
    await registry.purge(trip.lineage_id)
    assert (await branch.merge(on_conflict="overwrite")).ok
    assert list(await routes(await fork(branch, [trip.lineage_id], moment.order))) == ["Japan"]
    assert (await nights(registry, other), await traces()) == ([3, 1, 1], [])


async def test_a_late_merge_cannot_bring_a_purged_root_back_as_a_child(registry, trip):
    box, branch = await registry.register(Box()), await registry.branch()
    async with branch.edit() as entities:
        (await entities.get(Box, box.lineage_id)).value = moved = await entities.get(Trip, "Private")
        entities.remove(moved)
    await registry.purge(trip.lineage_id)
    report = await branch.merge(on_conflict="overwrite")
    assert (report.ok, told(report.conflicts)) == (False, [("/value", None, None, None)])
    assert await registry.of_type(Box) == [box]


@pytest.mark.parametrize("policy", ConflictPolicy)
async def test_a_late_revert_reports_the_purged_root_and_undoes_at_most_the_rest(registry, trip, traces, policy):
    other = await registry.register(japan())
    async with registry.edit() as entities:
        entities.remove(await entities.get(Trip, "Private"))
        (await entities.get(Trip, "Japan")).stops[0].nights = 2
    await registry.purge(trip.lineage_id)
    report = await registry.revert(await last(registry), on_conflict=policy)
    assert [(each.lineage_id, "was purged" in each.message) for each in report.conflicts] == [(trip.lineage_id, True)]
    assert report.ok is (policy is not ConflictPolicy.FAIL)
    assert (await nights(registry, other), await traces()) == ([1 if report.ok else 2, 1, 1], [])


@pytest.mark.parametrize("emptied", [False, True])
async def test_a_root_that_only_a_branch_ever_had_can_be_purged(registry, traces, emptied):
    branch = await registry.branch()
    trip = await branch.register(private())
    if emptied:
        await remove(branch, trip)
        await branch.merge()
    await registry.purge(trip.lineage_id)
    assert await traces() == []


async def test_a_root_that_became_a_child_can_be_purged_after_its_holder(registry, traces):
    stop, holder = await registry.register(Stop(city="Private")), await registry.register(japan())
    await move(registry, stop, holder)
    with pytest.raises(Invalid, match=f"Purge the root, {holder.lineage_id}"):
        await registry.purge(stop.lineage_id)
    await registry.purge(holder.lineage_id)
    await registry.purge(stop.lineage_id)
    assert await traces() == []


async def test_a_child_that_left_before_a_purge_lives_on(registry, cold):
    trip, other = await registry.register(japan()), await registry.register(Trip(title="Other"))
    await move(registry, trip.stops[0], other)
    await registry.purge(trip.lineage_id)
    await change(cold(), trip.stops[0], nights=2)
    assert [stop.nights for stop in await cold().history(trip.stops[0].lineage_id)] == [1, 2]


async def test_a_purge_that_is_cut_short_hides_the_root_and_is_finished_by_the_next(registry, store, trip, traces):
    async def outage(kind, query):
        raise Unavailable("The database cannot be reached")

    branch = await registry.branch()
    await change(branch, trip, words=[])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "erase", outage)
        with pytest.raises(Unavailable):
            await registry.purge(trip.lineage_id)
    assert await branch.of_type(Trip) == await branch.changes() == await branch.history(trip.lineage_id) == []
    assert (await branch.merge()).commit is None
    await registry.purge(trip.lineage_id)
    assert await traces() == []


async def test_edits_that_race_with_a_purge_leave_nothing_behind(registry, cold, trip, traces):
    writers = [cold(), await cold().branch(), await cold().branch()]
    edits = [change(each, trip, words=["private edit"]) for each in writers]
    purged, *results = await asyncio.gather(registry.purge(trip.lineage_id), *edits, return_exceptions=True)
    assert [each for each in results if isinstance(each, Exception) and not isinstance(each, NotFound)] == []
    assert (purged, await traces()) == (None, [])


async def test_only_a_root_can_be_purged(registry, trip):
    with pytest.raises(Invalid, match="is a child"):
        await registry.purge(trip.stops[0].lineage_id)
    with pytest.raises(NotFound, match="There is no root"):
        await registry.purge(trip.ecs_id)
