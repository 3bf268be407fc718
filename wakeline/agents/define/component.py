"""Parts that an agent can be given."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wakeline.agents.agent import Agent


class AgentComponent:
    """Something that `agent[Type]` and `Context()` find by its type. Every thread of an agent shares the one object."""

    def install(self, agent: "Agent") -> None:
        """Called once, as the agent is made. Override it to register tools, hooks and handlers."""
