"""`ThreadContext`, and the notes by which a turn knows how old each of its copies of a thread's settings is."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from wakeline.records.threads import ThreadConfig, ThreadState


@dataclass(slots=True)
class ThreadContext:
    """A copy of a thread's config and state. `StateManager` says when an edit to the state is saved."""

    thread_id: str
    config: ThreadConfig
    state: ThreadState | None


@dataclass(slots=True, eq=False)
class Loaded:
    """A thread context that was handed out, with the seqs of the thread log at which its state and config stood."""

    context: ThreadContext
    state_seq: int
    config_seq: int
    snapshot: str | None = None
    """Under implicit saving, the state as it was last loaded or saved."""

    def holds(self, value: ThreadState | ThreadConfig) -> bool:
        """Return whether `value` is this copy's own state, or a new state around this copy's data."""
        state = self.context.state
        if isinstance(value, ThreadState) and isinstance(value.data, dict | list) and state:
            return value.data is state.data
        return value is state


_MOST_REMEMBERED = 64
_loaded_by_task: ContextVar[tuple[object, ...]] = ContextVar("wakeline_loaded_threads", default=())
"""Tokens for the latest copies that the running task has loaded, or has inherited from the task which started it."""


@dataclass(slots=True)
class TurnCopies:
    """The copies that one turn has loaded under explicit saving, oldest first."""

    _copies: dict[object, Loaded] = field(default_factory=dict)

    def add(self, loaded: Loaded) -> None:
        """Note a copy that the running task has just loaded."""
        token = object()
        self._copies[token] = loaded
        _loaded_by_task.set((*_loaded_by_task.get()[-_MOST_REMEMBERED:], token))

    def origin_of(self, thread_id: str, value: ThreadState | ThreadConfig) -> Loaded | None:
        """Return the copy that a new state or config was made from, or None if the turn has not loaded the thread.

        A value that is no copy's own object comes from the running task's latest copy, or else from the turn's.
        """
        of_thread = {token: each for token, each in self._copies.items() if each.context.thread_id == thread_id}
        holding = [each for each in of_thread.values() if each.holds(value)]
        of_task = [of_thread[token] for token in _loaded_by_task.get() if token in of_thread]
        candidates = holding or of_task or list(of_thread.values())
        return candidates[-1] if candidates else None
