"""Copies of an agent, each bound to a conversation of its own.

An app's code names its agents as module-level objects, but requests must not share a conversation. So every method of
`Agent` first finds the copy that the object stands for in the running task, with `runner_in_force`.
"""

import copy
from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

from wakeline.agents.accessors.injectables import EnvWithAccessors
from wakeline.agents.env.context_values import private_copy
from wakeline.agents.env.conversation import Conversation
from wakeline.agents.env.definition import Definition
from wakeline.agents.env.env import turn_contexts
from wakeline.agents.env.host import Host, host_in_force
from wakeline.agents.env.scopes import Layer, layers_of
from wakeline.agents.model.language_model import LanguageModel
from wakeline.agents.turn.script_runner import ScriptRunner
from wakeline.registry.read.view import View
from wakeline.registry.registry import view_of
from wakeline.storage.store import Store
from wakeline.tools.injection import Lazy


class CopyableAgent(Protocol):
    """The members of `Agent` that copying needs."""

    name: str
    _own_runner: ScriptRunner
    """The runner of this very object, whichever copy the object stands for in the running task."""
    _made_in: Host | None
    """The turn or request in which the agent was made, or None if it was made outside any."""

    def _bind(self, env: EnvWithAccessors, *, lasting: bool = True) -> None:
        """Give the agent an env, and a runner on that env."""


CopyT = TypeVar("CopyT", bound=CopyableAgent)


def first_conversation(name: str, definition: Definition) -> Conversation:
    """Return the conversation of a new agent. An agent that is made inside a turn or request is its guest.

    A guest works on the host's data, unless it was given a registry other than the turn's own `agent.entities`.
    """
    registry = definition.tools.entities
    host = host_in_force()
    if host is None:
        conversation = Conversation.new(view_of(registry), name)
    elif definition.given_entities and not (registry._new_participant and host.has_data_of(view_of(registry))):
        conversation = Conversation.in_memory(Host(view_of(registry)).guest_view(), name, keeps_data=False)
    else:
        return Conversation.in_memory(_guest_view(host, definition), name)
    conversation.entities = registry
    return conversation


def conversation_of_copy(name: str, source: Conversation) -> Conversation:
    """Return an empty conversation on the same data as `source`. Inside a turn or request, that is a guest's."""
    host = host_in_force()
    if host is None:
        return Conversation.new(source.view, name)
    if not host.has_data_of(source.view):
        host = Host(source.view)
    return Conversation.in_memory(host.guest_view(), name, keeps_data=source.keeps_data)


def _guest_view(host: Host, definition: Definition, threads: Store | None = None) -> View:
    """Return a view of a host's data that also knows the entity classes of a guest."""
    for cls in view_of(definition.tools.entities).catalog.entity_types().values():
        host.view.catalog.add(cls)
    return host.guest_view(threads)


def _is_used_as_it_is(agent: CopyableAgent, host: Host) -> bool:
    """Return whether an agent is on the right data for a host's code, and holds no other request's conversation."""
    env = agent._own_runner.env
    if agent._made_in is host:
        return True
    if env.definition.given_entities or env.conversation.is_fork:
        return not host.served or host.is_within(agent._made_in)
    return host.has_data_of(env.conversation.view) and host.is_within(agent._made_in)


def _new_guest(agent: CopyableAgent, host: Host) -> ScriptRunner:
    """Make the copy that stands for an agent in a host's code, and return the copy's runner."""
    own = agent._own_runner
    definition, conversation = own.env.definition, own.env.conversation
    original = next((each for each in host.agents if each._own_runner.env.key is own.env.key), agent)
    shares_thread = (
        not host.served
        and agent._made_in is None
        and (host.view.principal, host.view.branch, conversation.view.branch)
        == (conversation.view.principal, None, None)
    )
    if shares_thread:
        conversation = conversation.on(_guest_view(host, definition, conversation.view.store))
    elif definition.given_entities:
        conversation = Conversation.in_memory(Host(view_of(definition.tools.entities)).guest_view(), agent.name)
    else:
        conversation = Conversation.in_memory(_guest_view(host, definition), agent.name)
    runner = bind_copy(original, conversation, host.default_model, lasting=True, shares_definition=shares_thread)
    if shares_thread:
        runner.share_turns_with(own)
    return runner


def runner_in_force(agent: CopyableAgent) -> ScriptRunner:
    """Return the runner that an agent's methods act on in the running task.

    Inside a turn of the agent or of a copy of it, that is the turn's runner. In another turn or a request, it is the
    runner of a guest, which works on the host's data. Otherwise it is the agent's own.
    """
    key = agent._own_runner.env.key
    for turn_context in reversed(turn_contexts()):
        env = turn_context.env
        if key is env.key or key in env.stands_for:
            running_agent: CopyableAgent = env.agent
            return running_agent._own_runner
    host = host_in_force()
    if host is None or _is_used_as_it_is(agent, host):
        return agent._own_runner
    # Sync tools on other threads may race to make the copy.
    runner: ScriptRunner = host.runners.get(key) or host.runners.setdefault(key, _new_guest(agent, host))
    return runner


def bind_copy(
    original: CopyableAgent,
    conversation: Conversation,
    default_model: LanguageModel | None,
    key: object = None,
    *,
    lasting: bool = False,
    shares_definition: bool = False,
) -> ScriptRunner:
    """Make a copy that stands for an agent on another conversation, and return the copy's runner.

    The copy shares the original's scopes unless it is given a `key` of its own. `lasting` says that the copy runs all
    of its thread's turns, and not only one holder's part.
    """
    source = original._own_runner.env
    agent = copy.copy(original)
    env = EnvWithAccessors(
        agent,
        source.definition if shares_definition else source.definition.copy(),
        conversation,
        key=key or source.key,
        stands_for=(source.key,),
        default_model=default_model,
    )
    agent._bind(env, lasting=lasting)
    return agent._own_runner


def bind_sub_agent(original: CopyableAgent, conversation: Conversation, default_model: LanguageModel) -> ScriptRunner:
    """Make the copy of an agent that answers one call to it as a tool, and return the copy's runner."""
    calls_itself = original._own_runner.env.turn_context is not None
    key = object() if calls_itself else None  # With a new key, the copy leaves the calling turn's scopes behind.
    return bind_copy(original, conversation, default_model, key)


def copy_agent(original: CopyT, conversation: Conversation, **env_fields: Any) -> CopyT:
    """Return an independent agent on a conversation, with the definition that the original has in the running task."""
    source = runner_in_force(original).env
    agent = copy.copy(original)
    definition = source.definition.copy()
    definition.made_in_turn |= host_in_force() is not None
    agent._bind(EnvWithAccessors(agent, definition, conversation, default_model=source.default_model, **env_fields))
    return agent


def fork_agent(original: CopyT, conversation: Conversation) -> CopyT:
    """Return a copy of an agent on a forked conversation. It keeps the config, context and tools that are in force."""
    source = runner_in_force(original).env
    in_turn = source.turn_context is not None
    open_layers = (*source.inherited, *layers_of(source.key))
    layers = [layer for layer in open_layers if layer.kind in ("config", "context", "tools")]
    if in_turn:  # The turn's own context and its modes' parameters are in no scope.
        layers.append(Layer(None, "context", _without_providers(source.context)))
    return copy_agent(
        original,
        conversation,
        stands_for=(*source.stands_for, source.key),
        inherited=[layer._replace(value=private_copy(layer.value)) for layer in layers],
        skips_mode_handler=in_turn or source.skips_mode_handler,
    )


def _without_providers(context: Mapping[str, Any]) -> dict[str, Any]:
    # The test is for the exact type, so that a `LostValue` stays.
    return {key: value for key, value in context.items() if type(value) is not Lazy}
