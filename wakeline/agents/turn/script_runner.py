"""Running an agent's turns in this process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from wakeline.agents.accessors.tools import Tools
from wakeline.agents.define.events import Event
from wakeline.agents.env.env import Setup
from wakeline.agents.env.scopes import values_of
from wakeline.agents.turn.dispatch import Dispatcher
from wakeline.agents.turn.turn_run import TurnRun
from wakeline.entities.merge.three_way import ConflictPolicy
from wakeline.errors import AlreadyDecided, ApprovalNeeded, Busy, DefinitionError, NotFound, TurnFailed
from wakeline.records.approvals import Approval, ApprovalStatus
from wakeline.records.commits import Commit
from wakeline.records.executions import ToolExecution
from wakeline.records.messages import Message, Role, ToolCall
from wakeline.registry.branches.merge_plan import MergeReport
from wakeline.telemetry import logging_about, span
from wakeline.threads.approvals import decide_approval, edits_of, expire_approvals
from wakeline.threads.create import BusyPolicy, cancel_turn, queue_turn
from wakeline.threads.fold.entries import TurnEntry
from wakeline.threads.fold.projection import Transcript
from wakeline.threads.fold.turn import Turn
from wakeline.threads.log.thread_log import Journal, read_journal
from wakeline.threads.log.turn_writer import TurnLog
from wakeline.threads.revert import revert_commit, revert_turn
from wakeline.tools.call.python_arguments import as_given, spelled_out
from wakeline.tools.define.tool import tool

logger = logging.getLogger("wakeline")
_MOST_NESTED = 10


class Runner:
    """Starts and steers the turns of one agent's conversation. On a server, the scheduler claims them instead."""

    def __init__(self, setup: Setup, handle: Callable[[Event], Awaitable[object]], *, lasting: bool) -> None:
        self.setup, self._conversation = setup, setup.conversation
        self._dispatcher = Dispatcher(setup.definition.routes, handle, lasting=lasting)
        self._invoked: Tools = {}
        """The tools of the latest direct calls, which may have to wait for approval."""
        self._conversation.flushed = self._dispatch

    async def _dispatch(self, transcript: Transcript) -> None:
        self._dispatcher.wake(transcript)
        await self._dispatcher.drain()

    async def run(self, turn_log: TurnLog, hand_over: Callable[[], bool] = lambda: False) -> Message | None:
        """Run a turn that was claimed. Returns its answer if that has more to it than the log keeps."""
        self._dispatcher.begin(turn_log.journal.transcript)
        run = TurnRun(self.setup, turn_log, self._dispatcher, hand_over)
        turn, thread = turn_log.turn, turn_log.journal.thread
        with (
            logging_about(tenant=thread.tenant, thread_id=thread.id, turn_id=turn.id),
            span("turn", thread.agent, {"gen_ai.conversation.id": thread.id, "wakeline.turn.id": turn.id}) as traced,
        ):
            await run.run(self._invoked)
            traced.outcome = turn.status.value
            logger.info("The turn is %s after %d steps", turn.status.value, len(turn.steps))
        await self._conversation.flush()
        return run.answer

    async def run_open_turns(self) -> Message | None:
        """Run turns until none is left or one waits, and return what the last did."""
        answer, journal = None, await self._conversation.open()
        while turn_log := await TurnLog.claim(journal, take_over=True):
            answer = await self.run(turn_log)
        return answer

    async def call(self, prompt: str | None, *, plain: bool) -> Message:
        """Run the loop in the turn that this task is part of, or else in a new one."""
        if run := self.setup.run:
            await self._conversation.open()  # Its forks are stored before it changes what they read.
            return await run.call(prompt)
        return (await self._new_turn(prompt, {}, plain=plain or self.setup.plain))[1]

    async def invoke(self, given: Sequence[tuple[str | Callable[..., Any], Mapping[str, Any]]]) -> list[ToolExecution]:
        """Make calls in the turn that this task is part of, or else in a turn of their own."""
        calls, tools = [], Tools()
        for each, arguments in given:
            if not isinstance(each, str):
                known = [it for it in self.setup.definition.tools.values() if it.function is each]
                each = self.setup.usable(tool(known[0] if known else each))
                if tools.setdefault(each.name, each).function != each.function:
                    raise DefinitionError(f'Two tools are named {each.name}. Give one tool(function, name="...")')
            name = each if isinstance(each, str) else each.name
            calls.append(ToolCall(name, spelled_out(arguments, tools.get(name) or self.setup.tools.get(name))))
        if not calls:
            return []
        if run := self.setup.run:
            await self._conversation.open()
            return await run.invoke(calls, tools)
        stored = [ToolCall(call.tool, await as_given(call.arguments, self.setup.entities)) for call in calls]
        turn, _ = await self._new_turn(None, tools, calls=tuple(stored))
        return [self._conversation.transcript.calls[call.id].execution for call in turn.steps[0].replies[0].calls]

    async def decide(
        self, approval: Approval, approve: bool, reason: str | None, arguments: Mapping[str, Any] | None
    ) -> Message:
        """Decide an approval, and run its turn unless this is one of that turn's own event handlers."""
        view, edits, inside = self._conversation.view, None, self.setup.place is not None
        async with nullcontext() if inside else self._conversation.turn_lock:
            journal = await self._conversation.open()
            if (entry := journal.transcript.approvals.get(approval.id)) is None:
                raise NotFound(f"This agent has no approval {approval.id}")
            if approve and arguments is not None:
                tools = {**self.setup.tools, **self._invoked}
                if isinstance(arguments, Mapping):
                    arguments = spelled_out(arguments, tools.get(entry.call.call.tool))
                edits = await edits_of(entry, await as_given(arguments, self.setup.entities), tools, view, journal)
            try:
                await decide_approval(journal, entry, view.principal, approve, reason, edits)
            except AlreadyDecided:
                if entry.approval.status is not ApprovalStatus.EXPIRED:  # That is a rejection, and the turn goes on.
                    raise
            return Message(Role.ASSISTANT) if inside else await self._see_through(journal, entry.call.step.turn)

    async def revert(self, done: Turn | Commit, policy: ConflictPolicy, dry_run: bool) -> MergeReport:
        """Undo a turn of this conversation, or any commit."""
        await self.setup.writer.flush()
        journal, view = await self._conversation.open(), self._conversation.view

        async def open_journal(thread_id: str) -> Journal | None:
            return journal if thread_id == journal.thread.id else await read_journal(view.store, view.tenant, thread_id)

        if isinstance(done, Commit):
            report = await revert_commit(view, open_journal, done, policy, dry_run)
        elif done.id in journal.transcript.turns:
            report = await revert_turn(view, journal, journal.transcript.turns[done.id], policy, dry_run)
        else:
            raise NotFound(f"This agent has no turn {done.id}")
        await self.setup.writer.flush()
        return report

    async def _new_turn(self, prompt: str | None, tools: Tools, **details: Any) -> tuple[TurnEntry, Message]:
        if self.setup.place:
            raise DefinitionError("This code was started by a turn that is over, and cannot start another. Use a mode")
        if len({place.run for place in values_of("place")}) >= _MOST_NESTED:
            raise DefinitionError(
                f"Turns are nested {_MOST_NESTED} deep. Does a hook or handler call a fork that has it?"
            )
        conversation = self._conversation
        async with conversation.turn_lock:
            conversation.note("state", *await self.setup.states._save_all())
            await conversation.flush()
            await expire_approvals(journal := await conversation.open())
            if journal.transcript.waiting:
                raise Busy("A turn waits for approval. Pass each of agent.approvals to agent.decide() first")
            self._invoked = tools
            # A turn that is still open is from a call that was cancelled or lost its store: nobody waits for it.
            turn = await queue_turn(journal, conversation.view.principal, prompt, None, BusyPolicy.INTERRUPT, **details)
            return turn, await self._see_through(journal, turn)

    async def _see_through(self, journal: Journal, turn: TurnEntry) -> Message:
        running = asyncio.create_task(self.run_open_turns())
        try:
            await asyncio.wait([running])  # Not `shield`, which from Python 3.14 logs what is raised after a cancel.
            answer = running.result()
        except asyncio.CancelledError:  # The turn is ended properly, so that the conversation can go on.
            await cancel_turn(journal, turn)
            await running
            await self.run_open_turns()
            raise
        if turn.end is None:
            raise ApprovalNeeded([each.approval for each in turn.pending_approvals])
        if turn.end.error:
            raise TurnFailed(turn.end.error)
        return answer or turn.answer or Message(Role.ASSISTANT)
