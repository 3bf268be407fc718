import asyncio

import pytest

from tests.entities.models import Folder, Stop, Trip, japan
from tests.registry.editing import change, move, nights, remove, routes, shown, told
from wakeline import CommitKind, ConflictError, ConflictPolicy, Invalid, LimitExceeded, NotFound
from wakeline.registry.branches import branches


@pytest.fixture
async def trip(registry):
    return await registry.register(japan())


@pytest.fixture
async def branch(registry):
    return await registry.branch()


async def titles(registry, where=None):
    async with registry.edit() as entities:
        return [trip.title for trip in await entities.find(Trip, where)]


async def by_key(registry, title):
    async with registry.edit() as entities:
        return await entities.get(Trip, title)


async def test_a_branch_keeps_its_edits_apart_and_reads_other_roots_from_its_parent(registry, cold, trip, branch):
    other = await registry.register(japan("Other"))
    await change(branch, trip.stops[0], nights=2)
    await change(registry, trip.stops[1], nights=3)
    await change(registry, other.stops[0], nights=4)
    again = await cold().branch(branch.id)
    assert (await nights(again, trip), await nights(again, other)) == ([2, 1, 1], [4, 1, 1])
    assert await nights(registry, trip) == [1, 3, 1]
    assert shown(await again.changes()) == [("/stops/0/nights", 1, 2)]


async def test_find_and_keys_on_a_branch_see_its_edits_additions_and_deletions(registry, branch):
    a, b, _ = [await registry.register(Trip(title=title, words=["old"])) for title in "abc"]
    await change(branch, a, title="z", words=["new"])
    await remove(branch, b)
    await branch.register(Trip(title="d", words=["new"]))
    assert (await titles(branch), await titles(registry)) == (["z", "c", "d"], ["a", "b", "c"])
    assert await titles(branch, {"words": {"contains": "old"}}) == ["c"]
    assert await titles(branch, {"words": {"contains": "new"}}) == ["z", "d"]
    assert (await by_key(branch, "z")).lineage_id == a.lineage_id
    for where, key in ((branch, "a"), (branch, "b"), (branch, b.lineage_id), (registry, "z"), (registry, "d")):
        with pytest.raises(NotFound):
            await by_key(where, key)


async def test_keys_are_unique_among_what_a_branch_sees(registry, trip, branch):
    with pytest.raises(ConflictError, match="must be unique"):
        await branch.register(Trip(title="Japan"))
    await remove(branch, trip)
    await branch.register(Trip(title="Japan"))
    assert (await branch.merge()).ok
    assert await routes(registry) == {"Japan": []}


async def test_a_merge_empties_the_branch_and_leaves_it_open(registry, cold, trip, branch):
    await change(branch, trip.stops[0], nights=2)
    await change(registry, trip.stops[1], nights=3)
    report = await branch.merge(author="ben")
    assert (report.commit.kind, report.commit.author, report.commit.branch_id) == (CommitKind.MERGE, "ben", "")
    assert shown(report.changes) == [("/stops/0/nights", 1, 2)]
    assert (await branch.changes(), (await branch.merge()).commit) == ([], None)
    await change(registry, trip.stops[2], nights=4)
    assert await nights(branch, trip) == [2, 3, 4]
    await change(branch, trip.stops[0], nights=5)
    await branch.merge()
    assert await nights(cold(), trip) == [5, 3, 4]


async def test_a_merge_brings_creations_deletions_and_moves_as_one_commit_to_revert(registry, cold, trip, branch):
    gone = await registry.register(Trip(title="Gone"))
    before = await routes(registry)
    await move(branch, trip.stops[0], await branch.register(Trip(title="New")))
    await remove(branch, gone)
    await change(registry, trip.stops[0], nights=2)
    report = await branch.merge()
    assert await routes(cold()) == {"Japan": ["Kyoto", "Nara"], "New": ["Tokyo"]}
    assert (await cold().get(trip.stops[0].lineage_id)).nights == 2
    await registry.revert(report.commit)
    assert (await routes(cold()), await nights(cold(), trip)) == (before, [2, 1, 1])


async def test_a_dry_run_or_a_conflict_leaves_both_sides_as_they_are(registry, trip, branch, stored):
    await change(branch, trip.stops[0], nights=2)
    await change(registry, trip.stops[0], nights=3)
    before = await stored()
    report = await branch.merge()
    assert (report.ok, report.commit, told(report.conflicts)) == (False, None, [("/stops/0/nights", 1, 3, 2)])
    preview = await branch.merge(on_conflict="overwrite", dry_run=True)
    assert (preview.ok, preview.commit, shown(preview.changes)) == (True, None, [("/stops/0/nights", 3, 2)])
    assert await stored() == before


@pytest.mark.parametrize(("policy", "result"), [("keep_current", [3, 1, 1]), ("overwrite", [2, 1, 1])])
async def test_a_policy_settles_a_merge_for_both_sides(registry, trip, branch, policy, result):
    await change(branch, trip.stops[0], nights=2)
    await change(registry, trip.stops[0], nights=3)
    report = await branch.merge(on_conflict=policy)
    assert (report.ok, len(report.conflicts), await branch.changes()) == (True, 1, [])
    assert await nights(registry, trip) == await nights(branch, trip) == result


async def test_a_child_whose_move_lost_a_merge_is_found_where_it_stayed(registry, trip, branch):
    stop = trip.stops[0]
    await move(branch, stop, await branch.register(Trip(title="New")))
    trip.best = trip.stops.pop(0)
    await registry.register(trip)
    await branch.merge(on_conflict="keep_current")
    assert (await branch.get(stop.lineage_id)).root_ecs_id == trip.ecs_id


async def test_two_roots_swap_keys_through_a_merge_and_its_revert(registry, branch):
    a, b = [await registry.register(Trip(title=title)) for title in "ab"]
    async with branch.edit() as entities:
        first, second = await entities.find(Trip)
        first.title, second.title = "b", "a"
    report = await branch.merge()
    assert (await by_key(registry, "a")).lineage_id == b.lineage_id
    await registry.revert(report.commit)
    assert (await by_key(registry, "a")).lineage_id == a.lineage_id


@pytest.mark.parametrize("policy", ConflictPolicy)
async def test_one_key_made_on_both_sides_is_a_conflict_at_the_merge(registry, branch, stored, policy):
    drafted = await branch.register(japan())
    await registry.register(Trip(title="Japan"))
    assert await by_key(branch, "Japan") == drafted
    before = await stored()
    report = await branch.merge(on_conflict=policy)
    assert (report.ok, [conflict.path for conflict in report.conflicts]) == (False, ["/title"])
    assert await stored() == before
    await change(branch, drafted, title="Nippon")
    assert (await branch.merge()).ok


async def test_a_branch_gives_its_own_root_for_a_key_that_an_older_one_took_since(registry, trip, branch):
    drafted = await branch.register(Trip(title="Nippon"))
    await change(registry, trip, title="Nippon")
    assert await by_key(branch, "Nippon") == drafted


async def test_a_nested_branch_reads_through_its_parents_and_merges_one_level_up(registry, trip, branch):
    inner = await branch.branch()
    await change(branch, trip.stops[0], nights=2)
    await change(inner, trip.stops[1], nights=3)
    assert [await nights(each, trip) for each in (inner, branch, registry)] == [[2, 3, 1], [2, 1, 1], [1, 1, 1]]
    await inner.merge()
    assert [await nights(each, trip) for each in (inner, branch, registry)] == [[2, 3, 1], [2, 3, 1], [1, 1, 1]]


async def test_a_nested_branch_can_be_merged_after_its_parent_was(registry, branch):
    trip, inner = await branch.register(japan()), await branch.branch()
    await change(inner, trip.stops[1], nights=3)
    await branch.merge()
    await change(registry, trip.stops[0], nights=2)
    await inner.merge()
    await branch.merge()
    assert await nights(registry, trip) == [2, 3, 1]


async def test_a_branch_cannot_take_over_a_root_that_gained_a_child_which_it_holds(registry, trip, branch):
    other = await registry.register(Trip(title="Other"))
    await change(branch, trip.stops[0], nights=2)
    await move(registry, trip.stops[0], other)
    with pytest.raises(ConflictError, match="merge the branch first"):
        await change(branch, other, words=["late"])
    await branch.merge()
    assert await nights(registry, other) == [2]


async def test_a_branch_finds_its_own_child_after_its_parent_moved_or_deleted_it(registry, trip, branch):
    stop, other = trip.stops[0], await registry.register(Trip(title="Other"))
    await change(branch, stop, nights=2)
    await move(registry, stop, other)
    await change(branch, stop, city="Edo")
    await remove(registry, other)
    assert (await (await branch.branch()).get(stop.lineage_id)).model_dump() == {"city": "Edo", "nights": 2, "tags": []}


async def test_moving_a_child_on_a_branch_does_not_delete_the_root_that_its_parent_made_of_it(registry, branch):
    root = await registry.register(Folder(name="root", main=Folder(name="middle", main=Folder(name="leaf"))))
    middle, leaf = root.main, root.main.main
    other = await branch.register(Folder(name="other"))
    await change(branch, root, size=1)
    async with registry.edit() as entities:
        entities.remove(freed := await entities.get(Folder, leaf.lineage_id))
        entities.add(freed).size = 2
    async with branch.edit() as entities:
        entities.remove(moved := await entities.get(Folder, middle.lineage_id))
        (await entities.get(Folder, other.lineage_id)).main = moved
    assert (await branch.merge()).ok
    assert await registry.get(leaf.lineage_id) == freed


async def test_a_discarded_branch_can_be_read_but_not_changed(registry, trip, branch):
    await change(branch, trip.stops[0], nights=2)
    made, inner = await change(branch, trip, words=["draft"]), await branch.branch()
    await inner.register(Stop(city="Uji"))
    await (await registry.branch(branch.id)).discard()
    await branch.discard()
    for attempt in (branch.merge, branch.branch, inner.merge, lambda: branch.register(japan("New"))):
        with pytest.raises(Invalid, match="was discarded"):
            await attempt()
    for dry_run in (False, True):
        with pytest.raises(Invalid, match="was discarded"):
            await branch.revert(made, dry_run=dry_run)
    assert (await nights(branch, trip), await nights(registry, trip)) == ([2, 1, 1], [1, 1, 1])


async def test_concurrent_merges_of_one_branch_bring_its_changes_once(registry, cold, trip, branch):
    await change(branch, trip, words=["once"])
    racers = [branch, branch, await cold().branch(branch.id), await cold().branch(branch.id)]
    reports = await asyncio.gather(*(each.merge() for each in racers))
    assert [report.ok for report in reports] == [True] * 4
    assert sum(report.commit is not None for report in reports) == 1
    assert (await registry.get(trip.lineage_id)).words == ["once"]


async def test_edits_that_race_with_a_merge_are_merged_or_stay_on_the_branch(registry, cold, trip, branch):
    await change(branch, trip, words=["first"])
    racers = [change(await cold().branch(branch.id), stop, nights=2) for stop in trip.stops]
    await asyncio.gather(branch.merge(), *racers)
    assert (await branch.merge()).ok
    assert (await nights(registry, trip), (await registry.get(trip.lineage_id)).words) == ([2, 2, 2], ["first"])


async def test_an_unknown_branch_and_one_too_deep_are_refused(registry, branch, monkeypatch):
    for id in ("nothing", ""):
        with pytest.raises(NotFound, match="There is no branch"):
            await registry.branch(id)
    monkeypatch.setattr(branches, "MAX_BRANCH_DEPTH", 1)
    with pytest.raises(LimitExceeded):
        await branch.branch()


async def test_moves_that_form_a_cycle_are_reported_beside_other_conflicts(registry, branch):
    root = await registry.register(Folder(name="root", items=[Folder(name="a"), Folder(name="b")]))
    for side, at in ((branch, 0), (registry, 1)):
        mine = await side.get(root.lineage_id)
        moved = mine.items.pop(at)
        mine.items[0].main, mine.size = moved, 1
        await side.register(mine)
    report = await branch.merge(on_conflict="overwrite")
    assert {each.lineage_id for each in report.conflicts} == {each.lineage_id for each in (root, *root.items)}
