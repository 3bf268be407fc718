"""These tests read roots that were stored while their class had another `Key` field, or none."""

from typing import Annotated

from wakeline import Entity, Key
from wakeline.records.versions import KeyClaim
from wakeline.storage.store import Query


class ByCode(Entity, name="Part"):
    code: Annotated[int, Key]
    number: int
    stock: int = 0


class ByNumber(Entity, name="Part"):
    code: int
    number: Annotated[int, Key]
    stock: int = 0


async def test_a_key_that_moved_to_another_field_finds_its_own_root(cold, store, tenant):
    async with cold(ByCode).edit() as entities:
        parts = [entities.add(ByCode(code=code, number=249 - code)) for code in range(250)]
    async with cold(ByNumber).edit() as entities:
        assert (await entities.get(ByNumber, 1)).code == 248
    claims = await store.find(KeyClaim, Query(tenant))
    assert {each.lineage_id for each in claims} == {each.lineage_id for each in parts}


async def test_roots_that_share_a_new_key_can_each_be_edited_by_id(cold):
    async with cold(ByCode).edit() as entities:
        parts = [entities.add(ByCode(code=code, number=7)) for code in range(2)]
    registry = cold(ByNumber)
    for each in parts:
        (part := await registry.get(each)).stock += 1
        await registry.register(part)
    assert [each.stock for each in await registry.of_type(ByNumber)] == [1, 1]
