"""A client's edit that names no base version depends on nothing, so the server applies it again by itself."""

import asyncio

import pytest

from tests.serving import serving
from tests.tools.call.contention import Account
from wakeline import App

PATCH = "mutation($id: ID!, $patch: JSON!) { entityPatch(lineageId: $id, patch: $patch) { errors { code } } }"


@pytest.fixture
async def servers(mongo_store, tenant):
    app = App(entities=[Account])
    async with serving(app, mongo_store, tenant) as one, serving(app, mongo_store, tenant) as two:
        yield [one, two] * 4


async def codes(requests):
    return sorted(error["code"] for payload in await asyncio.gather(*requests) for error in payload["errors"])


async def test_overlapping_updates_and_imports_all_succeed(servers):
    text = 'mutation($records: [JSON!]!) { entityImport(type: "Account", records: $records) { errors { code } } }'
    assert await codes(each.one(text, records=[{"name": "a", "balance": n}]) for n, each in enumerate(servers)) == []
    (account,) = await servers[0].runtime.registry.of_type(Account)
    text = (
        "mutation($id: ID!, $memo: String) { accountUpdate(lineageId: $id, input: {memo: $memo}) { errors { code } } }"
    )
    assert await codes(each.one(text, id=account.lineage_id, memo=str(n)) for n, each in enumerate(servers)) == []
    history = await servers[0].runtime.registry.history(account)
    assert {each.memo for each in history} == {"", *"01234567"}


async def test_a_patch_s_test_holds_when_patches_overlap(servers):
    id = (await servers[0].runtime.registry.register(Account(name="a"))).lineage_id
    spend = [{"op": "test", "path": "/memo", "value": ""}, {"op": "replace", "path": "/balance", "value": 0}]
    close = [{"op": "test", "path": "/balance", "value": 50}, {"op": "replace", "path": "/memo", "value": "closed"}]
    assert len(await codes([servers[0].one(PATCH, id=id, patch=spend), servers[1].one(PATCH, id=id, patch=close)])) == 1
