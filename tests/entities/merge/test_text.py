"""Texts and lists of repeated values, in concurrent edits. tests/registry/branches has branch merges and undo."""

from typing import Annotated

import pytest
from pydantic import BaseModel, Field, SecretStr

from tests.entities.merge.test_merge import values
from tests.entities.models import Box, Wrapper, copy
from wakeline import ConflictPolicy, Entity, Key, merge

BASE = "one\ntwo\nthree\nfour\nfive\n"
OURS, THEIRS, BOTH = BASE.replace("one", "1"), BASE.replace("five", "5"), "1\ntwo\nthree\nfour\n5\n"


class Section(BaseModel):
    title: str = "Intro"
    body: str


class Page(Entity):
    name: Annotated[str, Key] = BASE
    draft: str = Field(default=BASE, exclude=True)
    pem: SecretStr = SecretStr(BASE)
    short: str = Field(default=BASE, max_length=len(BASE) + 5)


def merged_page(field, ours, theirs, policy=ConflictPolicy.FAIL):
    base = Page()
    return merge(base, base.model_copy(update={field: ours}), base.model_copy(update={field: theirs}), policy)


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ("a\r\nb\r\nc\r\n", "A\r\nb\r\nc\r\n", "a\r\nb\r\nC\r\n", "A\r\nb\r\nC\r\n"),
        ("a\nb\nc", "A\nb\nc", "a\nb\nc\nd", "A\nb\nc\nd"),
        ("a\nb\nc\n", "b\nc\n", "a\nb\nc", "b\nc"),
        ("a\n", "before\na\n", "a\nafter\n", "before\na\nafter\n"),
    ],
)
def test_edits_to_different_lines_are_combined(base, ours, theirs, expected):
    assert values(base, ours, theirs) == values(base, theirs, ours) == (expected, [])


@pytest.mark.parametrize(
    ("base", "ours", "theirs"),
    [
        ("a b c", "A b c", "a b C"),
        ("a\rb\rc", "A\rb\rc", "a\rb\rC"),
        ("a\nb\n", "A\nb\n", "a\nB\n"),
        ("a\nb\n", "a\nb\nc\n", "a\nb\nd\n"),
        ("Stock\n5\n", "Stock\n4\n", "Stock\n4\n"),
        (BASE, OURS, None),
    ],
)
def test_concurrent_edits_to_the_same_or_neighbouring_lines_conflict(base, ours, theirs):
    assert values(base, ours, theirs) == (None, ["/value"])
    assert values(base, ours, theirs, ConflictPolicy.KEEP_CURRENT) == (ours, ["/value"])
    assert values(base, ours, theirs, ConflictPolicy.OVERWRITE) == (theirs, ["/value"])


@pytest.mark.parametrize("form", [str, str.splitlines])
def test_a_policy_settles_only_the_lines_in_conflict(form):
    versions = [form(text) for text in (BASE, OURS.replace("three", "mine\ntoo"), THEIRS.replace("three", "yours"))]
    assert values(*versions, ConflictPolicy.KEEP_CURRENT)[0] == form(BOTH.replace("three", "mine\ntoo"))
    assert values(*versions, ConflictPolicy.OVERWRITE)[0] == form(BOTH.replace("three", "yours"))


def test_a_conflict_names_the_line_and_has_the_whole_texts():
    (conflict,) = merged_page("short", BASE.replace("two", "2"), BASE.replace("two", "II")).conflicts
    assert conflict.message == "Page.short was changed on both sides, at line 2"
    assert (conflict.base, conflict.current) == (BASE, BASE.replace("two", "2"))


@pytest.mark.parametrize(
    "holder",
    [
        lambda text: {"a": {"b": text}},
        lambda text: ["first", text],
        lambda text: (text, 1),
        lambda text: Wrapper(inner=text),
        lambda text: [Section(body="other"), Section(body=text)],
    ],
)
def test_a_text_merges_wherever_it_stands(holder):
    assert values(holder(BASE), holder(OURS), holder(THEIRS)) == (holder(BOTH), [])


def test_a_text_merges_in_a_child_that_one_side_moved():
    base = Box(value={"here": Box(value=BASE)})
    ours, theirs = copy(base), copy(base)
    ours.value["here"].value, theirs.value["here"].value = OURS, THEIRS
    ours.value["there"] = ours.value.pop("here")
    assert merge(base, ours, theirs).entity.value["there"].value == BOTH


def test_an_edit_to_a_text_in_a_list_never_lands_on_a_similar_text():
    ana, ben, cy = (f"{BASE}{name}\n" for name in ("Ana", "Ben", "Cy"))
    assert values([ana, ben], [ben + "P.S.\n", cy], [ana.replace("one", "1"), ben])[0] is None


def test_a_key_and_a_secret_are_each_one_value():
    assert merged_page("name", OURS, THEIRS).entity is None
    merged, (conflict,) = merged_page("pem", SecretStr(OURS), SecretStr(THEIRS), ConflictPolicy.OVERWRITE)
    assert merged.pem.get_secret_value() == THEIRS and conflict.incoming == "**********"


def test_an_excluded_text_merges_and_its_conflict_tells_nothing_of_it():
    assert merged_page("draft", OURS, THEIRS).entity.draft == BOTH
    (conflict,) = merged_page("draft", OURS, BASE.upper()).conflicts
    assert conflict.message == "Page.draft was changed on both sides"
    assert conflict.base == conflict.current == conflict.incoming == "**********"


@pytest.mark.parametrize("policy", ConflictPolicy)
def test_a_merged_text_must_pass_its_validators(policy):
    merged, (conflict,) = merged_page("short", "top\n" + BASE, BASE + "end\n", policy)
    assert merged is None and "would be invalid with both edits (Page.short" in conflict.message


@pytest.mark.parametrize("item", [str, int, lambda digit: {"n": digit}])
@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ("1020304", "108020304", "102030904", "10802030904"),
        ("1020304", "10304", "1020305", "10305"),
        ("10203", "1020308", "1020309", "102030809"),
        ("0000", "0100", "0001", "0101"),
    ],
)
def test_lists_with_repeated_values_merge_as_lines_do(base, ours, theirs, expected, item):
    def items(digits):
        return list(map(item, digits))

    assert values(items(base), items(ours), items(theirs)) == (items(expected), [])


@pytest.mark.parametrize(
    ("base", "ours", "theirs"),
    [
        (["t", "t", "t"], ["t", "t"], ["t", "t"]),
        ([1, 0, 0, 0, 0], [0, 0, 0, 0, 2], [1, 0, 5, 0, 0]),
        (list("abcd"), list("bcad"), list("bcda")),
    ],
)
def test_repeats_and_moves_hide_no_conflict(base, ours, theirs):
    assert values(base, ours, theirs)[0] is None


def test_a_policy_does_not_double_an_item_that_was_moved_out_of_a_conflict():
    assert values([1, 0], [0, 1], [0, 1, 0], ConflictPolicy.OVERWRITE) == ([0, 1, 0], ["/value"])


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "conflicts"),
    [
        ([{"n": 5}, {"n": 4}], [{"n": 4}, {"n": 5}], [{"n": 4}, {"n": 5}], True),
        ([[5.5], [4.5]], [[4.5], [5.5]], [[4.5], [5.5]], True),
        ([5, 4], [4, 5], [4, 5, 7], True),
        ([5, 4], [4, 5, 7], [4, 5], True),
        ([("a", 5), ("b", 4)], [("b", 4), ("a", 5)], [("b", 4), ("a", 5)], False),
        ([5, 4], [5, 4, 9], [5, 4, 8], False),
    ],
)
def test_two_equal_transfers_are_not_taken_for_one_reordering(base, ours, theirs, conflicts):
    box = Box(value=base)
    sides = [box.model_copy(update={"value": value}) for value in (ours, theirs)]
    assert bool(merge(box, *sides).conflicts) == conflicts
