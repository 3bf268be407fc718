"""Queries of agents and their threads."""

from collections.abc import Sequence

from strawberry import ID

from wakeline.records import threads as records
from wakeline.records.approvals import PendingApproval
from wakeline.runtime.approval_feed import approvals_by_id
from wakeline.schema import connections
from wakeline.schema.approvals import Approval
from wakeline.schema.connections import Connection
from wakeline.schema.decorators import field, object_type
from wakeline.schema.reader import Info, Reader
from wakeline.schema.steps import StepExecution, ToolExecution
from wakeline.schema.threads import Thread
from wakeline.schema.turns import Turn
from wakeline.schema.values import Agent, Tool
from wakeline.storage.store import Query, Where
from wakeline.threads.access import threads_of, waiting_for


@object_type
class ThreadQueries:
    """Queries of agents and threads."""

    @field
    async def agents(self, info: Info) -> list[Agent]:
        """The app's agents."""
        await info.context.runtime.app._connect()
        return [*map(Agent.of, info.context.runtime.app.agents.values())]

    @field
    async def tools(self, info: Info) -> list[Tool]:
        """The app's tools, which toolInvoke can call."""
        await info.context.runtime.app._connect()
        return [*map(Tool.of, info.context.runtime.app.tools.values())]

    @field
    async def thread(self, info: Info, id: ID) -> Thread | None:
        """By id."""
        reader = Reader(info)
        thread_log = await reader.find_thread_log(id)
        return Thread.of(reader, thread_log.thread, thread_log) if thread_log else None

    @field
    async def threads(
        self,
        info: Info,
        agent: str | None = None,
        attached_to: ID | None = None,
        first: int = 50,
        after: str | None = None,
    ) -> Connection[Thread]:
        """The caller's, newest first, without those of sub-agents."""
        reader = Reader(info)

        async def make(found: Sequence[records.Thread]) -> list[Thread]:
            return [Thread.of(reader, record) for record in found]

        where = [
            Where(name, "eq", value)
            for name, value in (("agent", agent), ("attached", attached_to))
            if value is not None
        ]
        query = Query(
            reader.main.tenant,
            [*where, *threads_of(reader.principal), Where("deleted", "eq", False), Where("parent_call_id", "eq", None)],
            ordered=True,
            descending=True,
        )
        return await connections.of_query(reader.main.store, records.Thread, query, first, after, make)

    @field
    async def turn(self, info: Info, id: ID) -> Turn | None:
        """By id."""
        return await Turn.load(Reader(info), id)

    @field
    async def step_execution(self, info: Info, id: ID) -> StepExecution | None:
        """By id."""
        reader = Reader(info)
        thread_log, _ = await reader.turn(id) or (None, None)
        entry = thread_log.projection.step(id) if thread_log else None
        return StepExecution(reader=reader, thread_log=thread_log, entry=entry) if thread_log and entry else None

    @field
    async def tool_execution(self, info: Info, id: ID) -> ToolExecution | None:
        """By id."""
        return await ToolExecution.load(Reader(info), id)

    @field
    async def approval(self, info: Info, id: ID) -> Approval | None:
        """By id."""
        return await Approval.load(Reader(info), id)

    @field
    async def approvals(self, info: Info, first: int = 50, after: str | None = None) -> Connection[Approval]:
        """Those that wait for the caller, oldest first."""
        reader = Reader(info)

        async def make(pending: Sequence[PendingApproval]) -> list[Approval | None]:
            found = await approvals_by_id(reader.runtime.hub, reader.main.tenant, [each.id for each in pending])
            return [Approval.of(reader, *found[each.id]) if each.id in found else None for each in pending]

        query = waiting_for(reader.main.principal)
        return await connections.of_query(reader.main.store, PendingApproval, query, first, after, make)
