import pytest

from tests.counting import CommandCounter
from tests.entities.models import Box, Stop, Trip, japan
from tests.registry.editing import change, move, remove
from wakeline import EntityRegistry, Invalid, MemoryStore, MongoStore, NotFound, Principal


async def authors(registry, entity, *paths):
    return [(await registry.blame(entity.lineage_id, path)).commit.author for path in paths]


async def test_blame_gives_the_value_and_the_commit_that_last_set_it(registry, cold):
    trip = await registry.register(japan(), author="ana")
    made = await change(registry, trip.stops[1], "ben", nights=4)
    await change(registry, trip, "cy", words=["far"])
    found = await cold().blame(trip.lineage_id, "/stops/1/nights")
    assert (found.path, found.value, found.commit, found.source) == ("/stops/1/nights", 4, made, None)
    paths = "/title", "/budget/amount", "/stops/1/city", "/stops/1", "/stops", "/words/0", ""
    assert await authors(cold(), trip, *paths) == ["ana", "ana", "ana", "ben", "ben", "cy", "cy"]


async def test_blame_of_an_old_version_ignores_later_commits(registry):
    trip = await registry.register(japan(), author="ana")
    await change(registry, trip.stops[0], "ben", nights=4)
    for old in (trip.stops[0], trip.stops[0].ecs_id):
        found = await registry.blame(old, "/nights")
        assert (found.value, found.commit.author) == (1, "ana")


async def test_blame_tells_a_missing_value_from_a_bad_path_and_an_unknown_entity(registry):
    trip = await registry.register(japan())
    for path in ("/stops/3", "/stops/-1", "/nothing", "/title/0", "/best/city", "/lineage_id"):
        assert await registry.blame(trip, path) is None
    with pytest.raises(Invalid, match="not a JSON Pointer"):
        await registry.blame(trip, "title")
    with pytest.raises(NotFound):
        await registry.blame(japan())


async def test_each_odd_key_is_blamed_on_its_own_commit(registry, cold):
    paths = {"$ref": "$ref", "a.b": "a.b", "a/b": "a~1b", "~": "~0", "~1": "~01", "": ""}
    box = await registry.register(Box(value={"a": {"b": 0}, **dict.fromkeys(paths, 0)}), author="first")
    for key in paths:
        box.value[key] = 1
        await registry.register(box, author=f"set {key}")
    found = await authors(cold(), box, "/value/a/b", *(f"/value/{path}" for path in paths.values()))
    assert found == ["first", *(f"set {key}" for key in paths)]


async def test_blame_follows_an_entity_into_another_root(registry, cold):
    trip, other = await registry.register(japan(), author="ana"), await registry.register(Trip(title="Other"))
    await change(registry, trip.stops[2], "ben", nights=3)
    await move(registry, trip.stops[2], other, "cy")
    assert await authors(cold(), other, "/stops/0/city", "/stops/0/nights", "/stops") == ["ana", "ben", "cy"]


async def test_blame_gives_the_source_of_a_clone(registry, cold):
    trip = await registry.register(japan())
    twin = await registry.register(trip.stops[1].clone(), author="ben")
    found = await cold().blame(twin, "/city")
    assert (found.commit.author, found.source) == ("ben", (trip.stops[1].ecs_id, "/city"))


async def test_blame_looks_through_merges_to_the_commit_on_the_branch(registry, cold):
    trip = await registry.register(japan(), author="ana")
    outer = await registry.branch()
    inner = await outer.branch()
    made = await change(inner, trip.stops[0], "agent", nights=2, tags=["drafted"])
    await change(inner, trip, "adder", best=trip.stops[1].clone())
    await change(registry, trip.stops[0], "ben", city="Edo", tags=["live"])
    await inner.merge(author="merger")
    await outer.merge(author="merger")
    assert (await cold().blame(trip.stops[0].lineage_id, "/nights")).commit == made
    paths = "/title", "/stops/0/city", "/stops/0/tags/0", "/stops/0/tags/1", "/best/city"
    assert await authors(cold(), trip, *paths) == ["ana", "ben", "ben", "agent", "adder"]
    assert (await cold().blame(trip.lineage_id, "/best/city")).source == (trip.stops[1].ecs_id, "/city")


async def test_a_merge_leaves_the_blame_of_a_value_that_was_changed_and_changed_back(registry):
    stop = await registry.register(Stop(city="Nara"), author="ana")
    branch = await registry.branch()
    await change(branch, stop, "agent", city="Uji")
    await change(registry, stop, "ben", nights=2)
    await change(registry, stop, "cy", nights=1)
    await branch.merge(author="merger")
    assert await authors(registry, stop, "/nights", "/city", "/tags", "") == ["cy", "agent", "ana", "agent"]


async def test_what_a_revert_changes_or_restores_is_blamed_on_it(registry):
    trip = await registry.register(japan(), author="ana")
    await registry.revert(await change(registry, trip.stops[0], nights=2), author="ben")
    await registry.revert(await remove(registry, trip.stops[1]), author="cy")
    assert await authors(registry, trip, "/stops/0/city", "/stops/0/nights", "/stops/1/city") == ["ana", "ben", "cy"]


async def blame_costs(store, tenant, counter, lengths):
    """Return the store commands that a cold blame of the oldest and newest value takes, for each history length."""

    def cold():
        return EntityRegistry(store, [Box], principal=Principal("ana", tenant))

    registry, costs = cold(), []
    box = await registry.register(Box(value={"child": Box(value="old"), "count": 1}), author="first")
    for length in lengths:
        while box.value["count"] < length:
            box.value["count"] += 1
            await registry.register(box, author=str(box.value["count"]))
        with counter.counting() as commands:
            assert await authors(cold(), box, "/value/child/value", "/value/count") == ["first", str(length)]
        costs.append(commands)
    return costs


async def test_blame_after_1_000_versions_takes_the_store_calls_that_it_took_after_10(tenant):
    counter = CommandCounter()
    early, late = await blame_costs(counter.around(MemoryStore()), tenant, counter, [10, 1_000])
    assert late == early
    assert set(late) == {"get"}  # Reads by id: a search could hide a walk through the history.


async def test_blame_after_200_versions_takes_the_mongodb_commands_that_it_took_after_10(mongo_url, tenant):
    counter = CommandCounter()
    store = MongoStore(mongo_url, event_listeners=[counter])
    try:
        early, late = await blame_costs(store, tenant, counter, [10, 200])
    finally:
        await store.close()
    assert late == early
    assert 0 < len(late) <= 10
