"""Running an agent's turns in this process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from wakeline.agents.accessors.tools import Tools
from wakeline.agents.define.events import Event
from wakeline.agents.env.env import AgentEnv
from wakeline.agents.env.scopes import values_of
from wakeline.agents.turn.dispatch import Dispatcher
from wakeline.agents.turn.turn_run import TurnRun
from wakeline.entities.merge.conflicts import ConflictPolicy
from wakeline.errors import AlreadyDecided, Busy, DefinitionError, NotFound, TurnFailed
from wakeline.records.approvals import Approval, ApprovalNeeded, ApprovalStatus
from wakeline.records.commits import Commit
from wakeline.records.executions import ToolExecution
from wakeline.records.messages import Message, Role, ToolCall
from wakeline.registry.branches.merge_plan import MergeReport
from wakeline.telemetry import logging_about, span
from wakeline.threads.approvals import decide_approval, edits_of, expire_approvals
from wakeline.threads.fold.entries import TurnEntry
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.fold.turn import Turn
from wakeline.threads.log.thread_log import ThreadLog, read_thread_log
from wakeline.threads.log.turn_writer import TurnWriter
from wakeline.threads.queue import BusyPolicy, cancel_turn, queue_turn
from wakeline.threads.revert import revert_commit, revert_turn
from wakeline.tools.call.python_arguments import arguments_to_json, models_to_fields
from wakeline.tools.define.tool import tool

logger = logging.getLogger("wakeline")
_MOST_NESTED = 10


class ScriptRunner:
    """Starts and steers the turns of one agent's conversation. On a server, the scheduler claims them instead."""

    def __init__(self, env: AgentEnv, handle: Callable[[Event], Awaitable[object]], *, lasting: bool) -> None:
        self.env, self._conversation = env, env.conversation
        self._dispatcher = Dispatcher(env.definition.routes, handle, lasting=lasting)
        self._invoked: Tools = {}
        """The tools of the latest direct calls, which may have to wait for approval."""
        self._conversation.flushed = self._dispatch

    async def _dispatch(self, projection: ThreadProjection) -> None:
        self._dispatcher.wake(projection)
        await self._dispatcher.drain()

    async def run(self, turn_writer: TurnWriter, hand_over: Callable[[], bool] = lambda: False) -> Message | None:
        """Run a turn that was claimed. Returns its answer if that has more to it than the log keeps."""
        self._dispatcher.begin(turn_writer.thread_log.projection)
        run = TurnRun(self.env, turn_writer, self._dispatcher, hand_over)
        turn, thread = turn_writer.turn, turn_writer.thread_log.thread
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
        answer, thread_log = None, await self._conversation.open()
        while turn_writer := await TurnWriter.claim(thread_log, take_over=True):
            answer = await self.run(turn_writer)
        return answer

    async def call(self, prompt: str | None, *, plain: bool) -> Message:
        """Run the loop in the turn that this task is part of, or else in a new one."""
        if run := self.env.run:
            await self._conversation.open()  # Its forks are stored before it changes what they read.
            return await run.call(prompt)
        return (await self._new_turn(prompt, {}, plain=plain or self.env.plain))[1]

    async def invoke(self, given: Sequence[tuple[str | Callable[..., Any], Mapping[str, Any]]]) -> list[ToolExecution]:
        """Make calls in the turn that this task is part of, or else in a turn of their own."""
        calls, tools = [], Tools()
        for each, arguments in given:
            if not isinstance(each, str):
                known = [it for it in self.env.definition.tools.values() if it.function is each]
                each = self.env.usable(tool(known[0] if known else each))
                if tools.setdefault(each.name, each).function != each.function:
                    raise DefinitionError(f'Two tools are named {each.name}. Give one tool(function, name="...")')
            name = each if isinstance(each, str) else each.name
            calls.append(ToolCall(name, models_to_fields(arguments, tools.get(name) or self.env.tools.get(name))))
        if not calls:
            return []
        if run := self.env.run:
            await self._conversation.open()
            return await run.invoke(calls, tools)
        stored = [ToolCall(call.tool, await arguments_to_json(call.arguments, self.env.entities)) for call in calls]
        turn, _ = await self._new_turn(None, tools, calls=tuple(stored))
        return [self._conversation.projection.calls[call.id].execution for call in turn.steps[0].replies[0].calls]

    async def decide(
        self, approval: Approval, approve: bool, reason: str | None, arguments: Mapping[str, Any] | None
    ) -> Message:
        """Decide an approval, and run its turn unless this is one of that turn's own event handlers."""
        view, edits, inside = self._conversation.view, None, self.env.place is not None
        async with nullcontext() if inside else self._conversation.turn_lock:
            thread_log = await self._conversation.open()
            if (entry := thread_log.projection.approvals.get(approval.id)) is None:
                raise NotFound(f"This agent has no approval {approval.id}")
            if approve and arguments is not None:
                tools = {**self.env.tools, **self._invoked}
                if isinstance(arguments, Mapping):
                    arguments = models_to_fields(arguments, tools.get(entry.call.call.tool))
                edits = await edits_of(
                    entry, await arguments_to_json(arguments, self.env.entities), tools, view, thread_log
                )
            try:
                await decide_approval(thread_log, entry, view.principal, approve, reason, edits)
            except AlreadyDecided:
                if entry.approval.status is not ApprovalStatus.EXPIRED:  # That is a rejection, and the turn goes on.
                    raise
            return Message(Role.ASSISTANT) if inside else await self._see_through(thread_log, entry.call.step.turn)

    async def revert(self, done: Turn | Commit, policy: ConflictPolicy, dry_run: bool) -> MergeReport:
        """Undo a turn of this conversation, or any commit."""
        await self.env.writer.flush()
        thread_log, view = await self._conversation.open(), self._conversation.view

        async def open_thread_log(thread_id: str) -> ThreadLog | None:
            return (
                thread_log
                if thread_id == thread_log.thread.id
                else await read_thread_log(view.store, view.tenant, thread_id)
            )

        if isinstance(done, Commit):
            report = await revert_commit(view, open_thread_log, done, policy, dry_run)
        elif done.id in thread_log.projection.turns:
            report = await revert_turn(view, thread_log, thread_log.projection.turns[done.id], policy, dry_run)
        else:
            raise NotFound(f"This agent has no turn {done.id}")
        await self.env.writer.flush()
        return report

    async def _new_turn(self, prompt: str | None, tools: Tools, **details: Any) -> tuple[TurnEntry, Message]:
        if self.env.place:
            raise DefinitionError("This code was started by a turn that is over, and cannot start another. Use a mode")
        if len({place.run for place in values_of("place")}) >= _MOST_NESTED:
            raise DefinitionError(
                f"Turns are nested {_MOST_NESTED} deep. Does a hook or handler call a fork that has it?"
            )
        conversation = self._conversation
        async with conversation.turn_lock:
            conversation.note("state", *await self.env.states._save_all())
            await conversation.flush()
            await expire_approvals(thread_log := await conversation.open())
            if thread_log.projection.waiting:
                raise Busy("A turn waits for approval. Pass each of agent.approvals to agent.decide() first")
            self._invoked = tools
            # A turn that is still open is from a call that was cancelled or lost its store: nobody waits for it.
            turn = await queue_turn(
                thread_log, conversation.view.principal, prompt, None, BusyPolicy.INTERRUPT, **details
            )
            return turn, await self._see_through(thread_log, turn)

    async def _see_through(self, thread_log: ThreadLog, turn: TurnEntry) -> Message:
        running = asyncio.create_task(self.run_open_turns())
        try:
            await asyncio.wait([running])  # Not `shield`, which from Python 3.14 logs what is raised after a cancel.
            answer = running.result()
        except asyncio.CancelledError:  # The turn is ended properly, so that the conversation can go on.
            await cancel_turn(thread_log, turn)
            await running
            await self.run_open_turns()
            raise
        if turn.end is None:
            raise ApprovalNeeded([each.approval for each in turn.pending_approvals])
        if turn.end.error:
            raise TurnFailed(turn.end.error)
        return answer or turn.answer or Message(Role.ASSISTANT)
