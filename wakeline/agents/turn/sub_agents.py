"""An agent as another's tool."""

import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from types import MethodType
from typing import TYPE_CHECKING, Unpack

from wakeline.agents.env.env import AgentEnv
from wakeline.agents.step.call import Delegate
from wakeline.entities.values.entity import Entity
from wakeline.errors import DefinitionError, ErrorKind, Invalid, NotFound, ToolError
from wakeline.records import log
from wakeline.records.executions import Outcome, StopReason, ToolStatus
from wakeline.records.messages import ToolCall
from wakeline.records.record import now
from wakeline.records.text import require_text
from wakeline.records.threads import Thread
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.threads.abort import report_of
from wakeline.threads.fold.entries import ApprovalEntry
from wakeline.threads.log.thread_log import ThreadLog, catch_up
from wakeline.threads.log.turn_writer import TurnWriter
from wakeline.threads.queue import queue_turn
from wakeline.tools.call.arguments import bind
from wakeline.tools.call.call import CallSite, failure
from wakeline.tools.define.tool import Options

if TYPE_CHECKING:
    from wakeline.agents.agent import Agent

MAX_DEPTH = 8
RunChild = Callable[[AgentEnv, ThreadLog, str], Awaitable[None]]
"""Runs the sub-agent's thread, given the agent that calls it and that one's turn."""


def _ask(agent: object, prompt: str) -> str:
    raise ToolError("This tool is an agent, and only another agent's turn can call it")


class SubAgent(Delegate):
    """Each call is one turn on a thread of its own, which sees the caller's attachments and works on its data.

    That thread's id follows from the call's, so after a crash or an approval the same turn goes on.
    """

    def __init__(
        self, agent: "Agent", types: Iterable[type[Entity]], run: RunChild, **options: Unpack[Options]
    ) -> None:
        super().__init__(MethodType(_ask, agent), **options)  # Tools are told apart by their functions.
        self.agent, self._types, self._run, self.timeout = agent, list(types), run, None

    def _with(self, options: Options) -> "SubAgent":
        for option in sorted(options.keys() - {"name", "description", "parallel"}):
            raise DefinitionError(
                f"{self.name} is an agent, so it takes name, description and parallel, and not {option}. "
                "Give that to the agent's own tools, and limit its time with Agent(max_seconds=...)"
            )
        return SubAgent(self.agent, self._types, self._run, **(self._options | options))

    def _entity_types(self) -> Iterator[type[Entity]]:
        return iter(self._types)

    async def delegate(
        self, call: ToolCall, site: CallSite, env: AgentEnv, turn_writer: TurnWriter, decided: ApprovalEntry | None
    ) -> Outcome | ApprovalEntry:
        try:
            prompt = (await bind(self, call.arguments, UnitOfWork(site.view), site.handles)).values["prompt"]
            require_text(prompt, "prompt")
        except (Invalid, NotFound) as error:
            return failure(str(error))
        if len(env.parent_turn_ids) == MAX_DEPTH:
            return failure(f"Sub-agents are nested {MAX_DEPTH} deep already. Do this yourself", ErrorKind.TOOL)
        child = await self._thread(call, turn_writer)
        turn = await queue_turn(child, site.view.principal, prompt, call.id)
        if decided and decided.request.relayed:
            await _pass_down(decided, child, child.projection.approvals[decided.request.relayed[0]])
        await self._run(env, child, turn_writer.turn.id)
        turn_writer.add(report_of(call.id, child))
        if turn.end is None:
            return turn.pending_approvals[0]
        if turn.stop_reason is not StopReason.COMPLETED:
            why = turn.end.error or next((s.continuation.message for s in turn.steps[-1:] if s.continuation), None)
            return failure(f"{self.name} did not finish: {why}. What it had changed stays.", ErrorKind.TOOL)
        text = turn.answer.text if turn.answer else None
        return Outcome(ToolStatus.SUCCEEDED, turn.output.output if turn.output else text)

    async def _thread(self, call: ToolCall, turn_writer: TurnWriter) -> ThreadLog:
        parent = turn_writer.thread_log
        thread = Thread(
            tenant=parent.thread.tenant,
            id=str(uuid.uuid5(uuid.UUID(parent.thread.id), call.id)),
            agent=self.agent.name,
            owner=parent.thread.owner,
            title=None,
            created_at=now(),
            branch_id=parent.thread.branch_id,
            attached=[],
            parent_call_id=call.id,
        )
        child, handles = ThreadLog(parent.store, thread), parent.projection.attachments
        await turn_writer.flush()
        if parent.projection.calls[call.id].child is None:
            attached = [log.Attached(handle=handle, lineage_id=id) for handle, id in handles.items()]
            linked = replace(report_of(call.id, child), turn_id=turn_writer.turn.id)
            await turn_writer.flush(lambda _: [linked], child.beginning(attached))
        await catch_up([child])
        return child


async def _pass_down(decided: ApprovalEntry, child: ThreadLog, asked: ApprovalEntry) -> None:
    """Store in the sub-agent's thread what was decided in its caller's."""
    held = decided.approval
    record = log.ApprovalDecided(
        turn_id=asked.call.step.turn.id,
        approval_id=asked.approval.id,
        status=held.status,
        decided_by=held.decided_by,
        reason=held.reason,
        arguments=decided.edited_arguments,
        masked={name: it for name, it in decided.shown_edits.items() if it != decided.edited_arguments[name]},
    )
    await child.append(lambda _: [record] if asked.pending else [])
