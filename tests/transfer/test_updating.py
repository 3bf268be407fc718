"""A record whose key exists changes only the fields that it has, through the command and through the mutation."""

import json
from dataclasses import dataclass
from typing import Annotated, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, AliasPath, BaseModel, Field, SecretStr, field_validator, model_validator
from typing_extensions import TypedDict

from tests.transfer.shop import Part, Shop
from wakeline import App, Entity, Invalid, Key
from wakeline.registry.commit.changeset import Cause
from wakeline.registry.commit.commit import commit
from wakeline.registry.edit.json_edits import import_records
from wakeline.registry.registry import view_of


class Bank(BaseModel):
    name: str = ""
    iban: SecretStr | None = None
    memo: str = Field("", exclude=True)


class Card(BaseModel):
    kind: Literal["card"] = "card"
    limit: int = 0
    label: str = ""


class Cash(BaseModel):
    kind: Literal["cash"] = "cash"
    limit: int = 0
    label: str = ""


class Hours(TypedDict):
    opens: int
    closes: int


@dataclass
class Spot:
    x: int
    y: int


class Depot(Entity):
    code: Annotated[str, Key]
    size: int = 0
    city: str = ""


class Supplier(Entity):
    code: Annotated[str, Key]
    price: int
    stock: int = 0
    note: str | None = None
    vat_id: str = Field("", alias="taxNumber")
    floor: int = Field(0, validation_alias=AliasPath("rooms", 0))
    password: Annotated[str, AfterValidator(lambda text: f"hash({text})")] = ""
    token: SecretStr | None = None
    rating: int = Field(0, exclude=True)
    ticket: UUID = Field(default_factory=uuid4)
    bank: Bank | None = None
    pay: Annotated[Card | Cash, Field(discriminator="kind")] = Cash()
    hours: Hours | None = None
    spot: Spot | None = None
    main: Part | None = None
    parts: list[Part] = []
    depots: list[Depot] = []
    prices: dict[str, int] = {}

    @field_validator("code")
    @classmethod
    def _upper(cls, code):
        return code.upper()

    @model_validator(mode="after")
    def _stock_has_a_price(self):
        assert self.price or not self.stock, "stock needs a price"
        return self


TYPES = App(entities=[Supplier])._types
STORED = {
    "code": "TEA",
    "price": 1,
    "stock": 40,
    "note": "old",
    "taxNumber": "DE1",
    "rooms": [3],
    "password": "x",
    "token": "hush",
    "rating": 5,
    "bank": {"name": "B", "iban": "DE89", "memo": "m"},
    "pay": {"kind": "card", "limit": 9, "label": "gold"},
    "hours": {"opens": 8, "closes": 18},
    "spot": {"x": 1, "y": 2},
    "main": {"name": "pot", "count": 4},
    "parts": [{"name": "x", "count": 5, "pin": "1"}, {"name": "y", "count": 7}],
    "depots": [{"code": "n", "size": 1, "city": "Oslo"}, {"code": "s", "size": 2, "city": "Rome"}],
    "prices": {"eur": 1, "usd": 2},
}


def plain(value):
    """All of a value's data, with its secrets and excluded fields."""
    if isinstance(value, BaseModel | Spot):
        return plain(vars(value))
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.get_secret_value() if isinstance(value, SecretStr) else value


async def changes(update, shop=None):
    """The fields that an update changes, with their new values."""
    shop = shop or Shop(types=TYPES)
    before = plain(await shop.register(Supplier(**STORED)))
    await update(shop)
    (after,) = map(plain, await shop.of_type(Supplier))
    return {name: value for name, value in after.items() if value != before[name]}


async def mutate(shop, record):
    view = view_of(shop)
    await commit(view, [await import_records(view, Supplier, [record])], Cause())


X, Y = {"name": "x", "count": 5, "pin": "1"}, {"name": "y", "count": 7, "pin": None}


@pytest.mark.parametrize(
    ("fields", "changed"),
    [
        ({}, {}),
        ({"code": "tea", "stock": 2}, {"stock": 2}),
        ({"note": None, "bank": None}, {"note": None, "bank": None}),
        ({"taxNumber": "FR2", "rooms": [4]}, {"vat_id": "FR2", "floor": 4}),
        ({"password": "y", "token": "**********"}, {"password": "hash(y)"}),
        ({"password": "hash(x)", "rating": 1, "token": "new"}, {"rating": 1, "token": "new"}),
        ({"bank": {"name": "C"}}, {"bank": {"name": "C", "iban": "DE89", "memo": "m"}}),
        ({"pay": {"limit": 1}}, {"pay": {"kind": "card", "limit": 1, "label": "gold"}}),
        ({"pay": {"kind": "cash", "limit": 1}}, {"pay": {"kind": "cash", "limit": 1, "label": ""}}),
        ({"hours": {"opens": 9}, "spot": {"y": 3}}, {"hours": {"opens": 9, "closes": 18}, "spot": {"x": 1, "y": 3}}),
        ({"main": {"count": 1}}, {"main": {"name": "pot", "count": 1, "pin": None}}),
        ({"parts": [{"name": "y"}]}, {"parts": [Y]}),
        (
            {"parts": [{"name": "z"}, {"name": "x", "count": 2}]},
            {"parts": [Y | {"name": "z", "count": 1}, X | {"count": 2}]},
        ),
        ({"depots": [{"code": "s", "size": 9}]}, {"depots": [{"code": "s", "size": 9, "city": "Rome"}]}),
        ({"prices": {"eur": 3}, "parts": []}, {"prices": {"eur": 3}, "parts": []}),
    ],
)
async def test_json_changes_only_what_it_names(fields, changed):
    record = {"code": "TEA"} | fields
    assert await changes(lambda shop: shop.load(json.dumps(record), Supplier)) == changed
    assert await changes(lambda shop: mutate(shop, record)) == changed


@pytest.mark.parametrize(
    ("header", "cells", "changed"),
    [
        ("Tax Number", "FR2", {"vat_id": "FR2"}),
        ("stock,note,rating,ticket", ",,,", {"stock": 0, "note": None, "rating": 0}),
        ("stock,token", "json:,**********", {}),
        ("bank.name", "C", {"bank": {"name": "C", "iban": "DE89", "memo": "m"}}),
        ("bank.name", "", {"bank": {"name": "", "iban": "DE89", "memo": "m"}}),
        ("bank.name,bank.iban", ",", {"bank": None}),
        ("parts.1.count", "8", {"parts": [X, Y | {"count": 8}]}),
        ("parts.0.count,parts.5.count", ",", {"parts": [X | {"count": 1}, Y]}),
        ("parts.0.name,parts.2.name", ",z", {"parts": [Y, Y | {"name": "z", "count": 1}]}),
        ("prices.gbp,prices.usd", "3,", {"prices": {"eur": 1, "gbp": 3}}),
    ],
)
async def test_columns_change_only_what_they_name(header, cells, changed):
    assert await changes(lambda shop: shop.load(f"code,{header}\ntea,{cells}", Supplier)) == changed


async def test_children_keep_their_lineages_on_both_stores(store, tenant):
    shop = Shop(store, tenant, TYPES)
    before = await shop.register(Supplier(**STORED))
    await shop.load('code,main.count,depots\nTEA,2,"[{""code"": ""s""}, {""code"": ""n""}]"', Supplier)
    after = await shop.get(before.lineage_id)
    assert after.main.lineage_id == before.main.lineage_id
    assert [each.ecs_id for each in after.parts] == [each.ecs_id for each in before.parts]
    assert [each.lineage_id for each in after.depots] == [each.lineage_id for each in reversed(before.depots)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("code,price\nTEA,0", "stock needs a price"),
        ("code,price\nTEA,", "Supplier.price: is required"),
        ("code,stock\nnew,1", "Supplier.price: is required"),
        ("code,stock\nTEA,1\ntea,2", '"TEA" is also on line 2'),
        ('{"code": "TEA", "stock": null}', "Supplier.stock: expected an integer"),
    ],
)
async def test_the_updated_root_is_validated_as_a_whole(content, message):
    with pytest.raises(Invalid, match=message):
        await changes(lambda shop: shop.load(content, Supplier))
