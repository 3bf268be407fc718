import itertools
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.entities.models import Folder, Trip, japan
from tests.registry.editing import change, last, move, remove, shown

MOMENT = timedelta(milliseconds=1)


@pytest.fixture(autouse=True)
def an_hour_between_commits(monkeypatch):
    hours = itertools.count()
    monkeypatch.setattr(
        "wakeline.registry.commit.commit.now", lambda: datetime(2030, 1, 1, tzinfo=UTC) + timedelta(hours=next(hours))
    )


async def nights_at(registry, stop, *made):
    found = [await registry.at(stop.lineage_id, commit.created_at) for commit in made]
    return [each and each.nights for each in found]


async def test_at_gives_a_root_as_it_was_and_none_while_it_did_not_exist(registry, cold):
    trip = await registry.register(japan())
    made = [await last(registry), await change(registry, trip, title="Nippon"), await remove(registry, trip)]
    made.append((await registry.revert(made[-1])).commit)
    times = [commit.created_at + shift for commit in made for shift in (-MOMENT, timedelta(0))]
    found = [await cold().at(trip.lineage_id, time) for time in times]
    assert [each and each.title for each in found] == [None, "Japan", "Japan", "Nippon", "Nippon", None, None, "Nippon"]
    assert found[1].ecs_id == trip.ecs_id
    assert await registry.at(japan().lineage_id, times[-1]) is None


async def test_at_respects_an_offset_and_takes_a_time_without_one_as_utc(registry):
    trip = await registry.register(japan())
    time = (await change(registry, trip, title="Nippon")).created_at
    for form in (time.replace(tzinfo=None), time.astimezone(timezone(timedelta(hours=-8)))):
        assert (await registry.at(trip.lineage_id, form)).title == "Nippon"
        assert (await registry.at(trip.lineage_id, form - timedelta(microseconds=1))).title == "Japan"


async def test_at_follows_a_child_between_roots_until_its_root_is_deleted(registry, cold):
    other, trip = await registry.register(Trip(title="Other")), await registry.register(japan())
    stop = trip.stops[0]
    made = [await last(registry), await change(registry, stop, nights=2), await move(registry, stop, other)]
    made += [await remove(registry, trip), await change(registry, stop, nights=3), await remove(registry, other)]
    assert await nights_at(cold(), stop, *made) == [1, 2, 2, 2, 3, None]


async def test_at_finds_no_child_once_an_entity_above_it_is_removed(registry):
    leaf = Folder(name="leaf")
    root = await registry.register(Folder(name="root", main=Folder(name="middle", main=leaf)))
    time = (await remove(registry, root.main)).created_at
    assert await registry.at(leaf.lineage_id, time - MOMENT) == leaf
    assert await registry.at(leaf.lineage_id, time) is None


async def test_a_branch_has_its_parents_past_up_to_where_it_took_a_root_over(registry):
    stop = (await registry.register(japan())).stops[0]
    branch = await registry.branch()
    made = [await change(each, stop, nights=n) for each, n in ((registry, 2), (branch, 3), (registry, 4))]
    assert await nights_at(branch, stop, *made) == [2, 3, 3]
    assert await nights_at(registry, stop, *made) == [2, 2, 4]
    assert [each.nights for each in await branch.history(stop.lineage_id)] == [1, 2, 3]


async def test_a_child_that_changes_roots_on_a_branch_keeps_its_past(registry):
    stop = (await registry.register(japan())).stops[0]
    made = [await last(registry), await change(registry, stop, nights=2)]
    branch = await registry.branch()
    made += [await move(branch, stop, await branch.register(Trip(title="New"))), await change(registry, stop, nights=9)]
    assert await nights_at(branch, stop, *made) == [1, 2, 2, 2]
    assert [each.nights for each in await branch.history(stop.lineage_id)] == [1, 2, 2]


async def test_commits_are_filtered_by_lineage_author_and_branch(registry):
    trip = await registry.register(japan(), author="ana")
    first, branch = await last(registry), await registry.branch()
    edit = await change(registry, trip.stops[0], "ben", nights=2)
    await registry.register(japan("Other"), author="ben")
    other, removal = await last(registry), await remove(registry, trip.stops[1])
    drafted = await change(branch, trip, "ben", words=["draft"])
    assert await registry.commits() == [removal, other, edit, first]
    assert await registry.commits(limit=2) == [removal, other]
    assert await registry.commits(author="ben") == [other, edit]
    assert await registry.commits(trip.lineage_id) == [removal, edit, first]
    assert await registry.commits(trip.lineage_id, author="ben") == [edit]
    assert await registry.commits(trip.stops[0].lineage_id) == [edit, first]
    assert await registry.commits(trip.stops[1].lineage_id) == [removal, first]
    assert await registry.commits(author="nobody") == []
    assert await branch.commits() == [drafted]


async def test_a_child_of_a_large_commit_has_that_commit_in_its_past(registry, monkeypatch):
    monkeypatch.setattr("wakeline.registry.commit.commit._MOST_RECORDS", 2)
    stop = (await registry.register(japan())).stops[0]
    large = await last(registry)
    assert await registry.commits(stop.lineage_id) == [large]
    assert await nights_at(registry, stop, large) == [1]


async def test_the_changes_of_some_commits_leave_out_those_between_them(registry):
    stops = (await registry.register(japan())).stops
    first = await change(registry, stops[0], nights=2)
    await change(registry, stops[1], nights=9)
    second = await change(registry, stops[0], nights=3)
    assert shown(await registry.changes_of(first, second.id)) == [("/stops/0/nights", 1, 3)]
