import pytest
from hypothesis import given, settings

from tests.entities.models import Box, Stop, Trip, japan
from tests.entities.strategies import boxes, exact
from tests.registry.editing import change, nights, remove, routes, told
from wakeline import ConflictError, Entity, EntityRegistry, MemoryStore
from wakeline.entities.references import parse_reference
from wakeline.registry.commit.changeset import Cause
from wakeline.registry.commit.commit import commit
from wakeline.registry.commit.proposals import ProposalOutdated, dump_changeset, load_changeset
from wakeline.registry.edit.entities import Entities
from wakeline.registry.edit.prepare import prepare
from wakeline.registry.edit.references import resolve_value
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.registry.read.read_set import ReadsChanged
from wakeline.registry.registry import view_of


@pytest.fixture
async def trip(registry):
    return await registry.register(japan())


@pytest.fixture
def space(registry):
    return UnitOfWork(view_of(registry))


async def dumped(space):
    return dump_changeset((await prepare(space)).changeset, space.view.catalog)


async def approve(registry, text):
    view = view_of(registry)
    return await commit(view, [await load_changeset(text, view)], Cause(author="agent"))


async def test_a_loaded_changeset_commits_its_edits_moves_and_deletions_around_later_edits(registry, cold, trip, space):
    await registry.register(Trip(title="Gone"))
    entities = Entities(space)
    mine = await entities.get(Trip, "Japan")
    mine.stops[0].nights = 2
    added = entities.add(Trip(title="New", stops=[mine.stops.pop(), Stop(city="Uji")]))
    entities.remove(await entities.get(Trip, "Gone"))
    text = await dumped(space)
    assert "Kyoto" not in text
    await change(registry, trip.stops[1], nights=3)
    await approve(cold(), text)
    assert await routes(cold()) == {"Japan": ["Tokyo", "Kyoto"], "New": ["Nara", "Uji"]}
    assert await nights(cold(), trip) == [2, 3]
    assert await cold().get(added.ecs_id) == added
    assert (await cold().get(trip.stops[0].lineage_id)).previous_ecs_id == trip.stops[0].ecs_id


async def test_a_loaded_changeset_keeps_the_sources_of_clones_and_references(cold, trip, space):
    city, budget = [
        await resolve_value(space, parse_reference(f"@{trip.ecs_id}.{path}", {}), {})
        for path in ("stops[1].city", "budget")
    ]
    box = Entities(space).add(Box(value=[city, budget, trip.stops[0].clone()]))
    await approve(cold(), await dumped(space))
    sources = [(await cold().blame(box, f"/value/{path}")).source for path in ("0", "1", "2/city")]
    assert sources == [(trip.stops[1].ecs_id, "/city"), (trip.ecs_id, "/budget"), (trip.stops[0].ecs_id, "/city")]


async def test_a_loaded_changeset_still_conflicts_and_guards_its_reads(registry, cold, trip, space):
    serializable = UnitOfWork(space.view, serializable=True)
    for unit in (space, serializable):
        (await Entities(unit).get(Trip, "Japan")).stops[0].nights = 2
    plain, guarded = await dumped(space), await dumped(serializable)
    await change(registry, trip.stops[0], nights=3)
    with pytest.raises(ConflictError) as caught:
        await approve(cold(), plain)
    assert told(caught.value.conflicts) == [("/stops/0/nights", 1, 3, 2)]
    with pytest.raises(ReadsChanged):
        await approve(cold(), guarded)


async def test_a_changeset_is_outdated_by_a_purge_but_not_by_a_deletion(registry, trip, space):
    (await Entities(space).get(Trip, "Japan")).words = ["late"]
    text = await dumped(space)
    await remove(registry, trip)
    assert await load_changeset(text, view_of(registry))
    await registry.purge(trip.lineage_id)
    with pytest.raises(ProposalOutdated):
        await load_changeset(text, view_of(registry))


async def test_a_changeset_is_outdated_once_it_no_longer_fits_or_its_class_is_upgraded_or_gone(cold):
    class Before(Entity, name="Shelf"):
        stored: bool = True

    class After(Entity, name="Shelf"):
        width: int = 0

    class Raised(Entity, name="Shelf", version=2):
        stored: bool = True

    space = UnitOfWork(view_of(cold(Before)))
    shelf = Entities(space).add(Before())
    text = await dumped(space)
    for registry in (cold(After), cold(Raised), cold(Box)):
        with pytest.raises(ProposalOutdated):
            await approve(registry, text)
    await approve(cold(Before), text)
    assert await cold(Before).get(shelf.lineage_id) == shelf


async def test_a_changeset_outlasts_a_change_of_class_that_needs_no_upgrade(cold):
    class Book(Entity):
        title: str

    class Before(Entity, name="Shelf", version=2):
        books: list[Book]

    shelf = await cold(Before).register(Before(books=[Book(title="Emma"), Book(title="Kim")]))
    space = UnitOfWork(view_of(cold(Before)))
    books = (await Entities(space).get(Before, shelf.lineage_id)).books
    books[0].title = "Ulysses"
    books.append(Book(title="Beloved"))
    text = await dumped(space)

    class Novel(Entity, name="Book"):
        title: str
        pages: int = 9

    class After(Entity, name="Shelf", version=2):
        books: list[Novel]
        favourite: Novel = Novel(title="None yet")

    favourite = (await cold(After).get(shelf.lineage_id)).favourite
    await approve(cold(After), text)
    stored = await cold(After).get(shelf.lineage_id)
    assert [(b.lineage_id, b.title, b.pages) for b in stored.books] == [(b.lineage_id, b.title, 9) for b in books]
    assert [book.previous_ecs_id for book in stored.books] == [shelf.books[0].ecs_id, None, None]
    assert stored.favourite == favourite
    changes = await cold(After).changes_of(*await cold(After).commits(limit=1))
    assert sorted(change.path for change in changes) == ["/books/0/title", "/books/2"]


@settings(max_examples=40)
@given(boxes)
async def test_any_value_comes_through_a_dumped_changeset_exactly(box):
    registry = EntityRegistry(MemoryStore(), [Box])
    space = UnitOfWork(view_of(registry))
    Entities(space).add(box)
    await approve(registry, (await dumped(space)).encode().decode())
    assert exact(await registry.get(box.lineage_id)) == exact(box)
