"""The query of the ledger."""

from datetime import UTC, date, datetime, timedelta

from wakeline.errors import Invalid
from wakeline.ledger.reading import UsageGrouping, usage_by_group
from wakeline.schema.decorators import field, object_type
from wakeline.schema.reader import Info, Reader
from wakeline.schema.usage import UsageGroup


@object_type
class UsageQueries:
    """The queries of what models have used and cost."""

    @field
    async def usage(
        self,
        info: Info,
        since: datetime | None = None,
        until: datetime | None = None,
        group_by: list[UsageGrouping] | None = None,
    ) -> list[UsageGroup]:
        """The caller's usage of models, or the tenant's for an admin, by whole days in UTC. Deleted threads count."""
        first_day, last_day = date.min, date.max
        if since:
            first_day = _day(since, "since")
        if until:
            last_day = _day(until, "until", before=timedelta.resolution)
        view = Reader(info).main
        groups = await usage_by_group(view.store, view.principal, first_day, last_day, group_by or ())
        return [UsageGroup.of(group, usage) for group, usage in groups.items()]


def _day(time: datetime, argument: str, before: timedelta = timedelta()) -> date:
    """Return the day in UTC of the moment that lies `before` a time. A time without a zone is in UTC."""
    try:
        return (time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC) - before).date()
    except OverflowError:
        raise Invalid(f"{argument} must lie between the years 1 and 9999", [argument]) from None
