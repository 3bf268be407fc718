from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from pydantic import Field, SecretStr

from tests.entities.models import Box, Stop, Trip, japan
from tests.entities.strategies import boxes, exact
from wakeline import Entity, Invalid, LimitExceeded, diff
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.render import render
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.json_input.build import from_json
from wakeline.entities.tracking.encoder import TreeEncoder


def replaced(entity, edit, cls=None):
    catalog = Catalog(open=True)
    node = TreeEncoder(catalog).node(entity)
    data = render(node, Visibility.of_code(catalog))
    edit(data)
    return from_json(cls or type(entity), data, Visibility.of_code(catalog), node)


def origins(new, old):
    lineages = [each.lineage_id for each in old]
    return [lineages.index(each.lineage_id) if each.lineage_id in lineages else None for each in new]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (["Nara", "Tokyo", "Kyoto"], [2, 0, 1]),
        (["Tokyo", "Nara"], [0, 2]),
        (["Tokyo", "Osaka", "Nara"], [0, 1, 2]),
        (["Kobe", "Tokyo", "Osaka", "Nara"], [None, 0, 1, 2]),
        (["Tokyo", "Tokyo", "Kyoto", "Nara"], [0, None, 1, 2]),
    ],
)
def test_listed_children_are_matched_by_equal_data_and_then_by_position(after, expected):
    trip = japan()
    new = replaced(trip, lambda data: data.update(stops=[Stop(city=city).model_dump() for city in after]))
    assert new.lineage_id == trip.lineage_id
    assert origins(new.stops, trip.stops) == expected


def test_of_equal_children_the_edited_one_is_the_one_at_that_position():
    trip = Trip(title="Same", stops=[Stop(city="Nara") for _ in range(3)])
    assert origins(replaced(trip, lambda data: data["stops"][0].update(nights=2)).stops, trip.stops) == [0, 1, 2]


def test_children_in_fields_and_dicts_are_matched_by_name():
    trip = Trip(title="Named", best=Stop(city="Gifu"), named={"a": Stop(city="Nara"), "b": Stop(city="Kobe")})

    def swap(data):
        data.update(best={"city": "Ise"}, named={"a": {"city": "Kobe"}, "b": {"city": "Nara"}})

    assert [change.path for change in diff(trip, replaced(trip, swap))] == [
        "/best/city",
        "/named/a/city",
        "/named/b/city",
    ]


def test_what_json_cannot_say_stays_as_it_was():
    trip = japan()
    trip.code = SecretStr("hunter")
    trip.notes = {"at": datetime(2030, 1, 2, tzinfo=ZoneInfo("Asia/Tokyo")), "by": {1: b"\xff", 2: "x"}}
    new = replaced(trip, lambda data: data["notes"]["by"].update({"2": "y"}))
    assert exact(new.notes) == exact(trip.notes | {"by": {1: b"\xff", 2: "y"}})
    assert new.code.get_secret_value() == "hunter"


@settings(max_examples=50)
@given(boxes)
def test_a_trees_own_json_changes_nothing(box):
    assert exact(replaced(box, lambda data: None)) == exact(box)


class Pet(Entity):
    name: str = ""
    photo: bytes = b""
    chip: str = Field(default="", exclude=True)


class Cat(Pet):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(Pet):
    kind: Literal["dog"] = "dog"


class Home(Entity):
    any_pet: Pet | None = None
    one_of_two: Cat | Dog | None = None


def test_a_subclass_and_an_excluded_field_survive_an_edit():
    cat = Cat(lives=3, chip="42")
    as_root = replaced(cat, lambda data: data.update(name="Tom"), Pet)
    as_child = replaced(Home(any_pet=cat), lambda data: data["any_pet"].update(name="Tom")).any_pet
    assert as_root == as_child == cat.model_copy(update={"name": "Tom"})


def test_another_member_of_a_union_is_another_entity():
    home = Home(one_of_two=Cat())
    dog = replaced(home, lambda data: data.update(one_of_two={"kind": "dog"})).one_of_two
    assert type(dog) is Dog and dog.lineage_id != home.one_of_two.lineage_id


def test_bytes_are_base64():
    assert from_json(Pet, {"photo": "/wA="}, Visibility.of_code(Catalog([Pet]))).photo == b"\xff\0"
    with pytest.raises(Invalid, match=r'Pet\.photo: expected bytes as base64, got "!"'):
        from_json(Pet, {"photo": "!"}, Visibility.of_code(Catalog([Pet])))


@pytest.mark.parametrize("replacing", [False, True])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "Trip: expected an object, got a list"),
        ({}, "Trip.title: is required"),
        (
            {"title": "a", "stops": [{"city": "b", "nights": "two"}]},
            'Trip.stops[0].nights: expected an integer, got "two"',
        ),
        (
            {"title": "a", "stops": [{"town": "b"}]},
            "Trip.stops[0].town: there is no such field. The fields are: city, nights, tags",
        ),
        ({"title": "a", "budget": 5}, "Trip.budget: expected an object with the fields of Budget, got 5"),
    ],
)
def test_json_that_does_not_fit_is_refused_with_its_path(data, message, replacing):
    catalog = Catalog([Trip])
    with pytest.raises(Invalid) as raised:
        from_json(Trip, data, Visibility.of_code(catalog), TreeEncoder(catalog).node(japan()) if replacing else None)
    assert str(raised.value) == message


@pytest.mark.parametrize("depth", [300, 5000])
def test_json_that_is_too_deep_is_refused(depth):
    deep = []
    for _ in range(depth):
        deep = [deep]
    with pytest.raises(LimitExceeded, match="nested more than 64 deep"):
        replaced(Box(), lambda data: data.update(value=deep))


def test_the_mask_of_a_secret_is_not_taken_for_a_new_secret():
    with pytest.raises(Invalid, match=r"Trip\.code: this is the mask that hides a secret"):
        from_json(Trip, {"title": "Japan", "code": "**********"}, Visibility.of_code(Catalog([Trip])))
