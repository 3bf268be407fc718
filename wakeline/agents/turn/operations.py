"""The operations of a mode's handler: the calls, edits and other things that it does through its agent."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from wakeline.agents.turn.requests import Request
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Encoder
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Forest, Node
from wakeline.errors import DefinitionError, LimitExceeded
from wakeline.records.messages import ToolCall
from wakeline.registry.branches.revert import commits_by_id
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.commit.net_effect import changeset_of, version_ids_of
from wakeline.registry.read.view import View
from wakeline.threads.fold.entries import OperationEntry
from wakeline.threads.log.turn_writer import TurnWriter


class Slot(NamedTuple):
    """An operation's position among those of its handler, with its log entry if an earlier holder started it."""

    position: int
    recorded: OperationEntry | None


_ORDER_SECONDS = 1
"""How long a replayed operation waits for the operations that began before it returned."""


class Operations:
    """A counter that numbers a handler's operations as they start, and matches each with its entry in the log."""

    def __init__(self, turn_writer: TurnWriter) -> None:
        self._writer = turn_writer
        self._recorded = dict(sorted(turn_writer.turn.operations.items()))
        self.next_position = 0
        self._next_extra_position = -1
        self._advanced = asyncio.Event()
        self._mismatch: DefinitionError | None = None
        """The error for the first operation that differed from the log. It is kept because the handler may catch it."""
        self.new_ids: set[str] = set()
        """The ids that were made during this run of the handler, if the run is a replay."""
        self.state = turn_writer.turn.state
        """The thread's state after the latest operation that was replayed."""

    def next_slot(self, kind: str, *, on_the_side: bool = False) -> Slot:
        """Return the slot of the operation that is starting. Raise `DefinitionError` if the log has another kind.

        An operation is `on_the_side` if it works on a fork or another agent.
        """
        if self._mismatch:
            raise self._mismatch
        upcoming = self.upcoming
        # Format 1 did not count operations on the side, so among its operations they must not take up a position.
        is_extra = on_the_side and upcoming is not None and upcoming.start.digest is None
        if is_extra:
            position = self._next_extra_position
            self._next_extra_position -= 1
        else:
            position = self.next_position
            self.next_position += 1
            self._advanced.set()
        recorded = self._recorded.pop(position, None)
        if recorded is None:
            return Slot(position, None)
        if recorded.start.kind != kind:
            self._fail(position, f"is now {kind} where it was {recorded.start.kind}")
        if not is_extra:
            self.state = recorded.state
        return Slot(position, recorded)

    def request(self, asked: object) -> Request:
        """Return the form in which the log keeps what the handler asked for."""
        return Request.of(self._writer.turn.id, asked)

    def require_same(self, slot: Slot, asked: object) -> None:
        """Raise `DefinitionError` if an operation is recorded, and the handler asked for something else then."""
        if slot.recorded and not self.request(asked).repeats(slot.recorded.start, self.new_ids):
            self._fail(slot.position, f"({slot.recorded.start.kind}) asks for something else than it did")

    def _fail(self, position: int, how: str) -> NoReturn:
        self._mismatch = DefinitionError(
            f"The mode's handler was run again, and its operation {position + 1} {how}. "
            "It must do the same each time: read clocks and changing data inside tools"
        )
        raise self._mismatch

    def record_start(self, position: int, kind: str, asked: object) -> None:
        """Record that an operation is starting for the first time."""
        self._writer.add(self.request(asked).record(position, kind))

    async def reach(self, position: int) -> None:
        """Wait until the handler's other tasks have begun every operation before a position, as in the first run."""
        with suppress(TimeoutError):  # The handler has taken another path, which its next operation will show.
            async with asyncio.timeout(_ORDER_SECONDS):
                while self.next_position < position:
                    self._advanced.clear()
                    await self._advanced.wait()

    @property
    def upcoming(self) -> OperationEntry | None:
        """The next recorded operation, or None once the handler has caught up with the log.

        The entry holds the messages and modes that the handler saw at this point when it first ran.
        """
        for position, operation in self._recorded.items():
            if position >= self.next_position:
                return operation
        return None

    def later_commits(self) -> list[str]:
        """Return the ids of the commits that the turn and its forks made after the replay's present point."""
        upcoming = self.upcoming
        if upcoming is None:
            return []
        commit_ids = self._writer.turn.commit_ids[upcoming.commits_before :]
        for operation in self._recorded.values():
            if operation.start.commit_id:
                commit_ids.append(operation.start.commit_id)
            if operation.end:
                commit_ids += operation.end.commit_ids
        return commit_ids


def entities_in(calls: Iterable[ToolCall]) -> list[Entity]:
    """Return the entities among the Python arguments of some calls, each once."""
    found: dict[int, Entity] = {}

    def stand_in(entity: Entity) -> Node:
        found[id(entity)] = entity
        return Node("", str(id(entity)), {})

    for call in calls:
        with suppress(FieldError, LimitExceeded):  # The call's step reports bad arguments.
            Encoder(Catalog(open=True), stand_in).fields(call.arguments)
    return list(found.values())


async def committed_before(view: View, edit: OperationEntry, replayed: Changeset) -> Forest:
    """Return the roots that a recorded edit stored, keyed by the lineage ids that they have in the replayed changeset.

    An entity that the handler creates gets another id in each run, so the new entities are paired in their order. The
    new children follow the roots.
    """
    if edit.start.commit_id is None:
        return {}
    (commit,) = await commits_by_id(view, [edit.start.commit_id])
    first = changeset_of(commit, await view.versions(version_ids_of([commit])))
    created = [node for node in first.changes.arrivals if node.lineage_id not in replayed.changes.new]
    recreated = [node for node in replayed.changes.arrivals if node.lineage_id not in first.changes.new]
    roots = dict(first.proposed)
    for new, stored in zip(recreated, created, strict=False):
        if new.type == stored.type:
            roots[new.lineage_id] = stored
    return roots
