"""The GraphQL type for one group of the ledger."""

from typing import Self

from wakeline.ledger.reading import Group, UsageGrouping
from wakeline.records import messages
from wakeline.schema.decorators import enums, object_type, plain
from wakeline.schema.scalars import Date
from wakeline.schema.values import Usage

enums(UsageGrouping)


@object_type
class UsageGroup:
    """The usage of the requests that share the values by which the query groups. The other values are null."""

    day: Date | None = plain("The day, in UTC.")
    user: str | None = plain("The user who started the turns.")
    agent: str | None = plain("The agent that sent the requests, which may be a sub-agent.")
    model: str | None = plain("The model, as provider:name.")
    usage: Usage = plain("The tokens of the requests, and their cost.")

    @classmethod
    def of(cls, group: Group, usage: messages.Usage) -> Self:
        """Build the GraphQL object for one group of the ledger."""
        day = Date(group.day.isoformat()) if group.day else None
        return cls(day=day, user=group.user, agent=group.agent, model=group.model, usage=Usage.of(usage))
