"""`StateManager`: loading and saving the state and config that an app keeps for each thread."""

import json
import logging
from collections import Counter
from copy import deepcopy
from typing import Any

from wakeline.agents.accessors.thread_copies import Loaded, ThreadContext, TurnCopies
from wakeline.agents.env.env import AgentEnv
from wakeline.entities.values.entity import new_id
from wakeline.errors import Invalid, NotFound
from wakeline.records import log
from wakeline.records.text import plain_json, require_size, require_text
from wakeline.records.threads import ThreadConfig, ThreadState
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.log.setting_edits import Basis, ConfigEdit, StateEdit
from wakeline.threads.log.thread_log import ThreadLog, catch_up, read_thread_log

logger = logging.getLogger("wakeline")


def state_record(state: ThreadState) -> log.StateSet:
    """Return the log record that sets a thread's state. Raise `Invalid` if the state cannot be stored."""
    if not isinstance(state, ThreadState):
        raise Invalid(f"A thread's state must be a ThreadState(data=...), not a {type(state).__name__}")
    if state.version is not None and not (type(state.version) is int and abs(state.version) < 2**31):
        raise Invalid(f"A state's version must be None or an integer of 32 bits, not {state.version!r}", ["version"])
    data = plain_json(state.data, "state.data")
    require_size("The state", len(json.dumps(data, ensure_ascii=False).encode()), "data")
    return log.StateSet(state=ThreadState(data, state.version))


def config_record(config: ThreadConfig) -> log.ConfigSet:
    """Return the log record that sets a thread's config. Raise `Invalid` if a field has a bad value."""
    for name in ("model", "instructions"):
        if (text := getattr(config, name)) is not None:
            require_text(text, name)
    if config.history_limit is not None and not (type(config.history_limit) is int and config.history_limit > 0):
        raise Invalid(f"The history limit must be 1 or more, not {config.history_limit!r}", ["historyLimit"])
    if isinstance(config.enabled_tools, str):
        raise Invalid('enabled_tools must be a list of names, even of one: ["search"]', ["enabledTools"])
    tools = None if config.enabled_tools is None else tuple(config.enabled_tools)
    if not all(isinstance(name, str) for name in tools or ()):
        raise Invalid('enabled_tools must hold the names of tools, as in ["search"]', ["enabledTools"])
    return log.ConfigSet(config=ThreadConfig(config.model, config.instructions, tools, config.history_limit))


def _snapshot(state: ThreadState | None) -> str | None:
    """Return a state as text, which shows later whether the state was edited."""
    if state is None:
        return None
    return json.dumps([state.data, state.version], sort_keys=True)


def _update_in_place(held: Any, fresh: Any, reused: set[int]) -> Any:
    """Return a value equal to `fresh` that reuses the lists and dicts of `held`.

    Code that still refers to one of those lists or dicts then goes on editing the thread's state.
    """
    if id(held) in reused:  # The same list or dict was in the state twice, and can take only one value.
        return fresh
    reused.add(id(held))
    if isinstance(held, dict) and isinstance(fresh, dict):
        items = {key: _update_in_place(held.get(key), value, reused) for key, value in fresh.items()}
        held.clear()
        held.update(items)
    elif isinstance(held, list) and isinstance(fresh, list):
        updated = [_update_in_place(old, new, reused) for old, new in zip(held, fresh, strict=False)]
        held[:] = updated + fresh[len(held) :]
    else:
        return fresh
    return held


def _show(loaded: Loaded, state: ThreadState | None) -> None:
    """Make a loaded context show a state that is saved already."""
    held, fresh = loaded.context.state, deepcopy(state)
    if held and fresh:
        held.data = _update_in_place(held.data, fresh.data, set())
        held.version = fresh.version
    else:
        loaded.context.state = fresh
    loaded.snapshot = _snapshot(state)


def _seq_of(state: ThreadState | None, projection: ThreadProjection) -> int:
    """Return the seq of the latest record that gave a thread this state, or 0 if the thread began with it."""
    for write in reversed(projection.setting_writes):
        if isinstance(write.record, log.StateSet) and write.record.state == state:
            return write.seq
    return 0


class StateManager:
    """An object that loads and saves the state and config of threads.

    With `"explicit"` saving, each load reads the thread afresh and only `set_thread_state` saves. With `"implicit"`
    saving, a turn keeps each `ThreadContext` that it loads, and saves the state after every step that changed it.

    A turn's save keeps whatever others have changed since the turn loaded its copy, even where the turn changed it too.
    """

    def __init__(self, env: AgentEnv[Any]) -> None:
        self._env = env
        self._id = new_id()
        """The name under which this manager saves implicitly outside a turn."""
        self._loaded: dict[str, Loaded] = {}
        """Under implicit saving, the one copy of each thread."""
        self._copies = TurnCopies()
        self._handler_writes: Counter[tuple[str, int]] = Counter()
        """How often the mode's handler has written to another thread, by that thread and the handler's position."""

    async def load_thread_context(self, thread_id: str) -> ThreadContext:
        """Return a thread's config and state. Raises `NotFound` if there is no such thread or it is another user's."""
        if thread_id in self._loaded:
            return self._loaded[thread_id].context
        thread_log = await self._thread_log(thread_id)
        if self._is_own(thread_id) and not self._saves_implicitly:
            await catch_up([thread_log])
        projection = thread_log.projection
        state = self._env.writer.state if self._is_own(thread_id) else projection.settings.state
        context = ThreadContext(thread_id, projection.settings.config, deepcopy(state))
        loaded = Loaded(context, _seq_of(state, projection), projection.last_seq)
        if self._saves_implicitly:
            loaded.snapshot = _snapshot(state)
            # Another task may have loaded the thread meanwhile, and both must edit the same object.
            return self._loaded.setdefault(thread_id, loaded).context
        if self._env.run:
            self._copies.add(loaded)
        return context

    async def set_thread_state(self, thread_id: str, state: ThreadState) -> None:
        """Save a thread's state. `ThreadState(data=None)` clears the state."""
        record = state_record(state)
        source = self._next_source(thread_id)
        thread_log = await self._thread_log(thread_id)
        in_turn = self._env.run is not None
        if in_turn:
            loaded = self._origin_of(thread_id, state)
            seq = loaded.state_seq if loaded else self._seq_at_turn_start(thread_log)
            record = StateEdit(state=record.state, source=source, basis=self._basis(seq))
        await self._write(thread_log, record)
        if loaded := self._loaded.get(thread_id):
            _show(loaded, record.state)
            if not in_turn:  # The state was replaced, so there is no earlier change left to keep.
                loaded.state_seq = _seq_of(record.state, thread_log.projection)

    async def set_thread_config(self, thread_id: str, config: ThreadConfig) -> None:
        """Replace a thread's config. Unsaved edits to the thread's state are neither saved nor lost."""
        record = config_record(config)
        source = self._next_source(thread_id)
        thread_log = await self._thread_log(thread_id)
        if self._env.run:
            loaded = self._origin_of(thread_id, config)
            seq = loaded.config_seq if loaded else self._seq_at_turn_start(thread_log)
            record = ConfigEdit(config=record.config, source=source, basis=self._basis(seq))
        await self._write(thread_log, record)
        if loaded := self._loaded.get(thread_id):
            loaded.context.config = record.config
            if not self._env.run:
                loaded.config_seq = thread_log.projection.last_seq

    async def save_state_if_modified(self, thread_id: str) -> None:
        """Under implicit saving, save a thread's state now if it was edited since it was loaded or last saved."""
        if record := self._take_changes(thread_id, self._next_source(thread_id)):
            await self._write(await self._thread_log(thread_id), record)
        elif self._is_own(thread_id) and self._saves_implicitly:
            self._env.writer.note("state")  # A replay needs the same operations, whether or not the state changed.

    async def _save_all(self) -> list[log.LogRecord]:
        """Save the changed states of other threads, and return the records that would save this thread's state.

        The caller writes those records together with its next append.
        """
        changed = {id: record for id in list(self._loaded) if (record := self._take_changes(id, self._source(id)))}
        for id, record in changed.items():
            if not self._is_own(id):
                await self._write(await self._thread_log(id), record)
        return [record for id, record in changed.items() if self._is_own(id)]

    def _forget(self) -> None:
        """Drop the loaded thread contexts, so that the next turn loads them afresh."""
        self._loaded.clear()
        self._copies = TurnCopies()
        self._handler_writes.clear()

    async def _restore(self, own_state: ThreadState | None) -> None:
        """Drop the edits that a replayed handler has made again, which its first run saved.

        This thread's copy then shows `own_state`, and the copy of another thread shows that thread's stored state.
        """
        for thread_id, loaded in list(self._loaded.items()):
            try:
                projection = (await self._thread_log(thread_id)).projection
            except NotFound:
                self._loaded.pop(thread_id, None)
                continue
            state = own_state if self._is_own(thread_id) else projection.settings.state
            _show(loaded, state)
            loaded.state_seq = _seq_of(state, projection)

    def _take_changes(self, thread_id: str, source: str | None) -> log.StateSet | None:
        """Return the record that saves a thread's loaded state if that was edited, and count the edits as saved."""
        loaded = self._loaded.get(thread_id)
        if loaded is None:
            return None
        if loaded.context.state is None:
            if loaded.snapshot is not None:
                logger.warning("Thread %s: state = None is not saved. Use ThreadState(data=None)", thread_id)
                loaded.snapshot = None
            return None
        state = state_record(loaded.context.state).state
        snapshot = _snapshot(state)
        if snapshot == loaded.snapshot:
            return None
        loaded.snapshot = snapshot
        return StateEdit(state=state, source=source, basis=self._basis(loaded.state_seq))

    def _origin_of(self, thread_id: str, value: ThreadState | ThreadConfig) -> Loaded | None:
        return self._loaded.get(thread_id) or self._copies.origin_of(thread_id, value)

    def _basis(self, seq: int) -> Basis:
        run = self._env.run
        return Basis(seq, [self._id, run.turn.id] if run else [self._id])

    def _seq_at_turn_start(self, thread_log: ThreadLog) -> int:
        """Return how far a thread's log had come when the running turn started, for a write without a load."""
        assert self._env.run is not None
        turn = self._env.run.turn
        if self._is_own(thread_log.thread.id):
            return turn.started_seq or 0
        started_at = turn.started_at or turn.queued.at  # Two logs share no seqs, so only the clocks can tell.
        earlier = (write.seq for write in thread_log.projection.setting_writes if write.record.at <= started_at)
        return max(earlier, default=0)

    def _source(self, thread_id: str) -> str | None:
        """Return the `source` for a record. A turn needs none in its own thread, where the record has the turn's id."""
        run = self._env.run
        if run is None:
            return self._id
        return None if self._is_own(thread_id) else run.turn.id

    def _next_source(self, thread_id: str) -> str | None:
        """Return the `source` for a write that user code asks for, with its place if a mode's handler asks."""
        run = self._env.run
        if run is None or run.handler_position is None or self._is_own(thread_id):
            return self._source(thread_id)
        place = thread_id, run.handler_position
        self._handler_writes[place] += 1
        return f"{run.turn.id}#{run.handler_position}.{self._handler_writes[place]}"

    @property
    def _saves_implicitly(self) -> bool:
        return self._env.definition.state_saving == "implicit"

    def _is_own(self, thread_id: str) -> bool:
        return thread_id == self._env.conversation.thread_id

    async def _thread_log(self, thread_id: str) -> ThreadLog:
        conversation = self._env.conversation
        if self._is_own(thread_id):
            return await conversation.open()
        thread_log = await read_thread_log(conversation.view.store, conversation.view.tenant, thread_id)
        if thread_log and conversation.view.principal.owns(thread_log.thread.owner):
            return thread_log
        raise NotFound(f"There is no thread {thread_id[:100]!r}")

    async def _write(self, thread_log: ThreadLog, record: log.StateSet | log.ConfigSet) -> None:
        if self._is_own(thread_log.thread.id):
            self._env.writer.note("state", record)
            await self._env.writer.flush()
            return

        def decide(projection: ThreadProjection) -> list[log.LogRecord]:
            from_handler = "#" in (record.source or "")
            if from_handler and any(write.record.source == record.source for write in projection.setting_writes):
                return []  # The handler is being replayed, and its first run made this write.
            return [record]

        await thread_log.append(decide)
