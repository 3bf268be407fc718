"""A served turn or `toolInvoke`, which shares no agent's conversation with any other."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from wakeline.agents.model import LanguageModel
from wakeline.records.principal import Principal

if TYPE_CHECKING:
    from wakeline.agents.agent import Agent
    from wakeline.agents.turn.script_runner import ScriptRunner


@dataclass(frozen=True, eq=False, slots=True)
class AgentCopies:
    """Within it, an agent that was made outside it stands for a copy."""

    principal: Principal
    default_model: LanguageModel
    agents: Collection["Agent"]
    """The app's, which `with_driver` may have put in place of those that its code names."""
    copies: dict[object, "ScriptRunner"] = field(default_factory=dict)
    """By the key of the original's setup."""


AGENT_COPIES: ContextVar[AgentCopies | None] = ContextVar("wakeline_visit", default=None)


@contextmanager
def using_copies(copies: AgentCopies) -> Iterator[AgentCopies]:
    """Make a block, and the tasks that it starts, part of a visit."""
    before = AGENT_COPIES.get()
    AGENT_COPIES.set(copies)
    try:
        yield copies
    finally:
        AGENT_COPIES.set(before)
