"""Runs tool calls that belong to no thread, recording each as an `Invocation`."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from wakeline.entities.classes.annotations import adapter_of
from wakeline.entities.values.entity import new_id
from wakeline.errors import KeyReused
from wakeline.records.approvals import ApprovalRequest
from wakeline.records.commits import Commit
from wakeline.records.executions import Invocation, Outcome, ToolExecution, ToolStatus
from wakeline.records.messages import ToolCall
from wakeline.records.receipts import canonical_json
from wakeline.records.record import now
from wakeline.records.text import cut_for_model, require_size, well_formed
from wakeline.registry.commit.idempotency import id_for, request_digest
from wakeline.registry.format.quotes import SHORTEST, restored, shortened, subjects_of_result
from wakeline.registry.read.call_queues import LONGEST_WAIT
from wakeline.registry.read.view import View
from wakeline.storage.store import Batch, Stale
from wakeline.tools.call.call import call_tool
from wakeline.tools.call.secret_arguments import masked_arguments, secrets_of_tools
from wakeline.tools.call.site import CallSite
from wakeline.tools.define.tool import Tool

UNKNOWN_OUTCOME = Outcome(
    ToolStatus.UNKNOWN,
    error="The server stopped during this call. No entity changed, but anything else that it does may have happened.",
)
_GRACE_SECONDS = 60
"""How long after its time limit a call with no outcome is taken to have lost its server."""
_DAY_SECONDS = 86_400


class CallBlocked(Exception):
    """Raised by a call's check to keep the call from running. The message is shown to the caller."""


async def invoke(
    tool: Tool[..., Any],
    arguments: Any,
    site: CallSite,
    key: str | None = None,
    check: Callable[[ToolCall], Awaitable[Any]] | None = None,
) -> ToolExecution:
    """Run a tool and record the call. A `check` returns the arguments to run it with, or raises `CallBlocked`.

    If the idempotency `key` was used before, nothing runs: return the earlier call if it has the same tool and
    arguments, and raise `KeyReused` if not.
    """
    view = site.view
    view.store._keyring.declare(secrets_of_tools([tool]))
    arguments = well_formed(arguments)
    shown = masked_arguments(arguments, [tool])
    execution = ToolExecution(id_for(view, "invoke", key), tool.name, shown, started_at=now())
    as_sent = replace(execution, arguments=arguments)
    if key is not None:
        old_id = id_for(view, f"invoke {tool.name}", key)  # Release 0.1.0 kept each tool's keys apart.
        if old := await view.store.get(Invocation, view.tenant, [old_id]):
            return await _first_call(view, old[old_id], as_sent, tool, key)
    record = Invocation(
        tenant=view.tenant,
        id=execution.id,
        user=view.principal.user,
        branch_id=view.branch_id,
        execution=adapter_of(ToolExecution).dump_json(execution),
        asked="" if shown == arguments else await _asked(as_sent, key),
        nonce=new_id(),
        deadline=now() + timedelta(seconds=(tool.timeout or _DAY_SECONDS) + LONGEST_WAIT + _GRACE_SECONDS),
    )
    require_size("The call", len(record.execution if shown == arguments else canonical_json(arguments)), "arguments")
    try:
        await view.store.write(Batch(inserts=[record]))
    except Stale:
        stored = (await view.store.get(Invocation, view.tenant, [record.id]))[record.id]
        if stored.nonce != record.nonce:  # Otherwise this is the call's own insert, which the store retried.
            return await _first_call(view, stored, as_sent, tool, key)

    recorder = _InvocationRecorder(view, record, execution)
    call = ToolCall(tool.name, arguments, execution.id)
    if check:
        try:
            checked = await check(call)
        except CallBlocked as blocked:
            await recorder.finish(Outcome(ToolStatus.BLOCKED, error=cut_for_model(str(blocked))), Batch())
            return recorder.execution
        if canonical_json(checked) != canonical_json(call.arguments):
            recorder.record = replace(record, asked=await _asked(as_sent, key))
            recorder.execution = replace(execution, arguments=masked_arguments(checked, [tool]))
            call = replace(call, arguments=checked)
    ended = await call_tool(tool, call, site, recorder)
    if isinstance(ended, ApprovalRequest):
        why = f"This call of {tool.name} needs approval, which only a turn can wait for. Make it in a thread."
        await recorder.finish(Outcome(ToolStatus.BLOCKED, error=why), Batch())
    return recorder.execution


async def _asked(execution: ToolExecution, key: str | None) -> str:
    """Return a hash of a call's arguments as the caller sent them. Without an idempotency key none is needed."""
    if key is None:
        return ""
    return await request_digest(canonical_json(execution.arguments), key, execution.id)


async def _first_call(
    view: View, stored: Invocation, repeat: ToolExecution, tool: Tool[..., Any], key: str | None
) -> ToolExecution:
    """Return the call that first used an idempotency key. Raise `KeyReused` unless `repeat` asks for the same."""
    (first,) = await _executions_of(view, [stored])
    if first.tool != tool.name:
        raise KeyReused("a call of another tool")
    if stored.asked:
        is_same = stored.asked == await _asked(repeat, key)
    else:
        is_same = canonical_json(first.arguments) == canonical_json(repeat.arguments)
    if not is_same:
        raise KeyReused("a call with other arguments")
    return replace(first, arguments=masked_arguments(first.arguments, [tool]))


@dataclass(slots=True)
class _InvocationRecorder:
    """A `Recorder` that stores a call's outcome in the call's `Invocation` record."""

    view: View
    record: Invocation
    execution: ToolExecution

    async def begin(self, external: bool) -> None:
        self.execution = replace(self.execution, external=external)

    async def finish(self, outcome: Outcome, batch: Batch) -> Outcome:
        self.execution = replace(self.execution, outcome=outcome, completed_at=now())
        root_ids = {version.lineage_id for version in outcome.inputs}
        for inserted in batch.inserts:
            if isinstance(inserted, Commit):
                root_ids.update(root.lineage_id for root in inserted.roots)
        execution = adapter_of(ToolExecution).dump_json(self.execution)
        if outcome.commit_id and len(execution) > 2 * SHORTEST:
            roots = self.view.loader.cache.find(self.view.tenant, [version.ecs_id for version in outcome.inputs])
            execution = shortened(execution, {("outcome", "result"): subjects_of_result(outcome)}, roots.values())
        record = replace(self.record, execution=execution, root_ids=list(root_ids))
        await self.view.store.write(batch + Batch(puts=[record]))
        return outcome


async def load_invocations(view: View, ids: Iterable[str]) -> dict[str, tuple[ToolExecution, str]]:
    """Load calls made outside a thread, each with its branch id. Only an admin gets the calls of other users."""
    found = await view.store.get(Invocation, view.tenant, ids)
    own = [record for record in found.values() if view.principal.owns(record.user)]
    executions = await _executions_of(view, own)
    return {record.id: (execution, record.branch_id) for record, execution in zip(own, executions, strict=True)}


async def _executions_of(view: View, records: list[Invocation]) -> list[ToolExecution]:
    """Return the tool execution in each record. A call that has no outcome by its deadline is reported as UNKNOWN."""
    texts = await restored(view.store, view.tenant, [record.execution for record in records])
    executions = []
    for record, text in zip(records, texts, strict=True):
        execution = adapter_of(ToolExecution).validate_json(text)
        if execution.outcome is None and now() > record.deadline:
            execution = replace(execution, outcome=UNKNOWN_OUTCOME)
        executions.append(execution)
    return executions
