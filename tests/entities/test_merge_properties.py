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
