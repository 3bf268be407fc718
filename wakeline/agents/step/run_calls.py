"""The second half of a step: running its tool calls, each between the `before_tool` and `after_tool` hooks."""

import asyncio
import itertools
from collections.abc import Coroutine, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, TypeVar

from wakeline.agents.accessors.tools import Tools
from wakeline.agents.define.state import AgentState, HookContext
from wakeline.agents.env.env import AgentEnv
from wakeline.agents.step.call import CallRun
from wakeline.agents.step.replies import current_step, json_arguments, masked_call_arguments, record_reply
from wakeline.agents.step.step_state import StepState
from wakeline.errors import NotFound, safe_text
from wakeline.records.executions import Outcome, ToolExecution, ToolStatus
from wakeline.records.messages import Reply, ToolCall
from wakeline.records.text import cut_for_model
from wakeline.telemetry import span
from wakeline.threads.log.turn_writer import Waiting
from wakeline.tools.call.outcomes import cut_off_outcome, failed_outcome
from wakeline.tools.call.site import CallSite
from wakeline.tools.injection import Injectables

T = TypeVar("T")


async def run_calls(step_state: StepState, state: AgentState, calls: Sequence[ToolCall] | None = None) -> AgentState:
    """Run a driver's calls, or by default all of the step's calls, skipping any call that already has a result.

    Raise `Waiting` if a call needs approval.
    """
    if calls is None:
        calls = current_step(state).calls
    elif unrecorded := [call for call in calls if call not in current_step(state).calls]:
        state = await record_reply(step_state, state, Reply(calls=unrecorded))
        recorded = iter(current_step(state).replies[-1].calls)  # The same calls in the same order, now with ids.
        calls = [next(recorded) if call in unrecorded else call for call in calls]
    for group in _groups(step_state.env, _without_results(state, calls)):
        if state.current_tool_executions:
            step_state.env.meter.require_within_limits(only_time=True)
        state = await _run_group(step_state, state, group, {})
    return state


async def run_direct_calls(
    step_state: StepState, state: AgentState, calls: Sequence[ToolCall], extra_tools: Tools
) -> AgentState:
    """Run the calls of `agent.invoke` concurrently, and record them as if the model had made them.

    The calls may name `extra_tools` as well as the agent's own tools. Raise `Waiting` if a call needs approval.
    """
    if current_step(state).replies:  # An earlier holder of the turn has recorded the calls.
        state = await run_missed_hooks(step_state, state, by_model=False)
    else:
        state = await record_reply(step_state, state, Reply(calls=calls), extra_tools=extra_tools)
    return await _run_group(step_state, state, _without_results(state, current_step(state).calls), extra_tools)


async def run_missed_hooks(step_state: StepState, state: AgentState, *, by_model: bool) -> AgentState:
    """Run the `after_model` and `after_tool` hooks that an earlier holder did not reach before it lost the turn."""
    reply = current_step(state).replies[-1]
    hooked = step_state.turn_writer.turn.hooks_ran_for
    entries = step_state.turn_writer.thread_log.projection.calls
    calls_begun = any(entries[call.id].approvals or entries[call.id].execution.started_at for call in reply.calls)
    if by_model and not calls_begun and reply.id not in hooked:
        state = await step_state.run_hooks("after_model", state, about=reply.id)
    for execution in state.current_tool_executions:
        if execution.id not in hooked:
            context = HookContext(entries[execution.id].call, tool_execution=execution)
            state = await step_state.run_hooks("after_tool", state, context, about=execution.id)
    return replace(state, hook_context=HookContext())


def _without_results(state: AgentState, calls: Iterable[ToolCall]) -> list[ToolCall]:
    finished = {execution.id for execution in state.current_tool_executions}
    return [call for call in calls if call.id not in finished]


def _groups(env: AgentEnv, calls: Iterable[ToolCall]) -> Iterator[list[ToolCall]]:
    """Yield the calls in order: consecutive calls to `parallel` tools as one group, and every other call alone."""
    tools = env.tools
    for parallel, neighbours in itertools.groupby(calls, lambda call: call.tool in tools and tools[call.tool].parallel):
        group = list(neighbours)
        if parallel:
            yield group
        else:
            yield from ([call] for call in group)


async def _run_group(step_state: StepState, state: AgentState, calls: list[ToolCall], extra_tools: Tools) -> AgentState:
    """Run calls concurrently. Their hooks run one at a time, before the first call starts and after the last ends."""
    turn_writer = step_state.turn_writer
    runs = [CallRun(turn_writer, call, may_wait=not step_state.nested) for call in calls]
    planned = []
    for run in runs:
        state, blocked = await _before_tool(step_state, state, run, extra_tools)
        planned.append((run, blocked))
    executions = await _gather([_run_call(step_state, run, blocked, extra_tools) for run, blocked in planned])
    state = replace(state, current_tool_executions=(*state.current_tool_executions, *filter(None, executions)))
    state = step_state.with_usage(state)
    approval_ids = []
    for run, execution in zip(runs, executions, strict=True):
        if execution:
            context = HookContext(run.call, tool_execution=execution)
            state = await step_state.run_hooks("after_tool", state, context, about=execution.id)
        else:
            approval_ids.append(run.approval_id or "")
    if approval_ids:
        raise Waiting(approval_ids)
    if state.hook_context.call is not None:
        state = replace(state, hook_context=HookContext())
    return step_state.sync_messages(state)


async def _before_tool(
    step_state: StepState, state: AgentState, run: CallRun, extra_tools: Tools
) -> tuple[AgentState, Outcome | None]:
    """Let the `before_tool` hooks rewrite or block a call. Return their state, and an outcome if they blocked it."""
    if run.cut_off:
        return step_state.sync_messages(state), cut_off_outcome(run.cut_off)
    if (run.before_tool_ran and not run.edited_call) or not step_state.env.definition.hooks.has("before_tool"):
        return step_state.sync_messages(state), None
    call = run.edited_call or run.call
    # A hook that edits the arguments in place must not change the record of what the model said.
    copy = replace(call, arguments=deepcopy(call.arguments))
    state = await step_state.run_hooks("before_tool", state, HookContext(copy))
    context = state.hook_context
    if context.blocked is not None:
        return state, Outcome(ToolStatus.BLOCKED, error=cut_for_model(safe_text(context.blocked)))
    if context.call and context.call.arguments != call.arguments:
        arguments = await json_arguments(step_state.env, replace(call, arguments=context.call.arguments), extra_tools)
        if arguments != call.arguments:
            rewritten = replace(call, arguments=arguments)
            run.rewrite(arguments, masked_call_arguments(step_state.env, rewritten, extra_tools))
    return state, None


async def _run_call(
    step_state: StepState, run: CallRun, blocked: Outcome | None, extra_tools: Tools
) -> ToolExecution | None:
    """Find a call's tool and run it, unless the call is blocked. Return None if the call waits for approval."""
    if blocked:
        return await run.end(blocked)
    env, turn_writer = step_state.env, step_state.turn_writer
    try:
        tool = extra_tools.get(run.call.tool) or env.tools._named(run.call.tool)
    except NotFound as error:
        return await run.end(failed_outcome(str(error)))
    # A sub-agent's commits belong to the outermost turn, so that undoing that turn undoes them too.
    turn_id = env.parent_turn_ids[0] if env.parent_turn_ids else turn_writer.turn.id
    turn_writer.running_calls += 1
    try:
        with span("tool", tool.name, {"gen_ai.tool.call.id": run.call.id}) as traced, env.scope("call", run.call.id):
            injectables = env.injectables if tool._contract.injects else Injectables()
            execution = await run.run(tool, CallSite(step_state.view, step_state.handles, injectables, turn_id), env)
            traced.outcome = execution.status.value if execution else "waiting"
        return execution
    finally:
        turn_writer.running_calls -= 1


async def _gather(coroutines: list[Coroutine[Any, Any, T]]) -> list[T]:
    """Run coroutines concurrently. If any raises, cancel and await the rest, then raise the first exception."""
    if len(coroutines) == 1:
        return [await coroutines[0]]
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
