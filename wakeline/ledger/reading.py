"""Reading the ledger. The totals and the unposted charges are read at one moment, so each charge counts once."""

from collections import defaultdict
from collections.abc import Collection
from datetime import date
from enum import StrEnum
from typing import NamedTuple

from wakeline.ledger.charges import UNPOSTED, charges_in
from wakeline.ledger.totals import day_of, total_id, usage_of, with_charges
from wakeline.records.ledger import UsageTotal
from wakeline.records.messages import Usage
from wakeline.records.principal import Principal
from wakeline.records.threads import Append
from wakeline.storage.store import Moment, Query, Store, Where

_AFTER_ANY = "~"
"""Text that sorts after every thread's id, and after the digest in every line's id."""


class UsageGrouping(StrEnum):
    """A way to split usage into groups."""

    USER = "user"
    AGENT = "agent"
    MODEL = "model"
    DAY = "day"


class Group(NamedTuple):
    """The values that the charges of a group share. A value is None unless the usage is grouped by it."""

    day: date | None = None
    user: str | None = None
    agent: str | None = None
    model: str | None = None


async def read_totals(store: Store, tenant: str, *where: Where) -> dict[str, UsageTotal]:
    """Return the stored totals that meet the conditions, by id, with the tenant's unposted charges added.

    Those charges may add totals that do not meet the conditions, and which the caller must ignore.
    """
    moment = Moment()
    in_tenant = [Where("id", "gte", ""), Where("id", "lt", _AFTER_ANY)]  # This spares the shards of other tenants.
    appends = await store.find(Append, Query(tenant, [UNPOSTED, *in_tenant], moment=moment))
    stored = await store.find(UsageTotal, Query(tenant, where, moment=moment))
    charges = (charge for append in appends for charge in charges_in(append))
    return with_charges(tenant, {total.id: total for total in stored}, charges)


async def usage_by_group(
    store: Store, principal: Principal, first_day: date, last_day: date, group_by: Collection[UsageGrouping]
) -> dict[Group, Usage]:
    """Return a caller's usage on some days, or the whole tenant's for an admin. The groups are sorted."""
    start, end = total_id("line", first_day), total_id("line", last_day, _AFTER_ANY)
    where = [Where("id", "gte", start), Where("id", "lt", end)]
    if not principal.may("admin"):
        where.append(Where("user", "eq", principal.user))
    groups: dict[Group, Usage] = defaultdict(Usage)
    for line in (await read_totals(store, principal.tenant, *where)).values():
        if start <= line.id < end and principal.owns(line.user or ""):
            whole = Group(day_of(line), line.user, line.agent, line.model)
            groups[Group(**{name.value: getattr(whole, name) for name in group_by})] += usage_of(line)
    return {group: groups[group] for group in sorted(groups, key=lambda group: [str(each or "") for each in group])}
