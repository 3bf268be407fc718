import gc
import pickle
from uuid import UUID

import pytest
from pydantic import Field, field_serializer, field_validator

from tests.entities.models import Cruise, Stop, Trip, cities, copy, japan
from wakeline import DefinitionError, Entity, EntityRegistry, Invalid, MemoryStore, NotFound, Principal, diff, merge
from wakeline.records.commits import Commit
from wakeline.storage.store import Query


async def test_a_new_tree_is_stored_under_the_ids_that_it_had(registry, cold):
    trip = japan()
    ids = [(each.lineage_id, each.ecs_id) for each in (trip, *trip.stops)]
    assert await registry.register(trip) is trip
    loaded = await cold().get(trip.lineage_id)
    assert loaded == trip and loaded.live_id != trip.live_id
    for root in (trip, loaded):
        assert [(each.lineage_id, each.ecs_id) for each in (root, *root.stops)] == ids
        assert (root.stops[0].root_ecs_id, root.stops[0].root_live_id) == (root.ecs_id, root.live_id)


async def test_only_a_changed_entity_and_its_ancestors_get_new_versions(registry, stored):
    trip = await registry.register(japan())
    objects = [trip, *trip.stops]
    before = [each.ecs_id for each in objects]
    trip.stops[1].nights = 3
    await registry.register(trip)
    assert [each.ecs_id == id for each, id in zip(objects, before, strict=True)] == [False, True, False, True]
    assert [each.previous_ecs_id for each in objects] == [before[0], None, before[2], None]
    assert trip.stops[0].root_ecs_id == trip.ecs_id
    assert len((await stored())[0]) == 4 + 2


async def test_no_change_makes_no_commit(registry, cold, stored):
    trip = await registry.register(japan())
    before = await stored()
    trip.stops[0].nights = "1"
    await registry.register(trip)
    await registry.register(await cold().get(trip.lineage_id))
    async with registry.edit() as entities:
        (await entities.get(Trip, "Japan")).stops = copy(trip).stops
    assert await stored() == before


async def test_editing_a_stored_object_leaves_history_alone_until_the_next_commit(registry):
    trip = await registry.register(japan())
    trip.stops[0].tags.append("later")
    (await registry.get(trip.lineage_id)).stops[0].tags.append("never")
    assert (await registry.get(trip.ecs_id)).stops[0].tags == []
    await registry.register(trip)
    assert [each.stops[0].tags for each in await registry.history(trip.lineage_id)] == [[], ["later"]]


EDITS = {
    "remove one of three children": lambda trip: trip.stops.pop(1),
    "reorder a list": lambda trip: trip.stops.reverse(),
    "rename a dict key": lambda trip: trip.named.update(new=trip.named.pop("old")),
    "move a child between two fields": lambda trip: trip.maybe.append(trip.stops.pop()),
    "edit inside a list of lists": lambda trip: setattr(trip.days[0][0], "nights", 4),
    "append to a nested list of strings": lambda trip: trip.stops[0].tags.append("rain"),
}


async def test_each_small_edit_is_a_change_that_survives_a_reload(registry, cold):
    trip = japan()
    trip.named, trip.days = {"old": Stop(city="Kobe")}, [[Stop(city="Ise")]]
    await registry.register(trip)
    for name, edit in EDITS.items():
        before = copy(trip)
        edit(trip)
        expected = copy(trip)
        await registry.register(trip)
        loaded = await cold().get(trip.lineage_id)
        assert (loaded, loaded.previous_ecs_id) == (expected, before.ecs_id), name
        assert len(diff(before, loaded)) == 1, name


async def test_a_child_is_looked_up_by_lineage_or_version_and_has_its_own_history(registry, cold):
    trip = await registry.register(japan())
    stop, first, first_root = trip.stops[0], trip.stops[0].ecs_id, trip.ecs_id
    stop.nights = 2
    await registry.register(stop)
    other = cold()
    assert (await other.get(UUID(stop.lineage_id))).nights == 2
    old = await other.get(first)
    assert (old.nights, old.root_ecs_id) == (1, first_root)
    assert [each.ecs_id for each in await other.history(stop.lineage_id)] == [first, stop.ecs_id]
    assert [each.nights for each in (await other.tree(first_root)).nodes[1:]] == [1, 1, 1]


@pytest.mark.parametrize("id", ["3b4ee7d4-30f5-4c5b-a68c-165d87cf508f", "Japan", ""])
async def test_an_unknown_id_names_nothing(registry, id):
    with pytest.raises(NotFound, match="No entity or version has the id"):
        await registry.get(id)
    assert await registry.history(id) == []


async def test_of_type_lists_roots_oldest_first_with_their_subclasses(registry, cold):
    roots = [japan("c"), Cruise(title="a", ship="Asuka"), japan("b")]
    for root in roots:
        await registry.register(root)
    roots[0].words.append("edited")
    await registry.register(roots[0])
    assert (await cold().of_type(Trip), await cold().of_type(Cruise)) == (roots, roots[1:2])
    assert await registry.of_type(Stop) == []


async def test_a_live_id_finds_its_object_for_as_long_as_that_is_held(registry):
    trip = japan()
    early = trip.live_id
    await registry.register(trip)
    loaded = await registry.get(trip.lineage_id)
    late = loaded.stops[0].live_id
    assert registry.live(early) is trip and registry.live(late) is loaded.stops[0]
    del loaded
    gc.collect()
    assert registry.live(late) is None


async def test_a_commit_records_its_author_and_message(registry, store, tenant):
    trip = await registry.register(japan())
    before = trip.ecs_id
    async with registry.edit(author="ben", message="Shorter stay") as entities:
        trip = await entities.get(Trip, "Japan")
        trip.stops[0].nights = 0
    first, second = await store.find(Commit, Query(tenant, ordered=True))
    assert [(each.author, each.message) for each in (first, second)] == [("ana", None), ("ben", "Shorter stay")]
    assert [(root.before, root.after) for root in second.roots] == [(before, trip.ecs_id)]
    assert second.lineage_ids == [trip.lineage_id, trip.stops[0].lineage_id]


async def test_another_tenant_sees_nothing_and_can_store_a_copy_with_a_history_of_its_own(registry, store, tenant):
    trip = await registry.register(japan())
    other = EntityRegistry(store, [Trip], principal=Principal("ben", f"{tenant}b"))
    for id in (trip.lineage_id, trip.ecs_id, trip.stops[0].lineage_id):
        with pytest.raises(NotFound):
            await other.get(id)
    taken = await other.register(copy(trip))
    assert await other.history(trip.lineage_id) == [trip]
    assert (taken.previous_ecs_id, taken.stops[0].previous_ecs_id) == (None, None)


@pytest.mark.parametrize("make", [copy, lambda trip: pickle.loads(pickle.dumps(trip))])
async def test_an_edited_copy_is_the_next_version(registry, make):
    trip = await registry.register(japan())
    other = make(trip)
    other.stops[0].nights = 2
    await registry.register(other)
    assert (other.previous_ecs_id, other.stops[0].root_live_id) == (trip.ecs_id, other.live_id)
    assert trip.stops[0].nights == 1


async def test_loaded_entities_can_be_cloned_and_merged_and_the_results_stored(registry, cold):
    id = (await registry.register(japan())).lineage_id
    base, ours, theirs = [await cold().get(id) for _ in range(3)]
    assert base.clone().model_dump() == base.model_dump()
    ours.stops[0].nights = 2
    theirs.stops.append(Stop(city="Kobe"))
    merged = merge(base, ours, theirs).entity
    assert merged.ecs_id == base.ecs_id
    await registry.register(merged)
    assert await registry.history(id) == [base, merged]
    assert (merged.stops[0].nights, cities(merged.stops)[-1]) == (2, "Kobe")


async def test_what_a_validator_converts_is_kept_unless_it_would_convert_it_again(cold):
    class Account(Entity):
        email: str
        digest: str

        @field_validator("email")
        def lower(cls, email):
            return email.lower()

        @field_validator("digest")
        def hashed(cls, text):
            return f"#{text}"

    registry = cold(Account)
    account = await registry.register(Account(email="a@example.com", digest="x"))
    account.email = "B@example.com"
    await registry.register(account)
    assert account.model_dump() == {"email": "b@example.com", "digest": "#x"}
    assert await cold(Account).get(account.lineage_id) == account


async def test_only_entities_of_listed_types_can_be_registered(cold, stored):
    with pytest.raises(Invalid, match="Expected an entity, got an object"):
        await cold().register({"title": "Japan"})
    with pytest.raises(Invalid, match=r"Trip is not one of the app's classes.* List it among the entity types"):
        await cold(Stop).register(japan())
    assert not any(await stored())


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (([Trip],), "EntityRegistry(MemoryStore(), "),
        ((MemoryStore, [Trip]), "EntityRegistry(MemoryStore(), "),
        ((MemoryStore(), Trip), "even of one: [Trip]"),
    ],
)
def test_a_registry_that_is_made_wrongly_shows_the_right_way(arguments, fix):
    with pytest.raises(DefinitionError) as raised:
        EntityRegistry(*arguments)
    assert fix in str(raised.value)


class Card(Entity):
    number: str
    pin: int = Field(exclude=True)

    @field_serializer("number")
    def masked(self, number):
        return number[-4:]


async def test_blame_shows_no_more_of_a_value_than_its_entity_does():
    registry = EntityRegistry(MemoryStore(), [Card])
    card = await registry.register(Card(number="41112222", pin=1234))
    assert [(await registry.blame(card, path)).value for path in ("/number", "/pin")] == ["2222", "*" * 10]


@pytest.mark.parametrize("named", [lambda entity: entity, Entity.ref], ids=["entity", "link"])
async def test_an_entity_or_a_link_stands_for_its_lineage(registry, named):
    trip, _ = await registry.register(japan()), await registry.register(Trip(title="Peru"))
    (commit,) = await registry.commits(named(trip))
    assert await registry.history(named(trip)) == [trip]
    assert await registry.get(named(trip)) == await registry.at(named(trip), commit.created_at) == trip
    await registry.purge(named(trip))
    assert [each.title for each in await registry.of_type(Trip)] == ["Peru"]
