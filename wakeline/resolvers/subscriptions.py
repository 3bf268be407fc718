"""The core's subscriptions. Each event gets a new reader, so that no event shows stale data."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from strawberry import ID

from wakeline.errors import NotFound
from wakeline.records import log
from wakeline.resolvers.entity_queries import type_names
from wakeline.runtime.approval_feed import approval_changes
from wakeline.runtime.commit_feed import lineage_changes, new_commits
from wakeline.runtime.scheduler import OUTAGE_SECONDS
from wakeline.schema.approvals import Approval
from wakeline.schema.commits import Commit
from wakeline.schema.decorators import object_type, subscription
from wakeline.schema.events import ContinuationEvaluated, StepCompleted, ThreadEvent, event_of
from wakeline.schema.lineages import Lineage
from wakeline.schema.reader import Info, Reader
from wakeline.schema.turns import Turn
from wakeline.storage.store import OUTAGE_TIMEOUT
from wakeline.threads.fold.entries import TurnEntry
from wakeline.threads.log.thread_log import ThreadLog


async def _events(
    info: Info, thread_log: ThreadLog, after: int, kind: type[log.Event] = log.Event, turn: TurnEntry | None = None
) -> AsyncGenerator[Any, None]:
    """Yield a thread's events of one kind that follow the seq `after`, optionally for one turn only."""
    # This holds for the subscription's whole task, which also resolves the fields of each event.
    OUTAGE_TIMEOUT.set(OUTAGE_SECONDS)
    async with aclosing(info.context.runtime.hub.events(thread_log, after, turn)) as events:
        async for seq, record in events:
            if isinstance(record, kind):
                yield event_of(Reader(info), thread_log, seq, record)


# A resolver with arguments returns a generator instead of yielding, so a bad argument fails before the stream starts.
@object_type
class Subscription:
    """The subscriptions, which follow threads, entities, commits and approvals as they change."""

    @subscription
    async def thread_events(self, info: Info, thread_id: ID, after: int = 0) -> AsyncGenerator[ThreadEvent, None]:
        """Every event of a thread that follows a seq: first the stored events, then each new event as it happens."""
        return _events(info, await Reader(info).thread_log(thread_id), after)

    @subscription
    async def turn_events(self, info: Info, turn_id: ID, after: int = 0) -> AsyncGenerator[ThreadEvent, None]:
        """The events of one turn. The subscription ends after TurnFinished."""
        turn = await Turn.require(Reader(info), turn_id)
        return _events(info, turn.thread_log, after, turn=turn.entry)

    @subscription
    async def continuation_evaluated(
        self, info: Info, thread_id: ID, after: int = 0
    ) -> AsyncGenerator[ContinuationEvaluated, None]:
        """Each decision on whether a turn of this thread goes on."""
        return _events(info, await Reader(info).thread_log(thread_id), after, log.ContinuationEvaluated)

    @subscription
    async def step_completed(self, info: Info, thread_id: ID, after: int = 0) -> AsyncGenerator[StepCompleted, None]:
        """Each step of this thread as it ends."""
        return _events(info, await Reader(info).thread_log(thread_id), after, log.StepCompleted)

    @subscription
    async def lineage_changed(self, info: Info, id: ID, branch_id: ID | None = None) -> AsyncGenerator[Lineage, None]:
        """The lineage as it is now, then again after each change."""
        reader = Reader(info)
        lineage_id, _, branch_in_id = id.partition("/")
        view = await reader.view(branch_id or branch_in_id)
        if await Lineage.load(reader, view.branch_id, lineage_id) is None:
            raise NotFound(f"There is no lineage {id[:100]!r}")

        async def lineages() -> AsyncGenerator[Lineage, None]:
            async with aclosing(lineage_changes(reader.runtime.hub, view, lineage_id)) as statuses:
                async for status in statuses:
                    yield Lineage.of(Reader(info), view.branch_id, status)

        return lineages()

    @subscription
    async def commit_added(
        self, info: Info, type: str | None = None, branch_id: ID | None = None, include_latest: bool = False
    ) -> AsyncGenerator[Commit, None]:
        """Each commit from now on. With a type, only the commits that change a root of that type."""
        view = await Reader(info).view(branch_id)
        names = None if type is None else type_names(view, type)

        async def commits() -> AsyncGenerator[Commit, None]:
            hub = info.context.runtime.hub
            async with aclosing(new_commits(hub, view, names, include_latest=include_latest)) as records:
                async for record in records:
                    yield Commit.of(Reader(info), record)

        return commits()

    @subscription
    async def approval_changed(self, info: Info) -> AsyncGenerator[Approval, None]:
        """The approvals that wait for the caller now, then each one as it is requested, becomes outdated or ends."""
        runtime = info.context.runtime
        async with aclosing(approval_changes(runtime.hub, Reader(info).main)) as changes:
            async for thread_log, entry in changes:
                yield Approval.of(Reader(info), thread_log, entry)
