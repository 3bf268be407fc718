"""What happens when both sides of a branch merge or an undo did the same thing."""

from datetime import date
from decimal import Decimal
from typing import Any

import pytest

from tests.entities.models import Box, Colour, Wrapper
from tests.registry.editing import change, last, remove
from wakeline import ConflictPolicy, Entity, EntityRegistry, MemoryStore


class Order(Entity):
    refunded: bool = False
    note: str = ""
    value: Any = None
    refunds: list[Box] = []


@pytest.fixture
def registry(cold):
    return cold(Order, Box)


async def merged(base, ours, theirs, policy=ConflictPolicy.FAIL):
    """Return the value after a branch merge, and the paths of the conflicts."""
    registry = EntityRegistry(MemoryStore(), [Box])
    box = await registry.register(Box(value=base))
    branch = await registry.branch()
    await change(branch, box, value=theirs)
    await change(registry, box, value=ours)
    report = await branch.merge(on_conflict=policy)
    return (await registry.get(box.lineage_id)).value, paths(report)


def paths(report):
    return [conflict.path for conflict in report.conflicts]


async def started(registry, **values):
    """Return an order, and a branch that has already taken it over."""
    order = await registry.register(Order(**values))
    branch = await registry.branch()
    await change(branch, order, note="taken over")
    return order, branch


@pytest.mark.parametrize(
    ("base", "both"),
    [
        ("a", "b"),
        (None, "b"),
        ("a", None),
        (False, True),
        (Colour.RED, Colour.BLUE),
        (Wrapper(), Wrapper(inner="x", colour=Colour.BLUE)),
        ({"a": "1.0", "b": 2}, {"a": "1.1"}),
        ({"a", "b"}, {"a"}),
        ([1, 2, 3], [1, 3]),
        (["t", "t"], ["t"]),
        (list("abc"), list("cab")),
        ([False, False], [True, False]),
        ([{"n": 1, "done": False}, {"n": 2, "done": False}], [{"n": 1, "done": True}, {"n": 2, "done": True}]),
    ],
)
async def test_the_same_commit_on_both_sides_agrees(base, both):
    assert await merged(base, both, both) == (both, [])


@pytest.mark.parametrize(
    ("base", "both", "path"),
    [
        (5, 4, ""),
        (None, 4, ""),
        (5, None, ""),
        (5.0, 4.0, ""),
        (Decimal(5), Decimal(4), ""),
        (2**70, 2**71, ""),
        ([5, 5, 5], [5, 4, 5], "/1"),
        ([5, 4], [4, 5], ""),
        ({"a": 5}, {"a": 4}, "/a"),
        ([Wrapper(inner=5)], [Wrapper(inner=4)], "/0/inner"),
        (date(2030, 1, 1), date(2030, 1, 2), ""),
        ([10], [10, 10], "/1"),
        ([], [{"amount": 10}], "/0"),
        ({}, {"a": "x"}, "/a"),
    ],
)
async def test_equal_numbers_and_equal_insertions_conflict_and_a_policy_keeps_them_once(base, both, path):
    assert await merged(base, both, both) == (both, [f"/value{path}"])
    assert await merged(base, both, both, ConflictPolicy.OVERWRITE) == (both, [f"/value{path}"])


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ("ab", "abx", "abx", "abx"),
        ("ab", "abx", "aybxz", "aybxz"),
        ("ab", "abx", "abyx", "abyx"),
        ("ab", "abyx", "abxz", "abyxz"),
        ("ab", "abxy", "abyx", "abyx"),
        ("a ", "a x ", "a y ", "a x y "),
        ("a ", "a x y ", "a x z ", "a x y z "),
        ("abc", "ABc", "aBC", "ABC"),
        ("ab", "aB", "aBc", "aBc"),
        ("abcde", "Abde", "abdE", "AbdE"),
    ],
)
async def test_equal_edits_to_a_list_of_strings_are_kept_once(base, ours, theirs, expected):
    assert await merged(list(base), list(ours), list(theirs)) == (list(expected), [])


async def test_different_appends_are_kept_and_an_equal_one_among_them_conflicts():
    assert await merged([1], [1, 2], [1, 3]) == ([1, 2, 3], [])
    assert await merged([1], [1, 2, 7], [1, 3, 7]) == ([1, 2, 7], ["/value/2"])
    assert await merged(["a", "b"], ["a", "x"], ["a", "b", "x"]) == (["a", "x"], ["/value"])


async def test_equal_edits_to_a_text_are_kept_once_whatever_else_changed():
    assert await merged("a\nb\nc\n", "A\nb\nc\nd\n", "a\nb\nc\nd\n") == ("A\nb\nc\nd\n", [])


async def refund(side, order, where):
    async with side.edit() as entities:
        head = await entities.get(Order, order.lineage_id)
        head.refunded = True
        if where == "child":
            head.refunds.append(Box(value=10))
        elif where == "root":
            entities.add(Box(value=10))


@pytest.mark.parametrize(
    ("ours", "theirs"), [("child", "child"), ("root", "root"), ("root", None), (None, "root"), (None, None)]
)
async def test_a_flag_agrees_only_if_neither_commit_did_more(registry, ours, theirs):
    order, branch = await started(registry)
    await refund(branch, order, theirs)
    await refund(registry, order, ours)
    await change(registry, order, value="a later commit")
    expected = ["/refunded"] if ours or theirs else []
    assert paths(await branch.merge(dry_run=True)) == paths(await branch.merge()) == expected


async def test_a_commit_that_was_undone_does_not_count(registry):
    order, branch = await started(registry)
    await refund(registry, order, "root")
    await registry.revert(await last(registry))
    for side in (registry, branch):
        await refund(side, order, None)
    assert (await branch.merge()).ok


@pytest.mark.parametrize("where", [None, "root"])
async def test_a_change_that_came_from_another_branch_is_judged_by_its_own_commit(registry, where):
    order, branch = await started(registry)
    other = await registry.branch()
    await change(other, order, value="unrelated")
    await refund(other, order, where)
    await other.merge()
    await refund(branch, order, None)
    assert paths(await branch.merge()) == (["/refunded"] if where else [])


@pytest.mark.parametrize("sells", [False, True])
@pytest.mark.parametrize("kind", ["strings", "numbers", "dict", "children"])
async def test_a_removal_is_judged_by_its_commit_though_later_ones_changed_the_container(registry, kind, sells):
    made = {"strings": str, "numbers": int, "dict": str, "children": lambda n: Box(value=n)}[kind]
    tickets = [made(n) for n in range(4)]
    order, branch = await started(registry, value=dict(enumerate(tickets)) if kind == "dict" else tickets)
    for side in (registry, branch):
        async with side.edit() as entities:
            (await entities.get(Order, order.lineage_id)).value.pop(0)
            if sells:
                entities.add(Box(value="sale"))
    async with registry.edit() as entities:
        (await entities.get(Order, order.lineage_id)).value.pop(3 if kind == "dict" else 2)
    assert paths(await branch.merge()) == (["/value/0"] if sells else [])
    assert len((await registry.get(order.lineage_id)).value) == 2


async def test_the_same_change_to_another_item_in_another_commit_does_not_count(registry):
    order, branch = await started(registry, value=[False, False, False])
    for side in (registry, branch):
        await change(side, order, value=[True, False, False])
    await change(branch, order, value=[True, False, True])
    assert (await branch.merge()).ok
    assert (await registry.get(order.lineage_id)).value == [True, False, True]


@pytest.mark.parametrize("sells", [False, True])
async def test_the_removal_of_a_root_is_judged_by_its_commit(registry, sells):
    order, branch = await started(registry)
    ticket = await registry.register(Box())
    await remove(branch, ticket)
    async with registry.edit() as entities:
        entities.remove(await entities.get(Box, ticket.lineage_id))
        (await entities.get(Order, order.lineage_id)).refunded = sells
    assert (await branch.merge()).ok is not sells


@pytest.mark.parametrize(("first", "later"), [({}, {}), ({"note": "x"}, {}), ({}, {"note": "x"})])
async def test_an_undo_agrees_with_a_commit_that_did_just_the_same(registry, first, later):
    order = await registry.register(Order())
    commit = await change(registry, order, refunded=True, **first)
    await change(registry, order, refunded=False, **later)
    await change(registry, order, value="a later commit")
    assert paths(await registry.revert(commit)) == (["/refunded"] if first or later else [])


async def test_an_undo_does_not_double_a_string_that_is_back_already(registry):
    order = await registry.register(Order(value=["a", "b"]))
    commit = await change(registry, order, value=["a"], note="x")
    await change(registry, order, value=["a", "b"])
    assert (await registry.revert(commit)).ok
    order = await registry.get(order.lineage_id)
    assert (order.value, order.note) == (["a", "b"], "")
