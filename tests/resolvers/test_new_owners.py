"""These tests create roots for other owners, through each mutation that can create a root."""

from typing import Annotated

import pytest

from wakeline import Agent, App, Entity, Owner, Principal

WRITER = {"entities:write", "tools:invoke"}


class Order(Entity):
    customers: Annotated[list[str], Owner]


def order_for(customer: str) -> Order:
    return Order(customers=[customer])


@pytest.fixture
async def ask(store, tenant):
    async with App(entities=[Order], agents=[Agent("shop", tools=[order_for])]).open(store=store) as app:

        async def ask(query, user="ben", scopes=WRITER):
            result = await app.execute(query, principal=Principal(user, tenant, scopes))
            assert not result.errors
            return next(iter(result.data.values()))

        yield ask


async def codes(ask, mutation, **caller):
    return [
        error["code"] for error in (await ask(f"mutation {{ {mutation} {{ errors {{ code }} }} }}", **caller))["errors"]
    ]


async def orders_of_ann(ask):
    return (await ask("{ orderList { totalCount } }", "ann"))["totalCount"]


async def draft(ask):
    created = await ask('mutation { threadCreate(agent: "shop", draft: true) { thread { branch { id } } } }')
    return f'branchId: "{created["thread"]["branch"]["id"]}"'


@pytest.mark.parametrize(
    "mutation",
    [
        "orderCreate(input: {customers: %s})",
        'entityCreate(type: "Order", data: {customers: %s})',
        'entityImport(type: "Order", records: [{customers: %s}])',
    ],
)
async def test_only_a_holder_of_read_all_creates_a_root_for_others(ask, mutation):
    assert await codes(ask, mutation % '["ann"]') == ["FORBIDDEN"]
    assert await codes(ask, mutation % "[]") == ["FORBIDDEN"]
    assert await orders_of_ann(ask) == 0
    assert await codes(ask, mutation % '["ann", "ben"]') == []
    assert await codes(ask, mutation % '["ann"]', scopes={*WRITER, "entities:read_all"}) == []
    assert await orders_of_ann(ask) == 2


async def test_a_draft_cannot_bring_a_root_that_a_client_made_for_others(ask):
    branch = await draft(ask)
    assert await codes(ask, f'orderCreate(input: {{customers: ["ann"]}}, {branch})') == ["FORBIDDEN"]
    made = await ask(
        f'mutation {{ orderCreate(input: {{customers: ["ben"]}}, {branch}) {{ order {{ lineageId ecsId }} }} }}'
    )
    order = f'lineageId: "{made["order"]["lineageId"]}"'
    from_the_draft = (
        f'baseVersion: "{made["order"]["ecsId"]}", patch: [{{op: "add", path: "/customers", value: ["ann"]}}]'
    )
    assert await codes(ask, f"entityPatch({order}, {from_the_draft})") == ["FORBIDDEN"]
    assert await codes(ask, f'orderUpdate({order}, input: {{customers: ["ann"]}}, {branch})') == []
    assert await codes(ask, f"branchMerge({branch})") == ["FORBIDDEN"]
    assert await orders_of_ann(ask) == 0
    assert await codes(ask, f"branchMerge({branch})", scopes={*WRITER, "entities:read_all"}) == []
    assert await orders_of_ann(ask) == 1


async def test_a_tool_may_create_a_root_for_others_also_in_a_draft(ask):
    branch = await draft(ask)
    assert await codes(ask, f'toolInvoke(name: "order_for", arguments: {{customer: "ann"}}, {branch})') == []
    assert await codes(ask, f"branchMerge({branch})") == []
    assert await orders_of_ann(ask) == 1
