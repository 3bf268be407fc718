"""These tests send an entity's own JSON back, with dict keys and enum values that JSON has no type for."""

import json
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, Flag, IntEnum
from typing import Any, Literal, NamedTuple
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, RootModel, create_model

from wakeline import CallableRegistry, Entity, Invalid, Ref
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.render import render
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.json_input.build import from_json, from_patch
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.values.locations import key_parts, key_text

Day = Enum("Day", {"MONDAY": 1, "TUESDAY": 2})
Size = Enum("Size", {"SMALL": "s"})
Level = IntEnum("Level", {"LOW": 1})
Access = Flag("Access", {"READ": 1, "WRITE": 2})
Odd = Enum("Odd", {"PAIR": (1, "a"), "PRICE": Decimal("1.50"), "DAY": date(2030, 1, 2), "RAW": b"\xff", "YES": True})
ID = "abcdef00-1111-4222-8333-444444444444"


class Cell(NamedTuple):
    row: int
    day: Day


class Point(BaseModel, frozen=True):
    x: int
    label: str


def holder_of(annotation):
    cls = create_model("Holder", __base__=Entity, value=(annotation, ...))
    return cls, Visibility.of_code(Catalog([cls]))


KEYS = [
    (Day, Day.TUESDAY),
    (Size, Size.SMALL),
    (Level, Level.LOW),
    (Access, Access.READ | Access.WRITE),
    *((Odd, member) for member in Odd),
    (Literal[1, 2], 2),
    (Literal[True, "x"], True),
    (Literal[Size.SMALL], Size.SMALL),
    (int | None, None),
    (bool, False),
    (float, 1.5),
    (bytes, b"\xff"),
    (Decimal, Decimal("1.50")),
    (datetime, datetime(2030, 1, 2, 3)),
    (timedelta, timedelta(hours=36)),
    (UUID, UUID(ID)),
    (Ref, Ref(ID)),
    (tuple[int, int], (1, 2)),
    (tuple[str, str], ('a,"b', "")),
    (tuple[Day, tuple[int, date]], (Day.MONDAY, (1, date(2030, 1, 2)))),
    (tuple[str, ...], ()),
    (tuple[str, ...], ("",)),
    (tuple[int, int] | int, 3),
    (frozenset[int], frozenset({1, 2})),
    (Cell, Cell(1, Day.MONDAY)),
    (Point, Point(x=1, label="a,b")),
]
VALUES = [
    *((dict[annotation, int], {key: 1}) for annotation, key in KEYS),
    (list[Odd], list(Odd)),
    (Literal[b"\xff"], b"\xff"),
    (RootModel[dict[Day, bytes]], RootModel[dict[Day, bytes]]({Day.MONDAY: b"\xff"})),
    (RootModel[bytes], RootModel[bytes](b"\xff")),
    (Point | dict[tuple[int, int], int], Point(x=1, label="a")),
]


@pytest.mark.parametrize(("annotation", "value"), VALUES, ids=repr)
def test_an_entitys_json_is_accepted_back(annotation, value):
    cls, visibility = holder_of(annotation)
    node = TreeEncoder(visibility.catalog).node(cls(value=value))
    sent = json.loads(json.dumps(render(node, visibility)))
    assert TreeEncoder(visibility.catalog).node(from_json(cls, sent, visibility)).data == node.data


@given(st.lists(st.text('a,"\\\n\0é')))
def test_the_parts_of_a_tuple_key_can_be_told_apart(parts):
    assert key_parts(key_text(["tuple", parts])) == parts


def test_a_patch_adds_a_key_beside_the_stored_ones():
    cls, visibility = holder_of(dict[tuple[Day, int], str])
    node = TreeEncoder(visibility.catalog).node(cls(value={(Day.MONDAY, 9): "Kim"}))
    patched = from_patch(node, [{"op": "add", "path": "/value/2,10", "value": "Lee"}], visibility)
    assert patched.value == {(Day.MONDAY, 9): "Kim", (Day.TUESDAY, 10): "Lee"}


@pytest.mark.anyio
async def test_a_tool_takes_such_keys_and_refuses_true_for_a_number():
    def on_monday(hours: dict[Day, int]) -> int:
        return hours[Day.MONDAY]

    tools = CallableRegistry([on_monday])
    assert (await tools.execute("on_monday", hours={"1": 8})).result == 8
    assert "not a number" in (await tools.execute("on_monday", hours={"1": True})).error


@pytest.mark.parametrize("annotation", [int, float | None, int | str, Day, Literal[1], RootModel[int], timedelta])
def test_true_is_not_a_number(annotation):
    cls, visibility = holder_of(list[annotation])
    with pytest.raises(Invalid, match=r"Holder\.value\[0\]: got true, which is not a number"):
        from_json(cls, {"value": [True]}, visibility)


@pytest.mark.parametrize("annotation", [bool, int | bool, Any, Literal[True, 2], RootModel[bool]])
def test_true_is_accepted_where_a_boolean_is_allowed(annotation):
    cls, visibility = holder_of(annotation)
    assert from_json(cls, {"value": True}, visibility).model_dump()["value"] is True
