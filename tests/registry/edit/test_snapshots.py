"""A commit skips the objects that a snapshot vouches for, and must find every edit all the same."""

import asyncio
from collections import deque
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from random import Random

import pytest
from pydantic import BaseModel, ConfigDict, PrivateAttr

from tests.counting import CommandCounter
from tests.entities.models import Box, Folder, Span, Stop, Trip, Wrapper, cities, copy, japan
from tests.entities.strategies import walk
from wakeline import Entity, EntityRegistry, Invalid, LimitExceeded, MemoryStore, NotFound, Principal, diff
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.limits import limits


@dataclass
class Point:
    x: int = 0


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")


class Pair(Entity):
    model_config = ConfigDict(validate_assignment=True)
    a: int | bool = 1
    b: int | bool = 2
    point: Point | None = None
    loose: Loose | None = None
    queue: deque[int] | None = None

    @cached_property
    def total(self):
        return self.a + self.b


class Tidy(Entity):
    stops: list[Stop] = []
    _seen: int = PrivateAttr(0)

    def model_post_init(self, context):
        for stop in self.stops:
            stop.nights = max(stop.nights, 1)


TYPES = [Box, Pair, Trip, Span, Folder, Tidy]


@pytest.fixture
def memory():
    store = MemoryStore()
    return lambda: EntityRegistry(store, TYPES)


async def loaded(memory, entity):
    """Store a tree with `entity` as a grandchild. Return a new registry, its copy of the root, and that grandchild."""
    root = await memory().register(Box(value=[*(Box(value=number) for number in range(40)), Box(value=entity)]))
    registry = memory()
    root = await registry.get(root.lineage_id)
    return registry, root, root.value[-1].value


def swap_names(pair):
    a, b = pair.__dict__.pop("a"), pair.__dict__.pop("b")
    pair.__dict__.update(b=a, a=b)


def reorder(box):
    box.value["a"] = box.value.pop("a")


EDITS = {
    "true for 1": (lambda: Box(value=1), lambda box: setattr(box, "value", True)),
    "negative zero": (lambda: Box(value=[0.0]), lambda box: box.value.__setitem__(0, -0.0)),
    "more digits": (lambda: Box(value={"a": Decimal("1.0")}), lambda box: box.value.update(a=Decimal("1.00"))),
    "dict order": (lambda: Box(value={"a": 1, "b": 1}), reorder),
    "dict key": (lambda: Box(value={1: "a"}), lambda box: box.value.update({True: box.value.pop(1)})),
    "set member": (lambda: Box(value={1}), lambda box: (box.value.clear(), box.value.add(1.0))),
    "empty list": (lambda: Box(value=([], ())), lambda box: box.value[0].append(None)),
    "next list": (lambda: Box(value=[[1, 2], [3]]), lambda box: box.value[1].insert(0, box.value[0].pop())),
    "plain model": (lambda: Box(wrapper=Wrapper(inner={"a": [1]})), lambda box: box.wrapper.inner["a"].append(2)),
    "around setattr": (lambda: Box(value=1), lambda box: object.__setattr__(box, "value", 2)),
    "new __dict__": (Pair, lambda pair: setattr(pair, "a", True)),
    "swapped names": (Pair, swap_names),
    "dataclass": (lambda: Pair(point=Point()), lambda pair: setattr(pair.point, "x", 1)),
    "extra field": (lambda: Pair(loose=Loose()), lambda pair: setattr(pair.loose, "x", 1)),
    "foreign class": (lambda: Pair(queue=deque([1])), lambda pair: pair.queue.append(2)),
    "beside a cached property": (Pair, lambda pair: pair.__dict__.update(a=pair.total)),
}


@pytest.mark.parametrize("commits_before", [0, 2])
@pytest.mark.parametrize(("make", "edit"), EDITS.values(), ids=EDITS)
async def test_an_edit_in_place_is_found_however_it_is_made(memory, make, edit, commits_before):
    registry, root, entity = await loaded(memory, make())
    for _ in range(commits_before):
        root.value[0].value += 1
        await registry.register(root)
    before, expected = copy(root), copy(root)
    edit(entity)
    edit(expected.value[-1].value)
    await registry.register(root)
    stored = await memory().get(root.lineage_id)
    assert stored.ecs_id != before.ecs_id and diff(stored, expected) == [] != diff(stored, before)


async def test_a_commit_encodes_only_the_path_to_an_edit(memory, monkeypatch):
    registry, root, stop = await loaded(memory, Stop(city="Nara"))
    drafted, draft = [], TreeEncoder._draft
    monkeypatch.setattr(
        TreeEncoder, "_draft", lambda self, each, *rest: (drafted.append(each), draft(self, each, *rest))[1]
    )
    stop.tags.append("deer")
    await registry.register(root)
    assert drafted == [root, root.value[-1], stop]
    for _ in range(2):  # The first commit also encodes the path of the previous edit, and finds it unchanged.
        drafted.clear()
        root.value[0].value += 1
        await registry.register(root)
    assert drafted == [root, root.value[0]]


async def test_an_edit_that_was_refused_is_refused_again(memory):
    registry, root, span = await loaded(memory, Span())
    span.low = 11
    for _ in range(2):
        with pytest.raises(Invalid, match="low is above high"):
            await registry.register(root)


async def test_an_edit_that_is_made_during_a_commit_is_in_the_next(memory):
    registry, root, stop = await loaded(memory, Stop(city="Nara"))
    stop.nights = 2
    committing = asyncio.create_task(registry.register(root))
    await asyncio.sleep(0)
    stop.nights, root.value[0].value = 3, "late"
    await committing
    assert (await memory().get(stop.lineage_id)).nights == 2
    await registry.register(root)
    assert await memory().get(root.lineage_id) == root and stop.nights == 3


async def test_a_merge_reaches_objects_that_were_skipped(memory):
    registry, root, stop = await loaded(memory, Stop(city="Nara"))
    theirs = await memory().get(stop.lineage_id)
    theirs.nights = 5
    await memory().register(theirs)
    root.value[0].value = "ours"
    await registry.register(root)
    assert root.value[-1].value is stop and (stop.nights, stop.ecs_id) == (5, theirs.ecs_id)
    stop.nights = 1
    await registry.register(root)
    assert (await memory().get(stop.lineage_id)).nights == 1


async def test_an_edit_to_a_list_that_two_entities_share_changes_both(memory):
    registry, root, trip = await loaded(memory, japan())
    trip.stops[0].tags = trip.stops[1].tags
    await registry.register(root)
    trip.stops[1].tags.append("both")
    await registry.register(root)
    assert [stop.tags for stop in (await memory().get(trip.lineage_id)).stops] == [["both"], ["both"], []]


async def test_what_model_post_init_changes_is_an_edit(memory, monkeypatch):
    with monkeypatch.context() as earlier:  # A commit would store what the method changes.
        earlier.setattr(Tidy, "model_post_init", lambda self, context: None)
        _, root, _ = await loaded(memory, Tidy(stops=[Stop(city="Nara", nights=0)]))
    registry = memory()
    root = await registry.get(root.lineage_id)
    tidy = root.value[-1].value
    await registry.register(root)
    assert len(await registry.history(tidy.stops[0].lineage_id)) == 2


async def test_an_unchanged_subtree_cannot_move_past_the_nesting_limit(memory, monkeypatch):
    root = await memory().register(Folder(name="a", main=Folder(name="b", main=Folder(name="c"))))
    root = await memory().get(root.lineage_id)
    monkeypatch.setattr(limits(), "max_nesting", 3)
    root.main = Folder(name="between", main=root.main)
    with pytest.raises(LimitExceeded, match="nested more than 3 deep"):
        await memory().register(root)


@pytest.mark.parametrize("seed", range(10))
async def test_a_tree_that_is_held_across_random_commits_stays_as_it_is_stored(memory, seed):
    chance, registry, removed = Random(seed), memory(), []
    root = await memory().register(Folder(name="root", items=[Folder(name=str(n)) for n in range(70)]))
    root = await registry.get(root.lineage_id)
    for step in range(40):
        for _ in range(chance.randint(0, 3)):
            folders = list(walk(root))
            one, other = chance.choice(folders), chance.choice([root, chance.choice(folders)])
            match chance.randrange(7):
                case 0:
                    one.log.append(str(step))
                case 1:
                    other.items.insert(chance.randint(0, len(other.items)), Folder(name="new"))
                case 2 if other.items:
                    removed.append(other.items.pop(chance.randrange(len(other.items))))
                case 3 if removed and one not in walk(removed[-1]):
                    one.items.append(removed.pop())
                case 4 if other.items and one not in walk(other.items[0]):
                    one.named[str(step)] = other.items.pop(0)
                case 5 if removed:
                    chance.choice(list(walk(removed[-1]))).size += 1
                case _:
                    one.size += 1
        expected = root.model_dump()
        await registry.register(root)
        stored = await memory().get(root.lineage_id)
        assert stored.model_dump() == expected == root.model_dump()
        assert [each.ecs_id for each in walk(stored)] == [each.ecs_id for each in walk(root)]


async def test_an_edit_inside_a_root_commits_without_a_read(store, tenant):
    counter = CommandCounter()
    registry = EntityRegistry(counter.around(store), TYPES, principal=Principal("ana", tenant))
    trip = await registry.get((await registry.register(japan())).lineage_id)
    for city in ("Edo", "Osaka"):
        trip.stops.append(Stop(city=city))
        with counter.counting() as commands:
            await registry.register(trip)
        assert commands == ["write"]


@pytest.mark.parametrize("edits", [True, False])
async def test_a_head_that_moved_unseen_is_merged_with(registry, cold, edits):
    ours = await registry.get((await registry.register(japan())).lineage_id)
    theirs = await cold().get(ours.lineage_id)
    theirs.stops.pop()
    await cold().register(theirs)
    ours.stops[0].nights += edits
    await registry.register(ours)
    assert cities(ours.stops) == ["Tokyo", "Kyoto"] and await cold().get(ours.lineage_id) == ours


async def test_a_root_that_was_purged_unseen_takes_no_edit(registry, cold, stored):
    trip = await registry.get((await registry.register(japan())).lineage_id)
    await cold().purge(trip.lineage_id)
    trip.stops[0].nights, before = 2, await stored()
    with pytest.raises(NotFound, match="was purged"):
        await registry.register(trip)
    assert await stored() == before


async def test_an_edit_to_an_old_version_leaves_the_heads_copy_whole(memory):
    registry = memory()
    trip = await registry.register(japan())
    first, trip.stops[1].nights = trip.ecs_id, 4
    await registry.register(trip)
    async with registry.edit() as entities:
        head, old = await entities.get(Trip, "Japan"), await entities.get(Trip, first)
        old.stops[0].nights = 2
    await registry.register(head)
    assert [stop.nights for stop in (await memory().get(trip.lineage_id)).stops] == [2, 4, 1]


async def test_a_branch_whose_edits_cancel_out_merges_to_nothing(registry):
    trip = await registry.register(japan())
    branch = await registry.branch()
    for nights in (2, 1):
        async with branch.edit() as entities:
            (await entities.get(Trip, "Japan")).stops[0].nights = nights
    assert (await branch.merge()).commit is None and await registry.get(trip.lineage_id) == trip


async def test_a_long_list_stays_whole_when_one_of_the_edited_children_is_as_it_was(memory):
    registry = memory()
    root = await registry.register(Folder(name="root", items=[Folder(name=str(n)) for n in range(200)]))
    branch = await registry.branch()
    root = await branch.get(root.lineage_id)
    root.items[0].size = root.items[-1].size = 1
    await branch.register(root)
    root.items[0].size = 0
    await branch.register(root)
    await branch.merge()
    assert [item.size for item in (await memory().get(root.lineage_id)).items] == [0] * 199 + [1]
