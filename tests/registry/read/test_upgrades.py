from dataclasses import replace
from enum import Enum
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from wakeline import Entity, Invalid, Key
from wakeline.entities.codec.render import render
from wakeline.registry.commit.changeset import Cause
from wakeline.registry.commit.commit import commit
from wakeline.registry.edit.json_edits import apply_patch
from wakeline.registry.registry import view_of


class Size(BaseModel):
    width: int = 1


class Wide(Size):
    extra: int = 2


class Line(Entity):
    sku: str


class Order(Entity):
    number: Annotated[str, Key] = "A1"
    client: str = "Ana"
    size: Size = Wide()
    lines: list[Line] = []


@pytest.fixture
async def order(cold):
    return await cold(Order).register(Order(lines=[Line(sku="tea")]))


def as_admin(view):
    """Only an admin is shown the stored fields that a class has lost."""
    return replace(view, principal=replace(view.principal, scopes={"admin"}))


def renamed(with_upgrade=True):
    class Purchase(Entity, name="Order", version=2):
        __module__ = "somewhere.else"
        number: Annotated[str, Key]
        customer: str
        currency: str
        size: Size
        lines: list[Line]

    if with_upgrade:

        @Purchase.upgrade(from_version=1)
        def rename(data):
            return data | {"customer": data.pop("client"), "currency": "EUR"}

    return Purchase


async def test_old_versions_load_through_an_upgrade_and_are_never_rewritten(cold, order, stored):
    cls, (versions, *_) = renamed(), await stored()
    registry = cold(cls)
    async with registry.edit() as entities:
        (new,) = await entities.find(cls, {"customer": "Ana"})
        assert (new.ecs_id, new.currency, new.size, new.lines) == (order.ecs_id, "EUR", Wide(), order.lines)
    assert (await stored())[0] == versions
    new.currency = "JPY"
    await registry.register(new)
    assert [each.currency for each in await cold(cls).history(order.lineage_id)] == ["EUR", "JPY"]
    assert await cold(Order).get(order.ecs_id) == order


async def test_without_an_upgrade_the_error_names_type_field_and_fix_and_json_stays_readable(cold, order):
    cls = renamed(with_upgrade=False)
    registry = cold(cls)
    with pytest.raises(
        Invalid, match=r"Order.customer: is required.* Convert or drop it in @Purchase.upgrade\(from_version=1\)"
    ):
        async with registry.edit() as entities:
            await entities.get(cls, "A1")
    (node,) = (await view_of(registry).roots([order.lineage_id])).values()
    assert render(node, as_admin(view_of(registry)).visibility) == order.model_dump()


async def test_filters_work_once_a_missing_upgrade_is_supplied(cold, order):
    broken, mended = renamed(with_upgrade=False), renamed()
    async with cold(broken).edit() as entities:
        assert await entities.find(broken, {"customer": "Ana"}) == []
    async with cold(mended).edit() as entities:
        assert [each.ecs_id for each in await entities.find(mended, {"customer": "Ana"})] == [order.ecs_id]


async def test_a_new_field_with_a_default_needs_no_upgrade(cold, order, stored):
    class Noted(Entity, name="Order"):
        number: str
        client: Annotated[str, Key]
        size: Size
        lines: list[Line]
        note: str = "none"

    async with cold(Noted).edit() as entities:
        assert [await entities.get(Noted, "Ana")] == await entities.find(Noted, {"note": "none"})
    assert len((await stored())[0]) == 2


async def test_a_renamed_field_with_a_default_does_not_silently_lose_its_value(cold, order):
    class Careless(Entity, name="Order"):
        number: Annotated[str, Key]
        customer: str = ""
        size: Size
        lines: list[Line]

    with pytest.raises(Invalid, match=r"Order.client: is stored, but the class has customer instead. Declare"):
        await cold(Careless).get(order.lineage_id)


async def test_upgrades_run_in_turn_and_may_make_and_edit_children(cold, order):
    class Third(Entity, name="Order", version=3):
        lines: list[Line]

    @Third.upgrade(from_version=1)
    def add_a_line(data):
        return {"lines": [*data["lines"], Line(sku=data["client"])]}

    @Third.upgrade(from_version=2)
    def shout(data):
        for line in data["lines"]:
            line.sku = line.sku.upper()
        return data

    first, second = [await cold(Third).get(order.lineage_id) for _ in range(2)]
    assert first == second and [line.sku for line in first.lines] == ["TEA", "ANA"]
    assert first.lines[0].ecs_id == order.lines[0].ecs_id
    assert (await cold(Third).register(first)).ecs_id == order.ecs_id
    second.lines[1].sku = "BEN"
    await cold(Third).register(second)
    loaded = await cold(Third).get(order.lineage_id)
    assert [(line.lineage_id, line.sku) for line in loaded.lines] == [
        (order.lines[0].lineage_id, "TEA"),
        (first.lines[1].lineage_id, "BEN"),
    ]
    assert loaded.lines[0].previous_ecs_id == order.lines[0].ecs_id


async def test_an_upgrade_that_fails_is_named(cold, order):
    cls = renamed(with_upgrade=False)
    cls.upgrade(from_version=1)(lambda data: data["customer"])
    with pytest.raises(Invalid, match=r"the upgrade from version 1 failed with KeyError\('customer'\)"):
        await cold(cls).get(order.lineage_id)


async def test_a_stricter_rule_or_a_lost_enum_member_makes_old_data_an_error(cold):
    def declared(members, most):
        class Ticket(Entity):
            state: Enum("State", members) = 2
            seats: int = Field(default=5, le=most)

        return Ticket

    old = declared("OPEN SHUT", 9)
    ticket = await cold(old).register(old(state=2))
    for cls, field in ((declared("OPEN", 9), "state"), (declared("OPEN SHUT", 4), "seats")):
        with pytest.raises(Invalid, match=rf"Ticket.{field}: expected .* Declare class Ticket\(Entity, version=2\)"):
            await cold(cls).get(ticket.lineage_id)


async def test_data_from_newer_code_or_of_an_unlisted_type_is_refused(cold, order):
    cls = renamed()
    newer = await cold(cls).register(cls(number="B", customer="Ben", currency="EUR", size=Size(), lines=[]))
    with pytest.raises(Invalid, match=r"Order is stored at version 2, but this code has 1\. Update it"):
        await cold(Order).get(newer.lineage_id)
    with pytest.raises(Invalid, match=r"Order is stored but is not one of the app's classes\. List it"):
        await cold(Line).get(order.lineage_id)


async def test_a_root_that_no_longer_fits_can_be_mended_by_a_patch(cold, order):
    cls = renamed(with_upgrade=False)
    view = as_admin(view_of(cold(cls)))
    patch = [{"op": "move", "from": "/client", "path": "/customer"}, {"op": "add", "path": "/currency", "value": "EUR"}]
    patch.append({"op": "replace", "path": "/size", "value": {}})
    await commit(view, [await apply_patch(view, order.lineage_id, patch, None)], Cause())
    mended = await cold(cls).get(order.lineage_id)
    assert (mended.customer, mended.previous_ecs_id, mended.lines) == ("Ana", order.ecs_id, order.lines)
