"""The protocols through which an agent reads and changes its thread, both within a turn and between turns."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from wakeline.agents.define.tasks import Tasks
from wakeline.agents.env.context_watch import ContextWatch
from wakeline.agents.env.meter import Meter
from wakeline.agents.model.language_model import LanguageModel, ToolSpec
from wakeline.records import log
from wakeline.records.executions import ToolExecution
from wakeline.records.messages import Message, ToolCall
from wakeline.records.threads import ThreadState
from wakeline.registry.commit.participant import Participant
from wakeline.registry.registry import EntityRegistry
from wakeline.storage.store import Batch
from wakeline.threads.fold.entries import TurnEntry
from wakeline.threads.fold.history import History
from wakeline.tools.define.tool import Tool


class ThreadWriter(Protocol):
    """An object that takes an agent's changes to its thread: a `TurnRun` within a turn, and else a `Conversation`."""

    @property
    def messages(self) -> History:
        """The thread's messages, including any that are not written yet."""

    @property
    def versions(self) -> list[History]:
        """Every version of the thread's messages, oldest first."""

    @property
    def state(self) -> ThreadState | None:
        """The thread's state."""

    def append(self, message: Message) -> None:
        """Add a message to the thread."""

    def restore(self, messages: History) -> None:
        """Replace the thread's messages with these."""

    def note(self, kind: str, *records: log.LogRecord, asked: object = None) -> bool:
        """Add records that carry no message. Return False if a replay skipped them because the log has them already.

        `kind` names the operation, so that a replay can check that a mode's handler does the same as it did before.
        The replay compares the records too, or else `asked`, for records that depend on more than the handler.
        """

    async def flush(self) -> None:
        """Write the changes so far to the thread log."""


class RunningTurn(ThreadWriter, Protocol):
    """The members of `TurnRun` that are reached through `AgentEnv.run`."""

    turn: TurnEntry
    meter: Meter
    tasks: Tasks
    """The background tasks that were started in this turn."""
    context: dict[str, Any]
    """The context values that the client gave for the thread or the turn, and any that were assigned in the turn."""
    context_defaults: dict[str, Any]
    """The fields of the `client_context` model, defaults included. The agent's own context takes precedence."""
    context_watch: ContextWatch
    closed: bool
    """Whether this holder has stopped writing the turn. Later changes go to the `Conversation`."""

    @property
    def modes(self) -> Sequence[log.ModeEntered]:
        """The thread's stack of modes, from bottom to top."""

    @property
    def entities(self) -> EntityRegistry:
        """A registry whose commits are part of this turn."""

    async def adopt(self, commit_id: str, batch: Batch) -> None:
        """Store the commit of an agent that this turn's code has called, as a commit of this turn."""

    def add_guest_report(self, report: log.GuestReported) -> None:
        """Add the report of an agent that this turn's code has called."""

    async def record_request(
        self, model: LanguageModel, instructions: str, tools: Sequence[ToolSpec], settings: Mapping[str, Any]
    ) -> None:
        """Put a request that is about to be sent on record, as part of the open step."""

    def parameters_of(self, mode: log.ModeEntered) -> dict[str, Any]:
        """Return this turn's own copy of a mode's parameters."""

    def unkept_context(self) -> dict[str, Any]:
        """Return the context values in force that the turn's next holder would build afresh."""

    def note_context_edits(self) -> None:
        """Log the context values that were edited in place. Every write of the turn does this too."""

    @property
    def handler_position(self) -> int | None:
        """The number of operations that the mode's handler has started, or None unless the task runs that handler."""

    def new_edit(self, output: object = None) -> Participant:
        """Return the participant that makes a commit part of this turn, and records any `output` as the turn's."""

    async def call(self, prompt: str | None) -> Message:
        """Run the loop within this turn, and return the model's answer."""

    async def invoke(
        self, calls: Sequence[ToolCall], tools: dict[str, Tool[..., Any]], asked: object
    ) -> list[ToolExecution]:
        """Make tool calls within this turn. The calls can name `tools` as well as the agent's own tools.

        `asked` has the calls as the caller gave them, for a replay to compare.
        """
