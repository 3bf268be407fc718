import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.entities.models import Box, Folder, copy
from tests.entities.strategies import any_edits, apply, assert_nothing_lost, assert_settled, boxes, exact, growth
from wakeline import ConflictPolicy, diff, merge


def tree(steps):
    return apply([Folder(name="root")], steps, "b")[0]


@settings(max_examples=50)
@given(boxes, boxes)
def test_a_diff_is_empty_only_for_equal_values(before, other):
    after = copy(before)
    assert diff(before, after) == []
    after.value = other.value
    assert (diff(before, after) == []) == (exact(before) == exact(after))


@given(growth, any_edits)
def test_a_diff_is_empty_only_for_equal_trees(steps, edits):
    before = tree(steps)
    (after,) = apply([copy(before)], edits, "x")
    assert (diff(before, after) == []) == (exact(before) == exact(after))


@settings(max_examples=40)
@given(boxes, boxes, boxes, boxes)
def test_a_merge_of_edits_to_different_values_keeps_both(a, b, new_a, new_b):
    base = Box(value={"a": a, "b": b.value})
    ours, theirs = copy(base), copy(base)
    ours.value["a"].value, theirs.value["b"] = new_a.value, new_b.value
    merged, conflicts = merge(base, ours, theirs)
    assert conflicts == []
    assert exact(merged.value) == exact({"a": ours.value["a"], "b": new_b.value})


@given(growth, any_edits, st.integers(0, 59))
def test_an_edit_follows_its_entity_through_any_moves(steps, edits, number):
    base = tree(steps)
    (ours,) = apply([copy(base)], [edit for edit in edits if edit[0] in ("add", "move")], "x")
    (theirs,) = apply([copy(base)], [("set", number, 0, 0)], "y")
    merged, conflicts = merge(base, ours, theirs)
    assert conflicts == []
    assert_nothing_lost([base], [ours], [theirs], [merged])


@pytest.mark.parametrize("policy", ConflictPolicy)
@settings(max_examples=150)
@given(growth, any_edits, any_edits)
def test_a_merge_reports_a_conflict_or_loses_nothing(policy, steps, our_edits, their_edits):
    base = tree(steps)
    (ours,), (theirs,) = apply([copy(base)], our_edits, "x"), apply([copy(base)], their_edits, "y")
    merged, conflicts = merge(base, ours, theirs, policy)
    if not conflicts:
        assert_nothing_lost([base], [ours], [theirs], [merged])
    elif policy is ConflictPolicy.FAIL:
        assert merged is None
    else:
        winner, loser = (theirs, ours) if policy is ConflictPolicy.OVERWRITE else (ours, theirs)
        assert merged is not None, conflicts
        assert_settled([base], [winner], [loser], [merged])


item_edits = st.lists(
    st.tuples(st.sampled_from(["edit", "add", "remove", "move"]), *[st.integers(0, 5)] * 2), max_size=4
)


def edited(items, edits, side):
    items = [dict(item) for item in items]
    for number, (kind, at, to) in enumerate(edits):
        if kind == "add" or not items:
            items.insert(to, {"name": f"{side}{number}", "x": 0, "y": 0})
        elif kind == "edit":
            items[at % len(items)][side] += 1
        else:
            item = items.pop(at % len(items))
            items[to:to] = [item] if kind == "move" else []
    return items


@settings(max_examples=300)
@given(st.integers(1, 4), item_edits, item_edits)
def test_an_edit_never_lands_on_another_item_of_a_plain_list(size, our_edits, their_edits):
    base = Box(value=[{"name": str(number), "x": 0, "y": 0} for number in range(size)])
    sides = edited(base.value, our_edits, "x"), edited(base.value, their_edits, "y")
    merged, conflicts = merge(base, *(base.model_copy(update={"value": side}) for side in sides))
    old, ours, theirs = ({item["name"]: item for item in items} for items in (base.value, *sides))
    changed = [{name for name in old if side.get(name) != old[name]} for side in (ours, theirs)]
    if changed[0] & changed[1]:
        assert conflicts
    elif merged or all(kind != "move" for kind, _, _ in our_edits + their_edits):
        expected = {name: item for name, item in old.items() if name not in changed[0] | changed[1]}
        expected |= {name: item for side in (ours, theirs) for name, item in side.items() if item != old.get(name)}
        assert sorted(merged.value, key=lambda item: item["name"]) == [expected[name] for name in sorted(expected)]
