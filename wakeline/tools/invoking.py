"""Tool calls outside any thread."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from typing import Any

from wakeline.entities.annotations import adapter_of
from wakeline.entities.entity import new_id
from wakeline.records.executions import Invocation, Outcome, ToolExecution, ToolStatus
from wakeline.records.messages import ToolCall
from wakeline.records.record import now
from wakeline.records.text import require_size, well_formed
from wakeline.registry.view import View
from wakeline.storage.store import Batch, Stale
from wakeline.tools.calling import CallSite, call_tool
from wakeline.tools.tool import Tool

UNKNOWN = Outcome(
    ToolStatus.UNKNOWN,
    error="The server stopped during this call. No entity changed, but anything else that it does may have happened.",
)
_GRACE = 60


async def invoke(tool: Tool[..., Any], arguments: Any, site: CallSite, id: str | None = None) -> ToolExecution:
    """Run a tool and record the call. With the `id` of an earlier call, return that one instead."""
    view, dump = site.view, adapter_of(ToolExecution).dump_json
    execution = ToolExecution(id or new_id(), tool.name, well_formed(arguments), started_at=now())
    record = Invocation(
        tenant=view.tenant,
        id=execution.id,
        user=view.principal.user,
        branch_id=view.branch_id,
        execution=dump(execution),
        deadline=now() + timedelta(seconds=(tool.timeout or 86_400) + _GRACE),
    )
    require_size("The call", len(record.execution), "arguments")
    try:
        await view.store.write(Batch(inserts=[record]))
    except Stale:
        stored = (await view.store.get(Invocation, view.tenant, [record.id]))[record.id]
        if stored != record:
            return _execution_of(stored)

    async def finish(outcome: Outcome, batch: Batch) -> Outcome:
        nonlocal execution
        execution = replace(execution, outcome=outcome, completed_at=now())
        await view.store.write(batch + Batch(puts=[replace(record, execution=dump(execution))]))
        return outcome

    await call_tool(tool, ToolCall(tool.name, execution.arguments, execution.id), site, finish)
    return execution


async def invocations(view: View, ids: Iterable[str]) -> dict[str, tuple[ToolExecution, str]]:
    """Recorded calls by id, each with its branch."""
    found = await view.store.get(Invocation, view.tenant, ids)
    return {id: (_execution_of(record), record.branch_id) for id, record in found.items()}


def _execution_of(record: Invocation) -> ToolExecution:
    execution = adapter_of(ToolExecution).validate_json(record.execution)
    return replace(execution, outcome=UNKNOWN) if execution.outcome is None and now() > record.deadline else execution
