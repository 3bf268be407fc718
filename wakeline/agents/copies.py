"""Copies of an agent, each bound to a conversation of its own.

An app's code names its agents as module-level objects, but requests must not share a conversation. So every method of
`Agent` first finds the copy that the object stands for in the running task, with `runner_in_force`.
"""

import copy
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from wakeline.agents.accessors.injectables import EnvWithAccessors
from wakeline.agents.env.context_values import private_copy
from wakeline.agents.env.conversation import Conversation
from wakeline.agents.env.env import turn_contexts
from wakeline.agents.env.scopes import Layer, layers_of
from wakeline.agents.model.language_model import LanguageModel
from wakeline.agents.turn.script_runner import ScriptRunner
from wakeline.records.principal import Principal
from wakeline.registry.format.loader import Loader
from wakeline.registry.read.locks import RootLocks
from wakeline.registry.read.view import View
from wakeline.registry.registry import view_of
from wakeline.storage.memory import MemoryStore
from wakeline.tools.injection import Lazy


class CopyableAgent(Protocol):
    """The members of `Agent` that copying needs."""

    name: str
    _own_runner: ScriptRunner
    """The runner of this very object, whichever copy the object stands for in the running task."""
    _made_in: "AgentCopies | None"
    """The copies of the request in which the agent was made, or None if it was made outside any request."""

    def _bind(self, env: EnvWithAccessors, *, lasting: bool = True) -> None:
        """Give the agent an env, and a runner on that env."""


CopyT = TypeVar("CopyT", bound=CopyableAgent)


@dataclass(frozen=True, eq=False, slots=True)
class AgentCopies:
    """The copies that one served turn or `toolInvoke` uses in place of any agents that were made outside it."""

    principal: Principal
    default_model: LanguageModel
    agents: Collection[CopyableAgent]
    """The app's agents. After `App.with_driver`, these are copied instead of the originals that the code names."""
    runners: dict[object, ScriptRunner] = field(default_factory=dict)
    """The runner of each copy, by the key of the original's env."""

    def runner_for(self, agent: CopyableAgent) -> ScriptRunner:
        """Return the runner of this request's copy of an agent, and make the copy on first use."""
        key = agent._own_runner.env.key
        if runner := self.runners.get(key):
            return runner
        return self.runners.setdefault(key, self._new_copy(agent))  # Sync tools on other threads may race to this line.

    def _new_copy(self, agent: CopyableAgent) -> ScriptRunner:
        env = agent._own_runner.env
        view = view_of(env.definition.tools.entities)
        if not env.definition.given_entities:  # The agent's default registry must not be shared between requests.
            store, catalog = MemoryStore(), env.conversation.view.catalog
            view = View(store, catalog, Loader(store, catalog), RootLocks(), self.principal)
        original = next((each for each in self.agents if each._own_runner.env.key is env.key), agent)
        return bind_copy(original, Conversation.new(view, agent.name), self.default_model, lasting=True)


AGENT_COPIES: ContextVar[AgentCopies | None] = ContextVar("wakeline_agent_copies", default=None)


@contextmanager
def using_copies(copies: AgentCopies) -> Iterator[AgentCopies]:
    """Make a block, and the tasks that it starts, use these copies in place of agents that were made outside it."""
    before = AGENT_COPIES.get()
    AGENT_COPIES.set(copies)
    try:
        yield copies
    finally:
        AGENT_COPIES.set(before)


def runner_in_force(agent: CopyableAgent) -> ScriptRunner:
    """Return the runner that an agent's methods act on in the running task.

    Inside a turn of the agent or of a copy of it, that is the turn's runner. Elsewhere in a request, it is the runner
    of the request's copy. Otherwise it is the agent's own.
    """
    key = agent._own_runner.env.key
    for turn_context in reversed(turn_contexts()):
        env = turn_context.env
        if key is env.key or key in env.stands_for:
            running_agent: CopyableAgent = env.agent
            return running_agent._own_runner
    copies = AGENT_COPIES.get()
    if copies is None or copies is agent._made_in:
        return agent._own_runner
    return copies.runner_for(agent)


def bind_copy(
    original: CopyableAgent,
    conversation: Conversation,
    default_model: LanguageModel,
    key: object = None,
    *,
    lasting: bool = False,
) -> ScriptRunner:
    """Make a copy that stands for an agent on another conversation, and return the copy's runner.

    The copy shares the original's scopes unless it is given a `key` of its own. `lasting` says that the copy runs all
    of its thread's turns, and not only one holder's part.
    """
    source = original._own_runner.env
    agent = copy.copy(original)
    env = EnvWithAccessors(
        agent,
        source.definition.copy(),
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
