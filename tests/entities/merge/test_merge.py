import pytest
from pydantic import BaseModel, Field, SecretStr

from tests.entities.models import Box, Folder, Span, Stop, cities, copy, japan
from wakeline import ConflictPolicy, Invalid, merge


class Line(BaseModel):
    sku: str
    qty: int = 1
    note: str = ""
    cost: int = Field(default=0, exclude=True)


A, B, C, N = (Line(sku=sku) for sku in "ABCN")


def edit(line, **changes):
    return line.model_copy(update=changes)


def sides(base=None):
    base = base or japan()
    return base, copy(base), copy(base)


def values(old, mine, yours, policy=ConflictPolicy.FAIL):
    base = Box(value=old)
    merged, conflicts = merge(base, *(base.model_copy(update={"value": new}) for new in (mine, yours)), policy)
    return merged and merged.value, [conflict.path for conflict in conflicts]


def outcomes(base, ours, theirs, look):
    """The one conflict's message, and what is seen of the result when each side wins."""
    merged, (conflict,) = merge(base, ours, theirs)
    assert merged is None
    settled = [merge(base, ours, theirs, policy) for policy in (ConflictPolicy.KEEP_CURRENT, ConflictPolicy.OVERWRITE)]
    assert [len(each.conflicts) for each in settled] == [1, 1]
    return conflict.message, *(look(each.entity) for each in settled)


def test_changes_to_different_values_and_entities_are_combined():
    base, ours, theirs = sides()
    ours.budget.amount, ours.stops[0].nights, ours.stops[1].city = 5, 2, "Osaka"
    theirs.budget.currency, theirs.stops[1].nights = "JPY", 3
    del theirs.stops[2]
    merged, conflicts = merge(base, ours, theirs)
    assert conflicts == [] and merged.lineage_id == base.lineage_id
    assert merged.budget.model_dump() == {"amount": 5, "currency": "JPY"}
    assert [(stop.city, stop.nights) for stop in merged.stops] == [("Tokyo", 2), ("Osaka", 3)]
    assert cities(ours.stops) == ["Tokyo", "Osaka", "Nara"] and merged.stops[0] is not ours.stops[0]


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ({"a": 1, "b": 1}, {"a": 2, "b": 1, "c": 3}, {"a": 1, "d": 4}, {"a": 2, "c": 3, "d": 4}),
        ({1, 2}, {1, 2, 3}, {2, 4}, {2, 3, 4}),
        (["a"], ["a", "b"], ["a", "c"], ["a", "b", "c"]),
        (["a"], ["a", "a"], ["a", "a"], ["a", "a", "a"]),
        ([], [1], [1], [1, 1]),
        ([1, 2, 3], [0, 1, 2, 3], [1, 2, 9], [0, 1, 2, 9]),
        ([1, 2, 3], [3, 1, 2], [1, 2, 3, 4], [3, 1, 2, 4]),
        ([0, 0, 0], [1, 0, 0], [0, 0, 1], [1, 0, 1]),
        ([100, 90], [90, 90], [100, 80], [90, 80]),
        ((1, 2), (2, 2), (1, 1), (2, 1)),
        ([A, B], [edit(A, qty=2), B, N], [A, edit(B, qty=5), C], [edit(A, qty=2), edit(B, qty=5), N, C]),
        ([A], [N, A], [edit(A, qty=2)], [N, edit(A, qty=2)]),
        ([A, B], [B, A], [edit(A, qty=2), B], [B, edit(A, qty=2)]),
        ([A, B], [B], [A, edit(B, qty=2)], [edit(B, qty=2)]),
        ([0, 0, 0], [1, 0, 0, 5], [0, 0, 1], [1, 0, 1, 5]),
        ([0, 0, 5, 7], [0, 0, 5], [1, 0, 5, 7], [1, 0, 5]),
        ([[1], [2]], [[1, 3], [2]], [[1, 4], [2]], [[1, 3, 4], [2]]),
    ],
)
def test_changes_to_different_parts_of_a_container_are_combined(base, ours, theirs, expected):
    assert values(base, ours, theirs) == (expected, [])


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "path"),
    [
        (100, 90, 90, "/value"),
        ([100, 5], [90, 5], [90, 5], "/value/0"),
        ({}, {"a": 1}, {"a": 2}, "/value/a"),
        ({"a": [1]}, {"a": [1, 2]}, {}, "/value/a"),
        ({"a": 1}, {}, {}, "/value/a"),
        (["ticket"], [], [], "/value/0"),
        ([1], [1, 2], None, "/value"),
        ([1, 2, 3, 4], [2, 3, 1, 4], [2, 3, 4, 1], "/value"),
        ([A], [N, edit(A, qty=2)], [edit(A, note="for A")], "/value"),
        ([A, B], [A, C], [A, edit(B, qty=5)], "/value/1"),
        ((A, B), (A, C), (A, edit(B, qty=5)), "/value/1"),
        ([A, B], [edit(B, qty=2)], [edit(A, note="for A"), B], "/value"),
        ([A, B], [edit(B, qty=2), edit(A, qty=2)], [edit(A, note="for A"), B], "/value"),
        ([A, A], [A], [edit(A, qty=2), A], "/value"),
        ([100, 100], [90, 100, 100], [90, 100], "/value"),
        ([100], [90, 100], [90], "/value"),
        ([10, 20], [20, 30], [10, 25], "/value"),
    ],
)
def test_one_value_changed_on_both_sides_goes_to_the_side_that_the_policy_names(base, ours, theirs, path):
    assert values(base, ours, theirs) == (None, [path])
    assert values(base, ours, theirs, ConflictPolicy.KEEP_CURRENT) == (ours, [path])
    assert values(base, ours, theirs, ConflictPolicy.OVERWRITE) == (theirs, [path])


def test_a_conflict_has_the_current_path_and_all_three_values():
    base, ours, theirs = sides()
    ours.stops[2].nights, theirs.stops[2].nights = 2, 3
    del ours.stops[0]
    (conflict,) = merge(base, ours, theirs).conflicts
    assert (conflict.path, conflict.base, conflict.current, conflict.incoming) == ("/stops/1/nights", 1, 2, 3)
    assert (conflict.lineage_id, conflict.root_id) == (base.stops[2].lineage_id, base.lineage_id)
    assert conflict.message == "Trip.stops[1].nights was changed on both sides"


def test_a_conflict_masks_secrets():
    base, ours, theirs = sides()
    ours.code, theirs.code = SecretStr("mine"), SecretStr("yours")
    (conflict,) = merge(base, ours, theirs).conflicts
    assert (conflict.current, conflict.incoming) == ("**********", "**********")


def test_a_conflict_over_an_item_leaves_out_its_excluded_fields():
    base, ours, theirs = sides(Box(value=[A]))
    ours.value[0].qty, theirs.value[0].note = 2, "for A"
    (conflict,) = merge(base, ours, theirs).conflicts
    assert conflict.current == {"sku": "A", "qty": 2, "note": ""}


def test_an_item_is_known_by_the_entities_in_it():
    base, ours, theirs = sides(Box(value=[{"stop": Stop(city="Nara"), "day": 1, "by": "bus"}]))
    ours.value[0]["day"], theirs.value[0]["by"] = 2, "train"
    assert merge(base, ours, theirs).entity.value == [base.value[0] | {"day": 2, "by": "train"}]


def test_a_policy_keeps_the_losers_other_edits():
    assert values({"a": 0, "b": 0}, {"a": 1, "b": 1}, {"a": 2, "b": 0}, "overwrite") == ({"a": 2, "b": 1}, ["/value/a"])


def test_an_edit_to_a_removed_entity_is_a_conflict():
    base, ours, theirs = sides()
    del ours.stops[1]
    theirs.stops[1].nights = 5
    assert outcomes(base, ours, theirs, lambda trip: [stop.nights for stop in trip.stops]) == (
        "Trip.stops[1] was changed on one side and removed on the other",
        [1, 1],
        [1, 5, 1],
    )


def test_an_edit_deep_inside_a_removed_entity_is_a_conflict():
    base, ours, theirs = sides(Folder(name="root", main=Folder(name="a", items=[Folder(name="b")])))
    ours.main.items[0].size, theirs.main = 7, None
    assert outcomes(base, ours, theirs, lambda root: root.main and root.main.items[0].size)[1:] == (7, None)


def test_two_different_moves_of_one_entity_are_a_conflict():
    base, ours, theirs = sides()
    ours.best, theirs.maybe = ours.stops.pop(), [theirs.stops.pop()]
    assert outcomes(base, ours, theirs, lambda trip: (trip.best and trip.best.city, cities(trip.maybe))) == (
        "Trip.best was moved to two places",
        ("Nara", []),
        (None, ["Nara"]),
    )


def test_a_move_of_a_removed_entity_is_a_conflict():
    base, ours, theirs = sides()
    ours.maybe.append(ours.stops.pop())
    theirs.stops.pop()
    assert outcomes(base, ours, theirs, lambda trip: cities(trip.maybe)) == (
        "Trip.maybe[0] was moved on one side and removed on the other",
        ["Nara"],
        [],
    )


def test_the_same_move_on_both_sides_happens_once():
    base, ours, theirs = sides()
    for side in (ours, theirs):
        side.maybe.append(side.stops.pop())
    assert merge(base, ours, theirs) == (ours, [])


def test_moving_two_entities_into_each_other_is_a_conflict():
    base, ours, theirs = sides(Folder(name="root", items=[Folder(name="a"), Folder(name="b")]))
    ours.items[0].main = ours.items.pop(1)
    theirs.items[0].main = theirs.items.pop(0)
    assert merge(base, ours, theirs).entity is None
    assert merge(base, ours, theirs, ConflictPolicy.KEEP_CURRENT).entity == ours
    assert merge(base, ours, theirs, ConflictPolicy.OVERWRITE).entity == theirs


def test_an_edit_follows_a_reordered_list_and_both_appends_are_kept():
    base, ours, theirs = sides()
    ours.stops = [*reversed(ours.stops), Stop(city="Kobe")]
    theirs.stops[0].city = "Edo"
    theirs.stops.append(Stop(city="Gifu"))
    assert cities(merge(base, ours, theirs).entity.stops) == ["Nara", "Kyoto", "Edo", "Kobe", "Gifu"]


@pytest.mark.parametrize("policy", ConflictPolicy)
def test_no_policy_gives_a_result_that_fails_its_validators(policy):
    base, ours, theirs = sides(Box(value=[Span()]))
    ours.value[0].low, theirs.value[0].high = 6, 4
    merged, (conflict,) = merge(base, ours, theirs, policy)
    assert merged is None
    assert conflict.message == "Box.value[0] would be invalid with both edits (Span: low is above high)"


def test_unrelated_entities_cannot_be_merged():
    with pytest.raises(Invalid, match=r"three versions of one entity: make the edits on base.model_copy"):
        merge(japan(), japan(), japan())


def test_an_unknown_policy_is_refused():
    with pytest.raises(Invalid, match="on_conflict must be one of fail, keep_current, overwrite"):
        merge(*sides(), "theirs")
