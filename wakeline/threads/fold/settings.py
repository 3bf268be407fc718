"""What a thread has besides its conversation."""

from dataclasses import dataclass, field
from typing import Any

from wakeline.errors import LimitExceeded
from wakeline.records import log
from wakeline.records.threads import ThreadConfig, ThreadState

MAX_MODES = 64


@dataclass(slots=True)
class ThreadSettings:
    """The fold of the records that set something for the whole thread. No value in it is ever changed in place."""

    renamed: log.Renamed | None = None
    config: ThreadConfig = field(default_factory=ThreadConfig)
    context: dict[str, Any] = field(default_factory=dict)
    state: ThreadState | None = None
    modes: tuple[log.ModeEntered, ...] = ()
    """From the bottom of the stack to its top."""
    scheduled: log.ModeScheduled | None = None

    def apply(self, record: log.LogRecord) -> bool:
        """Fold in a record if it is one of those."""
        match record:
            case log.Renamed():
                self.renamed = record
            case log.ConfigSet():
                self.config = record.config
            case log.ContextSet():
                self.context = record.context
            case log.StateSet():
                self.state = record.state
            case log.ModeEntered():
                self.modes += (record,)
            case log.ModeExited():
                self.modes = self.modes[:-1]
            case log.ModeScheduled():
                self.scheduled = record
            case _:
                return False
        return True

    def switching(self, mode: str | None, parameters: dict[str, Any], *, replacing: bool) -> list[log.LogRecord]:
        """The records that enter a mode, or with None only leave one. A mode never lies on top of itself."""
        top = self.modes[-1] if self.modes else None
        if top and (top.mode, top.parameters) == (mode, parameters):
            return []
        leaving = [log.ModeExited(mode=top.mode)] if top and (replacing or mode in (None, top.mode)) else []
        if mode is not None and len(self.modes) - len(leaving) >= MAX_MODES:
            raise LimitExceeded(f"A thread can be in {MAX_MODES} modes. Leave one first")
        return [*leaving] if mode is None else [*leaving, log.ModeEntered(mode=mode, parameters=parameters)]
