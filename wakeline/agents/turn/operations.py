"""The operations of a mode's handler: the calls, edits and other things that it does through its agent."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Encoder
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Forest, Node
from wakeline.errors import DefinitionError, LimitExceeded
from wakeline.records import log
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


class Operations:
    """A counter that numbers a handler's operations as they start, and matches each with its entry in the log."""

    def __init__(self, turn_writer: TurnWriter) -> None:
        self._writer = turn_writer
        self._recorded = dict(sorted(turn_writer.turn.operations.items()))
        self.next_position = 0
        self.state = turn_writer.turn.state
        """The thread's state after the latest operation that was replayed."""

    def next_slot(self, kind: str) -> Slot:
        """Return the slot of the operation that is starting. Raise `DefinitionError` if the log has another kind."""
        position = self.next_position
        self.next_position += 1
        recorded = self._recorded.pop(position, None)
        if recorded is None:
            return Slot(position, None)
        if recorded.kind != kind:
            raise DefinitionError(
                f"The mode's handler was run again, and its operation {position + 1} is now {kind} where it was "
                f"{recorded.kind}. It must do the same each time: read clocks and changing data inside tools"
            )
        self.state = recorded.state
        return Slot(position, recorded)

    def record_start(self, position: int, kind: str) -> None:
        """Record that an operation is starting for the first time."""
        self._writer.add(log.OperationStarted(position=position, kind=kind))

    @property
    def upcoming(self) -> OperationEntry | None:
        """The next recorded operation, or None once the handler has caught up with the log.

        The entry holds the messages and modes that the handler saw at this point when it first ran.
        """
        for position, operation in self._recorded.items():
            if position >= self.next_position:
                return operation
        return None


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

    An entity that the handler creates gets another id in each run, so the new roots are paired in their order.
    """
    if edit.commit_id is None:
        return {}
    (commit,) = await commits_by_id(view, [edit.commit_id])
    first = changeset_of(commit, await view.versions(version_ids_of([commit])))
    created = [root for id, root in first.proposed.items() if id not in first.base and id not in replayed.proposed]
    recreated = [root for id, root in replayed.proposed.items() if id not in replayed.base and id not in first.proposed]
    roots = dict(first.proposed)
    for new, stored in zip(recreated, created, strict=False):
        if new.type == stored.type:
            roots[new.lineage_id] = stored
    return roots
