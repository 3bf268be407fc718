"""`StateManager`: loading and saving the state and config that an app keeps for each thread."""

import json
import logging
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from wakeline.agents.env.env import AgentEnv
from wakeline.errors import Invalid, NotFound
from wakeline.records import log
from wakeline.records.text import plain_json, require_size, require_text
from wakeline.records.threads import ThreadConfig, ThreadState
from wakeline.threads.log.thread_log import ThreadLog, catch_up, read_thread_log

logger = logging.getLogger("wakeline")


@dataclass(slots=True)
class ThreadContext:
    """A copy of a thread's config and state. `StateManager` says when an edit to the state is saved."""

    thread_id: str
    config: ThreadConfig
    state: ThreadState | None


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


@dataclass(slots=True)
class _Loaded:
    """A thread context that was handed out under implicit saving, with a snapshot of its state as last saved."""

    context: ThreadContext
    snapshot: str | None


class StateManager:
    """An object that loads and saves the state and config of threads.

    With `"explicit"` saving, each load reads the thread afresh and only `set_thread_state` saves. With `"implicit"`
    saving, a turn keeps each `ThreadContext` that it loads, and saves the state after every step that changed it.
    """

    def __init__(self, env: AgentEnv[Any]) -> None:
        self._env = env
        self._loaded: dict[str, _Loaded] = {}

    async def load_thread_context(self, thread_id: str) -> ThreadContext:
        """Return a thread's config and state. Raises `NotFound` if there is no such thread or it is another user's."""
        if thread_id in self._loaded:
            return self._loaded[thread_id].context
        thread_log = await self._thread_log(thread_id)
        if self._is_own(thread_id) and not self._saves_implicitly:
            await catch_up([thread_log])
        settings = thread_log.projection.settings
        state = self._env.writer.state if self._is_own(thread_id) else settings.state
        context = ThreadContext(thread_id, settings.config, deepcopy(state))
        if not self._saves_implicitly:
            return context
        # Another task may have loaded the thread meanwhile, and both must edit the same object.
        return self._loaded.setdefault(thread_id, _Loaded(context, _snapshot(state))).context

    async def set_thread_state(self, thread_id: str, state: ThreadState) -> None:
        """Save a thread's state. `ThreadState(data=None)` clears the state."""
        record = state_record(state)
        await self._write(thread_id, record)
        self._refresh(thread_id, record.state)

    async def set_thread_config(self, thread_id: str, config: ThreadConfig) -> None:
        """Replace a thread's config. Unsaved edits to the thread's state are neither saved nor lost."""
        record = config_record(config)
        await self._write(thread_id, record)
        if thread_id in self._loaded:
            self._loaded[thread_id].context.config = record.config

    async def save_state_if_modified(self, thread_id: str) -> None:
        """Under implicit saving, save a thread's state now if it was edited since it was loaded or last saved."""
        if record := self._take_changes(thread_id):
            await self._write(thread_id, record)
        elif self._is_own(thread_id) and self._saves_implicitly:
            self._env.writer.note("state")  # A replay needs the same operations, whether or not the state changed.

    async def _save_all(self) -> list[log.LogRecord]:
        """Save the changed states of other threads, and return the records that would save this thread's state.

        The caller writes those records together with its next append.
        """
        changed = {id: record for id in list(self._loaded) if (record := self._take_changes(id))}
        for id, record in changed.items():
            if not self._is_own(id):
                await self._write(id, record)
        return [record for id, record in changed.items() if self._is_own(id)]

    def _forget(self) -> None:
        """Drop the loaded thread contexts, so that the next turn loads them afresh."""
        self._loaded.clear()

    def _refresh(self, thread_id: str, state: ThreadState | None) -> None:
        """Make a thread's loaded context show a state that is saved already."""
        loaded = self._loaded.get(thread_id)
        if loaded is None:
            return
        held, fresh = loaded.context.state, deepcopy(state)
        if held and fresh:
            held.data = _update_in_place(held.data, fresh.data, set())
            held.version = fresh.version
        else:
            loaded.context.state = fresh
        loaded.snapshot = _snapshot(state)

    def _take_changes(self, thread_id: str) -> log.StateSet | None:
        """Return the record that saves a thread's loaded state if that was edited, and count the edits as saved."""
        loaded = self._loaded.get(thread_id)
        if loaded is None:
            return None
        if loaded.context.state is None:
            if loaded.snapshot is not None:
                logger.warning("Thread %s: state = None is not saved. Use ThreadState(data=None)", thread_id)
                loaded.snapshot = None
            return None
        record = state_record(loaded.context.state)
        snapshot = _snapshot(record.state)
        if snapshot == loaded.snapshot:
            return None
        loaded.snapshot = snapshot
        return record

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

    async def _write(self, thread_id: str, record: log.LogRecord) -> None:
        if self._is_own(thread_id):
            self._env.writer.note("state", record)
            await self._env.writer.flush()
        else:
            thread_log = await self._thread_log(thread_id)
            await thread_log.append(lambda _: [record])
