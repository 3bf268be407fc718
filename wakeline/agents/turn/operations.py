"""Running a mode's handler again without doing twice what it has done."""

from collections.abc import Iterable
from contextlib import suppress

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Encoder, FieldError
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

Slot = tuple[int, OperationEntry | None]
"""The position of an operation, with its record if it was started before."""


class Replay:
    """Numbers a handler's operations in the order in which it starts them, and knows those that the log has."""

    def __init__(self, turn_writer: TurnWriter) -> None:
        self._log, self._recorded = turn_writer, dict(sorted(turn_writer.turn.operations.items()))
        self._position = 0
        self.state = turn_writer.turn.state
        """The thread's state as the operations that were replayed so far left it."""

    def next(self, kind: str) -> Slot:
        """The slot of the operation that is starting."""
        position, self._position = self._position, self._position + 1
        if (recorded := self._recorded.pop(position, None)) is None:
            return position, None
        if recorded.kind != kind:
            raise DefinitionError(
                f"The mode's handler was run again, and its operation {position + 1} is now {kind} where it was "
                f"{recorded.kind}. It must do the same each time: read clocks and changing data inside tools"
            )
        self.state = recorded.state
        return position, recorded

    def start(self, position: int, kind: str) -> None:
        """Record that an operation is done for the first time."""
        self._log.add(log.OperationStarted(position=position, kind=kind))

    @property
    def ahead(self) -> OperationEntry | None:
        """Until the handler has caught up with the log, the next operation, which knows what it saw at this point."""
        return next((each for at, each in self._recorded.items() if at >= self._position), None)


def entities_in(calls: Iterable[ToolCall]) -> list[Entity]:
    """The entities among the Python arguments of some calls."""
    found: dict[int, Entity] = {}

    def stand_in(entity: Entity) -> Node:
        found[id(entity)] = entity
        return Node("", str(id(entity)), {})

    for call in calls:
        with suppress(FieldError, LimitExceeded):  # The call's step reports those.
            Encoder(Catalog(open=True), stand_in).fields(call.arguments)
    return list(found.values())


async def committed_before(view: View, edit: OperationEntry, again: Changeset) -> Forest:
    """The roots that an edit stored, by the lineages that they have in its replay, where new ones have other ids."""
    if edit.commit_id is None:
        return {}
    (commit,) = await commits_by_id(view, [edit.commit_id])
    first = changeset_of(commit, await view.versions(version_ids_of([commit])))
    made = (root for id, root in first.proposed.items() if id not in first.base and id not in again.proposed)
    remade = (root for id, root in again.proposed.items() if id not in again.base and id not in first.proposed)
    pairs = zip(remade, made, strict=False)
    return {**first.proposed, **{new.lineage_id: old for new, old in pairs if new.type == old.type}}
