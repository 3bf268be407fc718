"""A part of someone's root does not become a root, open to all, merely because a tool returns it."""

from typing import Annotated

import pytest

from wakeline import CallableRegistry, Context, Entities, Entity, EntityRegistry, Key, MemoryStore, Owner, ToolStatus


class Line(Entity):
    item: str


class Gift(Line):
    pass


class Voucher(Entity):
    code: Annotated[str, Key]


class Review(Entity):
    pass


class Parcel(Entity):
    lines: dict[str, list[Line]] = {}


class Basket(Entity):
    code: Annotated[str, Key]
    customer: Annotated[str, Owner]
    parcel: Parcel
    voucher: Voucher | None = None


async def run(function):
    """The call, the lines that are left in the basket, and the types of the other roots."""
    registry = EntityRegistry(MemoryStore(), [Basket, Review])
    parcel = Parcel(lines={"top": [Line(item="tea"), Gift(item="jam")]})
    basket = await registry.register(Basket(code="A", customer="local", parcel=parcel, voucher=Voucher(code="V")))
    execution = await CallableRegistry([function], entities=registry).execute(function.__name__, basket="A")
    left = [line.item for line in (await registry.get(basket)).parcel.lines["top"]]
    return execution, left, [type(each) for cls in (Line, Voucher, Review) for each in await registry.of_type(cls)]


async def test_removed_parts_are_shown_and_not_stored():
    def clear(basket: Basket) -> list[Line]:
        removed, basket.parcel.lines["top"] = basket.parcel.lines["top"], []
        removed[0].item += " (returned)"
        return removed

    execution, left, roots = await run(clear)
    assert (execution.result, left, roots) == ([{"item": "tea (returned)"}, {"item": "jam"}], [], [])


@pytest.mark.parametrize("make", [lambda line: Line(item=line.item), Entity.clone], ids=["new", "clone"])
async def test_a_new_part_is_refused_with_the_ways_out(make):
    def quote(basket: Basket) -> Line:
        return make(basket.parcel.lines["top"].pop())

    execution, left, roots = await run(quote)
    assert (execution.status, left, roots) == (ToolStatus.FAILED, ["tea", "jam"], [])
    assert "a part of an owned Basket" in execution.error and "entities.add()" in execution.error


async def test_what_is_added_or_has_a_key_or_is_no_part_becomes_a_root():
    async def split(basket: Basket, entities: Entities = Context()) -> tuple[Line, Voucher, Review]:
        voucher, basket.voucher = basket.voucher, None
        return entities.add(basket.parcel.lines["top"].pop()), voucher, Review()

    _, left, roots = await run(split)
    assert (left, roots) == (["tea"], [Gift, Voucher, Review])
