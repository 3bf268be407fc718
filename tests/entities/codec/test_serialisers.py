"""What a class's serialisers hide stays hidden where a single value is shown."""

from typing import Annotated

import pytest
from pydantic import BaseModel, Field, PlainSerializer, RootModel, field_serializer, model_serializer

from wakeline import Entity, diff, merge
from wakeline.entities.values.scalars import MASK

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


class Coin(Entity):
    mark: str = "old1"


class Purse(Entity):
    label: str = "old1"
    coins: list[Coin] = []


class Drawer(BaseModel):
    purses: list[Purse] = Field([], exclude=True)


class House(Entity):
    on_show: list[Purse] = []
    excluded: list[Purse] = Field([], exclude=True)
    counted: Annotated[list[Purse], PlainSerializer(len)] = []
    backwards: Annotated[list[Purse], PlainSerializer(lambda purses: purses[::-1])] = []
    drawers: dict[str, Drawer] = {"top": Drawer()}
    spare: Purse | None = Field(None, exclude=True)


def house(purses, edit=None, text=None, base=None):
    made = base.model_copy(deep=True) if base else House()
    if base:
        edit(purses(made), text)
    else:
        purses(made).append(Purse(coins=[Coin()]))
    return made


CHILD_EDITS = {
    "its value": lambda purses, text: setattr(purses[0], "label", text),
    "a value below it": lambda purses, text: setattr(purses[0].coins[0], "mark", text),
    "an addition": lambda purses, text: purses.append(Purse(label=text)),
    "an addition below it": lambda purses, text: purses[0].coins.append(Coin(mark=text)),
    "a removal": lambda purses, text: purses.clear(),
}
HIDING = {
    "excluded": lambda house: house.excluded,
    "serialised": lambda house: house.counted,
    "in a model": lambda house: house.drawers["top"].purses,
}


@pytest.mark.parametrize("edit", CHILD_EDITS.values(), ids=CHILD_EDITS)
@pytest.mark.parametrize("purses", HIDING.values(), ids=HIDING)
def test_a_child_that_its_parent_leaves_out_is_masked_in_a_change(purses, edit):
    base = house(purses)
    (change,) = diff(base, house(purses, edit, "new2", base))
    assert [each for each in (change.before, change.after) if each not in (None, MASK)] == []
    assert MASK in (change.before, change.after)


@pytest.mark.parametrize(("edit", "incoming"), [("a value below it", MASK), ("a removal", None)])
@pytest.mark.parametrize("purses", HIDING.values(), ids=HIDING)
def test_a_child_that_its_parent_leaves_out_is_masked_in_a_conflict(purses, edit, incoming):
    base = house(purses)
    ours = house(purses, CHILD_EDITS["a value below it"], "new2", base)
    (conflict,) = merge(base, ours, house(purses, CHILD_EDITS[edit], "new3", base)).conflicts
    assert (conflict.base, conflict.current, conflict.incoming) == (MASK, MASK, incoming)


def test_two_children_for_one_excluded_field_are_masked_in_their_conflict():
    base = House()
    ours, theirs = (base.model_copy(update={"spare": Purse(label=text)}) for text in ("new2", "new3"))
    (conflict,) = merge(base, ours, theirs).conflicts
    assert (conflict.current, conflict.incoming) == (MASK, MASK)


def test_a_child_that_a_serialiser_only_reorders_is_shown():
    base = House(backwards=[Purse(coins=[Coin()]), Purse(label="other")])
    (change,) = diff(base, house(lambda house: house.backwards, CHILD_EDITS["a value below it"], "new2", base))
    assert (change.before, change.after) == ("old1", "new2")


def test_a_child_that_moves_out_of_sight_is_masked_from_then_on():
    base = House(on_show=[Purse()])
    after = base.model_copy(deep=True)
    after.excluded.append(after.on_show.pop())
    after.excluded[0].label = "new2"
    assert [(each.kind, each.before, each.after) for each in diff(base, after)] == [
        ("moved", {"label": "old1", "coins": []}, MASK),
        ("modified", "old1", MASK),
    ]


def test_a_parent_is_serialised_no_more_often_for_many_conflicts_than_for_one():
    calls = []

    class Jar(Entity):
        purses: Annotated[list[Purse], PlainSerializer(lambda purses: calls.append(1) or len(purses))]

    def serialisations(size):
        base = Jar(purses=[Purse() for _ in range(size)])
        sides = [base.model_copy(deep=True) for _ in range(2)]
        for purse in (purse for side in sides for purse in side.purses):
            purse.label = "new2"
        calls.clear()
        assert [each.current for each in merge(base, *sides).conflicts] == [MASK] * size
        return len(calls)

    assert serialisations(10) == serialisations(1) > 0
