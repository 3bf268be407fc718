"""`AgentComponent`, the base class for the objects in `Agent(components=...)`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wakeline.agents.agent import Agent


class AgentComponent:
    """A part of an agent that `agent[Type]` and `Context()` look up by its class.

    All threads of the agent share the same component object.
    """

    def install(self, agent: "Agent") -> None:
        """Override this method to register tools, hooks and handlers. It is called once, when the agent is made."""
