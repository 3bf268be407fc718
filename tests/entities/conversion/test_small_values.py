"""Values that identity cannot trace: small ones, and those of a model that is older than its entity class."""

from enum import Enum
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, model_validator

from tests.entities.conversion.models import Bill, Hashed, charge, tip_the_price
from tests.entities.conversion.test_conversion import doc, saved, stored
from tests.entities.conversion.writes import update
from wakeline import CallableRegistry, Entity, Invalid, tool


class Side(Enum):
    LEFT = "l"
    RIGHT = "r"


SMALL = [
    (Annotated[int, AfterValidator(lambda euros: euros * 100)], 1, 100, 2),
    (Annotated[bool, AfterValidator(lambda flag: not flag)], True, False, False),
    (Annotated[Side, AfterValidator(lambda side: Side("r" if side is Side.LEFT else "l"))], "l", Side.RIGHT, "r"),
]


@pytest.mark.parametrize("isolation", [None, "process"])
async def test_a_small_argument_is_converted_once_or_refused(isolation):
    registry, bill = await stored(Bill())
    tools = CallableRegistry([tool(each, isolation=isolation) for each in (charge, tip_the_price)], entities=registry)
    assert (await tools.execute("charge", bill="bill", price=1, tip=2)).error is None
    assert (await tools.execute("charge", bill="bill", price=f"@{bill.lineage_id}.tip", tip=3)).error is None
    assert "may be a copy" in str((await tools.execute("charge", bill="bill", price=1, tip=100)).error)
    assert "may be a copy" in str((await tools.execute("tip_the_price", bill="bill")).error)
    bill = await registry.get(bill.lineage_id)
    assert bill.model_dump() == {"name": "bill", "price": 200, "tip": 300, "earlier": [100, 200]}
    bill.tip = 100  # The calls are over.
    assert (await saved(registry, bill)).tip == 10_000


@pytest.mark.parametrize(("annotation", "given", "converted", "other"), SMALL)
async def test_a_small_value_is_copied_from_an_argument_or_a_field_as_it_is(annotation, given, converted, other):
    cls = doc(a=annotation, b=annotation, c=annotation)

    def put(entity: cls, value: annotation) -> None:
        entity.a = value

    registry, entity = await stored(cls(a=other, b=other, c=other))
    assert (await CallableRegistry([put], entities=registry).execute("put", entity="k", value=given)).error is None
    entity = await registry.get(entity.lineage_id)
    assert entity.a is converted
    entity.b = entity.a
    entity = await saved(registry, entity)
    assert entity.b is converted
    await registry.register(cls(key="other", a=other, b=other, c=other))
    assert entity.b is converted
    held = entity.b
    entity.c = held
    with pytest.raises(Invalid, match=r"Doc\.c: .*may be a copy"):
        await registry.register(entity)


async def test_a_small_value_that_cannot_be_a_copy_is_new_input():
    registry, bill = await stored(Bill(price=1))
    bill.tip = 100
    bill = await saved(registry, bill)
    assert (bill.price, bill.tip) == (100, 10_000)
    bill.earlier.append(100.0)
    bill = await saved(registry, bill)
    assert bill.price == 100
    await update(registry, bill, earlier=[10_000, 100])
    assert (await registry.get(bill.lineage_id)).earlier == [10_000, 10_000]


async def test_a_small_item_of_another_field_is_refused_and_not_converted_again():
    registry, bill = await stored(Bill(earlier=[1]))
    bill.earlier.append(3)
    bill.tip = bill.earlier[0]
    with pytest.raises(Invalid, match=r"Bill\.tip: .*may be a copy"):
        await registry.register(bill)
    bill.tip = 1
    assert (await saved(registry, bill)).tip == 100


async def test_a_small_item_copied_within_its_list_is_refused_and_not_converted_again():
    registry, bill = await stored(Bill(earlier=[1]))
    bill.earlier.append(bill.earlier[0])
    with pytest.raises(Invalid, match=r"Bill\.earlier\[1\]: .*may be a copy"):
        await registry.register(bill)
    bill.earlier[1] = 1
    assert (await saved(registry, bill)).earlier == [100, 100]


async def test_an_equal_item_is_new_input_if_the_list_was_not_read():
    registry, bill = await stored(Bill(earlier=[1]))
    bill.earlier.append(100)
    assert (await saved(registry, bill)).earlier == [100, 10_000]


async def test_what_a_parents_validator_reads_makes_no_value_ambiguous():
    class Tab(Entity):
        bills: list[Bill]
        total: int = 0

        @model_validator(mode="after")
        def add_up(self):
            self.total = sum(bill.price for bill in self.bills)
            return self

    class Table(Entity):
        tabs: list[Tab]

    registry, table = await stored(Table(tabs=[Tab(bills=[Bill(price=1)]), Tab(bills=[Bill(price=2)])]))
    table.tabs[0].bills[0].tip = 3
    table.tabs[1].bills[0].price = 100
    assert [tab.total for tab in (await saved(registry, table)).tabs] == [100, 10_000]


async def test_a_model_that_was_edited_before_its_entity_class_is_refused_until_it_is_assigned_again():
    class Early(BaseModel):
        pin: Hashed

    early = Early(pin="a")
    early.pin = "b"
    cls = doc(card=Early)
    with pytest.raises(Invalid, match=r"card\.pin: .*edited before any entity class"):
        await stored(cls(card=early))
    early.pin = "b"
    assert (await stored(cls(card=early)))[1].card.pin == "hash(b)"
