"""Edits that are made in a turn but outside any tool call: by a hook, by a mode's handler, or as the turn's output."""

from collections.abc import Sequence
from dataclasses import replace

from wakeline.agents.env.env import AgentEnv
from wakeline.agents.step.answers import output_record
from wakeline.agents.turn.operations import Operations, Slot, committed_before
from wakeline.agents.turn.requests import edit_request
from wakeline.entities.values.node import Forest
from wakeline.records import log
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.commit.participant import CommitResult, Participant
from wakeline.registry.read.view import View
from wakeline.threads.log.turn_writer import TurnWriter


def outermost_turn_id(env: AgentEnv, writer: TurnWriter) -> str:
    """Return the id of the turn that a commit belongs to. For a sub-agent, that is the outermost calling turn."""
    return env.parent_turn_ids[0] if env.parent_turn_ids else writer.turn.id


class TurnEdit(Participant):
    """Stores a commit in one write with the log records that make it part of a turn.

    A `slot` makes the edit an operation of the mode's handler. An `output` is recorded as the turn's output. A `view`
    of another branch is a fork's: the commit is then only an operation, and is not undone with the turn.
    """

    def __init__(
        self,
        env: AgentEnv,
        writer: TurnWriter,
        operations: Operations,
        slot: Slot | None,
        output: object = None,
        view: View | None = None,
    ) -> None:
        self._view = view or env.conversation.view
        self._operations = operations
        self._asked: object = None
        self._conversation = env.conversation
        self._writer = writer
        self._slot = slot
        self._output = output
        if self._view.branch_id == env.conversation.view.branch_id:
            self.turn_id = outermost_turn_id(env, writer)

    async def known_result(self, changesets: Sequence[Changeset]) -> Forest | None:
        (changeset,) = changesets
        if self._slot:
            self._asked = edit_request(changeset, self._view.catalog)
            self._operations.require_same(self._slot, self._asked)
            if self._slot.recorded:
                return await committed_before(self._view, self._slot.recorded, changeset)
        if self._slot is None and self._output is None and not changeset:
            return {}
        await self._conversation.open()  # The thread's forks are stored before the data that they read changes.
        return None

    async def write(self, result: CommitResult) -> None:
        await self._writer.flush(lambda _: self._records(result), result.batch)

    def _records(self, result: CommitResult) -> list[log.LogRecord]:
        self._writer.check()
        commit_id = result.commit.id if result.commit else None
        records: list[log.LogRecord] = []
        if self._slot:
            records.append(self._operations.request(self._asked).record(self._slot.position, "edit", commit_id))
        if commit_id and self.turn_id:
            records.append(log.Committed(commit_id=commit_id))
        if self._output is not None:
            records.append(output_record(self._output, result.after))
        return [replace(record, turn_id=self._writer.turn.id) for record in records]
