"""What a class's serialisers hide stays hidden where a single value is shown."""

from typing import Annotated

import pytest
from pydantic import BaseModel, Field, PlainSerializer, RootModel, field_serializer, model_serializer

from wakeline import Entity, diff, merge
from wakeline.entities.scalars import MASK

Digits = Annotated[str, PlainSerializer(lambda text: f"..{text[-1]}")]


class Card(BaseModel):
    number: Digits = "old1"


class Sealed(BaseModel):
    text: str = "old1"
    label: str = "a"

    @model_serializer
    def _label_alone(self):
        return {"label": self.label}


class Pin(RootModel[Digits]):
    pass


class Wallet(Entity):
    iban: Digits = "old1"
    note: str = Field("old1", exclude=True)
    card: Card = Card()
    codes: dict[str, Digits] = {"door": "old1"}
    sealed: Sealed = Sealed()
    pin: Pin = Pin("old1")
    tags: set[str] = {"a"}

    @field_serializer("tags")
    def _backwards(self, tags):
        return sorted(tags, reverse=True)


class Person(Entity):
    wallets: list[Wallet]


def edited(person, edit, text):
    person = person.model_copy(deep=True)
    edit(person.wallets[0], text)
    return person


@pytest.mark.parametrize(
    ("edit", "shown"),
    [
        (lambda wallet, text: setattr(wallet, "iban", text), ("..1", "..2", "..3")),
        (lambda wallet, text: setattr(wallet.card, "number", text), ("..1", "..2", "..3")),
        (lambda wallet, text: setattr(wallet.pin, "root", text), ("..1", "..2", "..3")),
        (lambda wallet, text: setattr(wallet.sealed, "label", text), ("a", "new2", "new3")),
        (lambda wallet, text: setattr(wallet, "note", text), (MASK,) * 3),
        (lambda wallet, text: setattr(wallet.sealed, "text", text), (MASK,) * 3),
        (lambda wallet, text: wallet.codes.update(door=text), (MASK,) * 3),
    ],
    ids=["field", "in a model", "root model", "kept by the model", "excluded", "left out by the model", "in a field"],
)
def test_a_change_and_a_conflict_show_no_more_than_the_entity_does(edit, shown):
    base = Person(wallets=[Wallet()])
    ours, theirs = edited(base, edit, "new2"), edited(base, edit, "new3")
    (change,), (conflict,) = diff(base, ours), merge(base, ours, theirs).conflicts
    assert (change.before, change.after) == shown[:2]
    assert (conflict.base, conflict.current, conflict.incoming) == shown


def test_a_member_of_a_set_that_is_only_sorted_is_shown():
    base = Person(wallets=[Wallet()])
    (change,) = diff(base, edited(base, lambda wallet, text: wallet.tags.add(text), "b"))
    assert change.after == "b"
