"""The objects that `Context()` can inject into an agent's tools, hooks, handlers and providers."""

from dataclasses import dataclass
from functools import partial

from wakeline.agents.accessors.context import AgentContext
from wakeline.agents.accessors.thread_copies import ThreadContext
from wakeline.agents.accessors.thread_state import StateManager
from wakeline.agents.accessors.tools import AgentTools
from wakeline.agents.env.env import AgentEnv, AgentT
from wakeline.records.principal import Principal
from wakeline.registry.edit.entities import Entities
from wakeline.tools.injection import Injectables, Lazy


@dataclass(eq=False)
class EnvWithAccessors(AgentEnv[AgentT]):
    """The one concrete `AgentEnv`. It adds the members that are built from accessors."""

    def __post_init__(self) -> None:
        self._states = StateManager(self)

    @property
    def tools(self) -> AgentTools[AgentT]:
        return AgentTools(self)

    @property
    def states(self) -> StateManager:
        return self._states

    @property
    def injectable_types(self) -> list[type]:
        components = map(type, (self.definition.model, *self.definition.components))
        return [type(self.agent), AgentContext, Entities, Principal, StateManager, ThreadContext, *components]

    @property
    def injectables(self) -> Injectables:
        thread_context = Lazy(partial(self._states.load_thread_context, self.conversation.thread_id))
        objects = self.agent, AgentContext(self), self.model, self.conversation.view.principal, self._states
        injectables = Injectables({ThreadContext: thread_context}, self.context, lambda: self.entities.edit())
        return injectables.including(*objects, *self.definition.components)
