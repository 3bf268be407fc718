"""Stored values come back exactly, and a value that could not come back exactly is refused."""

import itertools
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from enum import Flag, IntEnum
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from pydantic import BaseModel, Field, FutureDatetime, HttpUrl, PrivateAttr, RootModel, Secret, SecretStr
from typing_extensions import TypedDict

from tests.entities.models import Box, Budget, Span, Stop, Trip, Wrapper, japan
from tests.entities.strategies import boxes, exact
from wakeline import Entity, EntityRegistry, Invalid, LimitExceeded, Principal, Ref, diff
from wakeline.entities.codec.codec import Decoder
from wakeline.registry.registry import view_of

T = TypeVar("T")
_examples = itertools.count()


async def assert_round_trip(make, entity):
    expected = exact(entity)
    await make().register(entity)
    registry = make()
    loaded = await registry.get(entity.lineage_id)
    assert exact(loaded) == exact(entity) == expected
    assert (await registry.register(loaded)).ecs_id == entity.ecs_id
    return loaded


@settings(max_examples=40)
@given(box=boxes)
async def test_any_tree_comes_back_exactly_and_saving_it_again_makes_no_version(store, tenant, box):
    principal = Principal("ana", f"{tenant}-{next(_examples)}")
    await assert_round_trip(lambda: EntityRegistry(store, [Box], principal=principal), box)


async def test_odd_dict_keys_come_back_in_their_order(cold):
    keys = ["~", "$ref", "a.b", "a/b", "", "\0", "1", 2, None, (1, 2), '[true,"' + "0" * 36 + '"]']
    await assert_round_trip(cold, Box(value={key: Box(value=key) for key in keys}))


async def test_integers_of_any_size_come_back(cold):
    numbers = [2**31, 2**53 + 1, 2**63, -(2**63) - 1, 2**70]
    await assert_round_trip(cold, Box(value=numbers))
    huge = await cold().register(Box(value=-(10**5000)))
    assert (await cold().get(huge.lineage_id)).value + 10**5000 == 0


async def test_a_time_keeps_its_microseconds_and_offset(cold):
    class Alarm(Entity):
        at: time
        on: datetime

    alarm = Alarm(at="09:30:00.166351+05:30", on="2030-01-02T09:30:00.166351+05:30")
    loaded = await assert_round_trip(lambda: cold(Alarm), alarm)
    assert loaded.at.isoformat() == "09:30:00.166351+05:30"


async def test_values_that_json_would_blur_come_back(cold):
    repeated_hour = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    floats = [float("nan"), float("inf"), -0.0, 1.0, 1, True, Decimal("1.10"), Decimal("NaN")]
    await assert_round_trip(cold, Box(value=[*floats, repeated_hour, b"\xff", "\ud800", SecretStr("hunter")]))


class Level(IntEnum):
    LOW = 1


class Access(Flag):
    READ = 1
    WRITE = 2


class Savings(Budget):
    rate: float = 0.5


@dataclass(frozen=True)
class File:
    path: Path


class Link(NamedTuple):
    url: HttpUrl


class Options(TypedDict):
    home: Path


class Tags(RootModel[list[str]]):
    pass


class Holder(Entity, Generic[T], frozen=True):
    item: T


class Everything(Entity, extra="allow"):
    level: Level = Level.LOW
    access: Access = Access.READ | Access.WRITE
    budget: Budget = Savings()
    file: File = File(Path("a"))
    link: Link = Link(HttpUrl("https://example.com"))
    options: Options = Field(default={"home": Path("b")})
    tags: Tags = Tags(["a"])
    holder: Holder[Stop] = Holder[Stop](item=Stop(city="Nara"))
    either: Span | Stop | int = Stop(city="Ise")
    address: IPv4Address = IPv4Address(1)
    share: Fraction = Fraction(1, 3)
    queue: deque[Stop] = deque()
    counts: Counter[str] = Counter("aab")
    ordered: OrderedDict[str, int] = OrderedDict(b=1, a=2)
    groups: defaultdict[str, list[int]] = defaultdict(list, a=[1])
    class_: str = Field(default="x", alias="class")
    _scratch: int = PrivateAttr(default=3)


async def test_declared_classes_come_back_as_themselves(cold):
    everything = Everything(queue=[Stop(city="Kobe")], spare=(1, 2))
    loaded = await assert_round_trip(lambda: cold(Everything), everything)
    assert [type(value) for _, value in loaded] == [type(value) for _, value in everything]
    assert loaded == everything
    assert (loaded._scratch, loaded.groups["new"]) == (3, [])


async def test_a_date_that_had_to_be_in_the_future_is_still_read_when_it_has_passed(cold):
    class Offer(Entity):
        ends: FutureDatetime

    registry = cold(Offer)
    offer = Offer(ends=datetime.now(UTC) + timedelta(days=1))
    await registry.register(offer)
    (node,) = (await view_of(registry).roots([offer.lineage_id])).values()
    passed = replace(node, data={"ends": ["datetime", "2001-02-03T00:00:00"]})
    assert Decoder(view_of(registry).catalog).entity(passed).ends == datetime(2001, 2, 3)


async def test_links_may_form_cycles_and_own_nothing(cold):
    class Person(Entity):
        friend: "Ref[Person] | None" = None

    a, b = Person(), Person()
    a.friend, b.friend = b.ref(), a.ref()
    async with cold(Person).edit() as entities:
        entities.add(a), entities.add(b)
    async with cold(Person).edit() as entities:
        friend = await entities.get(Person, (await entities.get(Person, a.lineage_id)).friend)
        assert friend == b
        entities.remove(friend)
    assert await cold(Person).history(a.lineage_id) == [a]


class Stranger(BaseModel):
    pass


def looped():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"a": [object()]}, r"Box.value.a\[0\]: values of type object cannot be stored. Use a built-in type"),
        (Stranger, "Box.value: Stranger is not one of the app's classes.* Name it in the field's annotation"),
        (lambda: {Box(): 1}, r"Box.value: an entity cannot be a dict key. Use entity.ref\(\)"),
        (looped, "nested more than 64 deep .--max-nesting., or holds itself"),
    ],
)
async def test_a_value_that_cannot_be_stored_is_refused(registry, stored, make, message):
    with pytest.raises(Invalid, match=message):
        await registry.register(Box(value=make()))
    assert not any(await stored())


async def test_a_secret_is_never_stored_as_its_mask(cold):
    class Card(Entity):
        pin: Secret[str]

    with pytest.raises(Invalid, match=r"Card.pin: a Secret cannot be stored. Use SecretStr"):
        await cold(Card).register(Card(pin="1234"))


async def test_a_cycle_is_refused_with_its_path(registry):
    box = Box(wrapper=Wrapper(inner=Box()))
    box.wrapper.inner.value = [box]
    with pytest.raises(Invalid, match=r"Box.wrapper.inner.value\[0\]: this Box holds itself") as raised:
        await registry.register(box)
    assert raised.value.field == ["wrapper", "inner", "value", "0"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: setattr(t.stops[2], "nights", "two"), 'Trip.stops[2].nights: expected an integer, got "two"'),
        (lambda t: setattr(t.budget, "amount", None), "Trip.budget.amount: expected an integer, got null"),
        (lambda t: t.words.append(1), "Trip.words[0]: expected a string, got 1"),
        (
            lambda t: t.stops.append(Span()),
            "Trip.stops[3]: expected an object with the fields of Stop, got a Span object",
        ),
        (lambda t: setattr(t, "code", 1234), "Trip.code: expected a string"),
    ],
)
async def test_edits_are_validated_at_commit(registry, stored, edit, message):
    await registry.register(japan())
    before = await stored()
    with pytest.raises(Invalid) as raised:
        async with registry.edit() as entities:
            entities.add(japan("Other"))
            edit(await entities.get(Trip, "Japan"))
    assert str(raised.value).startswith(message)
    assert await stored() == before


def nested(depth, wrap):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    "wrap", [lambda value: [value], lambda value: Box(value=value), lambda value: Box(value={"a": [value]})]
)
async def test_the_deepest_tree_can_be_stored_and_merged_and_one_deeper_is_refused(registry, cold, wrap):
    depth = 64 if isinstance(wrap(0), list) else 63
    with pytest.raises(LimitExceeded, match=r"nested more than 64 deep.* Flatten it"):
        await registry.register(Box(value=nested(depth + 1, wrap)))
    ours = await registry.register(Box(value=nested(depth, wrap)))
    theirs = await cold().get(ours.lineage_id)
    ours.wrapper = Wrapper()
    theirs.value = nested(depth, wrap) if depth == 63 else [nested(63, wrap), 1]
    await registry.register(ours)
    await registry.register(theirs)
    assert diff(ours, theirs) and theirs.wrapper == Wrapper()
