"""An app's own state and settings for each thread."""

import json
import logging
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from wakeline.errors import Invalid, NotFound
from wakeline.records import log
from wakeline.records.text import plain_json, require_size, require_text
from wakeline.records.threads import ThreadConfig, ThreadState
from wakeline.threads.log.thread_log import ThreadLog, catch_up, read_thread_log

if TYPE_CHECKING:
    from wakeline.agents.env.env import AgentEnv

logger = logging.getLogger("wakeline")


@dataclass(slots=True)
class ThreadContext:
    """A thread's settings and state. It is a copy: see `StateManager` for when an edit is saved."""

    thread_id: str
    config: ThreadConfig
    state: ThreadState | None


def state_record(state: ThreadState) -> log.StateSet:
    """The record that sets a state. Raises `Invalid`."""
    if not isinstance(state, ThreadState):
        raise Invalid(f"A thread's state must be a ThreadState(data=...), not a {type(state).__name__}")
    if state.version is not None and not (type(state.version) is int and abs(state.version) < 2**31):
        raise Invalid(f"A state's version must be None or an integer of 32 bits, not {state.version!r}", ["version"])
    data = plain_json(state.data, "state.data")
    require_size("The state", len(json.dumps(data, ensure_ascii=False).encode()), "data")
    return log.StateSet(state=ThreadState(data, state.version))


def config_record(config: ThreadConfig) -> log.ConfigSet:
    """The record that sets a thread's config. Raises `Invalid`."""
    for name in ("model", "instructions"):
        require_text("" if (text := getattr(config, name)) is None else text, name)
    if config.history_limit is not None and not (type(config.history_limit) is int and config.history_limit > 0):
        raise Invalid(f"The history limit must be 1 or more, not {config.history_limit!r}", ["historyLimit"])
    if isinstance(config.enabled_tools, str):
        raise Invalid('enabled_tools must be a list of names, even of one: ["search"]', ["enabledTools"])
    tools = None if config.enabled_tools is None else tuple(config.enabled_tools)
    if not all(isinstance(name, str) for name in tools or ()):
        raise Invalid('enabled_tools must hold the names of tools, as in ["search"]', ["enabledTools"])
    return log.ConfigSet(config=ThreadConfig(config.model, config.instructions, tools, config.history_limit))


def _snapshot(state: ThreadState | None) -> str | None:
    return None if state is None else json.dumps([state.data, state.version], sort_keys=True)


def _become(held: Any, fresh: Any, used: set[int]) -> Any:
    """The fresh value, in the lists and dicts of the held one, so that code which holds those still edits the state."""
    if id(held) in used:  # It was in the state twice.
        return fresh
    used.add(id(held))
    if isinstance(held, dict) and isinstance(fresh, dict):
        items = {key: _become(held.get(key), value, used) for key, value in fresh.items()}
        held.clear()
        held.update(items)
    elif isinstance(held, list) and isinstance(fresh, list):
        held[:] = [*(_become(a, b, used) for a, b in zip(held, fresh, strict=False)), *fresh[len(held) :]]
    else:
        return fresh
    return held


class StateManager:
    """Loads and saves the state of threads.

    With `"explicit"` saving, each load reads afresh and only `set_thread_state` saves. With `"implicit"`, a turn
    keeps the context that it loaded, and saves its state after each step if that has changed.
    """

    def __init__(self, env: "AgentEnv") -> None:
        self._env = env
        self._kept: dict[str, tuple[ThreadContext, str | None]] = {}

    async def load_thread_context(self, thread_id: str) -> ThreadContext:
        """A thread's config and state. Raises `NotFound`."""
        if thread_id not in self._kept:
            thread_log = await self._thread_log(thread_id)
            if self._is_own(thread_id) and self._env.definition.state_saving != "implicit":
                await catch_up([thread_log])
            settings = thread_log.projection.settings
            state = self._env.writer.state if self._is_own(thread_id) else settings.state
            context = ThreadContext(thread_id, settings.config, deepcopy(state))
            if self._env.definition.state_saving != "implicit":
                return context
            self._kept.setdefault(thread_id, (context, _snapshot(state)))
        return self._kept[thread_id][0]

    async def set_thread_state(self, thread_id: str, state: ThreadState) -> None:
        """Save a state. `ThreadState(data=None)` clears it."""
        record = state_record(state)
        await self._write(thread_id, record)
        self._refresh(thread_id, record.state)

    async def set_thread_config(self, thread_id: str, config: ThreadConfig) -> None:
        """Replace a thread's config. State that is not saved yet stays as it is."""
        await self._write(thread_id, record := config_record(config))
        if thread_id in self._kept:
            self._kept[thread_id][0].config = record.config

    async def save_state_if_modified(self, thread_id: str) -> None:
        """With implicit saving, save the loaded state if it differs from what was loaded or last saved."""
        if record := self._modified(thread_id):
            await self._write(thread_id, record)
        elif self._is_own(thread_id) and self._env.definition.state_saving == "implicit":
            self._env.writer.note("state")  # A replay counts on the same operations whatever has changed.

    async def _save_all(self) -> list[log.LogRecord]:
        """Save other threads' states, and return the record for this one's to go with whatever is written next."""
        modified = {id: record for id in list(self._kept) if (record := self._modified(id))}
        for id, record in modified.items():
            if not self._is_own(id):
                await self._write(id, record)
        return [record for id, record in modified.items() if self._is_own(id)]

    def _forget(self) -> None:
        self._kept.clear()

    def _refresh(self, thread_id: str, state: ThreadState | None) -> None:
        if thread_id in self._kept:
            context, fresh = self._kept[thread_id][0], deepcopy(state)
            if context.state and fresh:
                context.state.data, context.state.version = (
                    _become(context.state.data, fresh.data, set()),
                    fresh.version,
                )
            else:
                context.state = fresh
            self._kept[thread_id] = context, _snapshot(state)

    def _modified(self, thread_id: str) -> log.StateSet | None:
        context, snapshot = self._kept.get(thread_id, (None, None))
        if context is None or context.state is None:
            if context and snapshot is not None:
                logger.warning("Thread %s: state = None is not saved. Use ThreadState(data=None)", thread_id)
                self._kept[thread_id] = context, None
            return None
        record = state_record(context.state)
        self._kept[thread_id] = context, _snapshot(record.state)
        return None if self._kept[thread_id][1] == snapshot else record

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
            await (await self._thread_log(thread_id)).append(lambda _: [record])
