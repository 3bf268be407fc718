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
    from wakeline.agents.turn.script_runner import Runner


@dataclass(frozen=True, eq=False, slots=True)
class Visit:
    """Within it, an agent that was made outside it stands for a copy."""

    principal: Principal
    default_model: LanguageModel
    agents: Collection["Agent"]
    """The app's, which `with_driver` may have put in place of those that its code names."""
    copies: dict[object, "Runner"] = field(default_factory=dict)
    """By the key of the original's setup."""


VISIT: ContextVar[Visit | None] = ContextVar("wakeline_visit", default=None)


@contextmanager
def visiting(visit: Visit) -> Iterator[Visit]:
    """Make a block, and the tasks that it starts, part of a visit."""
    before = VISIT.get()
    VISIT.set(visit)
    try:
        yield visit
    finally:
        VISIT.set(before)
