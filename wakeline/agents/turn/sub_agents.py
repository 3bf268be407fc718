"""`SubAgent`: an agent that another agent calls as a tool."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from types import MethodType
from typing import Generic, TypeVar, Unpack

from wakeline.agents.env.context_values import private_copy
from wakeline.agents.env.conversation import Conversation
from wakeline.agents.env.env import AgentEnv, NamedAgent
from wakeline.agents.model.language_model import LanguageModel
from wakeline.agents.step.call import Delegate
from wakeline.agents.turn.script_runner import ScriptRunner
from wakeline.entities.values.entity import Entity
from wakeline.errors import DefinitionError, ErrorKind, Invalid, NotFound, ToolError
from wakeline.records import log
from wakeline.records.approvals import ApprovalStatus
from wakeline.records.executions import Outcome, StopReason, ToolStatus
from wakeline.records.messages import ToolCall
from wakeline.records.record import now
from wakeline.records.text import require_text
from wakeline.records.threads import Thread
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.threads.abort import child_report
from wakeline.threads.approvals import superseded_record
from wakeline.threads.fold.entries import ApprovalEntry, TurnEntry
from wakeline.threads.log.thread_log import ThreadLog, catch_up
from wakeline.threads.log.turn_writer import TurnWriter
from wakeline.threads.queue import queue_turn
from wakeline.tools.call.arguments import bind
from wakeline.tools.call.outcomes import failed_outcome
from wakeline.tools.call.site import CallSite
from wakeline.tools.define.tool import Options

MAX_DEPTH = 8
BindCopy = Callable[[Conversation, LanguageModel], ScriptRunner]
"""A function that copies the sub-agent onto a conversation, with a default model, and returns the copy's runner."""

NamedT = TypeVar("NamedT", bound=NamedAgent)


def _ask(agent: object, prompt: str) -> str:
    # This function gives the tool its signature. It runs only if the tool is called outside a turn.
    raise ToolError("This tool is an agent, and only another agent's turn can call it")


class SubAgent(Delegate, Generic[NamedT]):
    """A tool that answers each call with one turn of an agent, on a thread of its own.

    That child thread has the caller's attachments and works on the caller's data. Its id is derived from the call's id,
    so the same turn goes on after a crash or an approval.
    """

    def __init__(
        self, agent: NamedT, types: Iterable[type[Entity]], bind_copy: BindCopy, **options: Unpack[Options]
    ) -> None:
        # Tools are told apart by their functions, so each agent needs a function of its own.
        super().__init__(MethodType(_ask, agent), **options)
        self.agent = agent
        self.timeout = None
        self._types = list(types)
        self._bind_copy = bind_copy

    def _with(self, options: Options) -> "SubAgent[NamedT]":
        if refused := options.keys() - {"name", "description", "parallel"}:
            raise DefinitionError(
                f"{self.name} is an agent, so it takes name, description and parallel, and not {min(refused)}. "
                "Give that to the agent's own tools, and limit its time with Agent(max_seconds=...)"
            )
        return SubAgent(self.agent, self._types, self._bind_copy, **(self._options | options))

    def _entity_types(self) -> Iterator[type[Entity]]:
        return iter(self._types)

    async def delegate(
        self, call: ToolCall, site: CallSite, env: AgentEnv, turn_writer: TurnWriter, decided: ApprovalEntry | None
    ) -> Outcome | ApprovalEntry:
        """Run the child thread's turn, and return the call's outcome or the approval that the child waits for."""
        try:
            arguments = await bind(self, call.arguments, UnitOfWork(site.view), site.handles)
            prompt = arguments.values["prompt"]
            require_text(prompt, "prompt")
        except (Invalid, NotFound) as error:
            return failed_outcome(str(error))
        if len(env.parent_turn_ids) == MAX_DEPTH:
            return failed_outcome(f"Sub-agents are nested {MAX_DEPTH} deep already. Do this yourself", ErrorKind.TOOL)
        child = await self._open_child_thread(call, turn_writer)
        turn = await queue_turn(child, site.view.principal, prompt, call.id)
        if decided and decided.request.relayed:
            await _relay_decision(decided, child, child.projection.approvals[decided.request.relayed[0]])
        await self._run_child(env, child, turn_writer.turn.id)
        turn_writer.add(child_report(call.id, child))
        if decided and decided.request.relayed and decided.approval.status is ApprovalStatus.APPROVED:
            asked = child.projection.approvals[decided.request.relayed[0]]
            if asked.approval.status is ApprovalStatus.SUPERSEDED:  # The data changed just after the decision.
                turn_writer.add(superseded_record(decided))
        if turn.end is None:
            return turn.pending_approvals[0]
        return self._outcome_of(turn, turn.end)

    async def _run_child(self, caller: AgentEnv, child: ThreadLog, caller_turn_id: str) -> None:
        """Run the child thread's open turn with a copy of the agent, whose defaults come from the calling agent."""
        default_model = caller.default_model
        if default_model is None or not default_model.model:
            default_model = caller.model
        runner = self._bind_copy(Conversation.of(caller.conversation.view, child), default_model)
        runner.env.parent_turn_ids = (*caller.parent_turn_ids, caller_turn_id)
        definition = runner.env.definition
        inherited = {key: value for key, value in caller.context.items() if key not in definition.providers}
        definition.context = private_copy(inherited) | definition.context
        definition.state_saving = definition.state_saving or caller.definition.state_saving
        if caller.definition.imposes_driver:
            definition.driver = caller.definition.driver
            definition.imposes_driver = True
        for tool in definition.tools.values():
            runner.env.prepare_tool(tool)
        await runner.run_open_turns()

    def _outcome_of(self, turn: TurnEntry, end: log.TurnFinished) -> Outcome:
        """Return the call's outcome for a child turn that has ended: its output or answer, or why it stopped short."""
        if end.stop_reason is not StopReason.COMPLETED:
            why = end.error or turn.stop_message
            return failed_outcome(f"{self.name} did not finish: {why}. What it had changed stays.", ErrorKind.TOOL)
        if turn.output:
            return Outcome(ToolStatus.SUCCEEDED, turn.output.output, outputs=turn.output.outputs)
        return Outcome(ToolStatus.SUCCEEDED, turn.answer.text if turn.answer else None)

    async def _open_child_thread(self, call: ToolCall, turn_writer: TurnWriter) -> ThreadLog:
        """Return the log of a call's child thread. The first time, create the thread and link the call to it."""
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
        child = ThreadLog(parent.store, thread)
        handles = parent.projection.attachments
        await turn_writer.flush()
        if parent.projection.calls[call.id].child is None:
            attached = [log.Attached(handle=handle, lineage_id=id) for handle, id in handles.items()]
            linked = replace(child_report(call.id, child), turn_id=turn_writer.turn.id)
            await turn_writer.flush(lambda _: [linked], child.creation_batch(attached))
        await catch_up([child])
        return child


async def _relay_decision(decided: ApprovalEntry, child: ThreadLog, asked: ApprovalEntry) -> None:
    """Copy a decision from the caller's thread to the child thread's approval, if that is still pending."""
    decision = decided.approval
    record = log.ApprovalDecided(
        turn_id=asked.call.step.turn.id,
        approval_id=asked.approval.id,
        status=decision.status,
        decided_by=decision.decided_by,
        reason=decision.reason,
        arguments=decided.edited_arguments,
        masked={name: shown for name, shown in decided.shown_edits.items() if shown != decided.edited_arguments[name]},
    )
    await child.append(lambda _: [record] if asked.pending else [])
