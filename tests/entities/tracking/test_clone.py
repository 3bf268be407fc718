"""A clone is a new entity that behaves as if it had been loaded, and blame leads from it to its original."""

import threading

import pytest
from pydantic import PrivateAttr

from tests.entities.models import Stop, Trip, japan
from wakeline import Entity, EntityRegistry, MemoryStore


@pytest.fixture
def registry():
    return EntityRegistry(MemoryStore(), [Trip])


async def sources(registry, entity, *paths):
    return [(await registry.blame(entity, path)).source for path in paths]


async def test_a_clone_of_a_stored_tree_has_the_stored_versions_as_its_sources(registry):
    trip = await registry.register(japan())
    clone = trip.clone()
    clone.title = "Again"
    await registry.register(clone)
    assert await sources(registry, clone, "/title", "/budget/amount", "/stops/1/city") == [
        None,
        (trip.ecs_id, "/budget/amount"),
        (trip.stops[1].ecs_id, "/city"),
    ]


async def test_a_clone_of_unsaved_edits_has_a_source_only_for_the_values_that_were_stored(registry):
    stop = await registry.register(Stop(city="Nara"))
    stop.nights = 5
    clone = await registry.register(stop.clone())
    assert clone.nights == 5
    assert await sources(registry, clone, "/city", "/nights") == [(stop.ecs_id, "/city"), None]


async def test_a_clone_of_a_new_entity_has_a_source_only_if_both_are_stored_together(registry):
    stop = Stop(city="Nara")
    trip = await registry.register(Trip(title="New", stops=[stop, stop.clone(), Stop(city="Uji").clone()]))
    assert await sources(registry, trip, "/stops/1/city", "/stops/2/city") == [(stop.ecs_id, "/city"), None]


def test_an_object_in_two_positions_is_cloned_twice():
    trip = japan()
    trip.best = trip.stops[0]
    clone = trip.clone()
    assert clone.best.lineage_id != clone.stops[0].lineage_id


def test_the_private_attributes_of_a_clone_start_from_their_defaults():
    class Job(Entity):
        _lock = PrivateAttr(default_factory=threading.Lock)

    job = Job()
    with job._lock:
        assert not job.clone()._lock.locked()
