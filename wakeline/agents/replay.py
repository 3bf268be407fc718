"""Running a mode's handler again without doing twice what it has done."""

from wakeline.agents.entries import OperationEntry
from wakeline.agents.history import History
from wakeline.agents.turn_log import TurnLog
from wakeline.errors import DefinitionError
from wakeline.records import log
from wakeline.records.threads import ThreadState


class Replay:
    """Numbers a handler's operations in the order in which it starts them, and knows those that the log has."""

    def __init__(self, turn_log: TurnLog) -> None:
        self._log, self._recorded = turn_log, dict(turn_log.turn.operations)
        self._position = 0
        self._state = turn_log.turn.state

    def next(self, kind: str) -> tuple[int, OperationEntry | None]:
        """The position of an operation, with its record if it was started before."""
        position, self._position = self._position, self._position + 1
        if (recorded := self._recorded.pop(position, None)) is None:
            return position, None
        if recorded.kind != kind:
            raise DefinitionError(
                f"The mode's handler was run again, and its operation {position + 1} is now {kind} where it was "
                f"{recorded.kind}. It must do the same each time: read clocks and changing data inside tools"
            )
        self._state = recorded.state
        return position, recorded

    def start(self, position: int, kind: str) -> None:
        """Record that an operation is done for the first time."""
        self._log.add(log.OperationStarted(position=position, kind=kind))

    @property
    def past(self) -> tuple[History, ThreadState | None] | None:
        """Until the handler has caught up with the log, the messages and the state that it saw at this point."""
        ahead = self._recorded.get(self._position)
        return (ahead.history, self._state) if ahead else None
