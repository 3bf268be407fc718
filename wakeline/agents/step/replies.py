"""The first half of a step: getting a reply into the thread log."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any

from wakeline.agents.accessors.tools import Tools
from wakeline.agents.define.instructions import with_entities
from wakeline.agents.define.output import answer_format
from wakeline.agents.define.state import AgentState, Step
from wakeline.agents.env.env import AgentEnv
from wakeline.agents.model.answer_schema import asking_for
from wakeline.agents.model.language_model import ToolSpec
from wakeline.agents.step.context_window import ContextWindow, require_fit
from wakeline.agents.step.model_request import ask
from wakeline.agents.step.step_state import StepState
from wakeline.agents.step.tool_texts import SpecWithReferences
from wakeline.agents.step.window import window
from wakeline.errors import DefinitionError, LimitExceeded
from wakeline.records import log
from wakeline.records.messages import Message, Reply, Role, ToolCall, Usage
from wakeline.records.storable import require_storable
from wakeline.records.text import require_size, well_formed
from wakeline.tools.call.habits import as_meant
from wakeline.tools.call.python_arguments import arguments_to_json
from wakeline.tools.call.secret_arguments import masked_arguments, secrets_of_tools, with_secrets_as_json
from wakeline.tools.define.tool import Tool


async def get_reply(
    step_state: StepState, state: AgentState, produce: Callable[[AgentState], Awaitable[Reply]]
) -> AgentState:
    """Run the `before_model` hooks, record the reply that `produce` returns, and run the `after_model` hooks."""
    await step_state.env.meter.begin_step()
    state = await step_state.run_hooks("before_model", state)
    async with step_state.env.meter.deadline():
        messages = await window(state.messages, step_state.env, step_state.turn_writer)
        step_state.streamed_text = None
        fitted = ContextWindow(step_state.env, step_state.turn_writer, messages)
        reply = await fitted.reply(
            lambda sent: produce(state if sent is state.messages else replace(state, messages=sent))
        )
    state = await record_reply(step_state, state, _with_meant_arguments(step_state.env, reply))
    return await step_state.run_hooks("after_model", state, about=current_step(state).replies[-1].id)


def _with_meant_arguments(env: AgentEnv, reply: Reply) -> Reply:
    """Return a reply with the model's habits taken out of its calls, so that hooks and approvers see what will run."""
    if not isinstance(reply, Reply) or not reply.calls:
        return reply
    tools = env.tools
    calls = []
    for call in reply._tool_calls:
        schema = tools[call.tool].input_schema if call.tool in tools else {}
        calls.append(replace(call, arguments=as_meant(call.arguments, schema)))
    return replace(reply, calls=calls)


async def request_reply(
    step_state: StepState,
    state: AgentState,
    tools: Iterable[ToolSpec],
    messages: Iterable[Message] | None,
    extra_instructions: str,
    *,
    stream: bool,
) -> Reply:
    """Build the full instructions, send the model a request, and return its reply without recording it."""
    env, handles, view = step_state.env, step_state.handles, step_state.view
    output_type = env.config.get("output_type")
    wanted = None if output_type is None else answer_format(output_type)
    format_instructions = wanted.instructions if wanted else ""
    if extra_instructions:  # The driver may be asking for a format of its own.
        wanted = None
    instructions = "\n\n".join(filter(None, [await env.instructions(), format_instructions, extra_instructions]))
    specs: list[ToolSpec] = list(tools)
    if handles:
        instructions = with_entities(instructions, await handles.attached(view), view.visibility)
        specs = [SpecWithReferences(spec) for spec in specs]
    messages = list(state.messages if messages is None else messages)
    await require_fit(step_state.turn_writer, instructions, messages, specs)
    if not stream:
        with asking_for(wanted):
            reply = await ask(env, instructions, list(messages), specs)
        step_state.asked += reply.usage
        step_state.streamed_text = None
        return reply
    pieces: list[str] = []

    def start_attempt() -> Callable[[str], None]:
        send = step_state.turn_writer.stream(_next_message_id(state))
        pieces.clear()  # A retry starts the text again.

        def on_text(piece: str) -> None:
            pieces.append(piece)
            send(piece)

        return on_text

    with asking_for(wanted):
        reply = await ask(env, instructions, list(messages), specs, start_attempt)
    step_state.asked += reply.usage
    step_state.streamed_text = "".join(pieces)
    return reply


async def record_reply(
    step_state: StepState, state: AgentState, reply: Reply, extra_tools: Tools | None = None
) -> AgentState:
    """Log a reply as an assistant message of the current step, and return the state with that message and its usage.

    The calls may name `extra_tools` as well as the agent's own tools.
    """
    if not isinstance(reply, Reply):
        raise DefinitionError(f"A driver's reply must be a Reply, not a {type(reply).__name__}")
    turn_writer = step_state.turn_writer
    step = current_step(state)
    env = step_state.env
    extra_tools = extra_tools or {}
    whole = await _message_of(env, state, reply, extra_tools)
    require_size("The model's reply", len(require_storable(whole, "The Reply")))
    calls = [replace(call, arguments=masked_call_arguments(env, call, extra_tools)) for call in whole.calls]
    unmasked = {call.id: call.arguments for call, shown in zip(whole.calls, calls, strict=True) if call != shown}
    message = replace(whole, calls=tuple(calls)) if unmasked else whole
    record = log.Replied(
        turn_id=turn_writer.turn.id,
        message=replace(message, text=""),  # The text is stored once, in the streamed deltas.
        cut_off=reply.cut_off,
        streamed=bool(message.text),
        direct=step_state.nested,
        unmasked=unmasked,
    )
    require_storable(replace(record, usage=reply.usage), "The Reply")
    usage = await _count_reply(step_state, reply)
    state = step_state.sync_messages(state)
    if message.text != step_state.streamed_text and not step_state.nested:
        turn_writer.stream(message.id)(message.text)
    step_state.streamed_text = None
    step_state.messages = turn_writer.add_message(message, record)
    # The calls learn their secrets from the projection, and also that they were cut off and must not run.
    if unmasked or (reply.cut_off and message.calls):
        await turn_writer.flush()
    step = replace(step, replies=(*step.replies, message), usage=step.usage + usage, cut_off=reply.cut_off)
    return step_state.with_usage(replace(state, messages=step_state.messages, current_step=step))


async def _count_reply(step_state: StepState, reply: Reply) -> Usage:
    """Return the usage behind a reply. Charge any part that `ask` has not, such as a script's or a driver's own."""
    asked, step_state.asked = step_state.asked, Usage()
    rest = reply.usage - asked
    if rest.total_tokens <= 0:
        return asked
    return asked + await step_state.env.meter.spend(rest, step_state.env.model._label)


async def _message_of(env: AgentEnv, state: AgentState, reply: Reply, extra_tools: Tools) -> Message:
    """Return a reply as an assistant message, with ids that follow from the step's id and so survive a take-over."""
    step = current_step(state)
    text = well_formed(reply.text)
    calls = []
    for index, call in enumerate(reply._tool_calls, len(step.calls)):
        arguments = await json_arguments(env, call, extra_tools)
        calls.append(ToolCall(well_formed(call.tool), arguments, f"{step.id}.{index}"))
    return Message(
        Role.ASSISTANT,
        text,
        id=_next_message_id(state),
        calls=tuple(calls),
        reasoning=well_formed(reply.reasoning),
        provider_data=well_formed(reply.provider_data),
    )


def masked_call_arguments(env: AgentEnv, call: ToolCall, extra_tools: Tools) -> Any:
    """Return a call's JSON arguments with their secrets masked. A call of no known tool may be meant for any tool."""
    tool = _tool_of(env, call, extra_tools)
    tools = [tool] if tool else [*env.tools.values(), *env.definition.tools.values()]
    env.conversation.view.store._keyring.declare(secrets_of_tools(tools))
    return masked_arguments(call.arguments, tools)


def _tool_of(env: AgentEnv, call: ToolCall, extra_tools: Tools) -> Tool[..., Any] | None:
    if not isinstance(call.tool, str):  # A driver's mistake, which is reported when the reply is recorded.
        return None
    return extra_tools.get(call.tool) or env.tools.get(call.tool)


async def json_arguments(env: AgentEnv, call: ToolCall, extra_tools: Tools) -> Any:
    """Return a call's arguments as JSON for the thread log. A driver or hook may have given any Python values."""
    arguments = with_secrets_as_json(call.arguments, _tool_of(env, call, extra_tools))
    try:
        if isinstance(arguments, dict) and not all(type(value) in (str, int, bool) for value in arguments.values()):
            return await arguments_to_json(arguments, env.entities)
        return well_formed(arguments)
    except LimitExceeded as error:
        return f"<{error}>"  # Text fails the call, like any other arguments that are not an object.


def current_step(state: AgentState) -> Step:
    """Return the state's current step. Raise `DefinitionError` if a driver passed a state that has no step."""
    if state.current_step is None:
        raise DefinitionError("The executor works inside a step. Pass it the state that use_tools was given")
    return state.current_step


def _next_message_id(state: AgentState) -> str:
    """Return the id for the step's next reply: `<step id>.reply` for the first, then `.reply1`, `.reply2` and so on."""
    step = current_step(state)
    return f"{step.id}.reply{len(step.replies) or ''}"
