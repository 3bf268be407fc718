import copy as copying
import pickle
from functools import cached_property
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import Field, ValidationError

from tests.entities.models import Box, Stop, Trip, cities, copy, japan
from wakeline import DefinitionError, Entity, EntityRegistry, Invalid, Key, MemoryStore, Ref


def test_a_new_object_has_its_ids():
    stop = Stop(city="Nara")
    assert len({UUID(id) for id in (stop.lineage_id, stop.ecs_id, stop.live_id)}) == 3
    assert (stop.previous_ecs_id, stop.root_ecs_id, stop.root_live_id) == (None, stop.ecs_id, stop.live_id)


def test_identity_stays_out_of_dumps_and_schemas():
    stop = Stop(city="Nara")
    assert stop.lineage_id not in repr(stop) + stop.model_dump_json()
    assert stop.model_dump() == {"city": "Nara", "nights": 1, "tags": []}
    assert list(Stop.model_json_schema()["properties"]) == ["city", "nights", "tags"]


def test_entities_are_equal_by_lineage_and_data_and_hash_by_lineage():
    stop = Stop(city="Nara")
    edited = stop.model_copy(update={"nights": 2})
    assert stop == copy(stop) and stop != Stop(city="Nara") and stop != edited and stop != "Nara"
    assert hash(stop) == hash(edited)


def test_a_cached_property_is_not_data():
    class Named(Entity):
        name: str

        @cached_property
        def loud(self):
            return self.name.upper()

    named = Named(name="a")
    other = copy(named)
    assert named.loud == "A" and named == other


@pytest.mark.parametrize("make", [copying.copy, copying.deepcopy, copy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_the_same_entity_in_another_object(make):
    trip = japan()
    other = make(trip)
    assert other == trip and other.ecs_id == trip.ecs_id
    assert other.live_id != trip.live_id


def test_a_clone_has_the_same_data_under_new_lineages():
    trip = japan()
    clone = trip.clone()
    assert clone.model_dump() == trip.model_dump()
    assert not {each.lineage_id for each in (trip, *trip.stops)} & {each.lineage_id for each in (clone, *clone.stops)}
    clone.stops[0].tags.append("own")
    assert trip.stops[0].tags == []


def test_every_instance_gets_its_own_entities_from_a_default():
    class Tour(Entity):
        start: Stop = Stop(city="Tokyo")
        rest: list[Stop] = Field(default=[Stop(city="Nara")], description="Later stops")

    class LongTour(Tour):
        pass

    tours = Tour(), Tour(), LongTour()
    tours[0].start.nights = 9
    assert [(tour.start.nights, cities(tour.rest)) for tour in tours] == [(9, ["Nara"]), (1, ["Nara"]), (1, ["Nara"])]
    assert len({stop.lineage_id for tour in tours for stop in (tour.start, *tour.rest)}) == 6
    assert Tour.model_json_schema()["properties"]["rest"]["description"] == "Later stops"


def test_a_ref_is_a_lineage_id_in_json():
    class Booking(Entity):
        trip: Ref[Trip]

    trip = japan()
    assert Booking(trip=trip.ref()).model_dump(mode="json") == {"trip": trip.lineage_id}
    assert Booking(trip=trip.lineage_id.upper()).trip == Booking(trip=trip).trip == trip.ref()
    assert Booking.model_json_schema()["properties"]["trip"]["format"] == "uuid"
    with pytest.raises(ValidationError, match=r"expected a link: entity.ref\(\)"):
        Booking(trip="Japan")


def test_cloning_a_cycle_is_refused_with_its_path():
    box = Box()
    box.value = {"again": [box]}
    with pytest.raises(Invalid, match=r"Box.value.again\[0\]: this Box holds itself. Link to it with a Ref"):
        box.clone()


@pytest.mark.filterwarnings("ignore:Field name")
def test_a_field_cannot_hide_an_attribute_of_every_entity():
    with pytest.raises(DefinitionError, match=r"Order.ref: every entity already has .* Rename the field"):

        class Order(Entity):
            ref: str


def test_a_wrong_version_is_refused_when_it_is_declared():
    with pytest.raises(DefinitionError, match="Order: version must be a whole number from 1 up, not 0"):

        class Order(Entity, version=0):
            pass

    with pytest.raises(DefinitionError, match=r"Declare it as class Stop\(Entity, version=2\)"):
        Stop.upgrade(from_version=1)


class TwoKeys(Entity):
    a: Annotated[str, Key]
    b: Annotated[str, Key]


class FloatKey(Entity):
    a: Annotated[float, Key]


class Namesake(Entity, name="Stop"):
    pass


class Unfinished(Entity):
    part: "Missing"  # noqa: F821


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ([TwoKeys], "TwoKeys marks a and b as Key. Keep one"),
        ([FloatKey], "FloatKey.a is a Key, so its type must be str, int or UUID"),
        ([Trip, Namesake], "would both be stored as Stop: give one a stored name"),
        ([Unfinished], "Unfinished: .*Missing.* Define it"),
        ([dict], "is not a class that inherits from Entity"),
    ],
)
def test_a_wrong_declaration_is_refused_at_the_start(types, message):
    with pytest.raises(DefinitionError, match=message):
        EntityRegistry(MemoryStore(), types)
