import asyncio

import pytest

from tests.entities.models import Span, Stop, Trip, japan
from tests.registry.editing import change, last, move, nights, remove, routes, shown, told
from wakeline import CommitKind, ConflictPolicy, Invalid, NotFound
from wakeline.registry.branches.revert import revert
from wakeline.registry.registry import view_of


@pytest.fixture
async def trip(registry):
    return await registry.register(japan())


async def reverted_by(registry, *commits):
    found = {commit.id: commit.reverted_by for commit in await registry.commits()}
    return [found[commit.id] for commit in commits]


async def clashing(registry, trip):
    """Return a commit that set the nights of two stops, after a later commit has changed the first stop again."""
    trip.stops[0].nights = trip.stops[1].nights = 2
    await registry.register(trip)
    made = await last(registry)
    await change(registry, trip.stops[0], nights=3)
    return made


async def test_a_revert_keeps_what_someone_else_changed_since(registry, cold, trip):
    made = await change(registry, trip.stops[0], "agent", nights=2)
    await change(registry, trip.stops[1], "ben", nights=3)
    report = await cold().revert(made.id, author="cy")
    assert (report.ok, report.conflicts, shown(report.changes)) == (True, [], [("/stops/0/nights", 2, 1)])
    assert (report.commit.kind, report.commit.author, report.commit.reverts) == (CommitKind.REVERT, "cy", [made.id])
    assert await nights(cold(), trip) == [1, 3, 1]
    assert await reverted_by(registry, made) == [report.commit.id]


@pytest.mark.parametrize("dry_run", [False, True])
async def test_a_conflict_writes_nothing_and_gives_the_path_with_all_three_values(registry, trip, stored, dry_run):
    made = await clashing(registry, trip)
    before = await stored()
    report = await registry.revert(made, dry_run=dry_run)
    assert (report.ok, report.commit, report.changes) == (False, None, [])
    assert told(report.conflicts) == [("/stops/0/nights", 2, 3, 1)]
    assert await stored() == before


@pytest.mark.parametrize(("policy", "result"), [(ConflictPolicy.KEEP_CURRENT, [3, 1, 1]), ("overwrite", [1, 1, 1])])
async def test_a_policy_settles_a_conflict_as_its_dry_run_showed(registry, trip, stored, policy, result):
    made = await clashing(registry, trip)
    before = await stored()
    preview = await registry.revert(made, on_conflict=policy, dry_run=True)
    assert (preview.ok, preview.commit, await stored()) == (True, None, before)
    report = await registry.revert(made, on_conflict=policy)
    assert (report.ok, report.changes, report.conflicts) == (True, preview.changes, preview.conflicts)
    assert told(report.conflicts) == [("/stops/0/nights", 2, 3, 1)]
    assert await nights(registry, trip) == result


async def test_reverting_a_creation_deletes_it_and_frees_its_key(registry, trip):
    await registry.revert(await last(registry))
    assert await routes(registry) == {}
    assert await registry.get(trip.ecs_id) == trip
    await registry.register(japan())


async def test_a_creation_that_was_edited_since_is_a_conflict(registry, trip):
    made = await last(registry)
    await change(registry, trip.stops[0], nights=2)
    assert not (await registry.revert(made)).ok
    assert (await registry.revert(made, on_conflict="keep_current")).commit is None
    assert await nights(registry, trip) == [2, 1, 1]
    await registry.revert(made, on_conflict="overwrite")
    assert await routes(registry) == {}


async def test_a_creation_that_is_already_gone_reverts_to_nothing(registry, trip):
    made = await last(registry)
    await remove(registry, trip)
    report = await registry.revert(made)
    assert (report.ok, report.commit, report.conflicts) == (True, None, [])


@pytest.mark.parametrize("part", [lambda trip: trip, lambda trip: trip.stops[1]], ids=["root", "child"])
async def test_reverting_a_deletion_restores_the_same_lineages_in_their_places(registry, cold, trip, part):
    await cold().revert(await remove(registry, part(trip)))
    assert await cold().of_type(Trip) == [trip]
    assert (await cold().get(part(trip).lineage_id)).previous_ecs_id == part(trip).ecs_id


@pytest.mark.parametrize("policy", ConflictPolicy)
async def test_no_policy_restores_a_root_whose_key_was_taken(registry, trip, policy):
    made = await remove(registry, trip)
    await registry.register(Trip(title="Japan"))
    report = await registry.revert(made, on_conflict=policy)
    assert (report.ok, [conflict.path for conflict in report.conflicts]) == (False, ["/title"])


async def test_a_revert_that_would_fail_validation_is_a_conflict(registry):
    span = await registry.register(Span())
    made = await change(registry, span, high=50)
    await change(registry, span, low=30)
    report = await registry.revert(made, on_conflict="overwrite")
    assert not report.ok
    assert "low is above high" in report.conflicts[0].message


async def test_a_revert_follows_an_entity_and_takes_its_later_edits_along(registry, cold, trip):
    stop, other = trip.stops[0], await registry.register(Trip(title="Other"))
    edit, moved = await change(registry, stop, nights=2), await move(registry, stop, other)
    await cold().revert(edit)
    assert await nights(registry, other) == [1]
    await change(registry, stop, city="Edo")
    await cold().revert(moved)
    assert await routes(registry) == {"Japan": ["Edo", "Kyoto", "Nara"], "Other": []}
    assert (await cold().get(stop.lineage_id)).city == "Edo"


async def test_several_commits_are_undone_as_one_around_the_edits_between_them(registry, trip):
    made = [await change(registry, trip.stops[0], nights=2)]
    await change(registry, trip.stops[0], "ben", city="Edo")
    await registry.register(japan("Other"))
    made += [await last(registry), await change(registry, trip.stops[0], nights=3)]
    report = await revert(view_of(registry), [commit.id for commit in made])
    assert (await routes(registry), await nights(registry, trip)) == ({"Japan": ["Edo", "Kyoto", "Nara"]}, [1, 1, 1])
    assert await reverted_by(registry, *made) == [report.commit.id] * 3


async def test_reverting_twice_or_reverting_no_commits_changes_nothing(registry, trip, stored):
    made = await change(registry, trip.stops[0], nights=2)
    await registry.revert(made)
    await change(registry, trip.stops[0], nights=2)
    before = await stored()
    for report in (await registry.revert(made), await revert(view_of(registry), [])):
        assert (report.ok, report.commit, report.changes) == (True, None, [])
    assert await stored() == before


async def test_each_revert_of_a_revert_flips_the_whole_chain(registry, trip):
    chain = [await change(registry, trip.stops[0], nights=2)]
    for expected in (1, 2, 1, 2):
        chain.append((await registry.revert(chain[-1])).commit)
        assert await nights(registry, trip) == [expected, 1, 1]
        undone = [chain[at + 1].id if (len(chain) - at) % 2 == 0 else None for at in range(len(chain))]
        assert await reverted_by(registry, *chain) == undone
    again = await registry.revert(chain[0])
    assert (await nights(registry, trip), await reverted_by(registry, chain[0])) == ([1, 1, 1], [again.commit.id])


async def test_a_commit_that_is_named_twice_is_undone_once(registry, trip):
    made = await change(registry, trip.stops[0], nights=2)
    assert (await revert(view_of(registry), [made.id, made.id])).commit.reverts == [made.id]


async def test_a_run_that_holds_an_undo_and_its_redo_is_undone_once(registry, trip):
    chain = [await change(registry, trip.stops[0], nights=2)]
    for _ in range(2):
        chain.append((await registry.revert(chain[-1])).commit)
    assert (await revert(view_of(registry), [commit.id for commit in chain])).ok
    assert await nights(registry, trip) == [1, 1, 1]
    assert await reverted_by(registry, chain[0]) != [None]


@pytest.mark.parametrize("policy", [ConflictPolicy.FAIL, ConflictPolicy.OVERWRITE])
async def test_concurrent_reverts_of_one_commit_undo_it_once(registry, cold, trip, policy):
    made = await change(registry, trip.stops[0], nights=2)
    racers = registry, registry, cold(), cold()
    reports = await asyncio.gather(*(each.revert(made, on_conflict=policy) for each in racers))
    assert [(report.ok, report.conflicts) for report in reports] == [(True, [])] * 4
    assert [report.commit.id for report in reports if report.commit] == await reverted_by(registry, made)
    assert len(await registry.commits()) == 3


async def test_concurrent_reverts_of_different_commits_all_hold(registry, cold, trip):
    made = [await change(registry, stop, nights=2) for stop in trip.stops]
    await asyncio.gather(*(cold().revert(commit) for commit in made))
    assert await nights(registry, trip) == [1, 1, 1]


async def test_a_commit_on_a_branch_is_reverted_there(registry, trip):
    branch = await registry.branch()
    report = await registry.revert(await change(branch, trip.stops[0], nights=2))
    assert (report.commit.branch_id, await branch.changes(), len(await registry.commits())) == (branch.id, [], 1)


async def test_a_branch_cannot_revert_a_commit_of_the_main_data(registry, trip):
    with pytest.raises(Invalid, match="was not made on this branch"):
        await (await registry.branch()).revert(await last(registry))
    assert await registry.of_type(Trip) == [trip]


async def test_an_unknown_commit_or_policy_is_refused(registry, trip):
    with pytest.raises(NotFound, match="There is no commit 'nothing'"):
        await registry.revert("nothing")
    with pytest.raises(Invalid, match="on_conflict must be one of"):
        await registry.revert(await last(registry), on_conflict="force")


@pytest.mark.parametrize("still_there", [True, False])
async def test_a_root_that_a_policy_restores_does_not_double_a_child_that_had_left(registry, cold, trip, still_there):
    stop, other = trip.stops[0], await registry.register(Trip(title="Other"))
    made = await change(registry, trip, words=["edited"])
    await move(registry, stop, other)
    for each in [trip] if still_there else [trip, other]:
        await remove(registry, each)
    assert (await registry.revert(made, on_conflict="overwrite")).ok
    assert [city for route in (await routes(cold())).values() for city in route].count("Tokyo") == 1
    assert await cold().get(stop.lineage_id) == stop


async def test_a_conflict_over_an_emptied_field_shows_the_entity_that_is_there_now(registry, trip):
    made = await change(registry, trip, best=Stop(city="Uji"))
    await change(registry, trip, best=Stop(city="Kobe"))
    (conflict,) = (await registry.revert(made)).conflicts
    assert (conflict.path, conflict.base["city"], conflict.current["city"]) == ("/best", "Uji", "Kobe")
