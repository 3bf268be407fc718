"""The two things that a caller gives `call_tool`: where the call is made, and how its outcome is stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from wakeline.records.executions import Outcome
from wakeline.registry.edit.references import Handle
from wakeline.registry.read.view import View
from wakeline.storage.store import Batch
from wakeline.tools.injection import Injectables


class Recorder(Protocol):
    """Stores the start and the outcome of one call: in a thread log, or in a record of its own outside a thread."""

    async def begin(self, external: bool) -> None:
        """Record that the tool is about to run. This is called again whenever the tool is run again."""

    async def finish(self, outcome: Outcome, batch: Batch) -> Outcome:
        """Store an outcome in the same write as `batch`, and return the outcome as stored. May raise `Stale`."""


@dataclass(frozen=True, slots=True)
class CallSite:
    """The surroundings of a call: the caller's view of the data, the handles in use, and the values to inject."""

    view: View
    handles: Mapping[str, Handle] = field(default_factory=dict)
    injectables: Injectables = field(default_factory=Injectables)
    turn_id: str | None = None
