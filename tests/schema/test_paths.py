"""Paths are into `data`, which has the Python names."""

from pydantic import BaseModel

from tests.schema.models import get, new
from tests.serving import serving
from wakeline import App, Entity, MemoryStore
from wakeline.entities.codec.render import MASK


class Card(BaseModel):
    last_four: str


class Payment(Entity):
    paid_with: Card


class Account(Entity):
    payment_history: list[Payment]
    by_name: dict[str, int]


async def test_blame_takes_a_field_by_either_name_and_a_key_as_it_is(tenant):
    async with serving(App(entities=[Account]), MemoryStore(), tenant) as server:
        id = await new(server, "Account", paymentHistory=[{"paidWith": {"lastFour": "1234"}}], byName={"a_b": 1})
        card = {"path": "/payment_history/0/paid_with/last_four", "value": "1234"}
        for path, expected in {
            card["path"]: card,
            "/paymentHistory/0/paidWith/lastFour": card,
            "/byName/a_b": {"path": "/by_name/a_b", "value": 1},
            "/byName/aB": None,
            "/paymentHistory/1/paidWith": None,
        }.items():
            account = await get(server, "account", id, f'_version {{ blame(path: "{path}") {{ path value }} }}')
            assert account["_version"]["blame"] == expected, path


async def test_a_path_shows_no_more_of_a_value_than_data_does(server):
    id = await new(server, "Vault", name="Main", token="sesame", pin=4711, card="12345678")
    for field, expected in {"name": "Main", "card": "…78", "pin": MASK, "token": MASK}.items():
        vault = await get(server, "vault", id, f'_version {{ blame(path: "/{field}") {{ value }} }}')
        resolved = await server.one(f'{{ resolve(reference: "@{id}.{field}") }}')
        assert vault["_version"]["blame"]["value"] == resolved == expected
