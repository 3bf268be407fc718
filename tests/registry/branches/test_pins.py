import pytest

from tests.entities.models import Stop, Trip, japan
from tests.registry.editing import change, fork, last, move, nights, remove, routes, told


@pytest.fixture
async def trip(registry):
    return await registry.register(japan())


async def nights_in_forks(registry, trip, *made):
    return [await nights(await fork(registry, [trip.lineage_id], commit.order), trip) for commit in made]


async def test_a_fork_holds_pinned_roots_as_they_were_and_reads_others_as_they_are(registry, trip):
    gone, free = await registry.register(Trip(title="Gone")), await registry.register(Trip(title="Free"))
    moment = await last(registry)
    await change(registry, trip, title="Nippon")
    await change(registry, free, title="Freed")
    await remove(registry, gone)
    late = await registry.register(Trip(title="Late"))
    forked = await fork(registry, [each.lineage_id for each in (trip, gone, late, japan())], moment.order)
    assert (list(await routes(forked)), await forked.changes()) == (["Japan", "Gone", "Freed"], [])
    async with forked.edit() as entities:
        assert (await entities.get(Trip, "Japan")).ecs_id == trip.ecs_id
    assert (await forked.merge()).commit is None
    assert list(await routes(forked)) == ["Nippon", "Freed", "Late"]


async def test_pins_without_an_order_hold_roots_as_they_are_now(registry, trip):
    await change(registry, trip.stops[0], nights=2)
    forked = await fork(registry, [trip.lineage_id], None)
    await change(registry, trip.stops[0], nights=3)
    assert await nights(forked, trip) == [2, 1, 1]


async def test_a_fork_merges_only_what_was_changed_on_it(registry, trip):
    moment = await last(registry)
    await change(registry, trip.stops[0], nights=2)
    apart, clashing = [await fork(registry, [trip.lineage_id], moment.order) for _ in range(2)]
    await change(apart, trip.stops[1], nights=3)
    await change(clashing, trip.stops[0], nights=4)
    await apart.merge()
    assert await nights(registry, trip) == [2, 3, 1]
    assert told((await clashing.merge()).conflicts) == [("/stops/0/nights", 1, 2, 4)]


async def test_a_child_that_has_moved_since_is_found_in_its_pinned_root(registry, trip):
    stop, other = trip.stops[0], await registry.register(Trip(title="Other"))
    moment = await last(registry)
    await move(registry, stop, other)
    forked = await fork(registry, [trip.lineage_id, other.lineage_id], moment.order)
    await change(forked, stop, nights=2)
    assert await nights(forked, trip) == [2, 1, 1]
    await forked.merge()
    assert await nights(registry, other) == [2]


async def test_pinning_a_root_that_had_become_a_child_does_not_hide_it(registry, trip):
    stop = await registry.register(Stop(city="Uji"))
    moment = await move(registry, stop, trip)
    assert await (await fork(registry, [stop.lineage_id], moment.order)).get(stop.lineage_id) == stop


async def test_a_fork_of_a_branch_sees_what_the_branch_saw_before_and_after_its_merge(registry, trip):
    branch, (first, second, third) = await registry.branch(), trip.stops
    made = [await last(registry), await change(registry, first, nights=2), await change(branch, second, nights=3)]
    made += [await change(registry, third, nights=4)]
    seen = [[1, 1, 1], [2, 1, 1], [2, 3, 1], [2, 3, 1]]
    assert await nights_in_forks(branch, trip, *made) == seen
    await branch.merge()
    made += [await last(registry), await change(registry, first, nights=5)]
    seen += [[2, 3, 4], [5, 3, 4]]
    assert await nights_in_forks(branch, trip, *made) == seen
    made += [await change(branch, first, nights=6)]
    assert await nights_in_forks(branch, trip, *made) == [*seen, [6, 3, 4]]


@pytest.mark.parametrize("edited", [False, True])
async def test_a_fork_of_a_fork_sees_what_that_had_pinned(registry, trip, edited):
    forked = await fork(registry, [trip.lineage_id], None)
    moment = await change(registry, trip.stops[0], nights=2)
    if edited:
        await change(forked, trip.stops[1], nights=3)
    assert await nights_in_forks(forked, trip, moment) == [[1, 1, 1]]
    await forked.merge()
    assert await nights_in_forks(forked, trip, moment) == [[1, 1, 1]]


async def test_a_fork_has_a_root_that_its_branch_made_and_deleted_before_merging(registry):
    branch = await registry.branch()
    trip = await branch.register(japan())
    moment = await last(branch)
    await remove(branch, trip)
    await branch.merge()
    assert await (await fork(branch, [trip.lineage_id], moment.order)).of_type(Trip) == [trip]
