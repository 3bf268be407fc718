from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Flag
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, FutureDate, PastDatetime, PositiveInt, SecretStr

from tests.entities.models import Colour, Stop, Trip, japan
from wakeline import Entity, Indexed, Invalid, Ref


class Address(BaseModel):
    zip: Annotated[str, Indexed]


class Rights(Flag):
    READ = 1
    WRITE = 2


class Customer(Entity):
    name: str
    age: int = 0
    score: float = 0
    credit: Decimal = Decimal(0)
    active: bool = False
    tier: Literal["free", "paid"] = "free"
    colour: Colour = Colour.RED
    rights: Rights = Rights.READ
    born: date | None = None
    seen: datetime | None = None
    address: Address | None = None
    bio: str = ""
    tags: list[str] = []
    lucky: set[int] = set()
    counts: dict[str, int] = {}
    extra: Any = None
    trip: Ref[Trip] | None = None
    stops: list[Stop] = []
    password: SecretStr | None = None
    tokens: list[SecretStr] = []


TRIP = japan().ref()


def customers():
    return [
        Customer(name="a", age=20, score=0.5, credit="0.1", born="2000-01-02", seen="2030-01-01T12:00:00+05:30"),
        Customer(name="b", age=2**53, active=True, address=Address(zip="19122"), tags=["red", "reddish"], lucky={7}),
        Customer(name="c", age=2**53 + 1, score="nan", bio="x" * 300 + "y", tags=[*map(str, range(40))], trip=TRIP),
        Customer(name="d", tier="paid", colour=2, rights=3, bio="a.*\nb", counts={"1": 5}, extra={"k": [1]}),
    ]


FILTERS = [
    (None, "abcd"),
    ({}, "abcd"),
    ({"name": "b"}, "b"),
    ({"name": {"gt": "b"}}, "cd"),
    ({"age": 2**53 + 1}, "c"),
    ({"age": {"gt": 2**53}}, "c"),
    ({"age": {"gte": 20, "lt": 2**53 + 1}}, "ab"),
    ({"age": {"lte": 20}, "name": {"one_of": ["a", "b"]}}, "a"),
    ({"age": {"lt": 20.5}}, "ad"),
    ({"age": {"lt": 10**400}}, "abcd"),
    ({"age": {"one_of": []}}, ""),
    ({"score": {"gte": 0}}, "abd"),
    ({"credit": "0.10"}, "a"),
    ({"active": True}, "b"),
    ({"tier": "paid"}, "d"),
    ({"tier": {"contains": "ai"}}, "d"),
    ({"colour": 2}, "d"),
    ({"colour": Colour.RED}, "abc"),
    ({"rights": {"contains": Rights.WRITE}}, "d"),
    ({"born": None}, "bcd"),
    ({"born": {"lt": "2001-01-01"}}, "a"),
    ({"born": {"one_of": [None, date(2000, 1, 2)]}}, "abcd"),
    ({"seen": datetime(2030, 1, 1, 6, 30, tzinfo=UTC)}, "a"),
    ({"address.zip": "19122"}, "b"),
    ({"address": {"zip": "19122"}}, "b"),
    ({"bio": {"contains": "y"}}, "c"),
    ({"bio": {"contains": ".*"}}, "d"),
    ({"bio": {"gt": "b"}}, "c"),
    ({"tags": {"contains": "red"}}, "b"),
    ({"tags": {"contains": "re"}}, ""),
    ({"tags": {"contains": "39"}}, "c"),
    ({"tags": []}, "ad"),
    ({"lucky": {"contains": 7}}, "b"),
    ({"counts": {"contains": "1"}}, "d"),
    ({"counts.1": {"gt": 4}}, "d"),
    ({"extra.k": {"contains": 1}}, "d"),
    ({"extra.k.__class__.__name__": "list"}, ""),
    ({"trip": TRIP}, "c"),
    ({"trip": TRIP.lineage_id}, "c"),
]


async def names(entities, where, **options):
    return "".join(each.name for each in await entities.find(Customer, where, **options))


async def test_every_filter_finds_the_same_before_and_after_the_commit(cold):
    async with cold(Customer).edit() as entities:
        for customer in customers():
            entities.add(customer)
        for where, expected in FILTERS:
            assert await names(entities, where) == expected, where
    registry = cold(Customer)
    for where, expected in FILTERS:
        async with registry.edit() as entities:
            assert await names(entities, where) == expected, where


async def test_an_operand_need_not_meet_the_constraints_of_its_field(cold):
    class Loan(Entity):
        due: FutureDate
        signed: list[PastDatetime]
        rates: list[PositiveInt]

    await cold(Loan).register(Loan(due=date(2999, 1, 1), signed=[datetime(2000, 1, 1)], rates=[1]))
    async with cold(Loan).edit() as entities:
        for where, count in [
            ({"due": {"gt": date(2000, 1, 1)}}, 1),
            ({"due": {"one_of": ["2000-01-01", "2999-01-01"]}}, 1),
            ({"due": {"lt": "2000-01-01"}}, 0),
            ({"signed": {"contains": "2999-01-01T00:00:00"}}, 0),
            ({"rates": {"gt": [0]}}, 1),
        ]:
            assert len(await entities.find(Loan, where)) == count, where
        with pytest.raises(Invalid, match="on due: expected a valid date"):
            await entities.find(Loan, {"due": "soon"})


async def test_find_sees_the_units_own_edits_in_their_place(cold):
    registry = cold(Customer)
    for name, age in zip("abcd", [1, 9, 9, 9], strict=True):
        await registry.register(Customer(name=name, age=age))
    async with registry.edit() as entities:
        a, b, c, d = await entities.find(Customer)
        a.age, b.age = 9, 1
        entities.remove(c)
        entities.add(Customer(name="e", age=9))
        assert await names(entities, {"age": 9}) == "ade"
        assert await names(entities, {"age": 9}, limit=1) == "a"
        assert (await entities.find(Customer, {"name": "d"}))[0] is d
    async with registry.edit() as entities:
        assert await names(entities, {"age": 9}) == "ade"


async def test_find_stops_at_its_limit_and_pages_past_near_misses(cold):
    registry = cold(Customer)
    async with registry.edit() as entities:
        for number in range(105):
            entities.add(Customer(name=str(number), age=2**70 + number))
    async with registry.edit() as entities:
        assert await names(entities, {"age": {"gt": 2**70 + 100}}, limit=2) == "101102"
        found = [await entities.find(Customer, **limit) for limit in ({}, {"limit": 0}, {"limit": 100})]
        assert [*map(len, found)] == [105, 0, 100]


REFUSED = [
    ({"agee": 1}, "Cannot filter Customer on agee: there is no 'agee'. The fields there are: name, age"),
    ({"address.city": "x"}, "there is no 'city'. The fields there are: zip"),
    ({"age.real": 1}, "The value before it has no fields"),
    ({"age": {"gt": "old"}}, 'on age: expected an integer, got "old"'),
    ({"age": {"above": 1}}, "The operators are: gt, gte, lt, lte, one_of, contains"),
    ({"age": {"one_of": 1}}, "one_of takes a list"),
    ({"tier": "gold"}, "expected 'free' or 'paid'"),
    ({"stops": []}, "filters leave out child entities and secrets"),
    ({"password": "guess"}, "filters leave out child entities and secrets"),
    ({"tokens": {"contains": "guess"}}, "filters leave out child entities and secrets"),
    ("age > 1", "A filter is a dict like"),
]


async def test_a_filter_that_cannot_match_is_refused_with_the_reason(cold):
    async with cold(Customer).edit() as entities:
        for where, message in REFUSED:
            with pytest.raises(Invalid) as raised:
                await entities.find(Customer, where)
            assert message in str(raised.value)
        for limit in (-1, "5"):
            with pytest.raises(Invalid, match="limit must be 0 or more, or None for all"):
                await entities.find(Customer, limit=limit)
