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
from wakeline.storage.store import Condition, Query, Where
from wakeline.threads.access import decidable_by, threads_of


@object_type
class ThreadQueries:
    """The queries of agents, threads and everything inside a thread."""

    @field
    async def agents(self, info: Info) -> list[Agent]:
        """The app's agents."""
        await info.context.runtime.app._connect()
        return [Agent.of(agent) for agent in info.context.runtime.app.agents.values()]

    @field
    async def tools(self, info: Info) -> list[Tool]:
        """The app's tools, which toolInvoke can call."""
        await info.context.runtime.app._connect()
        return [Tool.of(tool) for tool in info.context.runtime.app.tools.values()]

    @field
    async def thread(self, info: Info, id: ID) -> Thread | None:
        """The thread with an id."""
        return await Thread.load(Reader(info), id)

    @field
    async def threads(
        self,
        info: Info,
        agent: str | None = None,
        attached_to: ID | None = None,
        first: int = 50,
        after: str | None = None,
    ) -> Connection[Thread]:
        """The caller's threads, newest first, without the threads of sub-agents."""
        reader = Reader(info)

        async def make(found: Sequence[records.Thread]) -> list[Thread]:
            return [Thread.of(reader, record) for record in found]

        where: list[Condition] = []
        if agent is not None:
            where.append(Where("agent", "eq", agent))
        if attached_to is not None:
            where.append(Where("attached", "eq", attached_to))
        where += [*threads_of(reader.principal), Where("deleted", "eq", False), Where("parent_call_id", "eq", None)]
        query = Query(reader.main.tenant, where, ordered=True, descending=True)
        return await connections.of_query(reader.main.store, records.Thread, query, first, after, make)

    @field
    async def turn(self, info: Info, id: ID) -> Turn | None:
        """The turn with an id."""
        return await Turn.load(Reader(info), id)

    @field
    async def step_execution(self, info: Info, id: ID) -> StepExecution | None:
        """The step with an id."""
        reader = Reader(info)
        thread_log = await reader.thread_log_around(id)
        if thread_log is None:
            return None
        entry = thread_log.projection.step(id)
        return StepExecution(reader=reader, thread_log=thread_log, entry=entry) if entry else None

    @field
    async def tool_execution(self, info: Info, id: ID) -> ToolExecution | None:
        """The tool call with an id."""
        return await ToolExecution.load(Reader(info), id)

    @field
    async def approval(self, info: Info, id: ID) -> Approval | None:
        """The approval with an id."""
        return await Approval.load(Reader(info), id)

    @field
    async def approvals(self, info: Info, first: int = 50, after: str | None = None) -> Connection[Approval]:
        """The approvals that wait for the caller's decision, oldest first."""
        reader = Reader(info)

        async def make(pending: Sequence[PendingApproval]) -> list[Approval | None]:
            found = await approvals_by_id(reader.runtime.hub, reader.main.tenant, [each.id for each in pending])
            return [Approval.of(reader, *found[each.id]) if each.id in found else None for each in pending]

        query = decidable_by(reader.main.principal)
        return await connections.of_query(reader.main.store, PendingApproval, query, first, after, make)
