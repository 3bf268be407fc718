"""Classes with converting validators, and tools that edit them, at the top of a module so that a worker finds them."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from wakeline import Entity, Key


def digest(text):
    return f"hash({text})"


Hashed = Annotated[str, Field(max_length=7), AfterValidator(digest)]


class Card(BaseModel):
    pin: Hashed
    label: str = ""


@dataclass
class Badge:
    code: Hashed = ""


class Login(Entity):
    name: Annotated[str, Key] = "ann"
    password: Hashed = ""
    earlier: list[Hashed] = []
    by_hash: dict[Hashed, int] = {}
    note: str = ""
    cards: list[Card] = []
    badge: Badge | None = None


Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Bill(Entity):
    name: Annotated[str, Key] = "bill"
    price: Cents = 0
    tip: Cents = 0
    earlier: list[Cents] = []


def charge(bill: Bill, price: Cents, tip: int) -> None:
    assert price > 0
    bill.price, bill.tip = price, tip
    bill.earlier.append(price)


async def tip_the_price(bill: Bill) -> None:
    price = bill.price
    bill.tip = price


def edit_all(login: Login, raw: str, hashed: Hashed) -> Login:
    login.earlier += [login.password, hashed]
    login.password = raw
    login.cards[0].pin = "p2"
    login.cards.append(Card(pin="p3"))
    return login


def set_raw(login: Login, text: str) -> None:
    login.password = text


def set_hashed(login: Login, text: Hashed) -> None:
    login.password = text
