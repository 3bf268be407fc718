"""Checking that the ledger's totals agree with each other."""

from collections import defaultdict
from collections.abc import AsyncIterator
from datetime import date

from wakeline.ledger.charges import UNPOSTED, charges_in
from wakeline.ledger.totals import day_of, total_id, usage_of
from wakeline.records.ledger import UsageTotal
from wakeline.records.messages import Usage
from wakeline.records.threads import Append
from wakeline.storage.store import AnyOf, Moment, Query, Store, Where

_KINDS = ("line", "user", "tenant")
"""The kinds of total that every charge is added to."""


async def ledger_problems(store: Store, tenant: str) -> AsyncIterator[str]:
    """Yield a line of text for each day on which the totals of the different kinds have different sums."""
    for append in await store.find(Append, Query(tenant, [UNPOSTED])):
        charges_in(append)  # Raises if they are malformed.
    days: set[date] = set()
    for kind in _KINDS:
        start = f"{kind}/"
        while found := await store.find(UsageTotal, Query(tenant, _between(start, f"{kind}0"), limit=1)):
            days.add(day_of(found[0]))
            start = _end_of_day(kind, day_of(found[0]))
    for day in sorted(days):
        ranges = [_between(total_id(kind, day), _end_of_day(kind, day)) for kind in _KINDS]
        sums: dict[str, Usage] = defaultdict(Usage)
        for total in await store.find(UsageTotal, Query(tenant, [AnyOf(ranges)], moment=Moment())):
            sums[total.id.partition("/")[0]] += usage_of(total)
        if len({(sums[kind], sums[kind].cost) for kind in _KINDS}) > 1:
            yield f"The ledger's totals for {day} disagree with each other"


def _end_of_day(kind: str, day: date) -> str:
    return total_id(kind, day).removesuffix("/") + "0"  # "0" is the character after "/".


def _between(start: str, end: str) -> list[Where]:
    return [Where("id", "gte", start), Where("id", "lt", end)]
