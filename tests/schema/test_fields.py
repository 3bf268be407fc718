import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.schema.models import Feet, Sample, Vault, create, faults, get, load, new, update
from tests.server.library import SECRET, UNKNOWN, head

SITE = {"town": "Ely", "floor": 2}
KINDS = {
    "text": "héllo",
    "flag": False,
    "count": -(2**53),
    "big": str(2**70),
    "bigs": ["1", str(-(2**64))],
    "ratio": 0.1,
    "price": "19.90",
    "at": "2030-01-02T09:30:00.166351+05:30",
    "aware": "2030-01-02T09:30:00+00:00",
    "day": "2030-12-31",
    "clock": "09:30:00",
    "lasts": "P1DT2H",
    "uuid": UNKNOWN,
    "blob": "AP8=",
    "url": "https://example.com/a",
    "colour": "RED",
    "access": 3,
    "answer": "not_sure",
    "level": 2,
    "anything": {"a": [1, None]},
    "counts": {"a": 2**70},
    "either": "7",
    "grid": [[1, None], []],
    "unique": ["a", "b"],
    "row": [2, 1],
    "pair { item0 item1 { town floor } }": {"item0": "a", "item1": SITE},
    "sites { key value { town floor } }": [{"key": "7", "value": [SITE]}],
    "twig { twigs { twigs { twigs { __typename } } } }": {"twigs": [{"twigs": [{"twigs": []}]}]},
    "point { x y }": {"x": 1, "y": 2},
    "span { days }": {"days": 3},
    "label { text size }": {"text": "a", "size": 1},
    "words": ["a"],
    "blank { _ }": {"_": None},
}
EVERYTHING = {selection.split()[0]: value for selection, value in KINDS.items()}


async def test_every_kind_of_field_comes_back_as_it_was_created_or_updated(server):
    assert await create(server, "Sample", " ".join(KINDS), **EVERYTHING) == {"it": EVERYTHING, "errors": []}
    assert (await update(server, "Sample", await new(server, "Sample"), EVERYTHING, " ".join(KINDS)))[
        "it"
    ] == EVERYTHING


async def test_sending_back_what_was_read_changes_nothing(server):
    payload = await update(server, "Sample", await new(server, "Sample", **EVERYTHING), EVERYTHING)
    assert (payload["commit"], payload["errors"]) == (None, [])


async def test_a_value_that_an_update_leaves_out_stays_exactly_as_stored(server):
    at = datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1)
    stored = await server.runtime.registry.register(Sample(at=at, anything=(1, {2}), count=2**70))
    await update(server, "Sample", stored.lineage_id, {"text": "new"})
    now = await server.runtime.registry.get(stored.lineage_id)
    assert (now.text, now.at.tzinfo, now.at.fold, now.anything, now.count) == ("new", at.tzinfo, 1, (1, {2}), 2**70)


@pytest.mark.parametrize("number", [2**31, 2**53 + 1, 2**70])
async def test_a_large_integer_is_exact_or_an_error_that_names_the_fix(server, number):
    await load(server, "Sample", [{"count": number, "big": number}])
    read = await server.raw("{ sampleList { nodes { count big _version { data } } } }")
    (node,) = read["data"]["sampleList"]["nodes"]
    assert (node["big"], node["_version"]["data"]["count"]) == (str(number), number)
    literal = await server.raw(f"mutation {{ sampleCreate(input: {{count: {number}}}) {{ sample {{ count }} }} }}")
    text = "mutation($n: SafeInt) { sampleCreate(input: {count: $n}) { sample { count } } }"
    written = [literal, await server.raw(text, n=number)]
    if number < 2**53:
        assert [node, *(body["data"]["sampleCreate"]["sample"] for body in written)] == [node] + [{"count": number}] * 2
        assert node["count"] == number
    else:
        assert node["count"] is None
        assert all("Annotated[int, BigInt]" in body["errors"][0]["message"] for body in (read, *written))


async def test_a_union_keeps_the_member_that_was_chosen_though_another_would_fit(server):
    id = await new(server, "Sample", distance={"metres": {"length": 1}})
    payload = await update(server, "Sample", id, {"distance": {"feet": {"length": 1}}}, "distance { __typename }")
    assert payload["it"] == {"distance": {"__typename": "Feet"}}
    assert (await server.runtime.registry.get(id)).distance == Feet(length=1)


async def test_a_dict_of_a_discriminated_union_is_updated_by_key(server):
    fields = "paid { key value { ... on Cash { via amount lineageId } ... on Voucher { via amount } } }"
    id = await new(server, "Job", code="A", paid=[{"key": "a", "value": {"cash": {"amount": 1}}}])
    (before,) = (await get(server, "Job", id, fields))["paid"]
    paid = [{"key": "a", "value": {"cash": {"amount": 2}}}, {"key": "b", "value": {"voucher": {"amount": 3}}}]
    assert (await update(server, "Job", id, {"paid": paid}, fields))["it"]["paid"] == [
        {"key": "a", "value": {"via": "cash", "amount": 2, "lineageId": before["value"]["lineageId"]}},
        {"key": "b", "value": {"via": "voucher", "amount": 3}},
    ]
    twice = await update(server, "Job", id, {"paid": [paid[0], paid[0]]})
    assert faults(twice) == [("INVALID", ["input", "paid", "1", "key"])]


async def test_subclasses_are_read_through_an_interface_and_keep_their_class(server):
    fields = "__typename name ... on Dog { tricks }"
    rex = {"__typename": "Dog", "name": "Rex", "tricks": 2}
    made = await create(server, "Sample", f"pets {{ {fields} }}", pets=[{"dog": {"name": "Rex", "tricks": 2}}])
    assert made["it"] == {"pets": [rex]}
    id = await new(server, "Dog", name="Pup", tricks=2)
    assert (await update(server, "Pet", id, {"name": "Rex"}, fields))["it"] == rex
    assert await server.one(f'{{ petList(where: {{name: {{eq: "Rex"}}}}) {{ nodes {{ {fields} }} }} }}') == {
        "nodes": [rex]
    }


async def test_a_link_is_given_as_an_id_and_read_as_the_entity_while_that_exists(server):
    job, pet = await new(server, "Job", code="A"), await new(server, "Pet", name="Tom")
    id = await new(server, "Sample", job=job)
    assert await get(server, "Sample", id, "job { code _id }") == {"job": {"code": "A", "_id": job}}
    await server.one("mutation($id: ID!) { entityDelete(lineageId: $id) { errors { code } } }", id=job)
    assert await get(server, "Sample", id, "job { code }") == {"job": None}
    assert await get(server, "Sample", await new(server, "Sample", job=pet), "job { code }") == {"job": None}


async def test_what_a_class_hides_is_never_shown_and_survives_being_sent_back(server):
    logins = [{"host": host, "password": SECRET + host} for host in "ab"]
    id = await new(server, "Vault", name="Ann", token=SECRET, pin=4711, card="12345678", logins=logins)
    shown = await get(server, "Vault", id, "token card initial logins { host password }")
    assert SECRET not in json.dumps(shown) and (shown["card"], shown.pop("initial")) == ("…78", "A")
    assert not (await update(server, "Vault", id, {**shown, "logins": shown["logins"][::-1]}))["errors"]
    vault: Vault = await server.runtime.registry.get(id)
    assert (vault.token.get_secret_value(), vault.pin, vault.card) == (SECRET, 4711, "12345678")
    assert [login.password.get_secret_value() for login in vault.logins] == [SECRET + "b", SECRET + "a"]
    assert "pin" not in (await head(server, id))["data"]


async def test_what_a_class_hides_cannot_be_selected_filtered_or_sorted_by(server):
    text = '{ __type(name: "%s") { fields { name } inputFields { name } } }'
    assert {"name": "pin"} not in (await server.one(text % "Vault"))["fields"]
    for name in ("VaultFilter", "VaultOrder"):
        assert (await server.one(text % name))["inputFields"] == [{"name": "name"}]
