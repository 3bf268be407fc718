from collections import deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, NamedTuple
from uuid import uuid4

import pytest
from pydantic import (
    BaseModel,
    Field,
    HttpUrl,
    PlainSerializer,
    RootModel,
    SecretStr,
    computed_field,
    field_serializer,
    model_serializer,
)

from tests.entities.models import Box, Colour, Stop, japan
from wakeline import Entity
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.render import render
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.tracking.encoder import TreeEncoder


def rendered(entity):
    catalog = Catalog(open=True)
    return render(TreeEncoder(catalog, validate=False).node(entity), Visibility.of_code(catalog))


@dataclass
class Point:
    x: int


class Pair(NamedTuple):
    left: int
    right: str


class Names(RootModel[list[str]]):
    pass


class Money(BaseModel):
    cents: int

    @model_serializer
    def as_text(self):
        return f"{self.cents / 100:.2f}"


class Invoice(Entity, extra="allow"):
    number: int = Field(default=7, alias="no")
    internal: str = Field(default="hidden", exclude=True)
    note: str = Field(default="", exclude_if=lambda note: not note)
    code: Annotated[int, PlainSerializer(hex)] = 255
    codes: list[Annotated[int, PlainSerializer(hex)]] = Field(default=[16])
    due: date = date(2030, 1, 2)

    @field_serializer("due")
    def day_first(self, due):
        return due.strftime("%d.%m.%Y")

    @computed_field
    def double(self) -> int:
        return 2 * self.number


VALUES = {
    "numbers": [1, 2**70, 1.5, -0.0, True, None, Decimal("1.10")],
    "times": [datetime(2030, 1, 2, 3, 4, 5, 6, UTC), date(2030, 1, 2), time(1, 2), timedelta(days=1, seconds=1)],
    "ids": [uuid4(), Colour.RED, Colour.BLUE],
    "containers": [(1, "a"), {3}, frozenset("a"), deque([1])],
    "keys": {1: 0, 2.5: 0, False: 0, None: 0, date(2030, 1, 2): 0, Colour.RED: 0, (1, "a"): 0, "": 0},
    "models": [Point(1), Pair(1, "a"), Names(["a"]), Money(cents=150)],
    "foreign": [Path("a/b"), HttpUrl("https://example.com")],
    "secret": SecretStr("hunter"),
    "children": {"trip": japan()},
    "serialisers": Invoice(more=[1]),
}


@pytest.mark.parametrize("kind", VALUES)
def test_json_is_what_pydantic_dumps(kind):
    box = Box(value=VALUES[kind])
    assert repr(rendered(box)) == repr(box.model_dump(mode="json"))


def test_what_json_cannot_hold_is_shown_as_text():
    values = [b"\xff\0", float("nan"), float("-inf"), 10**5000]
    assert rendered(Box(value=values))["value"] == ["/wA=", "NaN", "-Infinity", "1" + "0" * 5000]


def test_a_ref_is_shown_as_its_lineage():
    stop = Stop(city="Nara")
    assert rendered(Box(value=stop.ref()))["value"] == stop.lineage_id


def test_a_field_whose_code_raises_is_left_out_and_logged_once(caplog):
    class Cart(Entity):
        prices: list[int] = []
        token: SecretStr = SecretStr("hunter")
        internal: str = Field(default="hidden", exclude=True)
        code: Annotated[int, PlainSerializer(hex)] = 255
        card: Annotated[str, PlainSerializer(lambda card: card[99])] = "4111"

        @computed_field
        def mean(self) -> float:
            return sum(self.prices) / len(self.prices)

    shown = {"prices": [], "token": "**********", "code": "0xff"}
    assert rendered(Box(value=[Cart(), Cart(prices=[2])]))["value"] == [shown, shown | {"prices": [2], "mean": 2}]
    (record,) = caplog.records
    assert "serialiser of Cart raised" in record.getMessage()


def test_a_model_whose_serialiser_raises_shows_no_field():
    assert rendered(Box(value=Money.model_construct(cents="4111")))["value"] == {}


def test_a_root_model_may_have_a_serialiser():
    assert rendered(Box(value=RootModel[list[Annotated[int, PlainSerializer(hex)]]]([16])))["value"] == ["0x10"]
