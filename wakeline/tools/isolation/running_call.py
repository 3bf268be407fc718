"""The call that a worker is running, by which code in the worker knows that it cannot reach the app's data."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from wakeline.errors import DefinitionError


@dataclass
class RunningCall:
    """One call of an isolated tool, inside its worker."""

    current: ClassVar["RunningCall | None"] = None
    """The call that this process is running, or None if the process is no worker or is between calls."""
    host: Any = None
    """The host of the agents that the tool uses. Its class lies in a higher layer."""
    refusal: DefinitionError | None = None

    async def refuse_data(self) -> None:
        """Raise `DefinitionError` for an agent that reaches for entities, and make the whole call fail with it."""
        self.refusal = DefinitionError(
            "An agent in an isolated tool cannot reach the app's entities, so no entity changed. "
            "Make it a sub-agent, call it from a tool that is not isolated, or give it its own entities="
        )
        raise self.refusal


@contextmanager
def running_call() -> Iterator[None]:
    """Mark a block as a call of an isolated tool. Raise any refusal afterwards, even if an agent has passed over it."""
    call = RunningCall.current = RunningCall()
    try:
        yield
    finally:
        RunningCall.current = None
    if call.refusal:
        raise call.refusal
