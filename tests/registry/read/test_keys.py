"""These tests look roots up by keys that are spelled otherwise than they are stored, repeated, or empty."""

from typing import Annotated
from uuid import UUID

import pytest
from pydantic import SecretStr

from wakeline import App, ConflictError, Entity, Invalid, Key, NotFound, Principal
from wakeline.records.versions import KeyClaim
from wakeline.storage.store import Query

SERIAL = "ABCDEF00-1111-4222-8333-444444444444"
IMPORT = "mutation($type: String!, $r: [JSON!]!) { entityImport(type: $type, records: $r) { errors { message } } }"


class Device(Entity):
    serial: Annotated[UUID, Key]
    pin: SecretStr = SecretStr("1234")
    uses: int = 0


class Unmarked(Entity, name="User"):
    email: str
    visits: int = 0


class User(Entity):
    email: Annotated[str, Key]
    visits: int = 0


def use(device: Device) -> None:
    device.uses += 1


def visit(user: User) -> None:
    user.visits += 1


@pytest.fixture
async def ask(store, tenant):
    async with App(entities=[Device, User], tools=[use, visit]).open(store=store) as app:
        yield lambda query, **values: app.execute(query, values, principal=Principal("ann", tenant, {"admin"}))


@pytest.fixture
async def twins(cold):
    async with cold(Unmarked).edit() as entities:
        return [entities.add(Unmarked(email="a@x", visits=visits)).lineage_id for visits in (1, 2)]


async def test_a_uuid_key_is_found_in_upper_case(cold, ask):
    async with cold(Device).edit() as entities:
        device = entities.add(Device(serial=SERIAL))
        assert await entities.get(Device, SERIAL) is device
    found = await ask(
        'query($k: String) { device(key: $k) { uses } lineage(type: "Device", key: $k) { key } }', k=SERIAL
    )
    assert found.data == {"device": {"uses": 0}, "lineage": {"key": SERIAL.lower()}}
    imported = await ask(IMPORT, type="Device", r=[{"serial": SERIAL, "pin": "**********", "uses": 5}])
    assert imported.data["entityImport"]["errors"] == []
    await ask(
        'mutation($a: JSON!) { toolInvoke(name: "use", arguments: $a) { errors { code } } }', a={"device": SERIAL}
    )
    assert [each.uses for each in await cold(Device).of_type(Device)] == [6]


async def test_a_uuid_that_was_missing_in_upper_case_counts_as_read(cold):
    with pytest.raises(ConflictError, match="has been added since it was not found"):
        async with cold(Device, User).edit() as entities:
            with pytest.raises(NotFound):
                await entities.get(Device, SERIAL)
            await cold(Device).register(Device(serial=SERIAL))
            entities.add(User(email="a@x"))


async def test_a_repeated_key_is_refused_by_every_lookup(cold, twins, ask):
    async with cold(User).edit() as entities:
        await entities.get(User, twins[1])
        with pytest.raises(Invalid, match=r"is ambiguous.*lineage id") as raised:
            await entities.get(User, "a@x")
    assert all(id in str(raised.value) for id in twins)
    for query in ('{ user(key: "a@x") { visits } }', '{ lineage(type: "User", key: "a@x") { key } }'):
        assert "is ambiguous" in (await ask(query)).errors[0]["message"]
    assert "is ambiguous" in str((await ask(IMPORT, type="User", r=[{"email": "a@x"}])).data)
    called = await ask('mutation { toolInvoke(name: "visit", arguments: {user: "a@x"}) { toolExecution { error } } }')
    assert "is ambiguous" in str(called.data)
    assert [each.visits for each in await cold(User).of_type(User)] == [1, 2]


async def test_editing_one_of_two_on_a_branch_leaves_their_key_ambiguous(cold, twins):
    branch = await cold(User).branch()
    async with branch.edit() as entities:
        (await entities.get(User, twins[1])).visits = 9
    async with branch.edit() as entities:
        with pytest.raises(Invalid, match="is ambiguous"):
            await entities.get(User, "a@x")


@pytest.mark.parametrize("renamed", [0, 1])
async def test_a_repeated_key_goes_to_the_root_that_keeps_it(cold, twins, store, tenant, renamed):
    async with cold(User).edit() as entities:
        (await entities.get(User, twins[renamed])).email = "b@x"
        assert (await entities.get(User, "a@x")).lineage_id == twins[1 - renamed]
    async with cold(User).edit() as entities:
        assert (await entities.get(User, "a@x")).lineage_id == twins[1 - renamed]
    assert {each.lineage_id for each in await store.find(KeyClaim, Query(tenant))} == set(twins)


async def test_a_key_that_two_subclasses_have_is_ambiguous_for_their_base(cold):
    class Pet(Entity):
        name: Annotated[str, Key]

    class Dog(Pet):
        pass

    class Cat(Pet):
        pass

    registry = cold(Pet)
    for pet in (Dog(name="Rex"), Cat(name="Rex")):
        await registry.register(pet)
    async with registry.edit() as entities:
        assert type(await entities.get(Cat, "Rex")) is Cat
        with pytest.raises(Invalid, match="is ambiguous"):
            await entities.get(Pet, "Rex")


async def test_an_empty_key_is_refused(cold, ask):
    user = await cold(User).register(User(email="a@x"))
    user.email = ""
    with pytest.raises(Invalid, match=r"User\.email: a key cannot be empty"):
        await cold(User).register(user)
    created = await ask('mutation { userCreate(input: {email: ""}) { errors { code field } } }')
    assert created.data["userCreate"]["errors"] == [{"code": "INVALID", "field": ["input", "email"]}]


async def test_a_stored_empty_key_can_be_found_and_kept(cold):
    await cold(Unmarked).register(Unmarked(email=""))
    async with cold(User).edit() as entities:
        (await entities.get(User, "")).visits = 1
    assert [each.visits for each in await cold(User).of_type(User)] == [1]
