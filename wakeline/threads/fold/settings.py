"""The part of a thread's projection that is not conversation: its title, config, context, state and modes."""

from dataclasses import dataclass, field
from typing import Any

from wakeline.errors import LimitExceeded
from wakeline.records import log
from wakeline.records.threads import ThreadConfig, ThreadState

MAX_MODES = 64


@dataclass(frozen=True, slots=True)
class SettingWrite:
    """A log record that set a thread's state or config, with its seq and the values that the thread had before it."""

    seq: int
    record: log.StateSet | log.ConfigSet
    state_before: ThreadState | None
    config_before: ThreadConfig

    @property
    def writer(self) -> str:
        """The id of the turn or script that wrote the record. It is empty for a client."""
        return (self.record.source or self.record.turn_id or "").partition("#")[0]


@dataclass(slots=True)
class ThreadSettings:
    """The latest values that a log has set for its whole thread. Each value is replaced, never changed in place."""

    renamed: log.Renamed | None = None
    config: ThreadConfig = field(default_factory=ThreadConfig)
    context: dict[str, Any] = field(default_factory=dict)
    state: ThreadState | None = None
    modes: tuple[log.ModeEntered, ...] = ()
    """The modes that the thread is in, from the bottom of the stack to its top."""
    scheduled: log.ModeScheduled | None = None

    def apply(self, record: log.LogRecord) -> bool:
        """Fold in a log record if it changes a setting of the thread, and return whether it does."""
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

    def mode_switch_records(
        self, mode: str | None, parameters: dict[str, Any], *, replacing: bool
    ) -> list[log.LogRecord]:
        """Return the log records that enter `mode`, or that only leave the top mode if `mode` is None.

        The top mode is left first if `replacing`, or if it is the same mode, which never lies on top of itself.
        """
        top = self.modes[-1] if self.modes else None
        if top and (top.mode, top.parameters) == (mode, parameters):
            return []
        records: list[log.LogRecord] = []
        if top and (replacing or mode in (None, top.mode)):
            records.append(log.ModeExited(mode=top.mode))
        if mode is not None:
            if len(self.modes) - len(records) >= MAX_MODES:
                raise LimitExceeded(f"A thread can be in {MAX_MODES} modes. Leave one first")
            records.append(log.ModeEntered(mode=mode, parameters=parameters))
        return records
