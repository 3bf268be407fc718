import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from wakeline import Entity, EntityRegistry
from wakeline.records.principal import LOCAL
from wakeline.registry.read.pages import Listing, Order, Rank
from wakeline.registry.registry import view_of

FAR = datetime(9000, 1, 1, tzinfo=UTC)
ASCENDING = {
    "text": ["", "a", "a\n", "a\ud800", "b", "b" * 256, "b" * 300, "b" * 301, "c", "é", "\uffff", "😀"],
    "count": [-(10**400), -1, 0, 2**53, 2**53 + 1, 2**70, 2**70 + 1, 2**70 + 2, 10**400],
    "price": [Decimal("-1"), Decimal("0.1"), *(Decimal(f"0.1{'0' * 20}{n}") for n in range(1, 6)), Decimal("2")],
    "ratio": [-float("inf"), -0.5, 0.0, 1e300, float("inf"), float("nan")],
    "at": [
        datetime(2030, 1, 1, 12, tzinfo=timezone(timedelta(hours=5))),
        datetime(2030, 1, 1, 8),
        *(FAR + timedelta(microseconds=n) for n in range(5)),
    ],
}


class Reading(Entity):
    number: int
    text: str | None = None
    count: int | None = None
    price: Decimal | None = None
    ratio: float | None = None
    at: datetime | None = None


@pytest.fixture
def readings(store, tenant):
    return EntityRegistry(store, [Reading], principal=replace(LOCAL, tenant=tenant))


async def numbers(listing, size):
    found, after = [], None
    while rows := await listing.page(size, after):
        found += [row.node.data["number"] for row in rows]
        after = Rank.parse(rows[-1].rank.text())
        assert after and len(found) < 200
    return found


@pytest.mark.parametrize("field", ASCENDING)
async def test_pages_follow_the_exact_order_of_values(readings, field):
    values = [None, *ASCENDING[field]]
    places = [*range(len(values))] * 2
    random.Random(0).shuffle(places)
    async with readings.edit() as entities:
        for number, place in enumerate(places):
            entities.add(Reading(number=number, **{field: values[place]}))
    by_age = await numbers(Listing(view_of(readings), Reading, {}), 50)
    expected = sorted(by_age, key=places.__getitem__)
    assert await numbers(Listing(view_of(readings), Reading, {}, Order((field,))), 1) == expected
    assert await numbers(Listing(view_of(readings), Reading, {}, Order((field,), True)), 3) == expected[::-1]


async def test_a_page_among_many_equal_values_loads_only_its_own_roots(readings, monkeypatch):
    async with readings.edit() as entities:
        for number in range(60):
            entities.add(Reading(number=number, text="ab"[number % 2]))
    view, loaded = view_of(readings), []
    listing, load = Listing(view, Reading, {}, Order(("text",))), view.loader.load
    after = (await listing.page(10, None))[-1].rank
    monkeypatch.setattr(view.loader, "load", lambda tenant, ids: loaded.extend(ids) or load(tenant, ids))
    assert len(await listing.page(5, after)) == 5 and len(loaded) == 6
