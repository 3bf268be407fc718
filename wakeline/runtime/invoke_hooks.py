"""Running agents' hooks on a call that `toolInvoke` makes outside any turn.

The call names no agent, so it has to get past every agent and sub-agent that has the tool. Each sees it as the only
call in the first step of an empty conversation. An agent above such a sub-agent sees a call of that sub-agent.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pydantic import ValidationError

from wakeline.agents.accessors.client_context import client_values
from wakeline.agents.agent import Agent, definition_of, with_sub_agents
from wakeline.agents.copies import bind_copy
from wakeline.agents.define.hooks import HookName
from wakeline.agents.define.state import AgentState, HookContext, Step
from wakeline.agents.env.context_values import private_copy
from wakeline.agents.env.conversation import Conversation
from wakeline.agents.env.env import AgentEnv
from wakeline.agents.env.host import Host, hosting
from wakeline.agents.step.loop import failure_of
from wakeline.agents.step.replies import json_arguments
from wakeline.agents.turn.secrets_in_use import hiding_secrets
from wakeline.agents.turn.sub_agents import SubAgent
from wakeline.errors import Unavailable, safe_text
from wakeline.records.messages import Message, Role, ToolCall
from wakeline.records.receipts import canonical_json
from wakeline.records.record import now
from wakeline.tools.call.secret_arguments import masked_arguments
from wakeline.tools.call.standalone import CallBlocked
from wakeline.tools.define.tool import Tool

_ADVICE = "Make the call in a thread"
_GUARDING: tuple[HookName, ...] = ("before_turn", "before_step", "before_tool")


class _Guard(NamedTuple):
    """An agent whose hooks judge a call, with its name for the tool or for the sub-agent that leads to the tool."""

    env: AgentEnv[Any]
    name: str
    delegates: bool


@dataclass(frozen=True)
class InvokeHooks:
    """The hooks that guard one tool in one request."""

    tool: Tool[..., Any]
    host: Host

    async def check(self, call: ToolCall) -> Any:
        """Return the arguments that the call is to run with, or raise `CallBlocked`.

        If hooks rewrite the arguments, the other agents' hooks must let the rewritten ones pass unchanged.
        """
        guards = []
        for agent in self.host.agents:
            for env, name, delegates in self._guards(agent, {}, ()):
                if delegates:
                    await self._judge(env, ToolCall(name, {"prompt": f"Call {self.tool.name}."}, call.id))
                else:
                    guards.append((env, name))
        results = [await self._judge(env, replace(call, tool=name)) for env, name in guards]
        arguments = next((each for each in results if not _same(each, call.arguments)), call.arguments)
        for (env, name), result in zip(guards, results, strict=True):
            if _same(result, call.arguments) and not _same(result, arguments):
                result = await self._judge(env, ToolCall(name, arguments, call.id))
            if not _same(result, arguments):
                raise CallBlocked(f"The hooks of two agents want different arguments for {call.tool}. {_ADVICE}")
        return arguments

    async def _judge(self, env: AgentEnv[Any], call: ToolCall) -> Any:
        """Run one agent's hooks. As in a turn, a hook that names the agent itself gets the copy that it runs on."""
        host = replace(self.host, runners=dict.fromkeys(env.stands_for, env.agent._own_runner))
        with hosting(host), hiding_secrets(env, (call.arguments, masked_arguments(call.arguments, [self.tool]))):
            return await _run_hooks(env, call)

    def _guards(self, agent: Agent, inherited: dict[str, Any], callers: tuple[Agent, ...]) -> Iterator[_Guard]:
        """Yield the guards on the way from this agent to the tool, outermost first."""
        if agent in callers or not self._leads_to_tool(agent) or not any(map(_has_guards, with_sub_agents([agent]))):
            return
        conversation = Conversation.in_memory(self.host.guest_view(), agent.name)
        env = bind_copy(agent, conversation, self.host.default_model, object()).env
        definition = env.definition
        # A sub-agent has its caller's context values, and a turn has the defaults of the client's.
        below = _client_defaults(env) | {
            key: each for key, each in inherited.items() if key not in definition.providers
        }
        definition.context = private_copy(below) | definition.context
        if _has_guards(agent):
            yield from (_Guard(env, name, delegates=False) for name in self._names(agent))
        for name, tool in list(definition.tools.items()):
            if isinstance(tool, SubAgent) and self._leads_to_tool(tool.agent):
                if _has_guards(agent):
                    yield _Guard(env, name, delegates=True)
                yield from self._guards(tool.agent, dict(env.context.items()), (*callers, agent))

    def _leads_to_tool(self, agent: Agent) -> bool:
        return any(map(self._names, with_sub_agents([agent])))

    def _names(self, agent: Agent) -> list[str]:
        """Return the names under which an agent's hooks would see a call of the tool."""
        definition = definition_of(agent)
        names = [name for name, tool in definition.tools.items() if tool.function == self.tool.function]
        if self.tool.name in names or (agent in self.host.agents and self.tool.name in definition.tools):
            return [self.tool.name]
        return names


def _has_guards(agent: Agent) -> bool:
    return any(map(definition_of(agent).hooks.has, _GUARDING))


def _same(first: Any, second: Any) -> bool:
    return canonical_json(first) == canonical_json(second)


def _client_defaults(env: AgentEnv[Any]) -> dict[str, Any]:
    """Return the values of an agent's `client_context` for a client that sends none."""
    try:
        return client_values(env.definition.client_context, {})
    except ValidationError:
        raise CallBlocked(f"The hooks of {env.agent.name} need a client's context. {_ADVICE}") from None


async def _run_hooks(env: AgentEnv[Any], call: ToolCall) -> Any:
    """Return the arguments that one agent's hooks leave. Raise `CallBlocked` if they block the call or fail."""
    hooks = env.definition.hooks
    call = replace(call, arguments=deepcopy(call.arguments))  # A hook may edit them in place.
    step = Step(call.id, 1, now())
    was_offered = call.tool in env.tools
    try:
        # These two may stop the turn, or set the metadata or the context values by which `before_tool` decides.
        state = await hooks.run("before_turn", AgentState(current_step=step), env.injectables)
        state = await hooks.run("before_step", state, env.injectables)
        for signal in state.execution.signals:
            raise CallBlocked(signal.message or f"The hook {signal.source} stops the turn before any call")
        if was_offered and call.tool not in env.tools:
            raise CallBlocked(f"A hook of {env.agent.name} takes {call.tool} away")
        step = replace(step, replies=(Message(Role.ASSISTANT, calls=(call,)),))
        state = replace(state, current_step=step, hook_context=HookContext(call))
        context = (await hooks.run("before_tool", state, env.injectables.including(call))).hook_context
        if context.blocked is not None:
            raise CallBlocked(safe_text(context.blocked))
        return await json_arguments(env, replace(call, arguments=(context.call or call).arguments), {})
    except (CallBlocked, Unavailable):
        raise
    except Exception as error:
        failure = failure_of(error, "a hook")
        raise CallBlocked(
            f"A hook of {env.agent.name} could not judge this call: {failure.message}. {_ADVICE}"
        ) from None
