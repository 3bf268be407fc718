"""These tests store values that are kept as JSON, each of which must come back as it was or be refused."""

import re
from collections import Counter, OrderedDict, defaultdict, deque
from ipaddress import IPv4Interface, IPv4Network
from pathlib import Path
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field, create_model

from wakeline import Entity, EntityRegistry, Invalid, MemoryStore

pytestmark = pytest.mark.anyio


class Inner(BaseModel, frozen=True):
    value: Any


def registry_of(annotation):
    cls = create_model("Holder", __base__=Entity, value=(annotation, ...), path=(Path | None, None))
    return cls, EntityRegistry(MemoryStore(), [cls])


@pytest.mark.parametrize(
    ("annotation", "value", "reason"),
    [
        (deque[int], deque([1], maxlen=2), "value: a deque's maxlen"),
        (list[re.Pattern[str]], [re.compile("a", re.I)], "value[0]: a pattern's flags"),
        (re.Pattern[bytes], re.compile(b"a"), "a pattern of bytes"),
        (defaultdict[str, int], defaultdict(lambda: 5), "own default_factory"),
        (Any, deque([1]), "a deque would come back as plain JSON"),
        (dict[str, Any], {"a": [Counter("a")]}, "value.a[0]: a Counter would come back"),
        (dict, {Path("a"): 1}, "Path would come back"),
        (Inner, Inner(value=Path("a")), "Path would come back"),
        (Path | str, Path("a"), "would come back as a str"),
        (deque[int] | list[int], deque([1]), "would come back as a list"),
        (IPv4Network | IPv4Interface, IPv4Interface("10.0.0.0/8"), "would come back as a IPv4Network"),
    ],
)
async def test_a_value_that_would_come_back_changed_is_refused(annotation, value, reason):
    cls, registry = registry_of(annotation)
    with pytest.raises(Invalid, match=re.escape(reason)):
        await registry.register(cls(value=value))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (deque[int] | None, deque([1])),
        (Annotated[deque[int], Field(max_length=2)], [1]),
        (re.Pattern[str], re.compile("(?i)a")),
        (defaultdict[str, list[int]], {"a": [1]}),
        (defaultdict[str, Annotated[int, Field(default_factory=lambda: 5)]], {}),
        (OrderedDict[str, Path], {"a": "b"}),
        (Counter[str], {"a": 1}),
        (Path | int, Path("a")),
        (dict[Path, tuple[Path, Any]], {"a": ("b", {1})}),
    ],
)
async def test_a_value_that_its_annotation_describes_comes_back_the_same(annotation, value):
    cls, registry = registry_of(annotation)
    holder = await registry.register(cls(value=value))
    assert repr((await registry.get(holder)).value) == repr(cls(value=value).value)


async def test_changing_only_a_patterns_flags_is_refused():
    cls, registry = registry_of(re.Pattern[str])
    holder = await registry.register(cls(value="a"))
    holder.value = re.compile("a", re.I)
    with pytest.raises(Invalid, match="flags"):
        await registry.register(holder)


@pytest.mark.parametrize(
    ("before", "after", "value", "expected"),
    [
        (Any, Any, {"a": [{1, 2}, frozenset({(3, frozenset({4}))})]}, None),
        (Inner, Inner, Inner(value={Inner(value=1)}), None),
        (list[int] | set[int], list[int] | set[int], {1, 2}, None),
        (dict[frozenset[int], int], dict[frozenset[int], int], {frozenset({1}): 2}, None),
        (set[str], list[str], {"c", "a", "b"}, ["a", "b", "c"]),
    ],
)
async def test_a_set_survives_a_change_of_its_class(before, after, value, expected):
    store = MemoryStore()
    old = create_model("Holder", __base__=Entity, value=(before, ...))
    new = create_model("Holder", __base__=Entity, value=(after, ...), note=(str, ""))
    stored = await EntityRegistry(store, [old]).register(old(value=value))
    assert repr((await EntityRegistry(store, [new]).get(stored.lineage_id)).value) == repr(expected or value)
