"""What a driver works with: asking the model and running tools, each with its hooks and its records."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from wakeline.agents.accessors.tools import Tools
from wakeline.agents.define.hooks import HookName
from wakeline.agents.define.instructions import with_entities
from wakeline.agents.define.output import adapter_for
from wakeline.agents.define.state import AgentState, ExecutionState, HookContext, Step
from wakeline.agents.env.env import AgentEnv
from wakeline.agents.model import LanguageModel, ToolSpec
from wakeline.agents.step.call import CallRun
from wakeline.agents.step.window import window
from wakeline.errors import DefinitionError, LimitExceeded, NotFound
from wakeline.records import log
from wakeline.records.executions import Outcome, ToolExecution, ToolStatus
from wakeline.records.messages import Message, Reply, Role, ToolCall, Usage
from wakeline.records.storable import require_storable
from wakeline.records.text import cut_for_model, require_size, well_formed
from wakeline.telemetry import span
from wakeline.threads.fold.handles import Handles
from wakeline.threads.log.turn_writer import TurnWriter, Waiting
from wakeline.tools.call.call import CallSite, failure
from wakeline.tools.call.python_arguments import arguments_to_json
from wakeline.tools.define.schemas import admitting_references
from wakeline.tools.injection import Injectables

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class _Spec:
    name: str
    description: str | None
    input_schema: dict[str, Any]


class Executor:
    """Runs the parts of a step. Every method takes a state and returns the one to go on with."""

    def __init__(self, env: AgentEnv, turn_writer: TurnWriter, *, within_step: bool = False) -> None:
        self._env, self._log, self._within_step = env, turn_writer, within_step
        self._view = env.conversation.view
        self._handles = Handles(turn_writer.thread_log.projection)
        self._streamed: str | None = None
        self._given = turn_writer.history
        """The messages of the latest state that was handed out."""
        self._kept = ExecutionState()
        """As the latest hooks left it, for the loop to go on with if the step breaks off."""
        self._raised: BaseException | None = None
        """What a hook raised last."""

    @property
    def model(self) -> LanguageModel:
        """The agent's model."""
        return self._env.model

    async def reply(self, state: AgentState, produce: Callable[[AgentState], Awaitable[Reply]]) -> AgentState:
        """Get the step's reply from a function and record it, between the `before_model` and `after_model` hooks.

        The function's state has the messages that a request is to carry, within the agent's history limits.
        """
        state = await self._run_hooks("before_model", state)
        shown, used = await window(state.messages, self._env, self._log)
        self._streamed = None
        reply = await produce(state if shown is state.messages else replace(state, messages=shown))
        state = await self._record(state, reply, used)
        return await self._run_hooks("after_model", state, about=_step(state).replies[-1].id)

    async def ask_model(
        self,
        state: AgentState,
        tools: Iterable[ToolSpec] = (),
        *,
        messages: Iterable[Message] | None = None,
        instructions: str = "",
        stream: bool = True,
    ) -> Reply:
        """Make a request with the thread's instructions and attachments, again as the error policy says.

        `messages` stand in for the state's, and `instructions` are added to the agent's. With `stream`, subscribers
        see the text as it comes, so return it unchanged to `reply`.
        """
        output_type = self._env.config.get("output_type")
        form = "" if output_type is None else adapter_for(output_type)[1]
        prompt = "\n\n".join(filter(None, [await self._env.instructions(), form, instructions]))
        specs: list[ToolSpec] = list(tools)
        if self._handles:
            prompt = with_entities(prompt, await self._handles.attached(self._view), self._view.catalog)
            specs = [_Spec(each.name, each.description, admitting_references(each.input_schema)) for each in specs]
        pieces: list[str] = []

        def start_text() -> Callable[[str], None]:
            send = self._log.stream(_next_message_id(state))
            pieces.clear()

            def take(piece: str) -> None:
                pieces.append(piece)
                send(piece)

            return take

        shown = list(state.messages if messages is None else messages)
        reply = await self._env.ask(prompt, shown, specs, start_text if stream else None)
        self._streamed = "".join(pieces) if stream else None
        return reply

    async def execute_tool(self, state: AgentState, call: ToolCall) -> AgentState:
        """Run one call. Its `ToolExecution` is the last of the returned state's `current_tool_executions`."""
        return await self.execute_tools(state, [call])

    async def execute_tools(self, state: AgentState, calls: Sequence[ToolCall] | None = None) -> AgentState:
        """Run these calls, or else all those of the step that have no result. They run in order, except that
        neighbours which are all `parallel` run together. One that the model did not make is recorded as if it had."""
        if unrecorded := [call for call in calls or () if call not in _step(state).calls]:
            state = await self._record(state, Reply(calls=unrecorded))
            recorded = iter(_step(state).replies[-1].calls)
            calls = [next(recorded) if call in unrecorded else call for call in calls or ()]
        answered = {execution.id for execution in state.current_tool_executions}
        for group in self._groups(c for c in (_step(state).calls if calls is None else calls) if c.id not in answered):
            state = await self._run_group(state, group, {})
        return state

    async def _invoke(self, state: AgentState, calls: Sequence[ToolCall], tools: Tools) -> AgentState:
        """Run calls of the app's own together, recorded as if the model had made them. `tools` add to the agent's."""
        if _step(state).replies:
            state = await self._catch_up(state, by_model=False)
        else:
            state = await self._record(state, Reply(calls=calls))
        answered = {execution.id for execution in state.current_tool_executions}
        return await self._run_group(state, [call for call in _step(state).calls if call.id not in answered], tools)

    async def _catch_up(self, state: AgentState, *, by_model: bool) -> AgentState:
        """Run the hooks that an earlier holder still owed to the step's stored reply and results."""
        reply, hooked, calls = _step(state).replies[-1], self._log.turn.hooked, self._log.thread_log.projection.calls
        begun = any(calls[call.id].approvals or calls[call.id].execution.started_at for call in reply.calls)
        if by_model and not begun and reply.id not in hooked:
            state = await self._run_hooks("after_model", state, about=reply.id)
        for execution in state.current_tool_executions:
            if execution.id not in hooked:
                context = HookContext(calls[execution.id].call, tool_execution=execution)
                state = await self._run_hooks("after_tool", state, context, about=execution.id)
        return replace(state, hook_context=HookContext())

    async def _run_hooks(
        self, name: HookName, state: AgentState, context: HookContext | None = None, *, about: str | None = None
    ) -> AgentState:
        """The state after the hooks of a name, with what they did recorded. They run once for what they are `about`."""
        hooks = self._env.definition.hooks
        if not hooks.has(name):
            self._keep(state.execution)
            return self._settled(state)
        given = self._settled(replace(state, hook_context=context) if context else state)
        injectables = (
            self._env.injectables.including(context.call) if context and context.call else self._env.injectables
        )
        try:
            state = self._settled(await hooks.run(name, given, injectables))
        except (Exception, asyncio.CancelledError) as error:
            self._raised = error
            raise
        self._keep(state.execution, about)
        return state

    def _keep(self, execution: ExecutionState, about: str | None = None) -> None:
        """Record what hooks or the driver have made of the execution state, for whoever may take the turn over."""
        before, self._kept = self._kept, execution
        if self._within_step or (execution is before and not about):
            return
        signals = tuple(each for each in execution.signals if each not in before.signals)
        metadata = None if execution.metadata is before.metadata else dict(execution.metadata)
        more = execution.continuation_requested
        if about or signals or metadata is not None or more != before.continuation_requested:
            self._log.add(log.HooksRan(about=about, signals=signals, continuation_requested=more, metadata=metadata))

    def _settled(self, state: AgentState, *, from_log: bool = False) -> AgentState:
        """A state with what was done to its messages recorded, and with whatever was appended through the agent."""
        if not from_log and state.messages is not self._given:
            messages = self._given._becoming(state.messages)
            for each in messages._after(messages._shared_length(self._given)):
                if isinstance(each, Message):  # The log refuses anything else, and text that is not well formed.
                    stored = replace(each, text=well_formed(each.text), output=None)
                    well_formed([stored.provider_data])  # Raises if it would be too deep inside a record.
                    require_storable(stored, "The Message")
        self._given = self._log.history if from_log else self._log.follow(state.messages, self._given)
        return state if state.messages is self._given else replace(state, messages=self._given)

    async def _show_entities(self) -> dict[str, str]:
        """Look at the attachments for a new step, and return the versions that are new to the model."""
        return await self._handles.look(self._view)

    async def _record(self, state: AgentState, reply: Reply, used_before: Usage = Usage()) -> AgentState:
        if not isinstance(reply, Reply):
            raise DefinitionError(f"A driver's reply must be a Reply, not a {type(reply).__name__}")
        step, text, calls = _step(state), well_formed(reply.text), []
        for index, call in enumerate(reply._tool_calls, len(step.calls)):
            calls.append(ToolCall(well_formed(call.tool), await self._as_json(call.arguments), f"{step.id}.{index}"))
        said = {"reasoning": well_formed(reply.reasoning), "provider_data": well_formed(reply.provider_data)}
        message = Message(Role.ASSISTANT, text, id=_next_message_id(state), calls=tuple(calls), **said)
        require_size("The model's reply", len(require_storable(message, "The Reply")))
        record = log.Replied(
            turn_id=self._log.turn.id,
            message=replace(message, text=""),
            usage=reply.usage,
            cut_off=reply.cut_off,
            streamed=bool(text),
            direct=self._within_step,
        )
        require_storable(record, "The Reply")
        state = self._settled(state)
        if text != self._streamed and not self._within_step:
            self._log.stream(message.id)(text)
        self._streamed = None
        self._log.say(message, record)
        step = replace(step, replies=(*step.replies, message), usage=step.usage + reply.usage, cut_off=reply.cut_off)
        self._given = self._log.history
        return replace(state, messages=self._given, usage=state.usage + used_before + reply.usage, current_step=step)

    async def _as_json(self, arguments: Any) -> Any:
        try:
            if isinstance(arguments, dict) and not all(type(each) in (str, int, bool) for each in arguments.values()):
                return await arguments_to_json(arguments, self._env.entities)
            return well_formed(arguments)
        except LimitExceeded as error:
            return f"<{error}>"  # As text, it fails the call like any other arguments that are not an object.

    def _groups(self, calls: Iterable[ToolCall]) -> Iterator[list[ToolCall]]:
        tools = self._env.tools
        for parallel, run in itertools.groupby(calls, lambda call: call.tool in tools and tools[call.tool].parallel):
            together = list(run)
            yield from [together] if parallel else ([call] for call in together)

    async def _run_group(self, state: AgentState, calls: list[ToolCall], tools: Tools) -> AgentState:
        runs, work = [CallRun(self._log, call, may_wait=not self._within_step) for call in calls], []
        for run in runs:
            state, ended = await self._plan(state, run)
            work.append(partial(self._run, run, ended, tools))
        executions = [await work[0]()] if len(work) == 1 else await _all([each() for each in work])
        state = replace(state, current_tool_executions=(*state.current_tool_executions, *filter(None, executions)))
        if any(run.delegated for run in runs):
            await self._log.flush()
            state = replace(state, usage=self._log.turn.usage)
        for run, execution in zip(runs, executions, strict=True):
            if execution:
                context = HookContext(run.call, tool_execution=execution)
                state = await self._run_hooks("after_tool", state, context, about=execution.id)
        if waits := [run.approval_id or "" for run, execution in zip(runs, executions, strict=True) if not execution]:
            raise Waiting(waits)
        return self._settled(state if state.hook_context.call is None else replace(state, hook_context=HookContext()))

    async def _plan(self, state: AgentState, run: CallRun) -> tuple[AgentState, Outcome | None]:
        """Let the hooks rewrite a call. The outcome is set if they block it."""
        if (run.planned and not run.edited) or not self._env.definition.hooks.has("before_tool"):
            return self._settled(state), None
        call = run.edited or run.call
        # A hook that edits the arguments in place must not change the record of what the model said.
        given = replace(call, arguments=deepcopy(call.arguments))
        state = await self._run_hooks("before_tool", state, HookContext(given))
        context = state.hook_context
        if context.blocked is not None:
            return state, Outcome(ToolStatus.BLOCKED, error=cut_for_model(well_formed(str(context.blocked))))
        if context.call and context.call.arguments != call.arguments:
            arguments = await self._as_json(context.call.arguments)
            if arguments != call.arguments:
                run.rewrite(arguments)
        return state, None

    async def _run(self, run: CallRun, ended: Outcome | None, tools: Tools) -> ToolExecution | None:
        if ended:
            return await run.end(ended)
        try:
            tool = tools.get(run.call.tool) or self._env.tools._named(run.call.tool)
        except NotFound as error:
            return await run.end(failure(str(error)))
        turn_id = next(iter(self._env.parent_turn_ids), self._log.turn.id)
        self._log.running_calls += 1
        try:
            with span("tool", tool.name, {"gen_ai.tool.call.id": run.call.id}) as traced:
                site = CallSite(
                    self._view,
                    self._handles,
                    self._env.injectables if tool._contract.signature.injected else Injectables(),
                    turn_id,
                )
                execution = await run.run(tool, site, self._env)
                traced.outcome = execution.status.value if execution else "waiting"
            return execution
        finally:
            self._log.running_calls -= 1


def _step(state: AgentState) -> Step:
    if state.current_step is None:
        raise DefinitionError("The executor works inside a step. Pass it the state that use_tools was given")
    return state.current_step


def _next_message_id(state: AgentState) -> str:
    return f"{_step(state).id}.reply{len(_step(state).replies) or ''}"


async def _all(runs: list[Coroutine[Any, Any, T]]) -> list[T]:
    """Run these together. If one raises, the others are over before it is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run) for run in runs]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
