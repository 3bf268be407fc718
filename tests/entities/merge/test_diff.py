from decimal import Decimal

import pytest
from pydantic import SecretStr

from tests.entities.models import Box, Folder, Stop, copy, japan
from wakeline import ChangeKind, Invalid, diff
from wakeline.entities.values.paths import parse_pointer


def changes(before, edit):
    after = copy(before)
    edit(after)
    return [(change.kind, change.path, *filter(None, [change.from_path])) for change in diff(before, after)]


def between(old, new):
    before = Box(value=old)
    found = diff(before, before.model_copy(update={"value": new}))
    return [(change.kind, change.path, change.before, change.after) for change in found]


def test_a_change_names_the_entity_and_the_value_and_not_the_ancestors():
    before = japan()
    after = copy(before)
    after.stops[1].nights = 4
    (change,) = diff(before, after)
    assert (change.kind, change.path, change.before, change.after) == (ChangeKind.MODIFIED, "/stops/1/nights", 1, 4)
    assert (change.lineage_id, change.type, change.root_id) == (before.stops[1].lineage_id, "Stop", before.lineage_id)


def test_a_change_reaches_into_dicts_and_plain_models():
    assert changes(japan(), lambda trip: setattr(trip.budget, "amount", 5)) == [("modified", "/budget/amount")]
    assert between({"a": {"b": 1, "c": 2}}, {"a": {"b": 1, "c": 3}}) == [("modified", "/value/a/c", 2, 3)]


def test_siblings_that_merely_shift_are_not_reported():
    assert changes(japan(), lambda trip: trip.stops.insert(0, Stop(city="Kobe"))) == [("added", "/stops/0")]
    assert changes(japan(), lambda trip: trip.stops.pop(0)) == [("removed", "/stops/0")]
    assert between(["a", "b", "c"], ["z", "a", "c"]) == [
        ("removed", "/value/1", "b", None),
        ("added", "/value/0", None, "z"),
    ]


def test_reordering_renaming_a_key_and_changing_fields_are_moves():
    trip = japan()
    trip.named["old"] = Stop(city="Kobe")
    assert changes(trip, lambda t: t.stops.append(t.stops.pop(0))) == [("moved", "/stops/2", "/stops/0")]
    assert changes(trip, lambda t: t.named.update(new=t.named.pop("old"))) == [("moved", "/named/new", "/named/old")]
    assert changes(trip, lambda t: t.maybe.append(t.stops.pop())) == [("moved", "/maybe/0", "/stops/2")]
    assert changes(trip, lambda t: setattr(t, "best", t.stops.pop())) == [("moved", "/best", "/stops/2")]


def test_an_entity_is_followed_into_a_new_parent_where_it_is_edited():
    def wrap(root):
        root.main = Folder(name="new", items=[root.items.pop()])
        root.main.items[0].size = 2

    assert changes(Folder(name="root", items=[Folder(name="a")]), wrap) == [
        ("added", "/main"),
        ("moved", "/main/items/0", "/items/0"),
        ("modified", "/main/items/0/size"),
    ]


def test_an_equal_entity_of_another_lineage_is_a_replacement():
    def replace(trip):
        trip.stops[0] = trip.stops[0].clone()

    assert changes(japan(), replace) == [("removed", "/stops/0"), ("added", "/stops/0")]


def test_an_entity_in_a_second_place_is_an_addition():
    assert changes(japan(), lambda trip: setattr(trip, "best", trip.stops[0])) == [("added", "/best")]


@pytest.mark.parametrize(
    ("old", "new"),
    [(1, 1.0), (1, True), (0.0, -0.0), (Decimal("1.0"), Decimal("1.00")), ([1], (1,)), ({1: 0, 2: 0}, {2: 0, 1: 0})],
)
def test_values_that_python_holds_equal_can_differ(old, new):
    assert len(between(old, new)) == 1


def test_nan_is_no_change():
    assert between([float("nan")], [float("nan")]) == []


def test_set_members_are_added_and_removed():
    assert between({"a", "b"}, {"b", "c"}) == [("removed", "/value/0", "a", None), ("added", "/value/1", None, "c")]


def test_odd_keys_have_unambiguous_paths():
    keys = ["$ref", "a.b", "a/b", "~", "", "~1"]
    paths = [path for _, path, _, _ in between(dict.fromkeys(keys, 0), dict.fromkeys(keys, 1))]
    assert paths == ["/value/$ref", "/value/a.b", "/value/a~1b", "/value/~0", "/value/", "/value/~01"]
    assert [parse_pointer(path) for path in paths] == [("value", key) for key in keys]


@pytest.mark.parametrize("text", ["stops", "/a~", "/a~2"])
def test_a_malformed_pointer_gets_an_example(text):
    with pytest.raises(Invalid, match="is not a JSON Pointer: write it like /stops/0/city"):
        parse_pointer(text)


def test_a_changed_secret_is_reported_but_masked():
    assert between(SecretStr("old"), SecretStr("new")) == [("modified", "/value", "**********", "**********")]


def test_only_entities_can_be_compared():
    with pytest.raises(Invalid, match="Expected an entity, got an object"):
        diff(japan(), {})
