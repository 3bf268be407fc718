"""What these tests need of an agent that its public API does not give. Reads come afresh from the store."""

import pickle
from datetime import datetime
from types import SimpleNamespace

from wakeline.agents.agent import definition_of
from wakeline.agents.copies import bind_copy
from wakeline.agents.env.conversation import Conversation
from wakeline.threads.create import attach_records, update_thread
from wakeline.threads.log.thread_log import ThreadLog, catch_up, read_thread_log
from wakeline.threads.log.turn_writer import TurnTakenOver, TurnWriter

__all__ = [
    "TurnTakenOver",
    "attach",
    "close",
    "events",
    "last_turn",
    "messages",
    "open_turns_of_children",
    "set_clock",
    "stored_bytes",
    "take_over",
]


async def _reloaded(agent):
    own = await agent._env.conversation.open()
    await catch_up([thread_log := ThreadLog(own.store, own.thread)])
    return thread_log


async def events(agent):
    """The names of the thread's events, with each run of text deltas as one."""
    names = [type(event).__name__ for _, event in (await _reloaded(agent)).projection.events]
    return [name for at, name in enumerate(names) if name != "TextDelta" or names[at - 1] != name]


async def messages(agent):
    return list((await _reloaded(agent)).projection.history)


async def last_turn(agent):
    *_, turn = (await _reloaded(agent)).projection.turns.values()
    return SimpleNamespace(
        status=turn.status.name,
        stop_reason=turn.stop_reason,
        usage=turn.usage,
        continuations=[step.continuation for step in turn.steps],
        kinds=[step.end.kind for step in turn.steps if step.end],
        calls=[call.execution for step in turn.steps for call in step.calls],
    )


async def attach(agent, **entities):
    """Start the agent's thread with these entities under these handles."""
    conversation, lineages = agent._env.conversation, {handle: each.lineage_id for handle, each in entities.items()}
    await update_thread(await conversation.open(), await attach_records(conversation.view, lineages))


async def take_over(agent):
    """Finish the agent's running turn as another server would, of which the first holder hears nothing."""
    thread_log = await _reloaded(agent)
    other = bind_copy(agent, Conversation.of(agent._env.conversation.view, thread_log), None, key=object())
    await other.run(await TurnWriter.claim(thread_log, take_over=True))


async def close(agent):
    await definition_of(agent).model.close()


def stored_bytes(memory_store):
    return sum(len(pickle.dumps(record)) for table in memory_store._tables.values() for record in table.values())


def set_clock(monkeypatch, read):
    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return read()

    monkeypatch.setattr("wakeline.records.record.datetime", Clock)


async def open_turns_of_children(agent):
    thread_log = await _reloaded(agent)
    ids = [call.child.thread_id for call in thread_log.projection.calls.values() if call.child]
    return [
        len((await read_thread_log(thread_log.store, thread_log.thread.tenant, id)).projection.open_turns) for id in ids
    ]
