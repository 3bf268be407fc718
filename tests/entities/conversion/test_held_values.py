"""Containers and plain models that code holds across a commit, and frozen plain models."""

import pytest
from pydantic import BaseModel

from tests.entities.conversion.models import Card, Hashed, Login
from tests.entities.conversion.test_conversion import doc, saved, stored
from tests.entities.conversion.writes import import_one, update
from wakeline import Invalid
from wakeline.entities.json_input.partial import TypedInput


async def test_what_code_holds_across_a_converting_commit_stays_part_of_the_entity():
    registry, login = await stored(Login(cards=[Card(pin="p")]))
    earlier, by_hash, cards, card = login.earlier, login.by_hash, login.cards, login.cards[0]
    for text in "ab":
        earlier.append(text)
        by_hash[text] = 1
        card.pin = text
        cards.append(Card(pin="n"))
        await registry.register(login)
    card.label = "held"
    login = await saved(registry, login)
    assert login.earlier == earlier == list(login.by_hash) == ["hash(a)", "hash(b)"]
    assert login.cards == cards
    assert [(each.pin, each.label) for each in cards] == [("hash(b)", "held"), ("hash(n)", ""), ("hash(n)", "")]


async def test_a_list_in_two_fields_is_converted_for_one_of_them_alone():
    registry, entity = await stored(doc(hashed=list[Hashed], plain=list[str])(hashed=[], plain=[]))
    entity.hashed = entity.plain = ["a"]
    await registry.register(entity)
    entity = await saved(registry, entity)
    assert (entity.hashed, entity.plain) == (["hash(a)"], ["a"])


async def test_an_update_or_import_replaces_a_frozen_plain_model_only_as_a_whole():
    class Money(BaseModel, frozen=True):
        amount: int
        currency: str

    cls = doc(price=Money)
    registry, entity = await stored(cls(price=Money(amount=1, currency="EUR")))
    for amount, write in enumerate(
        [
            lambda **price: update(registry, entity, price=TypedInput(Money, price, {}, None)),
            lambda **price: import_one(registry, cls, {"key": "k", "price": price}),
        ],
        start=2,
    ):
        await write(currency="EUR")
        with pytest.raises(Invalid, match=r"price\.amount: .*frozen\. Replace the whole Money"):
            await write(amount=amount)
        await write(amount=amount, currency="EUR")
        assert (await registry.get(entity.lineage_id)).price.amount == amount
