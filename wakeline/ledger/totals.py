"""Which totals a charge belongs to, and how it is added to them."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from decimal import Decimal

from wakeline.records.ledger import Charge, UsageTotal
from wakeline.records.messages import Usage


def total_id(kind: str, day: date, name: str = "") -> str:
    """Return the id of a day's total. The ids of one kind sort by day."""
    return f"{kind}/{day.isoformat()}/{name}"


def day_of(total: UsageTotal) -> date:
    """Return the day whose charges a total sums."""
    return date.fromisoformat(total.id.split("/")[1])


def empty_line(tenant: str, charge: Charge) -> UsageTotal:
    """Return the line that a charge belongs to, with nothing added yet."""
    digest = hashlib.sha256(json.dumps([charge.user, charge.agent, charge.model]).encode()).hexdigest()[:32]
    id = total_id("line", charge.day, digest)
    return UsageTotal(tenant=tenant, id=id, user=charge.user, agent=charge.agent, model=charge.model)


def empty_totals(tenant: str, charge: Charge) -> list[UsageTotal]:
    """Return all of the totals that a charge belongs to, with nothing added yet."""
    ids = [total_id("tenant", charge.day), total_id("user", charge.day, charge.user)]
    if charge.thread_id:
        ids.append(total_id("thread", charge.day, charge.thread_id))
    return [empty_line(tenant, charge), *(UsageTotal(tenant=tenant, id=id) for id in ids)]


def with_charges(tenant: str, stored: dict[str, UsageTotal], charges: Iterable[Charge]) -> dict[str, UsageTotal]:
    """Return the `stored` totals, by id, with the charges added. That may make new totals."""
    totals = dict(stored)
    for charge in charges:
        for empty in empty_totals(tenant, charge):
            totals[empty.id] = _plus(totals.get(empty.id, empty), charge.usage)
    return totals


def _plus(total: UsageTotal, usage: Usage) -> UsageTotal:
    return replace(
        total,
        input_tokens=total.input_tokens + usage.input_tokens,
        output_tokens=total.output_tokens + usage.output_tokens,
        cached_tokens=total.cached_tokens + usage.cached_tokens,
        reasoning_tokens=total.reasoning_tokens + usage.reasoning_tokens,
        known_cost=str(Decimal(total.known_cost) + (usage.cost or 0)),
        unpriced=total.unpriced + (usage.cost is None),
        charges=total.charges + 1,
    )


def usage_of(total: UsageTotal) -> Usage:
    """Return a total as a `Usage`, whose cost is None if any of its charges has no price."""
    return Usage(
        total.input_tokens,
        total.output_tokens,
        cached_tokens=total.cached_tokens,
        reasoning_tokens=total.reasoning_tokens,
        cost=None if total.unpriced else Decimal(total.known_cost),
    )
